"""One SQLite database for each workspace: content by digest, and the last scan.

An object is a zlib stream, or a list of the digests of its chunks. Versions of a large file share
the chunks that they have in common, so appending to it stores only the end again.
"""

import fcntl
import hashlib
import io
import json
import os
import sqlite3
import threading
import weakref
import zlib
from array import array
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any, NamedTuple

from tui.runtime.storage import session_file
from tui.runtime.undo.states import TABLES, State
from tui.runtime.undo.turns import states_in
from tui.runtime.util import dirs
from tui.runtime.util.errors import KodaError
from tui.runtime.workspace.workspace import Workspace

CHUNK_BYTES = 256 * 2**10
_CHUNK_LIST = b"chunks "  # no zlib stream starts with these bytes
_UNCHECKED_BYTES = 4096  # Storing so little again costs about as much as looking for it first.
_FLUSH_BYTES = 8 * 2**20
_FLUSH_ROWS = 5000
_SCHEMA = """
PRAGMA auto_vacuum = INCREMENTAL;
PRAGMA journal_mode = WAL;
PRAGMA synchronous = NORMAL;
PRAGMA journal_size_limit = 16777216;
CREATE TABLE IF NOT EXISTS objects (digest TEXT PRIMARY KEY, data BLOB);
CREATE TABLE IF NOT EXISTS folders (path BLOB PRIMARY KEY, names BLOB, stamps BLOB, files TEXT);
CREATE TABLE IF NOT EXISTS sessions (name TEXT PRIMARY KEY);
"""


class FolderListing(NamedTuple):
    """A folder as last scanned, so that only files whose stamp has changed are read again."""

    names: bytes
    stamps: bytes
    files: str  # the digest of its files' states, by name


def folder_of(workspace: Workspace) -> Path:
    return dirs.data_dir() / "checkpoints" / dirs.folder_key(workspace.root)


