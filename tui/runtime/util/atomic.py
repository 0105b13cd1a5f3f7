"""Writes that a crash, a full disk or a second koda can't leave half done."""

import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from tui.runtime.util import nofollow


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
