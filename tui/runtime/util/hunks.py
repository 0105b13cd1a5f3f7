"""A file's change as hunks, each of which can be dropped alone."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from tui.runtime.util.diffs import Opcode, grouped_opcodes, opcodes, split_lines

MAX_WORD_DIFF_CHARS = 1_000
_WORD = re.compile(r"\w+|\s+|.")


class Line(NamedTuple):
    sign: str  # "+", "-" or " "
    data: bytes  # with its line end
    old: int  # its number before the change; for an added line, that of the line after it
    new: int


@dataclass(frozen=True)
class Hunk:
    old: slice
    new: slice
    lines: tuple[Line, ...]


def hunks(before: bytes, after: bytes) -> list[Hunk]:
    old, new = split_lines(before), split_lines(after)
    return [_hunk(old, new, group) for group in grouped_opcodes(old, new)]


def _hunk(old: list[bytes], new: list[bytes], steps: Sequence[Opcode]) -> Hunk:
    lines: list[Line] = []
    for kind, i, i_end, j, j_end in steps:
        if kind == "equal":
            lines += (Line(" ", old[n], n + 1, n - i + j + 1) for n in range(i, i_end))
        else:
            lines += (Line("-", old[n], n + 1, j + 1) for n in range(i, i_end))
            lines += (Line("+", new[n], i_end + 1, n + 1) for n in range(j, j_end))
    changes = [step for step in steps if step[0] != "equal"]
    (_, first_old, _, first_new, _), (_, _, last_old, _, last_new) = changes[0], changes[-1]
    return Hunk(slice(first_old, last_old), slice(first_new, last_new), tuple(lines))


def without(hunk: Hunk, before: bytes, after: bytes) -> bytes:
    """The changed file, with this one hunk as it was before."""
    lines = split_lines(after)
    lines[hunk.new] = split_lines(before)[hunk.old]
    return b"".join(lines)


def changed_words(old: str, new: str) -> tuple[list[range], list[range]]:
    """The characters of each line that the other lacks. None are given for unlike lines."""
    if max(len(old), len(new)) > MAX_WORD_DIFF_CHARS:
        return [], []
    left, right = _WORD.findall(old), _WORD.findall(new)
    marks: tuple[list[range], list[range]] = ([], [])
    for kind, i, i_end, j, j_end in opcodes(left, right):
        for words, start, end, found in ((left, i, i_end, marks[0]), (right, j, j_end, marks[1])):
            if kind != "equal" and end > start:
                found.append(range(len("".join(words[:start])), len("".join(words[:end]))))
    marked = sum(len(span) for side in marks for span in side)
    return marks if marked <= 0.6 * (len(old.strip()) + len(new.strip())) else ([], [])
