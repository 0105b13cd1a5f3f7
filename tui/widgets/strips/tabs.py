"""The row of tabs: each session's name and state. With one session, it is absent."""

from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import Literal

from textual import events
from textual.content import Content
from textual.message import Message

from tui.runtime.protocol.agents import MAIN
from tui.runtime.util.text import one_line
from tui.widgets.keys import NO_KEY, Keys
from tui.widgets.strip import MUTED, Rows, spread, window
from tui.widgets.strips.hints import hint_row

TabState = Literal[
    "idle", "working", "waiting", "done", "checks passed", "checks failed", "failed", "interrupted"
]
# Each state has a glyph of its own, since a narrow row has no room for the words.
LOOKS: dict[TabState, tuple[str, str]] = {
    "idle": ("○", MUTED),
    "working": ("●", "$text-primary"),
    "waiting": ("?", "bold $text-warning"),
    "done": ("•", "$text-success"),
    "checks passed": ("✓", "$text-success"),
    "checks failed": ("✗", "$text-error"),
    "failed": ("!", "$text-error"),
    "interrupted": ("■", "$text-warning"),
}
_NAME_LIMITS = (32, 20, 14, 10, 7, 0)  # These are tried in turn, until the tabs fit.
_BARE_TAB = 6


@dataclass(frozen=True)
class TabLabel:
    task: str | None  # None is the session in the user's own workspace.
    state: TabState
    shown: bool


def _tab(number: int, label: TabLabel, limit: int, *, words: bool) -> Content:
    glyph, style = LOOKS[label.state]
    limit = max(limit, 14) if label.shown else limit
    tab = Content.assemble(
        (f" {number} ", MUTED),
        (f"{one_line(label.task or MAIN, limit)} " if limit else "", "bold" if label.shown else ""),
        (f"{glyph} {label.state} " if words and label.state != "idle" else f"{glyph} ", style),
    )
    return tab.stylize_before("underline on $panel") if label.shown else tab


class TabRow(Rows):
    DEFAULT_CSS = "TabRow { background: $surface; }"

    class Clicked(Message):
        def __init__(self, number: int) -> None:
            super().__init__()
            self.number = number

    def __init__(self, keys: Keys) -> None:
        super().__init__()
        self._keys = keys
        self._labels: Sequence[TabLabel] = ()
        self._first = 0  # the index of the first tab that was drawn
        self._edges: list[int] = []  # the column at which each drawn tab ends

    def show(self, labels: Sequence[TabLabel]) -> None:
        self._labels = labels
        self.redraw()

    def draw(self, width: int) -> list[Content]:
        labels = self._labels
        if len(labels) < 2:
            return []
        waiting = any(label.state == "waiting" and not label.shown for label in labels)
        action, does = ("waiting_tab", "answer") if waiting else ("next_tab", "next")
        key = self._keys.label(action)
        hint = hint_row([(key, f"{does} ")] if key != NO_KEY else [], width // 4)
        room = width - hint.cell_length - 1
        current = next((index for index, label in enumerate(labels) if label.shown), 0)
        shown = window(len(labels), max((room - 15) // _BARE_TAB, 1), current)
        for limit, words in ((32, True), (20, True), *((limit, False) for limit in _NAME_LIMITS)):
            tabs = [_tab(index + 1, labels[index], limit, words=words) for index in shown]
            if sum(tab.cell_length for tab in tabs) <= room:
                break
        self._first, self._edges = shown.start, list(accumulate(tab.cell_length for tab in tabs))
        return [spread(Content("").join(tabs), hint, width)]

    def on_click(self, event: events.Click) -> None:
        if (index := bisect_right(self._edges, event.x)) < len(self._edges):
            self.post_message(self.Clicked(self._first + index + 1))
