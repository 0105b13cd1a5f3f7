"""Covers each call and each background job with checkpoints, and takes turns back."""

from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import asynccontextmanager, suppress
from functools import cached_property
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING

import anyio
from anyio import to_thread

from tui.runtime.protocol.events import (
    CheckpointTaken,
    Emit,
    Event,
    FilesChanged,
    Noticed,
    SessionOpened,
)
from tui.runtime.protocol.questions import Ask
from tui.runtime.undo.background import Watch
from tui.runtime.undo.turns import Call, TurnChanges, runs
from tui.runtime.util.errors import KodaError
from tui.runtime.util.naming import quoted, some
from tui.runtime.workspace.workspace import Workspace

if TYPE_CHECKING:  # a first reply doesn't wait for these, or for SQLite
    from tui.runtime.undo.reversal import Reversal
    from tui.runtime.undo.snapshots import Snapshots

Vet = Callable[[tuple[str, ...]], Awaitable[bool]]
"""Is told what is too large to cover. Raises to stop the call; True if it waited for the user."""


class Undo:
    def __init__(
        self,
        workspace: Workspace,
        emit: Emit,
        ask: Ask,
        recording: Path | None = None,
        *,
        attended: bool = True,
    ) -> None:
        """`recording` is a file that koda itself writes while commands run."""
        self._workspace, self._recording = workspace, recording
        self._emit, self._ask, self._attended = emit, ask, attended
        self._history = TurnChanges()
        self._warned: set[str] = set()
        self._watch = Watch(lambda: self._snapshots, emit)
        self.watching, self.stop_watching = self._watch.job, self._watch.stop

    @cached_property
    def _snapshots(self) -> "Snapshots":
        from tui.runtime.undo.snapshots import Snapshots

        return Snapshots(self._workspace, self._recording)

    def apply(self, event: Event) -> None:
        if isinstance(event, SessionOpened):
            self._history, self._warned = TurnChanges(), set()
        self._history.apply(event)
        self._watch.apply(event)

    async def warm(self) -> None:
        """Store the workspace ahead of the first command, which reports any fault itself."""
        await to_thread.run_sync(import_module, "tui.runtime.undo.snapshots")
        with suppress(KodaError):
            await self._snapshots.take(None)

    @asynccontextmanager
    async def checkpointed(
        self,
        call_id: str,
        paths: Sequence[Path] | None = None,
        approve_uncovered: Vet | None = None,
    ) -> AsyncIterator[None]:
        """Record what the block does to `paths`, which are resolved, or to the whole workspace."""
        async with self._watch.own_work():
            checkpoint, left_out = await self._take(paths)
            if left_out and approve_uncovered and await approve_uncovered(left_out):
                checkpoint, _ = await self._take(paths)  # what was saved meanwhile is the user's
            self._emit(CheckpointTaken(call_id, checkpoint))
            try:
                yield
            finally:
                with anyio.CancelScope(shield=True):
                    await self._record(call_id, checkpoint)

    async def _take(self, paths: Sequence[Path] | None) -> tuple[str, tuple[str, ...]]:
        try:
            checkpoint, left_out = await self._snapshots.take(paths)
        except KodaError as error:
            raise KodaError(f"Not run, as no checkpoint could be saved: {error}.") from error
        if new := [f"{quoted(p)} ({why})" for p, why in left_out.items() if p not in self._warned]:
            self._warned.update(left_out)
            self._emit(Noticed(f"Undo does not cover {some(new)}.", "warning"))
        return checkpoint, tuple(left_out)

    async def _record(self, call_id: str, checkpoint: str) -> None:
        try:
            found = await self._snapshots.since(checkpoint)
        except KodaError as error:
            text = f"Undo will ask about this call, whose changes went unrecorded: {error}."
            self._emit(Noticed(text, "warning"))
        else:
            self._emit(FilesChanged(call_id, tuple(found.changes), tuple(found.uncovered)))

    async def undo(self) -> None:
        """Take back the latest turn that changed files."""
        async with self._reversing("undo") as reversal:
            turns: dict[int, list[Call]] = {}
            for call in reversed(self._standing()):
                turns.setdefault(call.turn, []).insert(0, call)
            await reversal.undo(
                [*turns.values()], "Nothing to undo: no change by the agent is left."
            )

    async def rewind(self, turn: int) -> bool:
        """Take the files back to before this turn. False if that failed, or was called off."""
        async with self._reversing("rewind the files") as reversal:
            calls = [call for call in self._standing() if call.turn >= turn]
            nothing = "No files to restore: the agent has changed none since then."
            return await reversal.undo([calls], nothing)
        return False

    async def redo(self) -> None:
        if not (undone := self._history.last_undo):
            self._emit(Noticed("Nothing to redo."))
            return
        async with self._reversing("redo") as reversal:
            await reversal.redo(undone)

    async def diff(self) -> str:
        """All that the agent has changed and that has not been undone, without others' edits."""
        await self._watch.catch_up()
        recorded = (call.changed for call in self._history.standing() if call.changed)
        found = runs(change for event in recorded for change in event.changes)
        changes = [run for path in sorted(found) for run in found[path] if run.before != run.after]
        return await self._snapshots.diff(changes) if changes else ""

    def _standing(self) -> list[Call]:
        return [call for call in self._history.standing() if not self._watch.is_open(call.id)]

    @asynccontextmanager
    async def _reversing(self, action: str) -> AsyncIterator["Reversal"]:
        from tui.runtime.undo.reversal import Reversal

        try:
            async with self._watch.own_work():
                yield Reversal(self._snapshots, self._emit, self._ask, self._attended)
        except KodaError as error:
            self._emit(Noticed(f"Could not {action}: {error}.", "error"))
