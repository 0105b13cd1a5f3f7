"""The framing of stdio: one message a line, however the pipe splits the bytes."""

import json
from itertools import pairwise
from types import SimpleNamespace

import anyio
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tui.runtime.util.errors import KodaError
from tui.tools.mcp.stderr_buffer import StderrBuffer
from tui.tools.mcp.transports import over_pipes


def pipe(chunks=()):
    send, receive = anyio.create_memory_object_stream(len(chunks))
    with send:
        for chunk in chunks:
            send.send_nowait(chunk)
    return receive


def heard(output, cuts):
    """The messages in a server's output, and what is left over for its tail."""
    edges = sorted({0, len(output), *(cut % (len(output) + 1) for cut in cuts)})
    chunks = [output[start:end] for start, end in pairwise(edges)]
    messages, tail = [], StderrBuffer()

    async def exit_status():
        return 0

    async def listen():
        with pipe(chunks) as stdout, pipe() as stderr, pipe() as stdin:
            process = SimpleNamespace(stdin=stdin, stdout=stdout, stderr=stderr, wait=exit_status)
            async with over_pipes(process, tail) as (incoming, _):
                while item := await incoming.receive():
                    messages.append(item.message.model_dump(exclude_unset=True))

    with pytest.RaisesGroup(pytest.RaisesExc(KodaError, match="exited"), flatten_subgroups=True):
        anyio.run(listen)
    return messages, tail.text()


def objects(names, leaves):
    values = st.recursive(leaves, lambda v: st.lists(v) | st.dictionaries(names, v), max_leaves=6)
    return st.dictionaries(names, values, max_size=5)


TEXT = st.text() | st.text("\n\r\u2028\x85\ufeff😀")
SCALARS = st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | TEXT
ANSWERS = st.fixed_dictionaries(
    {"jsonrpc": st.just("2.0"), "id": st.integers(0, 99), "result": objects(TEXT, SCALARS)}
)
NOISE = st.binary().map(lambda data: data.replace(b"\n", b""))
CUTS = st.lists(st.integers(0, 2000), max_size=20)


@given(
    st.lists(ANSWERS | NOISE, max_size=6), st.sampled_from([b"\n", b"\r\n"]), st.booleans(), CUTS
)
def test_every_message_arrives_whole_and_in_order_amid_noise(sent, ending, escaped, cuts):
    lines = [
        each if isinstance(each, bytes) else json.dumps(each, ensure_ascii=escaped).encode()
        for each in sent
    ]
    messages, rest = heard(b"".join(line + ending for line in lines), cuts)
    assert messages == [each for each in sent if isinstance(each, dict)]
    noise = b"".join(each + ending for each in sent if isinstance(each, bytes))
    assert rest == noise.decode(errors="replace")


MEMBERS = st.sampled_from(["result", "error", "code", "message", "params"])


@given(objects(MEMBERS, SCALARS | st.just("\ud800")), st.integers(0, 99))
def test_whatever_answers_a_request_ends_the_wait_for_it(members, number):
    line = json.dumps({"jsonrpc": "2.0", "id": number, **members})
    messages, _ = heard(line.encode() + b"\n", ())
    assert [message["id"] for message in messages] == [number]
