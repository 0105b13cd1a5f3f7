"""Records what changes between calls while a background job that can write is running.

That time is cut into intervals, wherever koda itself may change files. Each interval goes into the
session as a call of its own, so resuming, rewinding and a crash need nothing more.
"""

import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

import anyio

from tui.runtime.protocol.events import (
    CheckpointTaken,
    Emit,
    Event,
    FilesChanged,
    FilesRestored,
    SessionOpened,
)
from tui.runtime.protocol.results import FileChange, Uncovered
from tui.runtime.undo.snapshots import Snapshots
from tui.runtime.undo.turns import BACKGROUND
from tui.runtime.util.errors import KodaError


class JobWatch:
    def __init__(self, snapshots: Snapshots, emit: Emit) -> None:
        self._snapshots, self._emit = snapshots, emit
        self._jobs: set[object] = set()  # a token for each
        self._own_work = 0
        self._interval: CheckpointTaken | None = None
        self._recorded: set[FileChange | Uncovered] = set()  # by calls and undos in the interval
        self._cutting = anyio.Lock(fast_acquire=True)

    def apply(self, event: Event) -> None:
        match event:
            case SessionOpened():
                self._interval = None
            case FilesChanged() if self._interval:
                self._recorded.update(event.changes, event.not_covered)
            case FilesRestored() if self._interval:
                self._recorded.update(event.changes)

    def is_open(self, taken: CheckpointTaken) -> bool:
        return taken == self._interval

    @asynccontextmanager
    async def job(self) -> AsyncIterator[None]:
        """Around the whole life of a job. Raises KodaError if no checkpoint can be saved."""
        self._jobs.add(token := object())
        try:
            async with self._cutting:
                if not self._interval:
                    await self._cut()
            yield
        finally:
            self._jobs.discard(token)
            with anyio.CancelScope(shield=True):
                await self.catch_up()

    @asynccontextmanager
    async def own_work(self) -> AsyncIterator[None]:
        """Around a call or an undo, which records its changes itself."""
        await self.catch_up()
        self._own_work += 1
        try:
            yield
        finally:
            self._own_work -= 1
            with anyio.CancelScope(shield=True):
                await self.catch_up()

    async def catch_up(self) -> None:
        # The lock comes before the test, because a call may begin during the wait for it.
        async with self._cutting:
            if (self._jobs or self._interval) and not self._own_work:
                with suppress(KodaError):  # The interval goes on, and a later cut covers all of it.
                    await self._cut()

    async def stop(self) -> None:
        """Call it before the session is left, so that its jobs add nothing to the next one."""
        self._jobs.clear()
        await self.catch_up()

    async def _cut(self) -> None:
        now, _ = await self._snapshots.take(BACKGROUND + os.urandom(4).hex())
        if interval := self._interval:
            found = await self._snapshots.since(interval, now.checkpoint)
            found.changes = [each for each in found.changes if each not in self._recorded]
            found.uncovered = [each for each in found.uncovered if each not in self._recorded]
            found.moved_in = []  # Undo asks about all of an interval's changes anyway.
            self._emit(found.event(interval.call_id))
        self._interval, self._recorded = now if self._jobs else None, set()
        if self._interval:
            self._emit(self._interval)
