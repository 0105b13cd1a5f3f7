"""Exactly what will run or change, with nothing that could hide a part of it."""

import re
from collections.abc import Callable

from tui.runtime.questions import Question
from tui.runtime.text import visible
from tui.widgets.transcript.blocks import Block
from tui.widgets.transcript.code import highlight
from tui.widgets.transcript.diff import parse_diff
from tui.widgets.transcript.pane import BlockPane
from tui.widgets.transcript.rows import Row, Spans, lines_of, wrap

# Enough white space to push what follows out of sight.
_PADDING = re.compile(r"([^\S\n]{60,})|(\n(?:[^\S\n]{0,59}+\n){3,})")


def spell_padding(text: str) -> str:
    def spell(match: re.Match[str]) -> str:
        if match[1]:
            return f" ⟨{len(match[1]):,} spaces⟩ "
        return f"\n⟨{match[2].count(chr(10)) - 1:,} blank lines⟩\n"

    return _PADDING.sub(spell, visible(text))


class _Preview(Block):
    spaced = False

    def __init__(self, question: Question) -> None:
        super().__init__()
        self._question = question

    @property
    def text(self) -> str:
        return self._question.preview

    def lay_out(self, width: int) -> list[Row]:
        text, syntax = self._question.preview, self._question.syntax
        if not text:
            return []
        if syntax == "diff":
            files, rows = parse_diff(text), []
            for file in files:
                named = len(files) == 1 and file.path in self._question.title
                rows += ([] if named else file.heading(width)) + file.rows(width)
            return rows
        spans = highlight(spell_padding(text).removesuffix("\n"), syntax)
        if syntax == "text":
            return wrap(spans, width)
        rows = []
        for line in lines_of(spans):
            # In code, a line that is wrapped must not pass for two, nor two for one.
            lead: Spans = (("$ " if syntax == "bash" and not rows else "  ", "muted"),)
            rows += wrap(line, width, lead, (("↪ ", "muted"),))
        return rows


class _Words(Block):
    spaced = False

    def __init__(self, style: str) -> None:
        super().__init__()
        self._style = style
        self.words = ""

    @property
    def text(self) -> str:
        return self.words

    def lay_out(self, width: int) -> list[Row]:
        return wrap([(self.words, self._style)], width) if self.words else []


class Preview(BlockPane, can_focus=False):
    """The title and the note scroll with the preview when there is no room to pin them."""

    DEFAULT_CSS = "Preview { scrollbar-size-vertical: 0; }"

    def __init__(self, question: Question, moved: Callable[[], None]) -> None:
        self._title, self._note = _Words("bold"), _Words("muted")
        self._preview = _Preview(question)
        super().__init__([self._title, self._preview, self._note], None, None)
        self._moved = moved

    def measure(self, width: int, title: str, note: str) -> int:
        """How many rows there are with this title and note."""
        for block, words in ((self._title, title), (self._note, note)):
            if block.words != words:
                block.words = words
                block.changed()
        return sum(len(block.rows(self.row_width(width))) for block in self.viewport.blocks)

    @property
    def hidden_rows(self) -> tuple[int, int]:
        """Above, and below."""
        viewport = self.viewport
        heights = [len(block.rows(viewport.width)) for block in viewport.blocks]
        above = sum(heights[: viewport.top.block]) + viewport.top.row
        return above, max(sum(heights) - above - viewport.height, 0)

    def draw(self) -> None:
        super().draw()
        if self.size:
            self._moved()
