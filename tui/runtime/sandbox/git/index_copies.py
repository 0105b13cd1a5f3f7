"""Copies of git's index in which the tracked secret files are marked as unchanged.

Without the mark, git would fail on a masked file or list it as changed.
"""

import hashlib
import os
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

from tui.runtime.sandbox.git.repos import Repository
from tui.runtime.util.atomic import write_atomically
from tui.runtime.workspace.git_files import hash_algorithm, index_entries

MAX_INDEX_BYTES = 256 * 2**20
_ASSUME_UNCHANGED = 0x80  # in the first byte of an entry's flags


def overlooking(repository: Repository, masks: frozenset[str], folder: Path) -> Path | None:
    """A copy in `folder`. None if the index holds none of the masks, or can't be read."""
    index = repository.own / "index"
    with suppress(OSError, ValueError):
        facts = index.stat()
        is_split = any(repository.own.glob("sharedindex.*"))
        if index.is_file() and facts.st_size <= MAX_INDEX_BYTES and not is_split:
            version = (facts.st_ino, facts.st_size, facts.st_mtime_ns)
            algorithm = hash_algorithm(repository.shared)
            return _copy(index, version, algorithm, repository.top, masks, folder)
    return None


@lru_cache(64)
def _copy(
    index: Path,
    version: tuple[int, int, int],
    algorithm: str,
    top: Path,
    masks: frozenset[str],
    folder: Path,
) -> Path | None:
    data, size = index.read_bytes(), hashlib.new(algorithm).digest_size
    base, masked = os.fsencode(f"{top}/"), set(map(os.fsencode, masks))
    marked = [flags for name, flags in index_entries(data, size) if base + name in masked]
    if not marked:
        return None
    body = bytearray(data[:-size])
    for flags in marked:
        body[flags] |= _ASSUME_UNCHANGED
    copy = folder / hashlib.sha256(repr((index, sorted(masks))).encode()).hexdigest()
    write_atomically(copy, bytes(body) + hashlib.new(algorithm, body).digest())
    os.utime(copy, ns=(version[2],) * 2)  # git rereads the files that are as new as its index
    return copy
