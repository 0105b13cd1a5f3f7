"""What every protocol promises, over real HTTP."""

import json
import threading
from itertools import permutations

import anyio
import pytest

from tests.support.model import call, calls, fail, raw_call, say, stream
from tests.support.model_client import APIS, HELLO, complete
from tui.runtime.config.models import Price
from tui.runtime.protocol.messages import (
    AssistantMessage,
    Image,
    ToolCall,
    ToolMessage,
    ToolSpec,
    UserMessage,
)
from tui.runtime.providers import repair, reply_buffer
from tui.runtime.providers.base import ContextOverflow, ProviderError
from tui.runtime.util import network_log

EVERY = (*APIS, "ollama")
every = pytest.mark.parametrize("api", EVERY)
streamed_calls = pytest.mark.parametrize("api", APIS)
PICTURED = (
    *HELLO,
    AssistantMessage(calls=(ToolCall("c1", "read", "{}"),)),
    ToolMessage("c1", "a chart", images=(Image("image/png", "aGVsbG8="),)),
)


def answered(messages, reply):
    return [*messages, reply.message, *(ToolMessage(one.id, "ok") for one in reply.message.calls)]


@every
async def test_text_and_reasoning_stream_and_usage_is_reported(api, provider, server, heard):
    server.script(say("héllo \u2028 世界 🙂", reasoning="let me see", chunk=3))
    reply = await complete(provider(api), heard=heard)
    assert len(heard.texts) == 4
    assert "".join(heard.texts) == reply.message.text == "héllo \u2028 世界 🙂"
    assert "".join(heard.thoughts) == reply.message.reasoning == "let me see"
    assert reply.usage.input_tokens == server.requests[0].size // 4
    assert reply.usage.output_tokens == 6
    assert (server.requests[0].api, server.requests[0].system) == (api, "Be brief.")


@every
async def test_calls_and_their_results_make_the_round_trip(api, provider, server):
    model = provider(api)
    server.script(calls(call("read", path="a"), call("read"), text="Looking.", reasoning="hm"))
    reply = await complete(model)
    first, second = reply.message.calls
    assert (json.loads(first.arguments), second.arguments) == ({"path": "a"}, "{}")
    results = ToolMessage(second.id, "two"), ToolMessage(first.id, "one")
    await complete(model, [*HELLO, reply.message, *results])
    assert server.requests[1].tool_results == ["one", "two"]
    assert server.requests[1].assistant_texts == ["Looking."]


@pytest.mark.parametrize(("first", "second"), list(permutations(EVERY, 2)))
async def test_any_model_takes_over_in_the_middle_of_a_turn(first, second, provider, server):
    one, other, messages = provider(first), provider(second), HELLO
    server.respond = lambda request: calls(call("read"), reasoning=f"private to {request.api}")
    for model in (one, other, one, other):
        messages = answered(messages, await complete(model, messages))
    sent = json.dumps(server.requests[-1].body)
    assert f"private to {second}" in sent
    assert f"private to {first}" not in sent
    assert server.requests[-1].tool_results == ["ok"] * 3


@streamed_calls
async def test_a_long_call_shows_progress(api, provider, server, heard):
    server.script(call("read", path="x" * 2000))
    await complete(provider(api), heard=heard)
    assert heard.steps[0] == ("Writing read", None)
    assert heard.steps[-1] == ("Writing read (1.8 kB)", None)


@streamed_calls
async def test_a_call_cut_by_length_is_marked_and_the_next_request_is_valid(api, provider, server):
    model = provider(api)
    server.script(
        calls(call("read"), raw_call("read", '{"path": "a'), stop="length", reasoning="x")
    )
    reply = await complete(model)
    assert reply.message.stop == "length"
    assert [one.truncated for one in reply.message.calls] == [False, True]
    assert (await complete(model, answered(HELLO, reply))).message.text == "Done."


@streamed_calls
async def test_a_refusal_is_told_from_an_answer_and_its_calls_are_void(api, provider, server):
    server.script(calls(call("read"), text="No.", stop="refusal"))
    message = (await complete(provider(api))).message
    assert (message.stop, message.calls[0].truncated) == ("refusal", True)


@every
async def test_a_cut_stream_is_retried_and_its_words_are_void(api, provider, server, heard):
    server.script(calls(call("read"), text="Half", cut=True), say("Whole"))
    message = (await complete(provider(api), heard=heard)).message
    assert (message.text, message.calls, heard.texts) == ("Whole", (), ["Whole"])
    assert len(heard.retries) == 1


@every
async def test_an_interrupt_is_immediate_and_the_provider_goes_on(api, provider, server, heard):
    model = provider(api)
    server.script(say("Half", hold=threading.Event()))
    with anyio.CancelScope() as scope:
        heard.text = lambda delta: scope.cancel()
        await complete(model, heard=heard)
    assert scope.cancelled_caught
    await complete(model, [*HELLO, AssistantMessage("Half", stop="interrupted"), UserMessage("No")])
    assert server.requests[-1].assistant_texts == ["Half"]
    assert server.requests[-1].user_texts[-1] == f"{repair.INTERRUPTED}\n\nNo"


@every
async def test_a_lone_surrogate_still_encodes(api, provider, server):
    odd = AssistantMessage(calls=(ToolCall("c", "read", '{"path": "\\udc80"}'),))
    await complete(provider(api), [*HELLO, odd, ToolMessage("c", "bad \udcff byte")])
    assert server.last_tool_result == "bad ? byte"


