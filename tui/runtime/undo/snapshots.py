"""The checkpoints of one workspace, as the event loop sees them. The work runs in threads."""

import sqlite3
import threading
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import TypeVar

import anyio
from anyio import from_thread, to_thread

from tui.runtime.protocol.events import CheckpointTaken
from tui.runtime.undo import disk
from tui.runtime.undo.checkpoint_store import CheckpointStore, folder_of
from tui.runtime.undo.compare import Difference, compare, name_of
from tui.runtime.undo.scan import Scanner
from tui.runtime.undo.states import REASONS, State
from tui.runtime.util.errors import KodaError, explain
from tui.runtime.workspace.workspace import Workspace, shorten_home

T = TypeVar("T")


class Snapshots:
    def __init__(
        self,
        workspace: Workspace,
        recording: Path | None = None,
        repository_open: Callable[[], bool] = bool,
    ) -> None:
        self.workspace, self._root = workspace, workspace.root
        self._recording, self._repository_open = recording, repository_open
        self._opening, self._scanning = threading.Lock(), anyio.Lock()
        self._store: CheckpointStore | None = None
        self._scanners: dict[str, Scanner] = {}

    async def take(
        self, call_id: str = "", paths: Sequence[Path] | None = None
    ) -> tuple[CheckpointTaken, dict[str, str]]:
        """A checkpoint of these paths or of all, and why anything is too large to be in it."""

        def save(store: CheckpointStore) -> tuple[str, Mapping[str, str | None]]:
            missing = [up for path in paths or () for up in path.parents if not up.exists()]
            names = (name_of(self._root, str(path)) for path in (*(paths or ()), *missing))
            table = disk.Reading(store, self._root, names).states
            return f"files::{store.put_table(table)}", table

        started = disk.now()
        if paths is None:
            is_wide = self._repository_open() and self.workspace.top != self._root
            checkpoint, found = await self._scan("top" if is_wide else "folder")
        else:
            checkpoint, found = await self.run(save)
        parsed = {path: State.parse(state) for path, state in found.items()}
        left_out = {p: REASONS[s.detail] for p, s in parsed.items() if s.kind == "unstored"}
        return CheckpointTaken(call_id, checkpoint, started), left_out

    async def since(self, taken: CheckpointTaken, now: str = "") -> Difference:
        """What has changed since. `now` is a fresh checkpoint, if the caller has one."""
        state = State.parse(taken.checkpoint)
        if state.kind != "files" and State.parse(now).kind != state.kind:
            now, _ = await self._scan(state.kind)

        def differ(store: CheckpointStore) -> Difference:
            after = now
            if state.kind == "files":
                table = disk.Reading(store, self._root, store.table(state.digest)).states
                after = f"files::{store.put_table(table)}"
            return compare(store, self.workspace, taken, after)

        return Difference() if now == taken.checkpoint else await self.run(differ)

    async def read(self, paths: Iterable[str]) -> disk.Reading:
        return await self.run(lambda store: disk.Reading(store, self._root, paths))

    async def run(self, job: Callable[[CheckpointStore], T]) -> T:
        """Runs the job in a thread. A failure of the store is raised as KodaError."""

        def with_store() -> T:
            with self._opening:
                store = self._store = self._store or CheckpointStore(self.workspace)
            try:
                return job(store)
            finally:
                store.flush()  # so that an abandoned scan keeps its progress too

        try:
            return await to_thread.run_sync(with_store)
        except (OSError, sqlite3.Error) as error:
            folder = shorten_home(folder_of(self.workspace))
            if type(error) is sqlite3.DatabaseError:
                raise KodaError(f"{folder} is damaged. Delete it to start afresh") from error
            cause = explain(error) if isinstance(error, OSError) else error
            advice = f"Check that {folder} is writable and that its disk has room"
            raise KodaError(f"{cause}. {advice}") from error

    async def _scan(self, kind: str) -> tuple[str, Mapping[str, str | None]]:
        folder = self.workspace.top if kind == "top" else self._root
        key = f"{folder}/" if kind == "top" else ""

        def scan(store: CheckpointStore) -> tuple[str, Mapping[str, str | None]]:
            if kind not in self._scanners:
                check = from_thread.check_cancelled
                self._scanners[kind] = Scanner(folder, store, check, self._recording, key)
            state = State.parse((scanner := self._scanners[kind]).scan())
            warnings = {name_of(self._root, key + p): s for p, s in scanner.warnings.items()}
            return str(state._replace(kind=kind)), warnings

        async with self._scanning:
            return await self.run(scan)
