"""/sessions: the saved conversations of this folder."""

import time
from collections.abc import Iterator

from textual.binding import Binding
from textual.content import Content

from tui.api import Koda, SessionInfo
from tui.runtime.protocol.questions import Choice
from tui.runtime.util.errors import KodaError, explain
from tui.runtime.util.naming import counted
from tui.screens.dialogs.forms import Choose
from tui.screens.dialogs.picker import Item
from tui.screens.dialogs.table import REST, Table, cell, columns, lines
from tui.widgets.strip import MUTED

MAX_PROMPTS_SHOWN = 200
_AGES = (("day", 86_400), ("hour", 3_600), ("minute", 60))


def age(then: float) -> str:
    seconds = time.time() - then
    if seconds >= 14 * 86_400:
        return time.strftime("%Y-%m-%d", time.localtime(then))
    spans = (
        f"{counted(int(seconds // size), unit)} ago" for unit, size in _AGES if seconds >= size
    )
    return next(spans, "just now")


class SessionsScreen(Table[str]):
    """Dismisses with the id of the session to resume."""

    BINDINGS = [Binding("ctrl+d", "delete", show=False, priority=True)]

    def __init__(self, koda: Koda) -> None:
        super().__init__("Sessions", [("Enter", "resume"), ("Ctrl+D", "delete")])
        self._koda = koda
        self._saved: dict[str, SessionInfo] = {}
        self.empty = "Reading the sessions…"
        self.search.placeholder = "Type to search every prompt"

    def on_mount(self) -> None:
        self.run_worker(self._load())

    async def _load(self) -> None:
        try:
            self._saved = {info.id: info for info in await self._koda.saved_sessions()}
            self.empty = "No session in this folder yet. Your first prompt starts one."
        except OSError as error:
            self.empty = f"Can't read the sessions. {explain(error)}"
        self.redraw()

    def headings(self) -> dict[str, int]:
        prompts, used = (-7, -14) if self.room >= 50 else (0, -11)
        return {"First prompt": REST, "Prompts": prompts, "Last used": used}

    def rows(self) -> Iterator[Item[str]]:
        for info in self._saved.values():
            is_open = info.id == self._koda.session_id
            used = age(info.modified).removesuffix("" if self.room >= 50 else " ago")
            name = info.title or "".join(info.prompts[:1])
            cells = (
                cell(name) if name else cell("No prompt", MUTED),
                cell(f"{len(info.prompts):,}", MUTED),
                cell("● open", "$text-success") if is_open else cell(used, MUTED),
            )
            yield Item(
                info.id, cells=cells, keywords=" ".join((info.id, info.title, *info.prompts))
            )

    def detail(self, item: Item[str]) -> Content:
        """Its prompts; during a search, those that hold a word of it."""
        words = self.search.value.casefold().split()
        every = list(enumerate(self._saved[item.value].prompts, 1))
        shown = [(n, p) for n, p in every if any(word in p.casefold() for word in words)] or every
        widths = [-len(str(len(every))), self.room - len(str(len(every))) - 2]
        rows = [
            columns((cell(str(number), MUTED), cell(prompt)), widths)
            for number, prompt in shown[:MAX_PROMPTS_SHOWN]
        ]
        if len(shown) > len(rows):
            rows.append(cell(f"{len(shown) - len(rows):,} more: type to narrow", MUTED))
        return lines([cell(f"koda --resume {item.value}", "$text-primary"), *rows])

    def action_delete(self) -> None:
        if not self.current:
            return
        info = self._saved[self.current.value]
        if info.id == self._koda.session_id:
            self.notify("This is the open session. Leave it with /new first.", severity="warning")
            return

        def answered(key: str | None) -> None:
            if key == "y":
                self.run_worker(self._delete(info.id))

        choices = (Choice("n", "No, keep it"), Choice("y", "Yes, delete it for good"))
        about = info.prompts[0] if info.prompts else info.id
        self.app.push_screen(Choose("Delete this session?", about, choices), answered)

    async def _delete(self, session_id: str) -> None:
        try:
            await self._koda.delete_session(session_id)
        except (KodaError, OSError) as error:
            self.notify(explain(error), severity="error")
        else:
            self._saved.pop(session_id, None)
            self.redraw()
            self.notify("Deleted.")
