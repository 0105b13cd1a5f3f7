"""The frame that every screen but the chat shares: a title, a body and key hints."""

from collections.abc import Sequence
from pathlib import Path
from typing import TypeVar

from textual.app import ComposeResult
from textual.binding import Binding
from textual.containers import Vertical
from textual.content import Content
from textual.screen import ModalScreen
from textual.widgets import Input

from tui.runtime.text import one_line
from tui.widgets.hints import Hint, Hints
from tui.widgets.rows import SHORT_SCREEN

T = TypeVar("T")
MOVES = (
    Binding("up,ctrl+p", "move(-1)", show=False),
    Binding("down,ctrl+n", "move(1)", show=False),
)


def search_line() -> Input:
    line = Input(placeholder="Type to search", select_on_focus=False)
    line.cursor_blink = False
    return line


class Dialog(ModalScreen[T | None]):
    """Fills the terminal, or floats over the screen below if `small`. Esc dismisses with None."""

    # Not CSS_PATH, which a subclass's own stylesheet would replace.
    DEFAULT_CSS = Path(__file__).with_suffix(".tcss").read_text(encoding="utf-8")
    BINDINGS = [Binding("escape", "close", show=False)]

    def __init__(self, title: str, hints: Sequence[Hint] = (), *, small: bool = False) -> None:
        super().__init__(classes="-small" if small else "")
        self._frame = Vertical(id="frame")
        self._hints = Hints()
        self.set_title(title)
        self.set_hints(hints)

    def body(self) -> ComposeResult:
        raise NotImplementedError

    def compose(self) -> ComposeResult:
        self.set_class(self.app.size.height < SHORT_SCREEN, "-short")
        with self._frame:
            with Vertical(id="body"):
                yield from self.body()
            yield self._hints

    def on_resize(self) -> None:
        self.set_class(self.app.size.height < SHORT_SCREEN, "-short")

    def set_title(self, title: str) -> None:
        self._frame.border_title = Content(one_line(title))

    def set_hints(self, hints: Sequence[Hint]) -> None:
        self._hints.show([*hints, ("Esc", "close")])

    def action_close(self) -> None:
        self.dismiss(None)
