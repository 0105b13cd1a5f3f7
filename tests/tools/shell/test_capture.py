import re
import tracemalloc

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tui.tools.shell.capture import HEAD_BYTES, TAIL_BYTES, Capture, Live, readable


@pytest.mark.parametrize(
    ("data", "text"),
    [
        (b"\x1b[1;31mred\x1b(B\x1b[m \x1b[01m\x1b[Kmatch", "red match"),
        (b"\x1b[2J\x1b]0;title\x07\x1b]52;c;eA==\x07", "␛[2J␛]0;title␇␛]52;c;eA==␇"),
        (b"a\r\n 10%\r 50%\r100%\r\nb\r", "a\n100%\nb"),
        (b"caf\xe9 \xc2\x9b", "caf\ufffd <U+009B>"),
    ],
)
def test_output_becomes_plain_text(data, text):
    assert readable(data) == text


def test_500_mb_take_flat_memory_and_every_byte_is_accounted_for():
    capture, chunk = Capture(), (b"x" * 99 + b"\n") * 500
    tracemalloc.start()
    capture.write(b"first\n")
    for _ in range(10_000):
        capture.write(chunk)
    capture.write(b"last\n")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()

    text, dropped = capture.take()

    head, tail = text.split(f"[{dropped:,} bytes dropped here]\n")
    assert peak < 3_000_000
    assert len(head) + dropped + len(tail) == 500_000_011
    assert re.fullmatch(r"first\n(x{99}\n)+last\n", head + tail)


@pytest.mark.parametrize("extra", [0, 1, TAIL_BYTES, TAIL_BYTES + 1])
def test_one_endless_line_is_cut_only_past_the_limit(extra):
    capture = Capture()
    capture.write(b"x" * (HEAD_BYTES + TAIL_BYTES + extra))
    text, dropped = capture.take()
    assert (text.count("x"), dropped) == (HEAD_BYTES + TAIL_BYTES, extra)


outputs = st.lists(st.sampled_from(["a", "é", "漢", "🙂", "\n", "\r\n", "\x1b[31m", "\x1b[2J"]))


@given(outputs.map(lambda parts: "".join(parts).encode()), st.integers(1, 7))
def test_where_the_chunks_break_makes_no_difference(data, size):
    shown, taken = [], []
    capture, live = Capture(), Live(shown.append)
    for start in range(0, len(data), size):
        capture.write(data[start : start + size])
        taken.append(capture.take(final=False)[0])
        live.write(data[start : start + size])
        live.flush()
    assert "".join(shown) == "".join(taken) == readable(data)


def test_a_progress_bar_does_not_fill_the_live_view():
    shown = []
    live = Live(shown.append)
    for percent in range(101):
        live.write(f"\r{percent}%".encode())
        live.flush()
    live.write(b"\ndone\n")
    live.flush()
    lines = "".join(shown).splitlines()
    assert (lines[0], lines[-2:]) == ("0%", ["100%", "done"])
    assert len(lines) < 10
