"""Finds text in the blocks' sources, so that history need not be laid out to be searched."""

import re
from bisect import bisect_right
from collections.abc import Sequence

from tui.runtime.util.text import visible
from tui.widgets.transcript.blocks import Block
from tui.widgets.transcript.rows import Row, unwrap

Piece = tuple[int, int, int]  # a row, and a range of the characters in its body


class Search:
    def __init__(self, text: str, blocks: Sequence[Block]) -> None:
        self._needle = text.lower()
        self._pattern = re.compile(re.escape(visible(text)), re.IGNORECASE)
        self._blocks = blocks
        self.block, self.occurrence = len(blocks), 0
        self._counts: dict[int, int] = {}
        self._counted = 0
        self._searched: Sequence[Row] = ()
        self._starts: list[int] = []
        self._found: list[tuple[int, int]] = []

    def count(self) -> None:
        """Blocking. The last few blocks may have grown since, so they are counted again."""
        blocks = list(self._blocks)  # which events go on changing
        start = max(min(self._counted, len(blocks)) - 20, 0)
        counts = {index: found for index, found in self._counts.items() if index < start}
        for index in range(start, len(blocks)):
            if found := blocks[index].text.lower().count(self._needle):
                counts[index] = found
        self._counts, self._counted = counts, len(blocks)

    def step(self, distance: int) -> tuple[int, int]:
        """Moves round the matches. Returns the position, from 1, and how many there are."""
        if not (total := sum(self._counts.values())):
            return 0, 0
        before = sum(found for index, found in self._counts.items() if index < self.block)
        position = rest = (before + self.occurrence + distance) % total
        for index, found in self._counts.items():
            if rest < found:
                self.block, self.occurrence = index, rest
                break
            rest -= found
        return position + 1, total

    def _search_block(self, rows: Sequence[Row]) -> list[tuple[int, int]]:
        """Kept, because a large block would be searched again in every frame."""
        if rows is not self._searched:
            text, self._starts = unwrap(rows)
            self._searched, self._found = rows, [m.span() for m in self._pattern.finditer(text)]
        return self._found

    def hidden_in(self, rows: Sequence[Row]) -> bool:
        """Whether the current block's rows show fewer matches than its source has."""
        return len(self._search_block(rows)) < self._counts.get(self.block, 0)

    def current(self, rows: Sequence[Row]) -> list[Piece]:
        """Empty if the match is in markup that is not shown."""
        found = self._search_block(rows)
        return _pieces(self._starts, *found[min(self.occurrence, len(found) - 1)]) if found else []

    def matches(self, rows: Sequence[Row]) -> list[Piece]:
        text, starts = unwrap(rows)
        found = self._pattern.finditer(text)
        return [piece for match in found for piece in _pieces(starts, *match.span())]


def _pieces(starts: list[int], start: int, end: int) -> list[Piece]:
    """A match has several if it is wrapped."""
    touched = range(max(bisect_right(starts, start) - 1, 0), bisect_right(starts, end - 1))
    return [(row, max(start - starts[row], 0), end - starts[row]) for row in touched]
