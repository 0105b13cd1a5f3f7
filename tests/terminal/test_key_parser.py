from itertools import pairwise

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from textual import events

from tui.terminal.key_parser import MAX_PASTE_CHARS, Burst, Keystrokes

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


NUMBER = st.sampled_from(
    ["", "0", "1", "5", "27", "48", "99", "1089", "55296", "1114112", "9" * 40]
)
NUMBER |= st.integers(0, 200).map(str)
SEQUENCE = st.builds(
    lambda start, fields, end: f"\x1b{start}{';'.join(map(':'.join, fields))}{end}".encode(),
    st.sampled_from(["[", "[", "[", "[<", "[?", "[48;", "[27;", "]", "O", "P"]),
    st.lists(st.lists(NUMBER, min_size=1, max_size=3), max_size=4),
    st.sampled_from([*"uuuu~~ARMmtIO\x07", "$y", ""]),
)
READS = st.lists(st.none() | st.binary(min_size=1) | st.just(b"\x1b") | SEQUENCE)


@given(READS)
@settings(max_examples=400, derandomize=True)
def test_no_bytes_stop_the_keyboard(reads):
    keystrokes = Keystrokes(lambda key: False, print)
    for data in (*reads, None, b"\x03", None):
        list(keystrokes.pause() if data is None else keystrokes.feed(data))
    assert [message.key for message in keystrokes.feed(b"z")] == ["z"]


@pytest.mark.parametrize(
    ("sent", "keys"),
    [
        ("\x1b[0;;20320:22909:19990:30028:21834u", [*"你好世界啊"]),
        ("\x1b[97:65;2;65u\x1b[1092::97;;1092u\x1b[97;65;65u", ["A", "ф", "A"]),
        ("\x1b[101;3;233u", ["é"]),
        ("\x1b[1089;5u\x1b[1089::99;5u\x1b[27;5;1089~\x1b[968;69u", ["ctrl+c"] * 4),
        ("\x1b[3649::99;5u", ["ctrl+c"]),
        ("\x1b[1080::98;3u", ["alt+b"]),
        ("\x1b[106::99;5u", ["ctrl+j"]),  # On Dvorak, the letter counts and not its place.
        ("\x1b[99;5:1u\x1b[99;5:3u\x1b[1;5:2D", ["ctrl+c", "ctrl+left"]),
        ("\x1b[1;129A\x1b[13;129u\x1b[3;65~\x1b[13;2u", ["up", "enter", "delete", "shift+enter"]),
        ("\x1b[57414u\x1b[57400;129;49u", ["enter", "1"]),
        ("\x1b[Z\x1b[9;2u\x1bOP\x1b[P\x1b[13~", ["shift+tab", "shift+tab", "f1", "f1", "f3"]),
        ("\x1b\x7f\x1b\r", ["alt+backspace", "ctrl+j"]),
        ("\x1b[?62;4ca\x1b[99999999;5ub\x1b]11;rgb:0/0/0\x07c\x1bP>|xterm\x1b\\d", [*"abcd"]),
        ("\x1b[48;0;0;0;0t\x1b[48;99999;99999;1;1t\x1b[0;;55296:27:1114112ua", ["a"]),
    ],
)
def test_each_terminals_keys_are_understood_and_its_reports_are_not_typed(sent, keys):
    assert heard(sent.encode()) == keys


@pytest.mark.parametrize("key", ["x", "\x1b[120;;120u"])
def test_a_flood_of_keys_is_one_message(key):
    burst, enter = Keystrokes(lambda key: False, print).feed((key * 32_000 + "\r").encode())
    assert (type(burst), burst.text, enter.key) == (Burst, "x" * 32_000, "enter")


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
    assert "over 4,000,000 characters" in refusal
    assert heard(BEGINS.encode(), *lines, *lines) == [refusal]  # It need not wait for the end.
    assert key == "z"
