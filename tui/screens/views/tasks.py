"""/task with no prompt: the project's tasks, to reopen or drop."""

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from textual.app import App
from textual.binding import Binding
from textual.content import Content

from tui.runtime.protocol.questions import Choice
from tui.runtime.util.errors import KodaError, explain
from tui.runtime.util.naming import some
from tui.runtime.workspace.workspace import shorten_home
from tui.screens.dialogs.forms import Choose
from tui.screens.dialogs.picker import Item
from tui.screens.dialogs.table import REST, Table, cell, facts, lines
from tui.screens.slash import Chat
from tui.screens.views.sessions import age
from tui.widgets.strip import MUTED
from tui.widgets.strips.tabs import LOOKS

if TYPE_CHECKING:
    from tui.api import TaskInfo


class TasksScreen(Table[str]):
    """Dismisses with the name of the task to open."""

    BINDINGS = [
        Binding("ctrl+d", "drop", show=False, priority=True),
        Binding("ctrl+x", "close_tab", show=False, priority=True),
    ]

    def __init__(self, chat: Chat) -> None:
        super().__init__(
            "Tasks", [("Enter", "open"), ("Ctrl+X", "close its tab"), ("Ctrl+D", "drop")]
        )
        self._koda, self._tabs, self._show = chat.koda, chat.tabs, chat.show
        self._tasks: dict[str, TaskInfo] = {}
        self.empty = "Reading the tasks…"

    def on_mount(self) -> None:
        self.run_worker(self._load())

    async def _load(self) -> None:
        try:
            self._tasks = {info.name: info for info in await self._koda.tasks.list()}
            self.empty = "No tasks. /task PROMPT starts one, in a side copy of the workspace."
        except (KodaError, OSError) as error:
            self.empty = f"Can't read the tasks. {explain(error)}"
        self.redraw()

    def headings(self) -> dict[str, int]:
        changed, started = (-13, -14) if self.room >= 64 else (0, 0)
        return {"Task": REST, "State": 15, "Files changed": changed, "Started": started}

    def rows(self) -> Iterator[Item[str]]:
        states = {label.task: label.state for label in self._tabs.labels}
        for name, info in self._tasks.items():
            state = cell("open elsewhere" if info.is_open else "closed", MUTED)
            if name in states:
                glyph, style = LOOKS[states[name]]
                state = cell(f"{glyph} {states[name]}", style)
            figures = cell(f"{info.changed:,}", MUTED), cell(age(info.created), MUTED)
            yield Item(name, cells=(cell(name), state, *figures), keywords=info.prompt)

    def detail(self, item: Item[str]) -> Content:
        info = self._tasks[item.value]
        pairs = [("prompt", info.prompt or "none yet")]
        if info.left_out:
            pairs.append(("a merge leaves out", some(info.left_out)))
            pairs.append(("they are in", shorten_home(Path(info.path))))
        return lines(facts(pairs, self.room))

    def action_close_tab(self) -> None:
        async def close(app: App[object], name: str) -> None:
            await self._tabs.close_task(name)
            if self in app.screen_stack:
                await self._load()

        states = {label.task: label.state for label in self._tabs.labels}
        if self.current and states.get(self.current.value) in ("working", "waiting"):
            self.notify("That task is still working. Interrupt it first.", severity="warning")
        elif self.current:
            self.app.run_worker(close(self.app, self.current.value))

    def action_drop(self) -> None:
        if self.current:
            self.run_worker(self._ask_and_drop(self.current.value), exclusive=True)

    async def _ask_and_drop(self, name: str) -> None:
        try:
            lost = await self._koda.tasks.unmerged(name)
        except (KodaError, OSError) as error:
            self.notify(explain(error), severity="error")
            return
        about = f"Not merged, and lost for good: {some(lost)}." if lost else "Nothing is unmerged."
        choices = Choice("n", "Keep it"), Choice("y", "Drop it")

        def answered(key: str | None) -> None:
            if key == "y":  # This screen closes too if it belongs to the task's own tab.
                self.app.run_worker(self._drop(name))

        self._show(Choose(f"Drop the task {name}?", about, choices), answered)

    async def _drop(self, name: str) -> None:
        app = self.app
        try:
            await self._tabs.close_task(name)
            await self._koda.tasks.drop(name)
        except (KodaError, OSError) as error:
            app.notify(explain(error), severity="error")
        else:
            app.notify(f"Dropped the task {name}.")
        if self in app.screen_stack:
            await self._load()
