"""The row that says which keys work now. Passing messages go here too, and cover nothing."""

from collections.abc import Sequence

from textual.content import Content
from textual.timer import Timer

from tui.runtime.util.text import one_line
from tui.widgets.strip import MUTED, Rows, wrapped

Hint = tuple[str, str]  # a key as it is printed, and what it does
FLASH_S = 5.0
FLASH_ROWS = 4
_COLOURS = {"warning": "$text-warning", "error": "$text-error"}


def hint_row(hints: Sequence[Hint], width: int) -> Content:
    """As many as fit, so put the most useful first."""
    row = Content()
    for key, does in hints:
        longer = Content.assemble(row, "  " if row else "", (key, "bold"), (f" {does}", MUTED))
        if longer.cell_length <= width:
            row = longer
    return row


class Hints(Rows):
    DEFAULT_CSS = "Hints { padding: 0 2; }"

    def __init__(self) -> None:
        super().__init__()
        self._hints: Sequence[Hint] = ()
        self._message = self._severity = ""
        self._timer: Timer | None = None

    def show(self, hints: Sequence[Hint]) -> None:
        if hints != self._hints:
            self._hints = hints
            self.redraw()

    def flash(self, message: str, severity: str = "information") -> None:
        self.calm()
        self._message, self._severity = one_line(message, 600), severity
        self._timer = self.set_timer(FLASH_S + len(message) / 20, self.calm)
        self.redraw()

    def calm(self) -> None:
        if self._timer:
            self._timer.stop()
            self._timer, self._message = None, ""
            self.redraw()

    def draw(self, width: int) -> list[Content]:
        if self._message:
            colour = _COLOURS.get(self._severity, "$text-primary")
            return wrapped(self._message, width, colour)[:FLASH_ROWS]
        return [hint_row(self._hints, width)] if self._hints else []
