"""Every protocol's reader, on well-formed streams and on damaged ones."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support import model_streams
from tests.support.model import Received, Said
from tests.support.model_client import HELLO, MODELS, Heard
from tui.runtime.protocol.messages import AssistantMessage, ToolCall
from tui.runtime.providers import quirks
from tui.runtime.providers.base import ProviderError, Request
from tui.runtime.providers.endpoints import Endpoint
from tui.runtime.providers.failures import Rejection, Transient
from tui.runtime.providers.remote import DIALECTS
from tui.runtime.providers.reply_buffer import ReplyBuffer, joined

# What the transport turns into a message.
TOLD = (ValueError, LookupError, TypeError, AttributeError, OverflowError, ProviderError)
junk = st.recursive(
    st.none() | st.booleans() | st.integers(-1, 2) | st.floats() | st.text(max_size=2),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.just("type"), inner),
    max_leaves=3,
)
arguments = st.dictionaries(st.text(max_size=3), st.text(max_size=5), max_size=2).map(json.dumps)
replies = st.builds(
    Said,
    text=st.text(max_size=9),
    reasoning=st.text(max_size=9),
    calls=st.lists(st.tuples(st.sampled_from("fg"), arguments), max_size=3).map(tuple),
    stop=st.sampled_from(["end", "length"]),
    chunk=st.integers(1, 9),
)


def events_of(api, said):
    body = {"model": MODELS[api], "messages": [], "stream_options": {"include_usage": True}}
    parts = model_streams.render(Received(api, body, 40, {}, 0), said, 1)
    return [json.loads(part[part.index(b"{") :]) for part in parts if b"{" in part]


def read(api, events):
    reader = DIALECTS[api].reader(ReplyBuffer(Heard()))
    for event in events:
        reader.read(event)
    return reader.draft


def places_in(value):
    for key in value if isinstance(value, dict) else range(len(value)):
        yield value, key
        if isinstance(value[key], dict | list):
            yield from places_in(value[key])


@pytest.mark.parametrize("api", MODELS)
@given(said=replies)
def test_a_reply_is_read_as_it_was_said_however_it_is_split(api, said):
    draft = read(api, events_of(api, said))
    assert (joined(draft.texts), joined(draft.thoughts)) == (said.text, said.reasoning)
    assert (draft.stop, draft.usage.input_tokens) == (said.stop, 10)
    assert [(call.name, json.loads(joined(call.fragments))) for call in draft.calls] == [
        (name, json.loads(text)) for name, text in said.calls
    ]


@pytest.mark.parametrize("api", MODELS)
@given(said=replies, data=st.data())
def test_a_damaged_stream_is_reported_or_leaves_a_reply_that_can_be_sent_back(api, said, data):
    events = events_of(api, said)
    holder, key = data.draw(st.sampled_from(list(places_in(events))))
    holder[key] = data.draw(junk)
    if data.draw(st.booleans()):
        del holder[key]
    try:
        draft = read(api, events)
    except (Rejection, Transient, *TOLD):
        return
    calls = tuple(ToolCall(one.id, one.name, joined(one.fragments)) for one in draft.calls)
    text, thought, replay = joined(draft.texts), joined(draft.thoughts), tuple(draft.replay)
    reply = AssistantMessage(text, thought, calls, "end", "here", replay)
    dialect = DIALECTS[api](MODELS[api], quirks.known(Endpoint(""), MODELS[api]), "here", {})
    body, _ = dialect.encode(Request("", [*HELLO, reply]), {})
    assert json.loads(body)["model"] == MODELS[api]
