import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.model import call, calls, fail, say, stream
from tests.support.model_client import HELLO, Heard, chunk, complete
from tui.runtime.protocol.messages import AssistantMessage, ToolCall, ToolMessage, UserMessage
from tui.runtime.providers.base import Request
from tui.runtime.providers.dialects.chat import ChatReader
from tui.runtime.providers.reply_buffer import ReplyBuffer

DONE = "data: [DONE]\n\n"
FOREIGN = (*HELLO, AssistantMessage(calls=(ToolCall("c", "read", "{}"),)), ToolMessage("c", "ok"))


def part(arguments=None, name=None, **more):
    return chunk(tool_calls=[{"function": {"name": name, "arguments": arguments}, **more}])


async def replayed(model, server, *events):
    """The assistant message as it goes back to the server that streamed `events`."""
    server.script(stream(*events, chunk("stop"), DONE))
    reply = await complete(model)
    await complete(model, [*HELLO, reply.message])
    return server.requests[-1].messages[2]


STYLES = {
    "standard": lambda n, first: {"index": n, "id": f"c{n}" if first else None},
    "no id": lambda n, first: {"index": n},
    "no index": lambda n, first: {"id": f"c{n}" if first else ""},
    "neither": lambda n, first: {},
    "one index": lambda n, first: {"index": 0, "id": f"c{n}" if first else None},
    "one index, no id": lambda n, first: {"index": 0},
    "one id": lambda n, first: {"index": n, "id": "same"},
    "id every time": lambda n, first: {"index": 0, "id": f"c{n}"},
    "late id": lambda n, first: {"index": n, "id": None if first else f"c{n}"},
}
values = st.dictionaries(st.text("a{}", max_size=3), st.text('a{}" é', max_size=8), max_size=3)
wanted_calls = st.lists(st.tuples(st.sampled_from("fg"), values.map(json.dumps)), max_size=4)


def assembled(events):
    reader = ChatReader(ReplyBuffer(Heard()))
    for event in events:
        reader.read(event)
    return [(one.name, "".join(one.fragments)) for one in reader.draft.calls]


@pytest.mark.parametrize("style", STYLES)
@given(wanted=wanted_calls, size=st.integers(1, 30), repeats_name=st.booleans())
def test_each_call_is_assembled_once_however_it_is_labelled(style, wanted, size, repeats_name):
    events = []
    for n, (name, text) in enumerate(wanted):
        events.append(part("", name, **STYLES[style](n, True)))
        for at in range(0, len(text), size):
            again = name if repeats_name else None
            events.append(part(text[at : at + size], again, **STYLES[style](n, False)))
    assert assembled(events) == wanted


@given(wanted=wanted_calls, random=st.randoms())
def test_interleaved_calls_with_late_names_are_kept_apart(wanted, random):
    events = [part(index=n, id=f"c{n}") for n in range(len(wanted))]
    queues = [
        [*(part(letter, index=n) for letter in text), part(name=name, index=n)]
        for n, (name, text) in enumerate(wanted)
    ]
    while queues := [queue for queue in queues if queue]:
        events.append(random.choice(queues).pop(0))
    assert assembled(events) == wanted


async def test_calls_count_with_finish_reason_stop_and_empty_or_parsed_arguments(provider, server):
    server.script(stream(part("", "a", index=0), part({"x": 1}, "b", index=1), chunk("stop")))
    made = (await complete(provider())).message.calls
    assert [(one.arguments, one.truncated) for one in made] == [("{}", False), ('{"x": 1}', False)]


async def test_call_ids_are_never_used_twice(provider, server):
    model = provider()
    twice = part("{}", "a", index=0, id="c"), part("{}", "a", index=1, id="c")
    server.respond = lambda request: stream(*twice, DONE)
    made = [
        one
        for past in (FOREIGN, HELLO, HELLO)
        for one in (await complete(model, past)).message.calls
    ]
    assert len({one.id for one in made}) == 6
    assert "c" not in (made[0].id, made[1].id)


async def test_noise_is_ignored_and_split_characters_are_joined(provider, server):
    whole = 'data: {"choices": [{"delta": {"content": "é"}}]}\r\n\r\n'.encode()
    at = whole.index(b"\xa9")
    noise = ": keep-alive\n\n", {"choices": []}, {"choices": None, "error": None}, "data:\n\n"
    halves = chunk(content="\ud83d"), chunk(content="\ude42")
    server.script(stream(*noise, whole[:at], whole[at:], *halves, DONE))
    assert (await complete(provider())).message.text == "é🙂"


async def test_a_server_that_does_not_stream_is_understood(provider, server):
    server.script(
        fail(200, body={"choices": [{"message": {"content": "Hi"}, "finish_reason": "stop"}]})
    )
    assert (await complete(provider())).message.text == "Hi"


async def test_content_may_come_as_a_list_of_thoughts_and_text(provider, server):
    thought = {"type": "thinking", "thinking": [{"type": "text", "text": "hm"}]}
    pieces = chunk(content=[thought]), chunk(content=[{"type": "text", "text": "H"}])
    server.script(stream(*pieces, chunk(content="i"), DONE))
    message = (await complete(model := provider())).message
    assert (message.reasoning, message.text) == ("hm", "Hi")
    await complete(model, [*HELLO, message])
    assert server.requests[1].messages[2]["content"] == [thought, {"type": "text", "text": "Hi"}]


async def test_a_call_that_gemini_botched_is_tried_again(provider, server):
    botched = chunk("function_call_filter: MALFORMED_FUNCTION_CALL", content="I will read it.")
    server.script(stream(botched, DONE), say("Hi"))
    assert (await complete(provider())).message.text == "Hi"


