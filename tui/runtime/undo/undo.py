"""One session's undo. The store and all that needs it are loaded when they are first used."""

from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from contextlib import asynccontextmanager
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING

from anyio import to_thread

from tui.runtime.protocol.events import Emit, Event, SessionOpened
from tui.runtime.protocol.questions import Ask
from tui.runtime.protocol.results import FileContent, FileVersions
from tui.runtime.undo.turns import TurnChanges
from tui.runtime.workspace.workspace import Workspace

if TYPE_CHECKING:
    from tui.runtime.undo.checkpoints import Checkpoints

Files = Mapping[str, FileContent | None]
ApproveUncovered = Callable[[tuple[str, ...]], Awaitable[bool]]
"""Gets the paths too large to cover. Raises to stop the call; True if it waited for the user."""


class Undo:
    def __init__(
        self,
        workspace: Workspace,
        emit: Emit,
        ask: Ask,
        recording: Path | None = None,
        *,
        attended: bool = True,
        repository_open: Callable[[], bool] = bool,
    ) -> None:
        """`recording` is a file that koda itself writes while commands run.

        `repository_open` tells whether commands may write the whole repository around the root.
        """
        self._scope, self._user = (workspace, recording, repository_open), (emit, ask, attended)
        self._history = TurnChanges()
        self._checkpoints: Checkpoints | None = None

    def apply(self, event: Event) -> None:
        """Hears each stored event of the session, whether it is new or read from its file."""
        if isinstance(event, SessionOpened):
            self._history = TurnChanges()
            if self._checkpoints:
                self._checkpoints.begin(self._history)
        self._history.apply(event)
        if self._checkpoints:
            self._checkpoints.jobs.apply(event)

    async def recover(self) -> None:
        """Clears up after an undo or a redo that was killed, and says how far it got."""
        if self._history.open_entry:
            await (await self._loaded()).recover()

    async def warm(self) -> None:
        """Stores the workspace ahead of the first command, which reports any fault itself."""
        await (await self._loaded()).warm()

    @asynccontextmanager
    async def checkpointed(
        self,
        call_id: str,
        paths: Sequence[Path] | None = None,
        approve_uncovered: ApproveUncovered | None = None,
    ) -> AsyncIterator[None]:
        """Records what the block does to `paths`, which are resolved, or to the whole workspace."""
        async with (await self._loaded()).checkpointed(call_id, paths, approve_uncovered):
            yield

    @asynccontextmanager
    async def watching(self) -> AsyncIterator[None]:
        """Records what changes between calls while the block, a background job, runs."""
        async with (await self._loaded()).jobs.job():
            yield

    async def stop_watching(self) -> None:
        if self._checkpoints:
            await self._checkpoints.jobs.stop()

    async def undo(self, *, quietly: bool = False) -> bool | None:
        """Reverses the latest turn that changed files. False if any change was left in place.

        Returns None if there is no such turn, and says so unless `quietly` is set.
        """
        return await (await self._loaded()).undo(quietly)

    async def redo(self, *, quietly: bool = False) -> bool | None:
        """Reverses the latest undo. The result is as for `undo`."""
        return await (await self._loaded()).redo(quietly)

    async def rewind(self, turn: int) -> bool:
        """Restores the files to before this turn. False if that failed, or was called off."""
        return await (await self._loaded()).rewind(turn)

    async def apply_files(self, files: Files, summary: str, expected: Files | None = None) -> None:
        """Writes and deletes files for the user, as one step that undo reverses.

        The model is told `summary`. Raises KodaError and changes nothing if a file can't be
        written, or is no longer as `expected`.
        """
        await (await self._loaded()).apply_files(files, summary, expected or {})

    async def versions(self, last_turn: bool = False) -> list[FileVersions]:
        """Each file that the session, or its last turn with changes, has changed and not undone."""
        return await (await self._loaded()).versions(last_turn)

    def changed_files(self) -> dict[int, set[str]]:
        """By turn, the paths that it changed and that have not been undone."""
        found: dict[int, set[str]] = {}
        for call in self._history.standing():
            if call.changed:
                found.setdefault(call.turn, set()).update(c.path for c in call.changed.changes)
        return found

    async def diff(self) -> str:
        """The session's `versions` as one unified diff."""
        return await (await self._loaded()).diff()

    async def _loaded(self) -> "Checkpoints":
        if not self._checkpoints:
            await to_thread.run_sync(import_module, "tui.runtime.undo.checkpoints")
        if not self._checkpoints:  # Another task may have made it during the import.
            from tui.runtime.undo.checkpoints import Checkpoints, Snapshots

            self._checkpoints = Checkpoints(Snapshots(*self._scope), self._history, *self._user)
        return self._checkpoints
