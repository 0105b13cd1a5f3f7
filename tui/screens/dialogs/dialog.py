"""The frame that every screen but the chat shares: a title, a body and key hints."""

from collections.abc import Sequence
from pathlib import Path
from typing import TypeVar

from textual import events
from textual.app import ComposeResult
from textual.binding import Binding
from textual.containers import Vertical
from textual.content import Content
from textual.screen import ModalScreen

from tui.runtime.util.text import one_line
from tui.screens.dialogs.base import BaseScreen
from tui.terminal.early_input import SHORT_SCREEN
from tui.widgets.strips.hints import Hint, Hints

T = TypeVar("T")
MOVES = (
    Binding("up,ctrl+p", "move(-1)", show=False),
    Binding("down,ctrl+n", "move(1)", show=False),
)


class Dialog(ModalScreen[T | None], BaseScreen[T | None]):
    """Fills the terminal, or floats over the screen below if `small`. Esc dismisses with None."""

    # Not CSS_PATH, which a subclass's own stylesheet would replace.
    DEFAULT_CSS = Path(__file__).with_suffix(".tcss").read_text(encoding="utf-8")
    BINDINGS = [Binding("escape", "close", show=False)]
    CLOSES_ON_A_CLICK_OUTSIDE = False  # a form would lose what was typed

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

    def on_click(self, event: events.Click) -> None:
        # Not the second half of a double click that opened it.
        outside = event.widget is self and event.chain == 1
        if outside and self.CLOSES_ON_A_CLICK_OUTSIDE and self.is_active:
            self.action_close()

    def set_title(self, title: str) -> None:
        self._frame.border_title = Content(one_line(title))

    def set_hints(self, hints: Sequence[Hint]) -> None:
        self._hints.show([*hints, ("Esc", "close")])

    def action_close(self) -> None:
        self.dismiss(None)
