from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st
from textual import events

from tui.terminal.key_parser import MAX_PASTE_CHARS, Keystrokes

BEGINS, ENDS = "\x1b[200~", "\x1b[201~"


def heard(*reads):
    """Keys by name, pastes as 1-tuples, and refusals. None among the reads is a pause."""
    found = []
    keystrokes = Keystrokes(lambda key: False, found.append)
    for data in reads:
        for message in keystrokes.pause() if data is None else keystrokes.feed(data):
            found.append((message.text,) if isinstance(message, events.Paste) else message.key)
    return found


@given(
    st.lists(st.text() | st.sampled_from(["\x1b", "\x1b[20", "\r", "\x03", "\x1b[A", BEGINS])),
    st.data(),
)
def test_a_paste_is_one_paste_however_it_arrives(parts, data):
    text = "".join(parts).replace(ENDS, "")
    wire = f"a{BEGINS}{text}{ENDS}b".encode()
    cuts = sorted({0, len(wire), *data.draw(st.lists(st.integers(0, len(wire))))})
    assert heard(*(wire[start:end] for start, end in pairwise(cuts))) == ["a", (text,), "b"]


@given(st.lists(st.none() | st.binary(min_size=1) | st.sampled_from([b"\x1b", b"\x1b[", b";1"])))
def test_no_bytes_stop_the_keyboard(reads):
    keystrokes = Keystrokes(lambda key: False, print)
    for data in (*reads, None, b"\x07" * 40, None):
        list(keystrokes.pause() if data is None else keystrokes.feed(data))
    assert [message.key for message in keystrokes.feed(b"z")][-1:] == ["z"]


def test_a_lone_esc_is_a_key_after_a_pause_and_an_arrow_may_come_in_two_reads():
    assert heard(b"\x1b") == []
    assert heard(b"\x1b", None) == ["escape"]
    assert heard(b"\x1b\x1b", None) == heard(b"\x1b", b"\x1b", None) == ["escape", "escape"]
    assert heard(b"\x1b", b"[A") == heard(b"\x1b[", b"A") == ["up"]


@pytest.mark.parametrize("ctrl_c", [b"\x03", b"\x1b[99;5u"])
def test_ctrl_c_ends_a_paste_whose_end_mark_was_lost(ctrl_c):
    assert heard(f"{BEGINS}half".encode(), None, ctrl_c, b"x") == [("half",), "x"]


def test_a_paste_past_the_limit_is_refused_and_types_nothing():
    lines = [b"y\r" * 50_000] * (MAX_PASTE_CHARS // 100_000)
    assert len(heard(BEGINS.encode(), *lines, ENDS.encode())[0][0]) == MAX_PASTE_CHARS
    refusal, key = heard(BEGINS.encode(), *lines, f"y{ENDS}z".encode())
    assert "4,000,001 characters" in refusal
    assert key == "z"
