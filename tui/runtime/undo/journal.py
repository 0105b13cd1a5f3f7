"""Changes a set of files so that no interruption can lose one, SIGKILL included.

Before any file is touched, both sides of every change are in the store, and the session has a
`RestoreStarted` event that names them. `FilesRestored` closes that entry. If koda dies between the
two, the next koda compares the disk with the plan, and records how far the first one got.
"""

import threading
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Literal

import anyio
from anyio import from_thread

from tui.runtime.protocol.agents import MAIN
from tui.runtime.protocol.events import Emit, FilesRestored, Noticed, Progressed, RestoreStarted
from tui.runtime.protocol.results import FileChange
from tui.runtime.undo import disk
from tui.runtime.undo.checkpoint_store import CheckpointStore
from tui.runtime.undo.restore import Restorer
from tui.runtime.undo.snapshots import Snapshots
from tui.runtime.undo.states import State
from tui.runtime.util.naming import counted

How = Literal["undo", "redo", "apply"]


class Journal:
    def __init__(self, snapshots: Snapshots, emit: Emit) -> None:
        self._snapshots, self._root, self._emit = snapshots, snapshots.workspace.root, emit
        self._writing = threading.Lock()  # A thread can outlive its cancelled task.
        self._last: RestoreStarted | None = None

    async def write(
        self, how: How, steps: Sequence[FileChange], stamps: Mapping[str, tuple[int, ...]]
    ) -> dict[str, Exception]:
        """Makes the changes, and returns why any failed. The caller then emits `FilesRestored`."""
        if not steps:
            return {}

        def record(store: CheckpointStore) -> tuple[RestoreStarted, list[FileChange]]:
            plan = [*steps, *_locked_parents(store, self._root, steps)]
            before = store.put_table({step.path: step.before for step in plan})
            after = store.put_table({step.path: step.after for step in plan})
            store.sync()
            return RestoreStarted(how, f"files::{before}", f"files::{after}", disk.now()), plan

        def progress(fraction: float) -> None:
            from_thread.check_cancelled()
            label = f"Writing {len(steps):,} files"
            from_thread.run_sync(self._emit, Progressed(MAIN, label, fraction))

        def write(store: CheckpointStore) -> dict[str, Exception]:
            with self._writing:
                return self._restorer(store, entry).restore(plan, stamps, progress)

        entry, plan = await self._snapshots.run(record)
        self._emit(entry)
        self._last = entry
        try:
            return await self._snapshots.run(write)
        except BaseException:
            with anyio.CancelScope(shield=True):
                await self.recover(entry)
            raise

    async def roll_back(self, done: Sequence[FileChange]) -> list[FileChange]:
        """Reverses steps of the entry that is still open, and returns any that it could not."""

        def write(store: CheckpointStore) -> list[FileChange]:
            assert self._last
            found = disk.Reading(store, self._root, (step.path for step in done))
            intact = [step for step in done if found.states[step.path] == step.after]
            back = [FileChange(step.path, step.after, step.before) for step in intact]
            faults = self._restorer(store, self._last).restore(back, found.stamps)
            return [s for s in done if s.path in faults or found.states[s.path] != s.after]

        return await self._snapshots.run(write)

    async def recover(self, entry: RestoreStarted) -> None:
        """Closes an interrupted entry with the changes that it did make."""

        def inspect(store: CheckpointStore) -> tuple[FileChange, ...]:
            sides = (State.parse(entry.before), State.parse(entry.after))
            before, after = (store.table(side.digest) for side in sides)
            with self._writing:
                restorer = self._restorer(store, entry)
                restorer.remove_drafts(before)
                found = disk.Reading(store, self._root, before)
                now = found.states
                repairs = [r for p in now if (r := _repair(p, before[p], now[p], after[p]))]
                faults = restorer.restore(repairs, found.stamps)
            now |= {each.path: each.after for each in repairs if each.path not in faults}
            # A path in neither state was saved since. It counts as done, so redo can still offer
            # the version that this entry may have overwritten.
            touched = (path for path in now if now[path] != before[path] != after[path])
            return tuple(FileChange(path, before[path], after[path]) for path in touched)

        done = await self._snapshots.run(inspect)
        summary = "A change by the user was cut short." if entry.how == "apply" else ""
        self._emit(FilesRestored(entry.how, (), done, finished=False, summary=summary))
        count = counted(len(done), "file")
        what = {
            "undo": f"An undo was interrupted after {count}. Undo finishes it; redo reverses it.",
            "redo": f"A redo was interrupted after {count}. Redo finishes it; undo reverses it.",
            "apply": f"A change was interrupted after {count}. Undo reverses it.",
        }
        self._emit(Noticed(what[entry.how], "warning"))

    def _restorer(self, store: CheckpointStore, entry: RestoreStarted) -> Restorer:
        return Restorer(store, self._root, f".koda-{entry.after[-12:]}.tmp")


def _repair(path: str, before: str | None, now: str | None, after: str | None) -> FileChange | None:
    """The step that takes a path out of a state that the restorer only passes through."""
    old, seen, new = map(State.parse, (before, now, after))
    if now in (before, after):
        return None
    if not seen.kind:
        return FileChange(path, None, after)
    if seen.kind == old.kind == "folder" and seen.mode == old.mode | 0o700:
        return FileChange(path, now, before)
    if seen.kind == new.kind == "folder" and seen.mode & 0o777 == 0o700:
        return FileChange(path, now, after)
    return None


def _locked_parents(
    store: CheckpointStore, root: Path, steps: Sequence[FileChange]
) -> list[FileChange]:
    """Read-only folders that are to stay as they are, but must be unlocked meanwhile."""
    paths = {step.path for step in steps}
    parents = {path.rpartition("/")[0] for path in paths} - paths
    return [
        FileChange(path, state, state)
        for path, state in disk.Reading(store, root, parents).states.items()
        if (found := State.parse(state)).kind == "folder" and not found.mode & 0o200
    ]