class CheckpointStore:
    """Blocking, and safe across threads and processes. Raises OSError and sqlite3.Error."""

    def __init__(self, workspace: Workspace) -> None:
        folder = folder_of(workspace)
        for level in (dirs.data_dir(), folder.parent, folder):
            dirs.private(level)
        self._lock = threading.RLock()
        self._objects: dict[str, bytes] = {}
        self._listings: dict[bytes, FolderListing] = {}
        self._waiting_bytes = 0
        with ExitStack() as cleanup:
            claim = os.open(folder, os.O_RDONLY)
            cleanup.callback(os.close, claim)
            # Every koda shares this lock while it runs, and only one that is alone may prune.
            alone = _claim_alone(claim)
            if not alone:
                fcntl.flock(claim, fcntl.LOCK_SH)
            file = folder / "store.sqlite"
            if not file.exists():  # closing any descriptor of it would drop SQLite's locks
                file.touch(0o600)
            self._db = sqlite3.connect(file, timeout=30, check_same_thread=False)
            cleanup.callback(self._db.close)
            self._db.executescript(_SCHEMA)
            if alone:
                with suppress(OSError, KodaError, sqlite3.OperationalError):
                    # A failure here loses nothing, and the next start tries again.
                    self._prune(workspace)
                    _remove_abandoned(folder.parent, session_file.folder_of(workspace).parent)
            fcntl.flock(claim, fcntl.LOCK_SH)
            weakref.finalize(self, cleanup.pop_all().close)

    def put(self, data: bytes) -> str:
        if len(data) > CHUNK_BYTES:
            return self.put_stream(io.BytesIO(data).read, len(data))
        digest = hashlib.sha256(data).hexdigest()[:32]
        if len(data) <= _UNCHECKED_BYTES or not self._has(digest):
            self._add(digest, zlib.compress(data, 1))
        return digest

    def put_stream(self, read: Callable[[int], bytes], size: int) -> str:
        """Stores at most `size` bytes, and holds one chunk in memory at a time."""
        whole, parts = hashlib.sha256(), []
        while size and (chunk := read(min(size, CHUNK_BYTES))):
            size -= len(chunk)
            whole.update(chunk)
            parts.append(self.put(chunk))
        if not self._has(digest := whole.hexdigest()[:32]):
            self._add(digest, _CHUNK_LIST + " ".join(parts).encode())
        return digest

    def chunks(self, digest: str) -> Iterator[bytes]:
        packed = self._packed(digest)
        is_list = packed.startswith(_CHUNK_LIST)
        for part in map(self._packed, _parts(packed)) if is_list else [packed]:
            try:
                yield zlib.decompress(part)
            except zlib.error:
                raise KodaError("its stored copy is missing or damaged") from None

    def get(self, digest: str) -> bytes:
        return b"".join(self.chunks(digest))

    def put_table(self, table: Mapping[str, str | None]) -> str:
        return self.put(json.dumps(table, sort_keys=True, separators=(",", ":")).encode())

    def table(self, digest: str) -> dict[str, Any]:
        """States by name."""
        return dict(json.loads(self.get(digest)))

    def listing(self, path: str) -> FolderListing | None:
        row = self._row("names, stamps, files FROM folders WHERE path", os.fsencode(path))
        return FolderListing(*row) if row else None

    def recall(self, listing: FolderListing | None) -> tuple[dict[str, int], dict[str, str]]:
        """The stamps and the files' states of an earlier scan, by name."""
        if not listing or not listing.names:
            return {}, {}
        names = os.fsdecode(listing.names).split("/")
        stamps = dict(zip(names, array("q", listing.stamps), strict=True))
        return stamps, self.table(listing.files)

    def put_listing(self, path: str, listing: FolderListing) -> None:
        with self._lock:
            self._listings[os.fsencode(path)] = listing

    def flush(self) -> None:
        """If the disk is full, the new objects stay in memory for the next flush."""
        with self._lock:
            with self._db:
                objects = sorted(self._objects.items())  # Each page of the index is visited once.
                listings = [(path, *listing) for path, listing in self._listings.items()]
                self._db.executemany("INSERT OR IGNORE INTO objects VALUES (?, ?)", objects)
                self._db.executemany("REPLACE INTO folders VALUES (?, ?, ?, ?)", listings)
            self._objects, self._listings, self._waiting_bytes = {}, {}, 0

    def sync(self) -> None:
        """Waits until the disk has everything, as it must before the originals are overwritten."""
        with self._lock:
            self.flush()
            self._db.execute("PRAGMA wal_checkpoint(PASSIVE)").fetchall()

    def _has(self, digest: str) -> bool:
        return digest in self._objects or bool(self._row("1 FROM objects WHERE digest", digest))

    def _add(self, digest: str, packed: bytes) -> None:
        with self._lock:
            self._objects[digest] = packed
            self._waiting_bytes += len(packed)
            if self._waiting_bytes > _FLUSH_BYTES or len(self._objects) > _FLUSH_ROWS:
                self.flush()

    def _packed(self, digest: str) -> bytes:
        with self._lock:
            row = self._row("data FROM objects WHERE digest", digest)
            return bytes(row[0]) if row else self._objects.get(digest, b"")

    def _row(self, query: str, key: str | bytes) -> Any:
        with self._lock:
            return self._db.execute(f"SELECT {query} = ?", (key,)).fetchone()

    def _number(self, pragma: str) -> int:
        return int(self._db.execute(f"PRAGMA {pragma}").fetchone()[0])

    def _prune(self, workspace: Workspace) -> None:
        """Once a session is gone or the store has grown by half, drop what nothing needs."""
        db, root = self._db, workspace.root
        saved = list(session_file.folder_of(workspace).glob("*.jsonl"))
        with db:
            names = {(path.name,) for path in saved}
            gone = set(db.execute("SELECT name FROM sessions")) - names
            db.executemany("DELETE FROM sessions WHERE name = ?", gone)
            db.executemany("INSERT OR IGNORE INTO sessions VALUES (?)", names)
            if not gone and self._number("page_count") <= 1.5 * self._number("user_version"):
                return
            folders = db.execute("SELECT path FROM folders").fetchall()
            removed = [row for row in folders if not (root / os.fsdecode(row[0])).is_dir()]
            db.executemany("DELETE FROM folders WHERE path = ?", removed)
            roots = [f"files::{row[0]}" for row in db.execute("SELECT files FROM folders")]
            needed = self._reachable([*roots, *(s for path in saved for s in states_in(path))])
            unused = [r for r in db.execute("SELECT digest FROM objects") if r[0] not in needed]
            db.executemany("DELETE FROM objects WHERE digest = ?", unused)
        db.executescript("PRAGMA incremental_vacuum")
        db.execute(f"PRAGMA user_version = {self._number('page_count')}")
        db.executescript("PRAGMA wal_checkpoint(TRUNCATE)")

    def _reachable(self, pending: list[str]) -> set[str]:
        digests, tables = set(), set()
        while pending:
            state = State.parse(pending.pop())
            digests.add(state.digest)
            if state.kind in TABLES and state.digest and state.digest not in tables:
                tables.add(state.digest)
                with suppress(KodaError):
                    pending += self.table(state.digest).values()
        lists = "SELECT digest, data FROM objects WHERE substr(data, 1, ?) = ?"
        for digest, packed in self._db.execute(lists, (len(_CHUNK_LIST), _CHUNK_LIST)):
            digests.update(_parts(packed) if digest in digests else ())
        return digests


def _parts(chunk_list: bytes) -> list[str]:
    return chunk_list.removeprefix(_CHUNK_LIST).decode(errors="replace").split()


def _claim_alone(folder: int) -> bool:
    try:
        fcntl.flock(folder, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def _remove_abandoned(stores: Path, saved: Path) -> None:
    """Empty the store of any workspace that has no session left and no koda running."""
    for folder in [file.parent for file in stores.glob("*/store.sqlite")]:
        if not any((saved / folder.name).glob("*.jsonl")):
            claim = os.open(folder, os.O_RDONLY)
            try:
                for file in folder.iterdir() if _claim_alone(claim) else ():
                    file.unlink()
            finally:
                os.close(claim)
