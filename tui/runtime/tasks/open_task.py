"""A task while a session runs in it."""

import os
from dataclasses import replace

from anyio import Lock, to_thread

from tui.runtime.protocol import events
from tui.runtime.protocol.bus import Bus
from tui.runtime.protocol.options import LAST_SESSION, Options
from tui.runtime.sandbox.sandbox import Sandbox
from tui.runtime.storage import session_file
from tui.runtime.tasks.merge import plan_merge
from tui.runtime.tasks.task import Task
from tui.runtime.workspace.workspace import Workspace, shorten_home


class OpenTask:
    """The constructor makes the side copy if it is new, and blocks."""

    def __init__(self, original: Workspace, name: str) -> None:
        self._task = task = Task(original, name)
        self._is_new = not task.exists
        task.open()
        self.name, self.workspace = task.name, task.workspace
        self.is_merged = False
        self._unsharing = Lock()

    def resuming(self, options: Options) -> Options:
        carries_on = options.resume is None and session_file.has_any(self.workspace)
        return replace(options, resume=LAST_SESSION) if carries_on else options

    def watch(self, sandbox: Sandbox, bus: Bus) -> None:
        self._sandbox, self._bus = sandbox, bus
        sandbox.before_unconfined = self._unshare
        bus.subscribe(self._follow)

    async def start(self) -> None:
        await self._sandbox.detect()
        text = f"The task {self.name} works in a copy of your files. /diff reviews and merges it."
        if not await self._sandbox.can_copy_on_write(self.workspace.top.parent):
            await self._unshare()
            text += (
                " On this sandbox tier, installed packages are copied rather than shared, and "
                f"commands see the copy at {shorten_home(self.workspace.root)}."
            )
        if self._is_new:
            self._bus.emit(events.Noticed(text))

    def close(self) -> None:
        """A merged task is deleted, unless it has been changed again since."""
        try:
            plan = plan_merge(self._task) if self.is_merged else None
            if plan and not (plan.files or plan.conflicts or plan.left_out):
                self._task.remove()
        finally:
            self._task.close()

    async def _unshare(self) -> None:
        async with self._unsharing:
            await to_thread.run_sync(self._task.unshare)

    def _follow(self, event: events.Event) -> None:
        if isinstance(event, events.FilesRestored) and event.how == "undo":
            root, top = self.workspace.root, self.workspace.top
            paths = {os.path.relpath(root / change.path, top) for change in event.changes}
            self._task.base.retreat(paths)
