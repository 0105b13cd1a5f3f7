"""The suggestions above the composer."""

from collections.abc import Sequence
from dataclasses import dataclass

from textual import events
from textual.content import Content
from textual.message import Message

from tui.runtime.util.text import one_line
from tui.widgets.composer.draft import PromptDraft
from tui.widgets.strip import MUTED, Rows, clicked_row, spread, window

MAX_ROWS = 8


@dataclass(frozen=True)
class Suggestion:
    label: str
    note: str = ""
    entry: PromptDraft | None = None


class Menu(Rows):
    class Clicked(Message):
        """On what is now the current suggestion."""

    def __init__(self) -> None:
        super().__init__()
        self.suggestions: Sequence[Suggestion] = ()
        self._index = 0
        self._shown = range(0)
        self._empty = ""

    @property
    def current(self) -> Suggestion | None:
        return self.suggestions[self._index] if self.suggestions else None

    def offer(self, suggestions: Sequence[Suggestion] = (), empty: str = "") -> None:
        if (suggestions, empty) != (self.suggestions, self._empty):
            self.suggestions, self._empty, self._index = suggestions, empty, 0
            self.redraw()

    def move(self, step: int) -> None:
        self._index = (self._index + step) % max(len(self.suggestions), 1)
        self.redraw()

    def on_click(self, event: events.Click) -> None:
        row = clicked_row(self, event)
        if self.suggestions and event.chain == 1 and row is not None and row < len(self._shown):
            self._index = self._shown[row]
            self.post_message(self.Clicked())

    def draw(self, width: int) -> list[Content]:
        count = len(self.suggestions)
        if not count:
            return [Content.styled(f"   {self._empty}", MUTED)] if self._empty else []
        shown = window(count, max(1, min(MAX_ROWS, self.app.size.height - 7)), self._index)
        self._shown = shown
        column = max(len(suggestion.label) for suggestion in self.suggestions)
        rows = []
        for index in shown:
            suggestion, current = self.suggestions[index], index == self._index
            label = one_line(suggestion.label, 400)
            if suggestion.note:
                label = label.ljust(column + 2)
            elif not suggestion.entry and len(label) > width - 12:
                label = "…" + label[13 - width :]  # the end of a path says more than its start
            row = Content.assemble(
                (" › " if current else "   ", "$text-primary"),
                (label, "bold $text-primary" if current else ""),
                (one_line(suggestion.note), "" if current else MUTED),
            )
            place = f"{index + 1}/{count} " if current and count > len(shown) else ""
            row = spread(row, Content.styled(place, MUTED), width)
            rows.append(row.stylize_before("on $surface") if current else row)
        return rows
