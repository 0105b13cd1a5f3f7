import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support import model_rules
from tests.support.model import Received
from tests.support.model_client import HELLO, MODELS, READ
from tui.runtime.protocol.messages import (
    AssistantMessage,
    Image,
    ToolCall,
    ToolMessage,
    UserMessage,
)
from tui.runtime.providers import quirks, repair
from tui.runtime.providers.base import Request
from tui.runtime.providers.endpoints import Endpoint
from tui.runtime.providers.remote import DIALECTS

texts = st.sampled_from(["", " \n", "words", "more words", "\udc80"])
ids = st.sampled_from(["a", "b", "", "functions.read:0", "x" * 90])
arguments = st.sampled_from(["{}", '{"a": 1}', "", '{"a', "[1]", '{"a": NaN}', "[" * 5000])
names = st.sampled_from(["read", "", "no such.tool"])
images = st.sampled_from([(), (Image("image/png", "aGk="),), (Image("image/tiff", "aGk="),)])
any_message = st.one_of(
    st.builds(UserMessage, texts),
    st.builds(ToolMessage, ids, texts, st.booleans(), images),
    st.builds(
        AssistantMessage,
        texts,
        texts,
        st.lists(st.builds(ToolCall, ids, names, arguments), max_size=3).map(tuple),
        st.sampled_from(["end", "length", "interrupted"]),
        st.just("elsewhere"),
        st.just(({"type": "thinking", "thinking": "", "signature": "foreign"},)),
    ),
)
conversations = st.lists(any_message, max_size=14)
TARGETS = [
    *MODELS.items(),
    ("chat", "deepseek-v4"),
    ("chat", "gemini-3"),
    ("anthropic", "claude-haiku-4-5"),
]


def dialect(api, model):
    return DIALECTS[api](model, quirks.known(Endpoint(""), model), "here", {})


def repaired(*messages):
    return list(repair.repair(messages, "here", set(), images=True))


@pytest.mark.parametrize(("api", "model"), TARGETS)
@given(messages=conversations)
def test_any_history_makes_a_valid_request_with_all_its_words(api, model, messages):
    speaker = dialect(api, model)
    body, _ = speaker.encode(Request("s", messages, [READ]), {})
    headers = speaker.headers(Request("", messages)) | {"anthropic-version": "2023-06-01"}
    model_rules.check(Received(api, json.loads(body), len(body), headers, 0))
    said = [one.text for one in messages if not isinstance(one, ToolMessage)]
    assert body.count(b"more words") >= said.count("more words")
    assert b"foreign" not in body


@pytest.mark.parametrize("api", MODELS)
@given(edits=st.lists(st.tuples(st.integers(0, 16), conversations), max_size=3))
def test_what_is_remembered_never_changes_a_request(api, edits):
    """Growing, rewinding and compacting all give the bytes that a fresh start would."""
    seasoned, messages = dialect(api, MODELS[api]), []
    for keep, added in edits:
        del messages[keep:]
        for message in added:
            messages.append(message)
            request = Request("s", messages, [READ][: len(messages) % 2])
            assert seasoned.encode(request, {}) == dialect(api, MODELS[api]).encode(request, {})


def test_a_step_encodes_only_the_newest_rounds():
    speaker, messages, encoded = dialect("chat", "m"), [*HELLO], []
    items = speaker.items
    speaker.items = lambda round_, marked: encoded.append(round_) or items(round_, marked=marked)
    for n in range(50):
        encoded.clear()
        messages += [AssistantMessage(f"reply {n}"), UserMessage("more")]
        speaker.encode(Request("s", messages), {})
    assert [one.reply.text for one in encoded] == ["reply 47", "reply 48", "reply 49"]


def test_every_call_gets_one_result_and_a_result_with_no_call_is_dropped():
    asked = AssistantMessage(calls=(ToolCall("a", "read", "{}"), ToolCall("b", "read", "{}")))
    heard = ToolMessage("b", "first"), ToolMessage("b", "again"), ToolMessage("z", "stray")
    _, round_ = repaired(*HELLO, asked, *heard)
    assert round_.results == (ToolMessage("a", repair.UNANSWERED, True), ToolMessage("b", "first"))


def test_user_messages_around_an_empty_reply_become_one_turn():
    (round_,) = repaired(UserMessage("one"), AssistantMessage(" ", "thought"), UserMessage("two"))
    assert round_.texts == ("one", "two")


def test_an_image_that_no_provider_takes_is_left_out_and_said_to_be():
    asked = AssistantMessage(calls=(ToolCall("a", "read", "{}"),))
    huge = Image("image/png", "a" * (repair.MAX_BASE64_CHARS + 1))
    _, round_ = repaired(asked, ToolMessage("a", "see", images=(huge, Image("image/bmp", "aGk="))))
    assert round_.results == (ToolMessage("a", f"see\n{repair.NO_IMAGE}"),)
