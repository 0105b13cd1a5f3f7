"""What the chat screen and the dialogs have in common."""

from typing import TypeVar

from textual.screen import Screen
from textual.widget import Widget

from tui.runtime.protocol.events import Event
from tui.terminal.textual_internals import FrugalCompositor

T = TypeVar("T")


class BaseScreen(Screen[T]):
    def __init__(self, name: str | None = None, id: str | None = None, classes: str | None = None):  # noqa: A002
        super().__init__(name, id, classes)
        self._compositor = FrugalCompositor()

    def _extend_compose(self, widgets: list[Widget]) -> None:
        """Leaves out Textual's tooltip and rack of toasts, which koda never shows."""

    def apply(self, event: Event) -> None:
        """Called with each event of the session that this screen belongs to."""

    def on_text_selected(self) -> None:
        if text := self.get_selected_text():
            self.app.copy_to_clipboard(text)
