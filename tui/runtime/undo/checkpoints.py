"""Covers each call and each background job with checkpoints, and reverses what they changed."""

from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import asynccontextmanager, suppress
from pathlib import Path

import anyio
from anyio import from_thread, to_thread

from tui.runtime.protocol.events import CheckpointTaken, Emit, Noticed
from tui.runtime.protocol.questions import Ask
from tui.runtime.protocol.results import FileVersions
from tui.runtime.undo import other_sessions
from tui.runtime.undo.apply import Files, apply_files
from tui.runtime.undo.background import JobWatch
from tui.runtime.undo.checkpoint_store import CheckpointStore
from tui.runtime.undo.journal import Journal
from tui.runtime.undo.reversal import Outcome, Reversal
from tui.runtime.undo.review import Review, as_diff
from tui.runtime.undo.snapshots import Snapshots as Snapshots
from tui.runtime.undo.turns import Call, TurnChanges, runs
from tui.runtime.util.errors import KodaError
from tui.runtime.util.naming import quoted, some


class Checkpoints:
    """Does the work of `Undo`, whose methods say what each of these promises."""

    def __init__(
        self, snapshots: Snapshots, history: TurnChanges, emit: Emit, ask: Ask, attended: bool
    ) -> None:
        self._snapshots, self._workspace, self._history = snapshots, snapshots.workspace, history
        self._emit, self._ask, self._attended = emit, ask, attended
        self._journal = Journal(snapshots, emit)
        self._warned: set[str] = set()
        self._restoring = anyio.Lock(fast_acquire=True)
        self.jobs = JobWatch(snapshots, emit)

    def begin(self, history: TurnChanges) -> None:
        """Starts on another session."""
        self._history, self._warned = history, set()

    # Recording

    async def warm(self) -> None:
        with suppress(KodaError):
            await self._snapshots.take()

    @asynccontextmanager
    async def checkpointed(
        self,
        call_id: str,
        paths: Sequence[Path] | None,
        approve_uncovered: Callable[[tuple[str, ...]], Awaitable[bool]] | None,
    ) -> AsyncIterator[None]:
        async with self.jobs.own_work():
            taken, left_out = await self._take(call_id, paths)
            if left_out and approve_uncovered and await approve_uncovered(left_out):
                taken, _ = await self._take(call_id, paths)  # The user may have saved meanwhile.
            self._emit(taken)
            try:
                yield
            finally:
                with anyio.CancelScope(shield=True):
                    await self._record(taken)

    async def _take(
        self, call_id: str, paths: Sequence[Path] | None
    ) -> tuple[CheckpointTaken, tuple[str, ...]]:
        try:
            async with self._restoring:
                await self._recover()
            taken, left_out = await self._snapshots.take(call_id, paths)
        except KodaError as error:
            raise KodaError(f"Not run, as no checkpoint could be saved: {error}.") from error
        if new := [f"{quoted(p)} ({why})" for p, why in left_out.items() if p not in self._warned]:
            self._warned.update(left_out)
            self._emit(Noticed(f"Undo does not cover {some(new)}.", "warning"))
        return taken, tuple(left_out)

    async def _record(self, taken: CheckpointTaken) -> None:
        try:
            self._emit((await self._snapshots.since(taken)).event(taken.call_id))
        except KodaError as error:
            text = f"Undo will ask about this call, whose changes went unrecorded: {error}."
            self._emit(Noticed(text, "warning"))

    # Changing files

    async def undo(self, quietly: bool) -> bool | None:
        async def undo(reversal: Reversal) -> Outcome | None:
            if not (outcome := await reversal.undo(self._groups())) and not quietly:
                await reversal.say_nothing_is_left("Nothing to undo in this session.")
            return outcome

        outcome = await self._reverse("undo", undo)
        return outcome.complete if outcome else None

    async def rewind(self, turn: int) -> bool:
        async def rewind(reversal: Reversal) -> Outcome | None:
            calls = [call for call in self._standing() if call.turn >= turn]
            if not (outcome := await reversal.undo([calls])):
                await reversal.say_nothing_is_left("No files to restore since then.", turn)
            return outcome

        outcome = await self._reverse("rewind the files", rewind)
        return not outcome or outcome.finished

    async def redo(self, quietly: bool) -> bool | None:
        async def redo(reversal: Reversal) -> Outcome | None:
            if self._history.undos:
                return await reversal.redo(self._history.undos[-1])
            if not quietly:
                self._emit(Noticed("Nothing to redo."))
            return None

        outcome = await self._reverse("redo", redo)
        return outcome.complete if outcome else None

    async def apply_files(self, files: Files, summary: str, expected: Files) -> None:
        async with self._restoring, self.jobs.own_work():
            await self._recover()
            await apply_files(self._snapshots, self._journal, self._emit, files, summary, expected)

    async def _reverse(
        self, action: str, work: Callable[[Reversal], Awaitable[Outcome | None]]
    ) -> Outcome | None:
        parts = (self._snapshots, self._journal, self._history, self._emit, self._ask)
        try:
            async with self._restoring, self.jobs.own_work():
                await self._recover()
                return await work(Reversal(*parts, self._attended))
        except KodaError as error:
            self._emit(Noticed(f"Could not {action}: {error}.", "error"))
            return Outcome(finished=False, complete=False)

    async def recover(self) -> None:
        with suppress(KodaError):  # The next undo or checkpoint tries again, and reports the fault.
            async with self._restoring:
                await self._recover()

    async def _recover(self) -> None:
        if entry := self._history.open_entry:
            await self._journal.recover(entry)

    # Reviewing

    async def versions(self, last_turn: bool) -> list[FileVersions]:
        await self.jobs.catch_up()
        calls = [call for call in self._standing() if call.changed]
        if last_turn:
            latest = max((call.turn for call in calls if call.group > 0), default=0)
            calls = [call for call in calls if call.turn >= latest]
        if not calls:
            return []

        def review(store: CheckpointStore) -> list[FileVersions]:
            overlaps = other_sessions.overlaps(self._workspace, self._history, calls)
            made = runs(
                change
                for call, overlap in overlaps.items()
                if call.changed
                for change in overlap.without_theirs(call.changed.changes)
            )
            return Review(store, self._workspace).of_runs(made, from_thread.check_cancelled)

        return await self._snapshots.run(review)

    async def diff(self) -> str:
        versions = await self.versions(last_turn=False)
        return await to_thread.run_sync("".join, map(as_diff, versions))

    def _standing(self) -> list[Call]:
        return [call for call in self._history.standing() if not self.jobs.is_open(call.taken)]

    def _groups(self) -> list[list[Call]]:
        """What successive undos would reverse."""
        groups: dict[int, list[Call]] = {}
        for call in reversed(self._standing()):
            groups.setdefault(call.group, []).append(call)
        return [calls[::-1] for calls in groups.values()]
