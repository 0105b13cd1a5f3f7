"""Writes that a crash, a full disk or a second koda can't leave half done."""

import asyncio
import fcntl
import os
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager
from pathlib import Path

from tui.runtime.util import dirs, nofollow

LOCK_POLL_S = 0.2


def write_atomically(path: Path, data: bytes, new_mode: int = 0o666) -> None:
    """Replace the file, or the target of a link, keeping its mode and if possible its owner."""
    nofollow.replace(path.resolve(), data, new_mode)


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Keep other koda processes out of a read-modify-write in this folder."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)


@asynccontextmanager
async def locked_when_free(
    folder: Path, waiting: Callable[[], None] = lambda: None
) -> AsyncIterator[int]:
    """Like `locked`, for a wait that may take minutes. It polls, so that it can be cancelled."""
    descriptor = os.open(await asyncio.to_thread(dirs.private, folder), os.O_RDONLY)
    try:
        while True:
            try:
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
                break
            except BlockingIOError:
                waiting()
                await asyncio.sleep(LOCK_POLL_S)
        yield descriptor
    finally:
        os.close(descriptor)
