from dataclasses import replace

from tests.support.model import call, calls, fail, stream
from tests.support.model_client import HELLO, complete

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
    assert ["reasoning" in request.body for request in server.requests] == [False, True, False]
