"""The files as a task found them, which its changes are measured from and merged against.

The contents lie end to end in one file, since one write for each is far quicker than a second tree.
"""

import hashlib
import json
import os
import stat
import time
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import BinaryIO, NamedTuple

from tui.runtime.protocol.results import FileContent
from tui.runtime.util.atomic import write_atomically
from tui.runtime.util.errors import KodaError, explain

MAX_KEPT_BYTES = 8 * 2**20  # of a larger file, only the digest is kept
MAX_MERGED_BYTES = 50 * 2**20  # which is all that undo covers
_CLOCK_TICK_S = 0.01  # the most by which the kernel's stamps on files lag the time


class Entry(NamedTuple):
    mode: int
    size: int
    place: int | str  # the offset in the pack, or the digest of a large file
    stamp: str = ""  # of the task's copy when it was made


def stamp(status: os.stat_result) -> str:
    return f"{status.st_ino}:{status.st_size}:{status.st_mtime_ns}:{status.st_ctime_ns}"


def digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


class Writer:
    def __init__(self, pack: BinaryIO) -> None:
        self._pack, self._offset = pack, pack.tell()
        self.entries: dict[str, Entry] = {}

    def add(self, path: str, mode: int, data: bytes, copied: str = "") -> None:
        self.entries[path] = Entry(mode, len(data), self._offset, copied)
        self._offset += self._pack.write(data)

    def add_large(self, path: str, copy: str) -> None:
        with Path(copy).open("rb") as file:
            status = os.fstat(file.fileno())
            is_merged = status.st_size <= MAX_MERGED_BYTES
            sha = hashlib.file_digest(file, "sha256").hexdigest() if is_merged else ""
        self.entries[path] = Entry(status.st_mode, status.st_size, sha, stamp(status))


class Revisions:
    """Later versions of some files, each of which may take the place of the first as its base."""

    def __init__(self, index: Path, pack: Path) -> None:
        self._index, self._pack = index, pack

    def read(self) -> dict[str, Entry | None]:
        saved = json.loads(self._index.read_bytes()) if self._index.exists() else {}
        return {path: Entry(*entry) if entry else None for path, entry in saved.items()}

    def add(self, files: Mapping[str, FileContent | None]) -> None:
        with self._pack.open("ab") as pack:
            writer = Writer(pack)
            for path, file in files.items():
                if file:
                    writer.add(path, (stat.S_IFLNK if file.is_link else 0) | file.mode, file.data)
        self._save(self.read() | {path: writer.entries.get(path) for path in files})

    def forget(self, paths: Collection[str]) -> None:
        if not (saved := self.read()).keys().isdisjoint(paths):
            self._save({path: entry for path, entry in saved.items() if path not in paths})

    def _save(self, entries: dict[str, Entry | None]) -> None:
        write_atomically(self._index, json.dumps(entries).encode(), 0o600)


class Base:
    def __init__(self, folder: Path) -> None:
        self._pack, self._index = folder / "base.pack", folder / "base.json"
        # These are the user's versions that the task took in to resolve a conflict.
        self.taken = Revisions(folder / "taken.json", self._pack)
        # These are the task's versions that were merged while the task was kept.
        self.merged = Revisions(folder / "merged.json", self._pack)

    @contextmanager
    def writing(self) -> Iterator[Writer]:
        with self._pack.open("wb", 2**20) as pack:
            yield (writer := Writer(pack))
        time.sleep(_CLOCK_TICK_S)
        self._index.write_text(json.dumps(writer.entries))

    @cached_property
    def _copied(self) -> dict[str, Entry]:
        try:
            return {
                path: Entry(*each) for path, each in json.loads(self._index.read_bytes()).items()
            }
        except (OSError, ValueError, TypeError) as error:
            raise KodaError(f"Can't tell what this task started from. {explain(error)}") from None

    @property
    def made_ns(self) -> int:
        """All that the copy started with is older than this, and all that the task did is not."""
        return self._index.stat().st_mtime_ns

    def entries(self) -> dict[str, Entry | None]:
        return self._copied | self.taken.read()

    def content(self, entry: Entry) -> FileContent | None:
        """None for a large file."""
        if isinstance(entry.place, str):
            return None
        with self._pack.open("rb") as pack:
            data = os.pread(pack.fileno(), entry.size, entry.place)
        return content_of(entry.mode, data)

    def matches(self, entry: Entry | None, file: FileContent | None) -> bool:
        if entry is None or file is None:
            return entry is None and file is None
        if isinstance(entry.place, str):
            return content_of(entry.mode, file.data) == file and digest(file.data) == entry.place
        return entry.size == len(file.data) and self.content(entry) == file


def content_of(mode: int, data: bytes) -> FileContent:
    if stat.S_ISLNK(mode):
        return FileContent(data, is_link=True)
    return FileContent(data, stat.S_IMODE(mode))