@pytest.mark.parametrize(
    ("reason", "stop"),
    [("content_filter: RECITATION", "refusal"), ("model_length", "length"), ("eos", "end")],
)
async def test_each_servers_word_for_a_cut_reply_is_known(reason, stop, provider, server):
    server.script(stream(chunk(reason, content="Hal"), DONE))
    assert (await complete(provider())).message.stop == stop


async def test_geminis_thoughts_are_told_from_its_answer(provider, server):
    flagged = {"extra_content": {"google": {"thought": True}}}
    thoughts = chunk(content="<thought>Let me", **flagged), chunk(content=" see", **flagged)
    server.script(stream(*thoughts, chunk(content="</thought>Hi"), DONE))
    message = (await complete(provider())).message
    assert (message.reasoning, message.text) == ("Let me see", "Hi")


async def test_reading_the_prompt_is_shown_as_progress(provider, server, heard):
    progress = {"prompt_progress": {"total": 500, "cache": 100, "processed": 200}}
    server.script(stream(chunk() | progress, DONE))
    await provider().complete(Request("", HELLO), heard, {"return_progress": True})
    assert heard.steps == [("Reading the prompt", 0.25)]
    assert server.requests[0].body["return_progress"] is True


@pytest.mark.parametrize("field", ["reasoning", "reasoning_content"])
async def test_reasoning_goes_back_under_the_name_it_came_by(field, provider, server):
    sent = await replayed(provider(), server, chunk(**{field: "hm"}), chunk(content="Hi"))
    assert sent == {"role": "assistant", "content": "Hi", field: "hm"}


async def test_deepseek_gets_reasoning_content_even_for_another_models_replies(provider, server):
    model = provider(model="deepseek-v4-pro")
    server.script(calls(call("read"), reasoning="hm"))
    reply = await complete(model, FOREIGN)
    await complete(model, [*FOREIGN, reply.message])
    replies = [one for one in server.requests[1].messages if one["role"] == "assistant"]
    assert [one["reasoning_content"] for one in replies] == ["", "hm"]


async def test_openrouter_details_are_merged_and_take_a_late_signature(provider, server):
    def detail(**fields):
        return chunk(reasoning_details=[{"type": "reasoning.text", "index": 0, **fields}])

    sealed = {"type": "reasoning.encrypted", "data": "xyz"}
    events = detail(text="a", signature=None), detail(text="b"), detail(signature="sig")
    last = chunk(content="Hi", reasoning="ab", reasoning_details=[sealed])
    sent = await replayed(provider(), server, *events, last)
    merged = {"type": "reasoning.text", "index": 0, "text": "ab", "signature": "sig"}
    assert sent == {"role": "assistant", "content": "Hi", "reasoning_details": [merged, sealed]}
    empty = await replayed(provider(), server, chunk(content="Hi", reasoning_details=[]))
    assert empty["reasoning_details"] == []


async def test_claude_behind_a_chat_gateway_thinks_and_caches(provider, server):
    thought = {"type": "thinking", "thinking": "hm"}
    pieces = [
        thought | {"thinking": "h"},
        thought | {"thinking": "m"},
        thought | {"signature": "s"},
    ]
    called = {"id": "c", "function": {"name": "read"}, "provider_specific_fields": {"k": "v"}}
    thinking = [chunk(thinking_blocks=[piece]) for piece in pieces]
    server.script(stream(*thinking, chunk(tool_calls=[called]), DONE))
    model = provider("chat", "claude-opus-4.8")
    await complete(model, [*HELLO, (await complete(model)).message])
    request = server.requests[1]
    reply = request.messages[2]
    assert (reply["content"], reply["thinking_blocks"]) == (None, [thought | {"signature": "s"}])
    assert reply["tool_calls"][0]["provider_specific_fields"] == {"k": "v"}
    marked = [one["role"] for one in request.messages if "cache_control" in str(one)]
    assert (marked, request.body["reasoning_effort"]) == (["system", "user", "tool"], "medium")


async def test_a_gemini_signature_stays_on_its_own_call(provider, server):
    model = provider(model="gemini-3-pro")
    signed = {"google": {"thought_signature": "sig"}}
    events = part("{}", "read", id="a", extra_content=signed), part("{}", "read", id="b")
    sent = await replayed(model, server, *events)
    assert [one.get("extra_content") for one in sent["tool_calls"]] == [signed, None]
    await complete(model, FOREIGN)
    assert "skip_thought_signature_validator" in json.dumps(server.requests[-1].body)


@pytest.mark.parametrize(
    ("rejection", "trace", "present"),
    [
        ("Unrecognized request argument supplied: stream_options", "stream_options", False),
        ("Unsupported parameter. Use 'max_completion_tokens' instead.", "max_completion", True),
        ("Function tools with reasoning_effort are not supported", "reasoning_effort", True),
        ("The reasoning_content in the thinking mode must be passed back", "reasoning_con", True),
        ("Function call is missing a thought_signature", "skip_thought", True),
        ("Unexpected role 'user' after role 'tool'", "I have the results", True),
    ],
)
async def test_a_rejection_teaches_the_servers_way_once(
    rejection, trace, present, provider, server
):
    model = provider(max_output_tokens=99)
    server.script(fail(400, rejection), say("One"), say("Two"))
    for _ in range(2):
        await complete(model, [*FOREIGN, UserMessage("More")])
    found = [trace in json.dumps(request.body) for request in server.requests]
    assert found == [not present, present, present]
