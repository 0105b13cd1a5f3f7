"""What the chat screen and the dialogs have in common."""

from typing import TypeVar

from tui.runtime.protocol.events import Event
from tui.terminal.textual_internals import LeanScreen
from tui.widgets.strip import Rows
from tui.widgets.transcript.pane import BlockPane

T = TypeVar("T")


class BaseScreen(LeanScreen[T]):
    def apply(self, event: Event) -> None:
        """Called with each event of the session that this screen belongs to."""

    def catch_up(self) -> None:
        """Draw what changed while this screen's tab was hidden."""
        for rows in self.query(Rows):
            rows.redraw()
        for pane in self.query(BlockPane):
            pane.draw()

    def on_text_selected(self) -> None:
        if text := self.get_selected_text():
            self.app.copy_to_clipboard(text)
