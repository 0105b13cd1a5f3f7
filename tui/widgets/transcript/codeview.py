"""A command, a diff or a file, exactly and in full: for approvals, /diff and /tools."""

from collections.abc import Callable
from functools import partial

from textual.geometry import Size

from tui.widgets.transcript.blocks import Block
from tui.widgets.transcript.code import code_rows
from tui.widgets.transcript.diff import FileDiff, parse_diff
from tui.widgets.transcript.pane import BlockPane
from tui.widgets.transcript.rows import Row


class _Part(Block):
    text = ""

    def __init__(self, rows: Callable[[int], list[Row]]) -> None:
        self._lay_out = rows

    def lay_out(self, width: int) -> list[Row]:
        return self._lay_out(width)


def _file_rows(file: FileDiff, width: int) -> list[Row]:
    return file.heading(width) + file.rows(width)


def _blocks(text: str, syntax: str) -> list[Block]:
    blocks: list[Block]
    if syntax == "diff":
        blocks = [_Part(partial(_file_rows, file)) for file in parse_diff(text)]
    else:
        blocks = [_Part(partial(code_rows, text, syntax))]
    for first in blocks[:1]:
        first.spaced = False
    return blocks if text else []


class CodeView(BlockPane):
    """`syntax` is "diff", "markdown", "text", or a language's name."""

    DEFAULT_CSS = "CodeView { height: auto; }"

    def __init__(
        self,
        text: str = "",
        syntax: str = "text",
        *,
        id: str | None = None,  # noqa: A002
        classes: str | None = None,
    ) -> None:
        super().__init__(_blocks(text, syntax))

    def show(self, text: str, syntax: str = "text") -> None:
        self.replace(_blocks(text, syntax))
        self.draw()
        self.refresh(layout=True)

    def get_content_height(self, container: Size, viewport: Size, width: int) -> int:
        """Exact up to the screen's height, which is all that a layout can use."""
        height = 0
        for block in self.viewport.blocks:
            height += len(block.rows(self.row_width(width)))
            if height >= viewport.height:
                return viewport.height
        return height
