"""/permissions: every rule, saved approval, grant and hook in force, and where each came from."""

from collections.abc import Iterator
from pathlib import Path

from textual.binding import Binding
from textual.content import Content

from tui.api import Koda, Permission
from tui.runtime.protocol import events
from tui.runtime.protocol.questions import NO, YES, Choice, Question, confirm
from tui.runtime.util.errors import ConfigError
from tui.screens.dialogs.picker import Item
from tui.screens.dialogs.table import REST, Table, cell, facts, lines
from tui.widgets.strip import MUTED

_STYLES = {"deny": "$text-error", "allow": "$text-success", "grant": "$text-warning", "hook": ""}
_ANSWERS = {
    "session": ("this session", "your answer; it ends with this session"),
    "project": ("this project", "your answer; saved for this project, outside the repository"),
}


class PermissionsScreen(Table[Permission]):
    BINDINGS = [Binding("ctrl+x", "revoke", show=False, priority=True)]

    def __init__(self, koda: Koda) -> None:
        super().__init__("Permissions", [("Ctrl+X", "revoke")])
        self._koda = koda
        self.empty = (
            'No rule, saved approval or grant is in force. Answer "always" to an approval, or '
            "add a [permissions] table to koda.toml."
        )

    def apply(self, event: events.Event) -> None:
        if isinstance(event, events.ToolsChanged):
            self.redraw()

    def headings(self) -> dict[str, int]:
        return {"Kind": 5, "What": REST, "From": min(self.room // 3, 24) if self.room >= 50 else 0}

    def rows(self) -> Iterator[Item[Permission]]:
        for each in self._koda.permissions():
            source = self._source(each)[0]
            cells = (cell(each.kind, _STYLES[each.kind]), cell(each.text), cell(source, MUTED))
            yield Item(each, cells=cells, keywords=f"{each.kind} {each.text} {source}")

    def detail(self, item: Item[Permission]) -> Content:
        each = item.value
        pairs = [(each.kind, each.text), ("from", self._source(each)[1])]
        return lines(facts([*pairs, ("to end", each.advice)] if each.advice else pairs, self.room))

    def choose(self, item: Item[Permission]) -> None:
        """Enter does nothing, since the detail is in view already."""

    def action_revoke(self) -> None:
        if self.current:
            self.run_worker(self._revoke(self.current.value))

    async def _revoke(self, permission: Permission) -> None:
        if permission.handle and isinstance(permission.source, Path):
            choices = (Choice(NO.key, "No, keep it"), Choice(YES.key, "Yes, remove it"))
            title = f"Remove this from {self._source(permission)[0]}?"
            if not await confirm(self._koda.ask, Question(title, choices, permission.text)):
                return
        try:
            await self._koda.revoke(permission)
        except ConfigError as error:
            self.notify(str(error), severity="warning", markup=False)

    def _source(self, permission: Permission) -> tuple[str, str]:
        """For the list, and for the detail."""
        if isinstance(permission.source, Path):
            shown = self._koda.workspace.show(permission.source)
            return shown, shown
        return _ANSWERS[permission.source]
