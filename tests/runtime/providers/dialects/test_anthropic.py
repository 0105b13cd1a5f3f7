import json

import pytest

from tests.support.model import call, calls, fail, say, stream
from tests.support.model_client import HELLO, READ, complete
from tui.runtime.config.models import Price
from tui.runtime.protocol.messages import (
    AssistantMessage,
    ToolCall,
    ToolMessage,
    ToolSpec,
    UserMessage,
)
from tui.runtime.providers.base import ContextOverflow

THINKING_CALL = calls(call("read"), reasoning="hm")


def message(*blocks, stop="end_turn", usage=None, details=None):
    starts = [
        {"type": "content_block_start", "index": index, "content_block": block}
        for index, block in enumerate(blocks)
    ]
    delta = {"stop_reason": stop, "stop_details": details}
    end = {"type": "message_delta", "delta": delta, "usage": {"output_tokens": 7}}
    opening = {"type": "message_start", "message": {"usage": usage}}
    return stream(opening, *starts, end, {"type": "message_stop"})


async def step(model, messages=HELLO, **more):
    reply = (await complete(model, messages, **more)).message
    return [*messages, reply, *(ToolMessage(one.id, "ok") for one in reply.calls)]


@pytest.mark.parametrize(
    ("name", "kind", "binds"),
    [
        ("claude-sonnet-4-20250514", "enabled", False),
        ("claude-haiku-4-5-20251001", "enabled", False),
        ("claude-opus-4-7", "adaptive", False),
        ("claude-opus-5", "adaptive", True),
        ("claude-fable-5-1", "adaptive", True),
        ("claude-opus-6", "adaptive", True),
        ("anthropic/claude-opus-4.7", "adaptive", False),
        ("us.anthropic.claude-opus-5.5-v1:0", "adaptive", True),
        ("my-deployment", "enabled", False),
    ],
)
async def test_each_model_is_asked_to_think_in_its_own_way(name, kind, binds, provider, server):
    await complete(provider("anthropic", name))
    thinking = server.requests[0].body.get("thinking", {})
    assert (thinking.get("type"), "block_binding" in thinking) == (kind, binds)


async def test_blocks_go_back_unchanged_and_in_order(provider, server):
    hidden = {"type": "redacted_thinking", "data": "xyz"}
    use = {"type": "tool_use", "id": "t1", "name": "read", "input": {"path": "a"}}
    blocks = [hidden, {"type": "text", "text": "One"}, use, hidden, {"type": "text", "text": "Two"}]
    server.script(message(*blocks))
    model = provider("anthropic")
    await step(model, await step(model))
    assert server.requests[1].messages[1]["content"] == blocks


async def test_a_change_of_mode_or_tools_or_a_compaction_keeps_the_session(provider, server, heard):
    model = provider("anthropic")
    server.respond = lambda request: THINKING_CALL
    messages = await step(model, heard=heard)
    messages = await step(model, messages, system="Plan only.", heard=heard)
    messages = await step(model, messages, tools=[READ, ToolSpec("late", "d", {})], heard=heard)
    await step(model, [UserMessage("A summary", typed=False), *messages[3:]], heard=heard)
    assert not heard.retries
    assert json.dumps(server.requests[-1].body).count('"signature"') == 2


async def test_where_binding_cannot_be_relaxed_old_thinking_is_left_out(provider, server, heard):
    model = provider("anthropic")
    server.script(fail(400, "thinking.block_binding: Extra inputs are not permitted"))
    server.respond = lambda request: THINKING_CALL
    messages = await step(model, heard=heard)
    messages = await step(model, messages, system="Plan only.", heard=heard)
    assert "bound to a different conversation" in server.rejections.pop()
    await step(model, messages, system="Plan only.", heard=heard)
    assert len(heard.retries) == 2
    assert json.dumps(server.requests[-1].body).count('"signature"') == 1


async def test_a_thinking_budget_waits_for_another_models_turn_to_end(provider, server):
    model = provider("anthropic", "claude-haiku-4-5")
    server.script(call("read"), say("Done"), THINKING_CALL)
    messages = [*HELLO, AssistantMessage(calls=(ToolCall("c", "read", "{}"),))]
    messages = await step(model, await step(model, messages))
    await step(model, await step(model, [*messages, UserMessage("Next")]))
    await complete(model, max_output_tokens=500)
    thinks = ["thinking" in request.body for request in server.requests]
    assert thinks == [False, False, True, True, False]


async def test_the_cache_is_marked_at_the_system_prompt_and_the_last_two_turns(provider, server):
    model, messages = provider("anthropic"), HELLO
    server.respond = lambda request: calls(*[call("read")] * 15)
    for _ in range(5):
        messages = await step(model, messages)
    sent = server.requests[-1]
    marked = [at for at, one in enumerate(sent.messages) if "cache_control" in one["content"][-1]]
    assert marked == [6, 8]
    assert "cache_control" in sent.body["system"][0]


async def test_a_failed_call_is_flagged_and_comes_before_the_users_words(provider, server):
    asked = AssistantMessage(calls=(ToolCall("c", "read", "{}"),))
    failed = ToolMessage("c", "No such file", is_error=True)
    await complete(provider("anthropic"), [*HELLO, asked, UserMessage("Also"), failed])
    result, words = server.requests[0].messages[2]["content"]
    assert (result["is_error"], words["text"]) == (True, "Also")


async def test_the_prompt_counts_its_cached_parts_and_writes_cost_more(provider, server):
    usage = {"input_tokens": 10, "cache_creation_input_tokens": 400, "cache_read_input_tokens": 900}
    server.script(message(usage=usage | {"output_tokens": 1}))
    used = (
        await complete(provider("anthropic", price=Price(input=1, output=5, cached_input=0.1)))
    ).usage
    assert (used.input_tokens, used.cached_tokens, used.output_tokens) == (1310, 900, 7)
    assert used.cost == pytest.approx((10 + 500 + 90 + 35) / 1e6)


async def test_running_out_of_context_while_writing_is_an_overflow(provider, server):
    server.script(message({"type": "text", "text": "Hal"}, stop="model_context_window_exceeded"))
    with pytest.raises(ContextOverflow):
        await complete(provider("anthropic"))


async def test_a_reply_that_broke_its_schema_is_discarded_with_its_calls(provider, server):
    uses = [{"type": "tool_use", "id": name, "name": "read", "input": {}} for name in "ab"]
    server.script(message(*uses, stop="schema_enforcement_failed"), say("Whole"))
    reply = (await complete(provider("anthropic"))).message
    assert (reply.text, reply.calls) == ("Whole", ())


@pytest.mark.parametrize("stop", ["max_tokens", "pause_turn", "server_timeout"])
async def test_a_reply_that_the_server_stopped_is_no_finished_answer(stop, provider, server):
    server.script(message({"type": "text", "text": "Hal"}, stop=stop))
    assert (await complete(provider("anthropic"))).message.stop == "length"


async def test_a_refusal_comes_with_its_explanation(provider, server):
    server.script(message(stop="refusal", details={"type": "refusal", "explanation": "Why."}))
    reply = (await complete(provider("anthropic"))).message
    assert (reply.stop, reply.text) == ("refusal", "Why.")


async def test_the_key_goes_in_its_own_header(provider, server, monkeypatch):
    monkeypatch.setenv("MY_KEY", "sk-0123456789")
    await complete(provider("anthropic", api_key_env="MY_KEY"))
    headers = server.requests[0].headers
    assert (headers["x-api-key"], headers.get("authorization")) == ("sk-0123456789", None)
