"""The pieces of a conversation. Each lays itself out as rows, when it is first seen."""

from abc import ABC, abstractmethod

from tui.runtime.protocol.events import Compacted
from tui.runtime.util.naming import counted
from tui.runtime.util.text import one_line
from tui.widgets.transcript.rows import BLANK, INDENT, Row, Spans, cells, shorten, wrap

# Effort is counted in characters of Markdown or of coloured code. This much takes about a frame.
QUICK_EFFORT = 5_000
PLAIN_PER_EFFORT = 10  # characters that need only be wrapped
MAX_SHOWN_CHARS = 500_000  # of one answer or thought

BAR: Spans = (*INDENT, ("│ ", "faint"))
THINKING_ROWS = 3
PROMPT_ROWS = 12
_STAND_IN = Row(lead=(*INDENT, ("…", "faint")))


class Block(ABC):
    spaced = True  # by a blank row from the block above
    expandable = False
    expanded = False
    width = 0  # that its rows were laid out for
    _rows: list[Row] | None = None
    _changed = False
    _in_thread = False

    @property
    @abstractmethod
    def text(self) -> str:
        """The source, whether or not all of it is shown."""

    @property
    def copied(self) -> str:
        return self.text

    @property
    def effort(self) -> int:
        return len(self.text) // PLAIN_PER_EFFORT if self.expanded else 0

    @abstractmethod
    def lay_out(self, width: int) -> list[Row]:
        """Past `QUICK_EFFORT` it runs in a thread, while events go on changing the block."""

    def lay_out_if_quick(self, width: int) -> list[Row] | None:
        return self.lay_out(width) if self.effort <= QUICK_EFFORT else None

    def guess_height(self) -> int:
        return 2

    def is_ready(self, width: int) -> bool:
        return width == self.width and not (self._changed or self._in_thread)

    def rows(self, width: int, *, however_slow: bool = False) -> list[Row]:
        """A large block gives its old rows, or stand-ins, until `lay_out_in_thread` is done."""
        if not (self.is_ready(width) or self._in_thread):
            rows = self.lay_out(width) if however_slow else self.lay_out_if_quick(width)
            if rows is not None:
                self._changed = False
                self._keep(rows, width)
        return [_STAND_IN] * self.guess_height() if self._rows is None else self._rows

    async def lay_out_in_thread(self, width: int) -> None:
        from anyio import to_thread

        self._changed, self._in_thread = False, True
        try:
            rows = await to_thread.run_sync(self.lay_out, width, abandon_on_cancel=True)
        except BaseException:
            self.changed()
            raise
        finally:
            self._in_thread = False
        self._keep(rows, width)

    def _keep(self, rows: list[Row], width: int) -> None:
        self._rows, self.width = [BLANK, *rows] if self.spaced else rows, width

    def forget_rows(self) -> None:
        self._rows, self.width = None, 0

    def changed(self) -> None:
        self._changed = True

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
    place = ""  # says where the session works, if that is not simply the current folder

    def lay_out(self, width: int) -> list[Row]:
        promise = "A coding agent that can do exactly what you granted."
        rows = [*wrap([("koda", "primary bold")], width, INDENT)]
        rows += [*wrap([(promise, "")], width, INDENT), BLANK]
        if self.place:
            rows += [*wrap([(self.place, "muted")], width, INDENT), BLANK]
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
        if self.expanded or (len(rows) <= PROMPT_ROWS and text == self._shown):
            return rows
        return [*rows[: PROMPT_ROWS - 1], more("the rest of the prompt", INDENT)]


class Streamed(Block):
    """Text that arrives in pieces."""

    done = False

    def __init__(self) -> None:
        self._pieces: list[str] = []
        self._beyond: list[str] = []  # Every frame joins the pieces, so they stop at the limit.
        self._size = 0

    @property
    def text(self) -> str:
        return "".join([*self._pieces, *self._beyond])

    @property
    def shown(self) -> str:
        return "".join(self._pieces)[:MAX_SHOWN_CHARS]

    def add(self, text: str) -> None:
        (self._pieces if self._size < MAX_SHOWN_CHARS else self._beyond).append(text)
        self._size += len(text)
        if len(self._pieces) > 200:  # so that `shown` stays cheap
            self._pieces = ["".join(self._pieces)]
        self.changed()

    def finish(self, text: str) -> None:
        self._pieces, self._beyond, self._size, self.done = [text], [], len(text), True
        self.changed()

    def _past_the_limit(self, width: int) -> list[Row]:
        if (left_out := self._size - MAX_SHOWN_CHARS) <= 0:
            return []
        words = f"… {counted(left_out, 'more character')}, too many to show. A copy has them all."
        return wrap([(words, "warning")], width, INDENT)


class Reasoning(Streamed):
    expandable = True

    def lay_out(self, width: int) -> list[Row]:
        text, style = self.shown.strip(), "muted italic"
        lead = marked("▾" if self.expanded else "▸", "muted")
        if self.done and not self.expanded:
            return wrap([(shorten(f"Thought: {one_line(text)}", width - 2), style)], width, lead)
        title = wrap([("Thought" if self.done else "Thinking…", style)], width, lead)
        if self.expanded:
            shown = wrap([(text, style)], width, BAR)
            return title + shown + self._past_the_limit(width)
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
