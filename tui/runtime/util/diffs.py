"""Unified diffs, in time that grows with the size of the file and not with its square."""

import re
from bisect import bisect_left
from collections import Counter
from collections.abc import Hashable, Iterable, Iterator, Sequence
from difflib import Match, SequenceMatcher

from tui.runtime.util.naming import quoted
from tui.runtime.util.text import BINARY_PROBE_BYTES

MAX_ALIGNED_PAIRS = 250_000  # old lines times new lines; a larger stretch is shown as replaced
Lines = Sequence[Hashable]
Opcode = tuple[str, int, int, int, int]


def is_binary(data: bytes) -> bool:
    return b"\0" in data[:BINARY_PROBE_BYTES]


def split_lines(data: bytes) -> list[bytes]:
    """The lines with their ends. Unlike `splitlines`, a lone carriage return ends no line."""
    return re.findall(rb"[^\n]*\n|[^\n]+", data)


def header(path: str, existed: bool, exists: bool) -> str:
    old, new = (path, path) if path.startswith(("/", "~/")) else (f"a/{path}", f"b/{path}")
    return (
        f"--- {quoted(old) if existed else '/dev/null'}\n"
        f"+++ {quoted(new) if exists else '/dev/null'}\n"
    )


def unified(path: str, before: bytes | None, after: bytes | None) -> str:
    """None stands for a file that does not exist."""
    if before == after:
        return ""
    sides = [before or b"", after or b""]
    if all(side.count(b"\r\n") == side.count(b"\n") for side in sides):
        sides = [side.replace(b"\r\n", b"\n") for side in sides]
    body = b"".join(_hunks(*map(split_lines, sides))).decode(errors="replace")
    return header(path, before is not None, after is not None) + body


def tally(*diffs: str) -> str:
    """The lines added and removed, as in "+3 -1". Each diff is of one file."""
    hunks = "".join(diff.partition("\n@@")[2] for diff in diffs)
    added, removed = hunks.count("\n+"), hunks.count("\n-")
    return f"+{added} -{removed}"


def opcodes(old: Lines, new: Lines) -> Sequence[Opcode]:
    """The steps that turn `old` into `new`, in the form of `SequenceMatcher.get_opcodes`."""
    return _Aligner(old, new).get_opcodes()


def grouped_opcodes(old: Lines, new: Lines) -> Iterable[Sequence[Opcode]]:
    """The steps of each hunk, with three lines of context."""
    return _Aligner(old, new).get_grouped_opcodes()


def _hunks(old: list[bytes], new: list[bytes]) -> Iterator[bytes]:
    for group in grouped_opcodes(old, new):
        (_, i, _, j, _), (_, _, i_end, _, j_end) = group[0], group[-1]
        yield b"@@ -%s +%s @@\n" % (_span(i, i_end), _span(j, j_end))
        for kind, i, i_end, j, j_end in group:
            if kind == "equal":
                yield from _marked(b" ", old[i:i_end])
            else:
                yield from _marked(b"-", old[i:i_end])
                yield from _marked(b"+", new[j:j_end])


def _span(start: int, end: int) -> bytes:
    return b"%d,%d" % (start + (end > start), end - start)


def _marked(mark: bytes, lines: list[bytes]) -> Iterator[bytes]:
    for line in lines:
        yield mark + line + (b"" if line.endswith(b"\n") else b"\n\\ No newline at end of file\n")


class _Aligner(SequenceMatcher[Hashable]):
    """A patience diff: it pins the lines that each side has once, and leaves the gaps to difflib.

    The patiencediff package does the same, but it is under the GPL.
    """

    def __init__(self, old: Lines, new: Lines) -> None:
        super().__init__(a=(), b=())  # difflib's own index of the lines is not needed
        self._old, self._new = old, new

    def get_matching_blocks(self) -> list[Match]:
        old, new = self._old, self._new
        blocks: list[Match] = []
        i = j = 0
        for i_end, j_end in [*_anchors(old, new), (len(old), len(new))]:
            found = [(i + a, j + b, size) for a, b, size in _runs(old[i:i_end], new[j:j_end])]
            for a, b, size in [*found, (i_end, j_end, int(i_end < len(old)))]:
                last = blocks[-1] if blocks else None
                if last and (last.a + last.size, last.b + last.size) == (a, b):
                    blocks[-1] = last._replace(size=last.size + size)
                elif size:
                    blocks.append(Match(a, b, size))
            i, j = i_end + 1, j_end + 1
        return [*blocks, Match(len(old), len(new), 0)]


def _anchors(old: Lines, new: Lines) -> list[tuple[int, int]]:
    """The longest series of unique lines that both sides have in the same order."""
    in_old, in_new = Counter(old), Counter(new)
    places = {line: j for j, line in enumerate(new) if in_new[line] == in_old[line] == 1}
    ends: list[tuple[int, int]] = []  # of the best series of each length
    earlier: dict[tuple[int, int], tuple[int, int] | None] = {}
    for i, line in enumerate(old):
        if line in places:
            pair = (i, places[line])
            length = bisect_left(ends, pair[1], key=lambda end: end[1])
            earlier[pair] = ends[length - 1] if length else None
            ends[length : length + 1] = [pair]
    series = ends[-1:]
    while series and (previous := earlier[series[-1]]):
        series.append(previous)
    return series[::-1]


def shared_ends(old: Lines, new: Lines) -> tuple[int, int]:
    """How many lines are the same at the start, and how many more at the end."""
    most = min(len(old), len(new))
    head = next((n for n in range(most) if old[n] != new[n]), most)
    return head, next((n for n in range(most - head) if old[~n] != new[~n]), most - head)


def _runs(old: Lines, new: Lines) -> Iterator[tuple[int, int, int]]:
    head, tail = shared_ends(old, new)
    left, right = old[head : len(old) - tail], new[head : len(new) - tail]
    yield 0, 0, head
    if 0 < len(left) * len(right) <= MAX_ALIGNED_PAIRS:
        for a, b, size in SequenceMatcher(None, left, right).get_matching_blocks():
            yield head + a, head + b, size
    yield len(old) - tail, len(new) - tail, tail
