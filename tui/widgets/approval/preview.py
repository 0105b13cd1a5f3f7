"""Exactly what will run or change, with nothing that could hide a part of it."""

import re
from collections.abc import Callable

from tui.runtime.protocol.questions import Question
from tui.runtime.util.text import exact
from tui.widgets.transcript.blocks import Block
from tui.widgets.transcript.code import highlight
from tui.widgets.transcript.diff import parse_diff
from tui.widgets.transcript.pane import BlockPane
from tui.widgets.transcript.rows import Row, Spans, lines_of, wrap
from tui.widgets.transcript.viewport import START

# Enough white space to push what follows out of sight.
_PADDING = re.compile(r"([^\S\n]{60,})|(\n(?:[^\S\n]{0,59}+\n){3,})")


def spell_padding(text: str) -> str:
    def spell(match: re.Match[str]) -> str:
        if match[1]:
            return f" ⟨{len(match[1]):,} spaces⟩ "
        return f"\n⟨{match[2].count(chr(10)) - 1:,} blank lines⟩\n"

    return _PADDING.sub(spell, exact(text))


class _Preview(Block):
    spaced = False

    def __init__(self, question: Question) -> None:
        super().__init__()
        self._question = question
        self.title = self.note = ""

    @property
    def text(self) -> str:
        return self._question.preview

    @property
    def effort(self) -> int:
        return len(self.text)

    def guess_height(self) -> int:
        return self.text.count("\n") + 1

    def lay_out(self, width: int) -> list[Row]:
        def words(text: str, style: str) -> list[Row]:
            return wrap([(text, style)], width) if text else []

        return words(self.title, "bold") + self._body(width) + words(self.note, "muted")

    def _body(self, width: int) -> list[Row]:
        text, syntax = self._question.preview, self._question.syntax
        if not text:
            return []
        if syntax == "diff":
            files, rows = parse_diff(exact(text)), []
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


class Preview(BlockPane, can_focus=False):
    DEFAULT_CSS = "Preview { scrollbar-size-vertical: 0; }"

    def __init__(
        self, question: Question, moved: Callable[[], None], resized: Callable[[], None]
    ) -> None:
        self._block = _Preview(question)
        super().__init__([self._block])
        self._moved, self._resized = moved, resized

    def height_at(self, width: int) -> int:
        return len(self._block.rows(self.row_width(width)))

    def enclose(self, title: str, note: str) -> None:
        """These scroll with the preview when there is no room to pin them."""
        if (title, note) != (self._block.title, self._block.note):
            self._block.title, self._block.note = title, note
            self._block.changed()
            self.viewport.hold(START)
            self.draw()

    @property
    def hidden_rows(self) -> tuple[int, int]:
        """Above, and below."""
        viewport = self.viewport
        return viewport.top.row, max(len(viewport.rows(0)) - viewport.top.row - viewport.height, 0)

    def laid_out(self) -> None:
        self._resized()

    def draw(self) -> None:
        super().draw()
        if self.size:
            self._moved()
