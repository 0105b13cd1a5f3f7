"""Records what changes between calls while a background job that can write is running.

That time is cut into stretches, wherever koda itself may change files. Each stretch goes into the
session as a call of its own, so resuming, rewinding and a crash need nothing more.
"""

import os
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from typing import TYPE_CHECKING

import anyio

from tui.runtime.protocol.events import (
    CheckpointTaken,
    Emit,
    Event,
    FilesChanged,
    FilesRestored,
    SessionOpened,
)
from tui.runtime.protocol.results import FileChange
from tui.runtime.undo.turns import BACKGROUND
from tui.runtime.util.errors import KodaError

if TYPE_CHECKING:
    from tui.runtime.undo.snapshots import Snapshots


class Watch:
    def __init__(self, snapshots: Callable[[], "Snapshots"], emit: Emit) -> None:
        self._snapshots, self._emit = snapshots, emit
        self._jobs: set[object] = set()  # a token for each
        self._own_work = 0
        self._stretch: CheckpointTaken | None = None
        self._recorded: set[FileChange | str] = set()  # by calls and undos, during the stretch
        self._cutting = anyio.Lock(fast_acquire=True)

    def apply(self, event: Event) -> None:
        match event:
            case SessionOpened():
                self._stretch = None
            case FilesChanged() if self._stretch:
                self._recorded.update(event.changes, event.uncovered)
            case FilesRestored() if self._stretch:
                self._recorded.update(event.changes)

    def is_open(self, call_id: str) -> bool:
        return self._stretch is not None and self._stretch.call_id == call_id

    @asynccontextmanager
    async def job(self) -> AsyncIterator[None]:
        """Around the whole life of a job. Raises KodaError if no checkpoint can be saved."""
        self._jobs.add(token := object())
        try:
            async with self._cutting:
                if not self._stretch:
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
        async with self._cutting:  # first, as a call may begin during the wait for it
            if (self._jobs or self._stretch) and not self._own_work:
                with suppress(KodaError):  # the stretch goes on, and a later cut covers all of it
                    await self._cut()

    async def stop(self) -> None:
        """Before the session is left. Its jobs are ended later, and are no part of the next."""
        self._jobs.clear()
        await self.catch_up()

    async def _cut(self) -> None:
        now, _ = await self._snapshots().take(None)
        if stretch := self._stretch:
            found = await self._snapshots().compare(stretch.checkpoint, now)
            changes = tuple(c for c in found.changes if c not in self._recorded)
            uncovered = tuple(u for u in found.uncovered if u not in self._recorded)
            self._emit(FilesChanged(stretch.call_id, changes, uncovered))
        self._stretch, self._recorded = None, set()
        if self._jobs:
            self._stretch = CheckpointTaken(BACKGROUND + os.urandom(4).hex(), now)
            self._emit(self._stretch)
