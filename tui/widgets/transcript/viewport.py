"""Which rows of a long list of blocks are in view.

The position is a block and a row in it, never a row number: blocks out of view have only
guessed heights, and correcting one must not move the text that is being read.
"""

from bisect import bisect_right
from collections.abc import Callable, Iterator
from itertools import accumulate, islice
from typing import NamedTuple

from tui.widgets.transcript.blocks import Block
from tui.widgets.transcript.rows import Row

CACHED_ROWS = 4_000


class Place(NamedTuple):
    block: int
    row: int


START = Place(0, 0)


class Viewport:
    def __init__(self, blocks: list[Block]) -> None:
        self.blocks = blocks
        self.width, self.height = 78, 0
        self.top = START
        self.following = False  # the last row stays in view
        self.move_again: Callable[[], None] | None = None  # once a large block has its rows
        self._heights: list[int] = []
        self._cached: dict[Block, int] = {}  # how many rows each holds; the least recent first
        self._cached_rows = 0
        self._top_was: tuple[Block | None, int, int] = None, 0, 0  # with its width and height

    def rows(self, index: int, *, however_slow: bool = False) -> list[Row]:
        block = self.blocks[index]
        rows = block.rows(self.width, however_slow=however_slow)
        self._cached_rows += len(rows) - self._cached.pop(block, 0)
        self._cached[block] = len(rows)
        if index < len(self._heights):
            self._heights[index] = len(rows)
        return rows

    def is_ready(self, index: int) -> bool:
        return self.blocks[index].is_ready(self.width)

    def walk(self, start: Place) -> Iterator[tuple[Place, Row]]:
        for index in range(start.block, len(self.blocks)):
            rows = self.rows(index)
            for row in range(start.row if index == start.block else 0, len(rows)):
                yield Place(index, row), rows[row]

    def moved(self, place: Place, distance: int) -> Place:
        index, row = place.block, place.row + distance
        while row < 0 and index > 0:
            index -= 1
            row += len(self.rows(index))
        while index < len(self.blocks) - 1 and row >= (height := len(self.rows(index))):
            index, row = index + 1, row - height
        return Place(index, max(row, 0))

    def hold(self, top: Place) -> None:
        self.top, self.following, self.move_again = top, False, None

    def follow(self) -> None:
        self.following, self.move_again = True, None

    def frame(self, *, follows: bool) -> list[tuple[Place, Row]]:
        """The rows in view. With `follows`, reaching the end starts following it."""
        del self._heights[len(self.blocks) :]
        self._heights += [block.guess_height() for block in self.blocks[len(self._heights) :]]
        self._keep_place()
        shown = [] if self.following else list(islice(self.walk(self.top), self.height + 1))
        if len(shown) > self.height:
            self.top = shown[0][0]
        else:
            self.top = self.moved(Place(len(self.blocks), 0), -self.height)
            self.following = follows
            shown = list(islice(self.walk(self.top), self.height))
        self._evict(keep=len({place.block for place, _ in shown}))
        if shown:
            block = self.blocks[self.top.block]
            self._top_was = block, block.width, self._heights[self.top.block]
        return shown[: self.height]

    def _keep_place(self) -> None:
        """When the top block has been wrapped anew, or its rows have replaced the stand-ins."""
        index, row = self.top
        block, old_width, old_height = self._top_was
        if self.following or index >= len(self.blocks) or self.blocks[index] is not block:
            return
        height = len(self.rows(index))
        if self.blocks[index].width == old_width:
            return
        if row and not old_width and old_height - row < self.height:  # scrolled into from below
            self.top = Place(index, max(height - (old_height - row), 0))
        else:
            self.top = Place(index, row * height // max(old_height, 1))

    def _evict(self, keep: int) -> None:
        while self._cached_rows > CACHED_ROWS and len(self._cached) > keep:
            block = next(iter(self._cached))
            self._cached_rows -= self._cached.pop(block)
            block.forget_rows()

    # For the scrollbar, which needs row numbers and can make do with rough ones.

    @property
    def total(self) -> int:
        return sum(self._heights)

    @property
    def offset(self) -> int:
        return sum(self._heights[: self.top.block]) + self.top.row

    def place_at(self, offset: int) -> Place:
        starts = [0, *accumulate(self._heights[:-1])]
        index = bisect_right(starts, offset) - 1
        return Place(index, offset - starts[index])
