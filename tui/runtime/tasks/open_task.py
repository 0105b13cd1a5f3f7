"""A task while a session runs in it."""

import os
from contextlib import suppress
from dataclasses import replace

from anyio import Lock, to_thread

from tui.runtime.protocol import events
from tui.runtime.protocol.bus import Bus
from tui.runtime.protocol.options import LAST_SESSION, Options
from tui.runtime.sandbox.sandbox import Sandbox
from tui.runtime.storage import session_file
from tui.runtime.tasks.merge import plan_merge
from tui.runtime.tasks.task import Task
from tui.runtime.util.errors import KodaError
from tui.runtime.workspace.workspace import Workspace, shorten_home


class OpenTask:
    """The constructor makes the side copy if it is new, and blocks."""

    def __init__(self, original: Workspace, name: str) -> None:
        self._task = task = Task(original, name)
        self._is_new = not task.exists
        task.open()
        self.name, self.workspace = task.name, task.workspace
        # Once it is merged: what the merge left out, and the user has agreed to lose.
        self.given_up: set[str] | None = None
        self._parting = Lock()

    def resuming(self, options: Options) -> Options:
        carries_on = options.resume is None and session_file.has_any(self.workspace)
        return replace(options, resume=LAST_SESSION) if carries_on else options

    def watch(self, sandbox: Sandbox, bus: Bus) -> None:
        self._sandbox, self._bus = sandbox, bus
        sandbox.before_unconfined = self._before_unconfined
        bus.subscribe(self._follow)

    async def start(self) -> None:
        await self._sandbox.detect()
        text = f"The task {self.name} works in a copy of your files. /diff reviews and merges it."
        if not await self._sandbox.can_copy_on_write(self._task.folder):
            await self._stand_alone()
            text += (
                " On this sandbox tier, installed packages are copied rather than shared, and "
                f"commands see the copy at {shorten_home(self.workspace.root)}."
            )
        if self._is_new:
            self._bus.emit(events.Noticed(text))

    def close(self) -> None:
        """It deletes a merged task, and a new one that got no prompt, unless either holds work."""
        is_unused = self._is_new and not session_file.has_any(self.workspace)
        try:
            if self.given_up is not None or is_unused:
                with suppress(KodaError, OSError):  # What can't be compared is kept.
                    plan = plan_merge(self._task)
                    left_out = set(plan.left_out) - (self.given_up or set())
                    is_ready = self.given_up is not None or not plan.notes
                    if is_ready and not (plan.files or plan.conflicts or left_out):
                        self._task.remove()
        finally:
            self._task.close()

    async def _before_unconfined(self) -> None:
        if self._task.shares_files:
            text = "To run outside the sandbox, the task gets its own copy of your packages."
            self._bus.emit(events.Noticed(text))
        await self._stand_alone()

    async def _stand_alone(self) -> None:
        async with self._parting:
            await to_thread.run_sync(self._task.stand_alone)

    def _follow(self, event: events.Event) -> None:
        """Undoing koda's own step may take the user's edits out again. A merge must keep them."""
        if not (isinstance(event, events.FilesRestored) and event.how == "undo"):
            return
        if min(event.turns, default=-1) < 0:
            root, top = self.workspace.root, self.workspace.top
            paths = {os.path.relpath(root / change.path, top) for change in event.changes}
            self._task.base.taken.forget(paths)
