"""Copies of git's index in which the tracked secret files are marked as unchanged.

Without the mark, git would fail on a masked file or list it as changed.
The format is that of gitformat-index(5).
"""

import hashlib
import os
import re
import struct
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

from tui.runtime.sandbox.git.repos import Repository
from tui.runtime.sandbox.host_files import read_settings
from tui.runtime.util.atomic import write_atomically

MAX_INDEX_BYTES = 256 * 2**20
_HEADER, _FILE_FACTS_BYTES = struct.Struct(">4sII"), 40
_ASSUME_UNCHANGED, _HAS_MORE_FLAGS = 0x80, 0x40  # in the first byte of an entry's flags


def entries(data: bytes, hash_bytes: int) -> Iterator[tuple[bytes, int]]:
    """Each path, and where its flags are. Raises ValueError."""
    try:
        signature, version, count = _HEADER.unpack_from(data)
        if signature != b"DIRC" or version not in (2, 3, 4):
            raise ValueError("an unknown kind of index")
        start, name = _HEADER.size, b""
        for _ in range(count):
            flags = start + _FILE_FACTS_BYTES + hash_bytes
            at, shared = flags + (4 if data[flags] & _HAS_MORE_FLAGS else 2), b""
            if version == 4:  # first, how much to drop from the end of the path before
                dropped = data[at] & 0x7F
                while data[at] & 0x80 and dropped < len(name):
                    dropped = (dropped + 1) << 7 | data[at := at + 1] & 0x7F
                at, shared = at + 1, name[: len(name) - dropped]
            end = data.index(b"\0", at)
            name = shared + data[at:end]
            yield name, flags
            start = end + 1 if version == 4 else start + ((end - start) // 8 + 1) * 8
    except (IndexError, struct.error):
        raise ValueError("the index is cut short") from None


def overlooking(repository: Repository, masks: frozenset[str], folder: Path) -> Path | None:
    """A copy in `folder`. None if the index holds none of the masks, or can't be read."""
    index = repository.own / "index"
    is_sha256 = re.search(r"(?i)objectformat *= *sha256", read_settings(repository.configs[0]))
    with suppress(OSError, ValueError):
        facts = index.stat()
        is_split = any(repository.own.glob("sharedindex.*"))
        if index.is_file() and facts.st_size <= MAX_INDEX_BYTES and not is_split:
            version = (facts.st_ino, facts.st_size, facts.st_mtime_ns)
            algorithm = "sha256" if is_sha256 else "sha1"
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
    marked = [flags for name, flags in entries(data, size) if base + name in masked]
    if not marked:
        return None
    body = bytearray(data[:-size])
    for flags in marked:
        body[flags] |= _ASSUME_UNCHANGED
    copy = folder / hashlib.sha256(repr((index, sorted(masks))).encode()).hexdigest()
    write_atomically(copy, bytes(body) + hashlib.new(algorithm, body).digest())
    os.utime(copy, ns=(version[2],) * 2)  # git rereads the files that are as new as its index
    return copy