@every
async def test_a_prompt_past_the_context_is_an_overflow(api, provider, server):
    server.window, model = 500, provider(api)
    with pytest.raises(ContextOverflow) as caught:
        await complete(model, [UserMessage("x" * 4000)])
    assert len(server.requests) == 1
    if api != "ollama":
        assert caught.value.window == await model.context_window() == 500


@every
async def test_an_image_in_a_result_reaches_the_model(api, provider, server):
    await complete(provider(api), PICTURED)
    assert "aGVsbG8=" in json.dumps(server.requests[0].body)


@pytest.mark.parametrize(
    ("status", "message"),
    [
        (400, "messages[2]: unknown variant `image_url`, expected `text`"),
        (404, "No endpoints found that support image input"),
        (500, "image input is not supported - hint: you may need to provide the mmproj"),
    ],
)
async def test_a_model_that_rejects_images_goes_on_without(
    status, message, provider, server, heard
):
    model = provider()
    server.script(fail(status, message))
    await complete(model, PICTURED, heard)
    await complete(model, PICTURED, heard)
    assert ["aGVsbG8=" in json.dumps(one.body) for one in server.requests] == [True, False, False]
    assert repair.NO_IMAGE in server.last_tool_result
    assert "image" in heard.retries[0][0]


async def test_a_rejection_that_nothing_would_change_is_not_retried(provider, server):
    server.script(fail(400, "Something about an image and its signature"))
    with pytest.raises(ProviderError, match="Something about"):
        await complete(provider())
    assert len(server.requests) == 1


@every
async def test_an_awkward_tool_is_accepted_and_called_by_its_own_name(api, provider, server):
    tree = {"type": "object", "properties": {"kids": {"type": "array", "items": {"$ref": "#"}}}}
    tools = [
        ToolSpec("2fa.get code", "d", {"anyOf": [tree, {}]}),
        ToolSpec("2fa_get.code", "d", {}),
    ]
    server.script(lambda request: call(request.tool_names[0]))
    model = provider(api)
    reply = await complete(model, tools=tools)
    assert reply.message.calls[0].name == "2fa.get code"
    await complete(model, answered(HELLO, reply), tools=tools)
    assert server.requests[0].tool_names == server.requests[1].tool_names


@every
async def test_steps_share_one_connection_and_each_is_logged(api, provider, server):
    model = provider(api, context_window=9000)
    for _ in range(3):
        await complete(model)
    assert len({request.port for request in server.requests}) == 1
    entries = {(entry.origin, entry.target) for entry in network_log.read()}
    assert entries == {("model", f"127.0.0.1:{server.port}")}


async def test_loopback_ignores_proxy_variables(provider, server, monkeypatch):
    with type(server)() as proxy:
        for name in ("HTTP_PROXY", "http_proxy", "ALL_PROXY"):
            monkeypatch.setenv(name, proxy.url.removesuffix("/v1"))
        for name in ("NO_PROXY", "no_proxy"):
            monkeypatch.delenv(name, raising=False)
        assert (await complete(provider())).message.text == "Done."
        assert not proxy.visits


async def test_conversations_at_once_keep_to_themselves(provider, server):
    model = provider()
    server.respond = lambda request: say(" ".join(sorted(set(request.user_texts))))

    async def talk(name):
        messages = []
        for _ in range(5):
            messages.append(UserMessage(name))
            messages.append((await complete(model, messages)).message)
            assert messages[-1].text == name

    async with anyio.create_task_group() as group:
        for name in "abc":
            group.start_soon(talk, name)
    assert len(server.requests) == 15


@pytest.mark.parametrize(
    ("api", "name", "field"),
    [
        ("chat", "qwen3", "max_tokens"),
        ("chat", "o3", "max_completion_tokens"),
        ("responses", None, "max_output_tokens"),
        ("anthropic", None, "max_tokens"),
    ],
)
async def test_the_output_limit_has_each_servers_name(api, name, field, provider, server):
    model = provider(api, name, max_output_tokens=700)
    await complete(model)
    await complete(model, max_output_tokens=90)
    assert [request.body[field] for request in server.requests] == [700, 90]


async def test_cost_is_the_providers_own_else_from_the_users_prices(provider, server):
    usage = {"prompt_tokens": 1000, "completion_tokens": 10, "prompt_cache_hit_tokens": 600}
    server.script(say("a", cost=0.5), stream({"choices": [], "usage": usage}, "data: [DONE]\n\n"))
    model = provider(price=Price(input=2, output=10, cached_input=0.5))
    assert (await complete(model)).usage.cost == 0.5
    assert (await complete(model)).usage.cost == pytest.approx((800 + 300 + 100) / 1e6)
    assert (await complete(provider())).usage.cost is None


@pytest.mark.parametrize(
    ("limit", "reply"),
    [("MAX_REPLY_CHARS", say("x" * 200)), ("MAX_CALLS", calls(*[call("read")] * 101))],
)
async def test_an_endless_reply_is_stopped(limit, reply, provider, server, monkeypatch):
    monkeypatch.setattr(reply_buffer, limit, 100)
    server.script(reply)
    with pytest.raises(ProviderError, match="100"):
        await complete(provider())
