"""The checkpoints of one workspace, as the event loop sees them."""

import sqlite3
import threading
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import TypeVar

import anyio
from anyio import from_thread, to_thread

from tui.runtime.protocol.results import FileChange
from tui.runtime.sandbox.view.secret_index import linked_secrets
from tui.runtime.undo.checkpoint_store import CheckpointStore, folder_of
from tui.runtime.undo.compare import Difference, as_diff, compare
from tui.runtime.undo.restore import restore
from tui.runtime.undo.scan import Scanner, save_path
from tui.runtime.undo.states import REASONS, State
from tui.runtime.util.errors import KodaError, explain
from tui.runtime.workspace.secret_files import is_secret
from tui.runtime.workspace.workspace import Workspace, shorten_home

T = TypeVar("T")


class Snapshots:
    """A checkpoint is the state of the root folder, or a table of a few paths' states."""

    def __init__(self, workspace: Workspace, recording: Path | None) -> None:
        self._workspace, self._root, self._recording = workspace, workspace.root, recording
        self._opening, self._scanning = threading.Lock(), anyio.Lock()
        self._store: CheckpointStore | None = None
        self._scanner: Scanner | None = None

    async def take(self, paths: Sequence[Path] | None) -> tuple[str, dict[str, str]]:
        """A checkpoint, and why each path that is too large to be in it is left out."""
        if paths is None:
            async with self._scanning:
                return await self._work(self._scan)

        def save(store: CheckpointStore) -> tuple[str, dict[str, str]]:
            missing = [up for path in paths for up in path.parents if not up.exists()]
            table = self._states(store, map(self._name, [*paths, *missing]))
            return f"files::{store.put_table(table)}", _reasons(table)

        return await self._work(save)

    async def since(self, checkpoint: str) -> Difference:
        state = State.parse(checkpoint)
        if state.kind == "folder":
            now, _ = await self.take(None)
            return await self.compare(checkpoint, now)

        def differ(store: CheckpointStore) -> Difference:
            table = self._states(store, store.table(state.digest))
            return compare(store, checkpoint, f"files::{store.put_table(table)}")

        return await self._work(differ)

    async def compare(self, before: str, after: str) -> Difference:
        return await self._work(lambda store: compare(store, before, after))

    async def states(self, paths: Iterable[str]) -> dict[str, str | None]:
        return await self._work(lambda store: self._states(store, paths))

    async def restore(self, changes: Sequence[FileChange]) -> dict[str, str]:
        return await self._work(lambda store: restore(store, self._root, changes))

    async def diff(self, changes: Sequence[FileChange]) -> str:
        def render(store: CheckpointStore) -> str:
            linked, parts = linked_secrets(self._workspace), []
            for change in changes:
                from_thread.check_cancelled()
                path = self._root / change.path
                parts.append(as_diff(store, change, secret=is_secret(path) or path in linked))
            return "".join(parts)

        return await self._work(render)

    def _name(self, path: Path) -> str:
        return str(path.relative_to(self._root) if path.is_relative_to(self._root) else path)

    def _states(self, store: CheckpointStore, paths: Iterable[str]) -> dict[str, str | None]:
        return {path: save_path(store, self._root, path) for path in paths}

    def _scan(self, store: CheckpointStore) -> tuple[str, dict[str, str]]:
        self._scanner = self._scanner or Scanner(
            self._root, store, from_thread.check_cancelled, self._recording
        )
        return self._scanner.scan(), _reasons(self._scanner.warnings)

    async def _work(self, job: Callable[[CheckpointStore], T]) -> T:
        def with_store() -> T:
            with self._opening:
                store = self._store = self._store or CheckpointStore(self._workspace)
            try:
                return job(store)
            finally:
                store.flush()  # so an abandoned scan keeps its progress too

        try:
            return await to_thread.run_sync(with_store)
        except (OSError, sqlite3.Error) as error:
            folder = shorten_home(folder_of(self._workspace))
            if type(error) is sqlite3.DatabaseError:
                raise KodaError(f"{folder} is damaged. Delete it to start afresh") from error
            cause = explain(error) if isinstance(error, OSError) else error
            advice = f"Check that {folder} is writable and that its disk has room"
            raise KodaError(f"{cause}. {advice}") from error


def _reasons(table: Mapping[str, str | None]) -> dict[str, str]:
    parsed = ((path, State.parse(state)) for path, state in table.items())
    return {path: REASONS[state.detail] for path, state in parsed if state.kind == "unstored"}
