"""The pieces of a conversation. Each lays itself out as rows, when it is first seen."""

from abc import ABC, abstractmethod
from typing import TYPE_CHECKING

from tui.runtime.events import Compacted
from tui.runtime.text import one_line
from tui.widgets.transcript.rows import BLANK, INDENT, Row, Spans, cells, shorten, wrap

if TYPE_CHECKING:
    from tui.widgets.transcript.streaming import GrowingMarkdown

BAR: Spans = (*INDENT, ("│ ", "faint"))
THINKING_ROWS = 3
PROMPT_ROWS = 12


class Block(ABC):
    spaced = True  # by a blank row from the block above
    expandable = False
    expanded = False
    _rows: list[Row] | None = None
    _width = 0

    @property
    @abstractmethod
    def text(self) -> str:
        """The source, whether or not all of it is shown."""

    @property
    def copied(self) -> str:
        return self.text

    @abstractmethod
    def lay_out(self, width: int) -> list[Row]: ...

    def guess_height(self) -> int:
        return 2

    def rows(self, width: int) -> list[Row]:
        if self._rows is None or width != self._width:
            rows = self.lay_out(width)
            self._rows, self._width = [BLANK, *rows] if self.spaced else rows, width
        return self._rows

    def changed(self) -> None:
        self._rows = None

    def expand(self, expanded: bool) -> None:
        if self.expandable and expanded != self.expanded:
            self.expanded = expanded
            self.changed()


def marked(glyph: str, style: str) -> Spans:
    return ((f"{glyph} ", style),)


def more(label: str, lead: Spans) -> Row:
    """Stands for what a collapsed block leaves out."""
    return Row(lead=(*lead, (f"… {label}", "muted")), joint="")


class Welcome(Block):
    text = "koda"
    plan_key, interrupt_key = "Shift+Tab", "Esc"

    def lay_out(self, width: int) -> list[Row]:
        promise = "A coding agent that can do exactly what you granted."
        rows = [*wrap([("koda", "primary bold")], width, INDENT)]
        rows += [*wrap([(promise, "")], width, INDENT), BLANK]
        hints = (
            ("/", "commands, such as /tools and /help"),
            ("@", "add a file to the prompt"),
            ("!", "run a command yourself"),
            (self.plan_key, "plan mode: read, and change nothing"),
            (self.interrupt_key, "interrupt"),
        )
        column = max(len(key) for key, _ in hints) + 2
        for key, meaning in hints:
            lead = (*INDENT, (key.ljust(column), "accent"))
            rows += wrap([(meaning, "muted")], width, lead, ((" " * cells(lead), ""),))
        return rows


class Prompt(Block):
    expandable = True

    def __init__(self, text: str, shown: str = "", turn: int | None = None) -> None:
        self._text, self._shown, self.turn = text, shown or text, turn

    @property
    def text(self) -> str:
        return self._text

    def lay_out(self, width: int) -> list[Row]:
        text = self._text if self.expanded else self._shown[: width * PROMPT_ROWS * 4]
        hang = (("  ", "prompt"),)
        rows = wrap(
            [(text.strip("\n"), "")], width, marked("›", "prompt primary bold"), hang, "prompt"
        )
        if self.expanded or len(rows) <= PROMPT_ROWS:
            return rows
        return [*rows[: PROMPT_ROWS - 1], more("the rest of the prompt", INDENT)]


class Streamed(Block):
    """Text that arrives in pieces."""

    def __init__(self, text: str = "", *, done: bool = False) -> None:
        self._pieces, self.done = [text], done

    @property
    def text(self) -> str:
        if len(self._pieces) > 1:
            self._pieces = ["".join(self._pieces)]
        return self._pieces[0]

    def add(self, text: str) -> None:
        self._pieces.append(text)
        self._rows = None

    def finish(self, text: str) -> None:
        self._pieces, self.done = [text], True
        self.changed()


class Reply(Streamed):
    _markdown: "GrowingMarkdown | None" = None

    def guess_height(self) -> int:
        return 2 + len(self.text) // 40

    def finish(self, text: str) -> None:
        if not text.startswith(self.text):
            self._markdown = None
        super().finish(text)

    def lay_out(self, width: int) -> list[Row]:
        from tui.widgets.transcript.streaming import GrowingMarkdown

        markdown = self._markdown
        if markdown is None or markdown.width != width:
            markdown = GrowingMarkdown(width)
        self._markdown = None if self.done else markdown
        return (markdown.finish if self.done else markdown.update)(self.text)[1:]

    def code_blocks(self) -> list[str]:
        from tui.widgets.transcript.markdown import code_blocks

        return code_blocks(self.text)


class Reasoning(Streamed):
    expandable = True

    def lay_out(self, width: int) -> list[Row]:
        text, style = self.text.strip(), "muted italic"
        lead = marked("▾" if self.expanded else "▸", "muted")
        if self.done and not self.expanded:
            return wrap([(shorten(f"Thought: {one_line(text)}", width - 2), style)], width, lead)
        title = wrap([("Thought" if self.done else "Thinking…", style)], width, lead)
        if self.expanded:
            return title + wrap([(text, style)], width, BAR)
        # The start moves in long steps, or the rows would wrap anew in every frame.
        recent = text[max(len(text) // 1000 - 1, 0) * 1000 :]
        rows = [row for row in wrap([(recent, style)], width, BAR) if row.body]
        return title + rows[-THINKING_ROWS:]


class Notice(Block):
    LOOKS = {
        "info": ("·", "muted"),
        "warning": ("!", "warning"),
        "error": ("✗", "error"),
        "retry": ("↻", "warning"),
        "stopped": ("■", "warning"),
    }

    def __init__(self, text: str, kind: str = "info") -> None:
        self._text, self.kind = text, kind

    @property
    def text(self) -> str:
        return self._text

    def lay_out(self, width: int) -> list[Row]:
        glyph, style = self.LOOKS[self.kind]
        return wrap([(self._text.rstrip(), style)], width, marked(glyph, f"{style} bold"), INDENT)


class Compaction(Block):
    expandable = True

    def __init__(self, event: Compacted) -> None:
        self._event = event

    @property
    def text(self) -> str:
        return self._event.summary

    def lay_out(self, width: int) -> list[Row]:
        label = f"Compacted: {self._event.tokens_before:,} → {self._event.tokens_after:,} tokens"
        rule = (" " + "─" * (width - len(label) - 3), "faint")
        spans = [(label, "muted"), rule] if width > len(label) + 3 else [(label, "muted")]
        rows = wrap(spans, width, marked("▾" if self.expanded else "▸", "muted"), INDENT)
        return rows + wrap([(self.text, "muted")], width, BAR) if self.expanded else rows
