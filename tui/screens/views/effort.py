"""/effort: how hard the model thinks."""

from collections.abc import Iterator

from textual.binding import Binding
from textual.content import Content

from tui.api import Koda
from tui.runtime.protocol.agents import Effort
from tui.runtime.protocol.commands import SetEffort
from tui.runtime.util.errors import KodaError
from tui.runtime.util.text import one_line
from tui.screens.dialogs.picker import Item
from tui.screens.dialogs.table import REST, Table, cell
from tui.widgets.strip import MUTED

LEVELS: dict[Effort, str] = {
    "off": "No thinking; the quickest and cheapest",
    "low": "Brief thinking, for small edits",
    "medium": "The default",
    "high": "Longer thinking, for hard problems",
    "max": "All that the model has; the slowest and costliest",
}


def set_effort(koda: Koda, word: str, *, save: bool = False) -> None:
    """Raises KodaError if the word names no level."""
    if word.lower() == "default":
        return koda.send(SetEffort(None))
    if not (level := next((one for one in LEVELS if one == word.lower()), None)):
        raise KodaError(
            f"There is no effort {one_line(word, 40)}. Use {', '.join(LEVELS)} or default."
        )
    if difference := _difference(koda, level):
        koda.notice(difference, "warning")
    return koda.send(SetEffort(level, save))


def _difference(koda: Koda, level: Effort) -> str:
    given = koda.effort_for(level)
    if given == level or not koda.status.model:
        return ""
    if given is None:
        return "This model's thinking can't be controlled. The choice holds for other models."
    return f"This model has no {level} level, so it will use {given}."


class EffortScreen(Table[Effort]):
    DEFAULT_CSS = "EffortScreen #detail { height: 3; }"
    BINDINGS = [Binding("ctrl+s", "save", show=False)]

    def __init__(self, koda: Koda) -> None:
        self._koda = koda
        hints = [("Enter", "use"), ("Ctrl+S", "use and save as the default")]
        super().__init__("Reasoning effort", hints, koda.status.effort or "medium")

    def headings(self) -> dict[str, int]:
        return {"Effort": 6, "": REST}

    def rows(self) -> Iterator[Item[Effort]]:
        for level, about in LEVELS.items():
            in_use = [cell("in use", "$text-success")] * (level == self._koda.status.effort)
            words = Content.styled(" · ", MUTED).join([*in_use, cell(about, MUTED)])
            detail = _difference(self._koda, level) or "It applies from the next request."
            yield Item(level, cells=(cell(level), words), detail=detail)

    def choose(self, item: Item[Effort], *, save: bool = False) -> None:
        set_effort(self._koda, item.value, save=save)
        self.dismiss(None)

    def action_save(self) -> None:
        if self.current:
            self.choose(self.current, save=True)
