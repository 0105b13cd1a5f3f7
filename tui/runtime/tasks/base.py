"""The files as a task found them, which its changes are measured from and merged against.

The contents lie end to end in one file, since one write for each is far quicker than a second tree.
"""

import hashlib
import json
import os
import stat
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import BinaryIO, NamedTuple

from tui.runtime.protocol.results import FileContent
from tui.runtime.util.atomic import write_atomically
from tui.runtime.util.errors import KodaError, explain

MAX_KEPT_BYTES = 2**20  # of a larger file, only the digest is kept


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
            status, sha = os.fstat(file.fileno()), hashlib.file_digest(file, "sha256")
        self.entries[path] = Entry(status.st_mode, status.st_size, sha.hexdigest(), stamp(status))


class Base:
    def __init__(self, folder: Path) -> None:
        self._pack, self._index = folder / "base.pack", folder / "base.json"
        self._advances = folder / "advances.json"

    @contextmanager
    def writing(self) -> Iterator[Writer]:
        with self._pack.open("wb", 2**20) as pack:
            yield (writer := Writer(pack))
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
        """A file whose ctime is not before this may have changed without a new stamp."""
        return self._index.stat().st_mtime_ns

    def entries(self) -> dict[str, Entry]:
        advanced = self._advanced()
        kept = {path: entry for path, entry in self._copied.items() if path not in advanced}
        return kept | {path: Entry(*entry) for path, entry in advanced.items() if entry}

    def is_advanced(self, path: str) -> bool:
        return path in self._advanced()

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

    def advance(self, files: Mapping[str, FileContent | None]) -> None:
        """The task has taken in these versions of the user's, so they are the base from now on."""
        with self._pack.open("ab") as pack:
            writer = Writer(pack)
            for path, file in files.items():
                if file:
                    writer.add(path, (stat.S_IFLNK if file.is_link else 0) | file.mode, file.data)
        self._save(self._advanced() | {path: writer.entries.get(path) for path in files})

    def retreat(self, paths: set[str]) -> None:
        """After an undo, a file may lack the user's edits again. A merge must not remove them."""
        if paths & (advanced := self._advanced()).keys():
            self._save({path: entry for path, entry in advanced.items() if path not in paths})

    def _advanced(self) -> dict[str, Entry | None]:
        return dict(json.loads(self._advances.read_bytes())) if self._advances.exists() else {}

    def _save(self, advanced: dict[str, Entry | None]) -> None:
        write_atomically(self._advances, json.dumps(advanced).encode(), 0o600)


def content_of(mode: int, data: bytes) -> FileContent:
    if stat.S_ISLNK(mode):
        return FileContent(data, is_link=True)
    return FileContent(data, stat.S_IMODE(mode))
