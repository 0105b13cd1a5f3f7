from dataclasses import replace

import pytest

from tests.support.model import call, calls, fail, stream
from tests.support.model_client import HELLO, complete
from tui.runtime.config.models import Price
from tui.runtime.protocol.messages import AssistantMessage, Image, ToolCall, ToolMessage
from tui.runtime.providers import quirks
from tui.runtime.providers.base import ProviderError, Request
from tui.runtime.providers.dialects.responses import Responses
from tui.runtime.providers.endpoints import Endpoint

THINKING_CALL = calls(call("read"), text="Looking.", reasoning="hm")


async def test_every_item_goes_back_in_order_with_its_phase(provider, server):
    model = provider("responses")
    server.script(THINKING_CALL)
    await complete(model, [*HELLO, (await complete(model)).message])
    _, thought, words, asked, result = server.requests[1].messages
    assert (thought["type"], words["phase"]) == ("reasoning", "commentary")
    assert (asked["id"], asked["call_id"], result["call_id"]) == ("fc_1_0", "call_1_0", "call_1_0")
    assert server.requests[1].body["include"] == ["reasoning.encrypted_content"]


async def test_reasoning_that_cannot_be_decrypted_is_left_out(provider, server):
    model = provider("responses")
    server.script(THINKING_CALL)
    message = (await complete(model)).message
    stale = {**message.replay[0], "encrypted_content": "under another account's key"}
    await complete(model, [*HELLO, replace(message, replay=(stale, *message.replay[1:]))])
    assert "could not be verified" in server.rejections.pop()
    assert not any("id" in item for item in server.requests[-1].messages)
    assert server.requests[-1].assistant_texts == ["Looking."]


async def test_whole_items_do_without_deltas_and_unsealed_reasoning_is_not_named(provider, server):
    content = [{"type": "output_text", "text": "Hi"}]
    items = [
        {"type": "reasoning", "id": "rs", "summary": []},
        {"type": "message", "id": "m", "role": "assistant", "content": content},
        {"type": "function_call", "id": "f", "call_id": "c", "name": "read", "arguments": "{}"},
    ]
    events = [{"type": "response.output_item.done", "item": item} for item in items]
    server.script(stream(*events, {"type": "response.completed", "response": {}}))
    model = provider("responses")
    message = (await complete(model)).message
    assert (message.text, [one.name for one in message.calls]) == ("Hi", ["read"])
    await complete(model, [*HELLO, message])
    assert not any("id" in item for item in server.requests[-1].messages)


async def test_summaries_are_asked_for_only_where_they_can_be_had(provider, server):
    await complete(provider("responses", "gpt-4.1"))
    server.script(fail(400, "Your organization must be verified to generate reasoning summaries."))
    await complete(provider("responses"))
    asked = [request.body.get("reasoning") for request in server.requests]
    assert asked == [None, {"effort": "medium", "summary": "auto"}, {"effort": "medium"}]


def failed(code):
    error = {"code": code, "message": "No."}
    return stream({"type": "response.failed", "response": {"error": error}})


async def test_writes_to_the_cache_cost_more(provider, server):
    details = {"cached_tokens": 500, "cache_write_tokens": 400}
    usage = {"input_tokens": 1000, "output_tokens": 0, "input_tokens_details": details}
    server.script(stream({"type": "response.completed", "response": {"usage": usage}}))
    reply = await complete(provider("responses", price=Price(input=1, output=5, cached_input=0.1)))
    assert reply.usage.cost == pytest.approx((100 + 50 + 500) / 1e6)


@pytest.mark.parametrize(
    "code",
    ["invalid_prompt", "bio_policy", "misalignment_policy_violation", "data_residency_mismatch"],
)
async def test_a_failure_that_will_not_pass_is_not_retried(code, provider, server):
    server.script(failed(code))
    with pytest.raises(ProviderError, match="reported an error: No"):
        await complete(provider("responses"))
    assert len(server.requests) == 1


async def test_an_image_that_fails_in_the_stream_is_left_out(provider, server):
    server.script(failed("image_parse_error"))
    asked = AssistantMessage(calls=(ToolCall("c", "read", "{}"),))
    result = ToolMessage("c", "a chart", images=(Image("image/png", "aGk="),))
    await complete(provider("responses"), [*HELLO, asked, result])
    assert ["aGk=" in str(request.body) for request in server.requests] == [True, False]


def test_only_openai_is_given_a_cache_key_and_it_lasts_from_step_to_step():
    def key(host, messages):
        dialect = Responses(
            "gpt-6-luna", quirks.known(Endpoint(f"https://{host}"), "gpt-6-luna"), "", {}
        )
        return dialect.fields(Request("Be brief.", messages)).get("prompt_cache_key")

    assert key("api.openai.com", HELLO) == key("api.openai.com", HELLO * 2) is not None
    assert key("llm.example", HELLO) is None
