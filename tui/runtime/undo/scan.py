"""Stores the workspace as a tree of digests, reading only the files that have changed.

A folder is a table of its subfolders' states, with the table of its files under the name "".
"""

# Paths are plain strings here, since pathlib would double the time of a scan.

import os
import stat
import time
from array import array
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from operator import attrgetter
from pathlib import Path

from tui.runtime.undo import states
from tui.runtime.undo.checkpoint_store import CheckpointStore, FolderListing
from tui.runtime.undo.states import Reason, State, unstored
from tui.runtime.util import dirs, nofollow
from tui.runtime.workspace.ignores import Ignores
from tui.runtime.workspace.secret_files import holds_packages

MAX_ENTRIES = 1_000_000
MAX_DEPTH = 100
MAX_NEW_BYTES = 2 * 2**30  # in one scan; from there on only small files are stored
SMALL_FILE_BYTES = 64 * 2**10
MAX_IGNORED_ENTRIES = 1000  # an ignored folder is stored if it is within both of these
MAX_IGNORED_BYTES = 100 * 2**20
_WORTH_A_WARNING = tuple(f"unstored:{reason}:" for reason in ("large", "bulky", "limit"))
_identity = attrgetter("st_ctime_ns", "st_mtime_ns", "st_size", "st_ino", "st_mode")


def _stamp(info: os.stat_result) -> int:
    return hash(_identity(info))


def _has_settled(info: os.stat_result, now_ns: int) -> bool:
    """Whether another write would get another stamp. Some filesystems count whole seconds."""
    tick_ns = 50_000_000 if info.st_ctime_ns % 10**9 else 3 * 10**9
    return info.st_ctime_ns < now_ns - tick_ns


def _mode(info: os.stat_result) -> str:
    return f"{stat.S_IMODE(info.st_mode):o}"


def _save(store: CheckpointStore, folder: int, name: str, info: os.stat_result) -> str | None:
    """The state of anything but a folder."""
    if name.lower() == ".git":
        return unstored("git")
    if not stat.S_ISREG(info.st_mode) and not stat.S_ISLNK(info.st_mode):
        return unstored("special")
    if info.st_size > states.MAX_FILE_BYTES:
        return unstored("large", _stamp(info))
    try:
        if stat.S_ISLNK(info.st_mode):
            return str(State("link", "", store.put(os.fsencode(os.readlink(name, dir_fd=folder)))))
        with os.fdopen(nofollow.open_in(folder, name), "rb") as file:
            content = file.read(info.st_size)  # if it has grown since, so has its stamp
    except FileNotFoundError:
        return None
    except OSError:
        return unstored("unreadable", _stamp(info))
    return str(State("file", _mode(info), store.put(content)))


def save_path(store: CheckpointStore, root: Path, path: str) -> str | None:
    """The state of one path. A folder's leaves out its contents."""
    full = root / path
    try:
        with nofollow.entered(full.parent) as folder:
            info = os.lstat(full.name, dir_fd=folder)
            if ".git" in path.lower().split("/"):
                return unstored("git", _stamp(info))
            if stat.S_ISDIR(info.st_mode):
                return str(State("folder", _mode(info)))
            return _save(store, folder, full.name, info)
    except (FileNotFoundError, NotADirectoryError, nofollow.LinkInTheWay):
        return None
    except OSError:
        return unstored("unreadable")


@dataclass(slots=True)
class _Folder:
    listing: FolderListing
    subfolders: list[str]
    warnings: dict[str, str]
    table: dict[str, str] = field(default_factory=dict)
    digest: str = ""


class Scanner:
    """Blocking, one scan at a time. `check` is called often, and raises to abandon the scan."""

    def __init__(
        self,
        root: Path,
        store: CheckpointStore,
        check: Callable[[], None],
        recording: Path | None = None,
    ) -> None:
        self._root, self._store, self._check = str(root), store, check
        self._own = {f"{folder.resolve()}/" for folder in dirs.own_dirs()}
        self._recording = recording and str(recording.resolve())
        self._folders: dict[str, _Folder] = {}
        self._entries = self._new_bytes = 0
        self.warnings: dict[str, str] = {}  # by path, the states too large to be stored

    def scan(self) -> str:
        self._entries, self._new_bytes, self.warnings = 0, 0, {}
        with nofollow.opened(Path(self._root), os.O_DIRECTORY) as descriptor:
            return self._folder(descriptor, "", Ignores())

    def _folder(self, descriptor: int, prefix: str, ignores: Ignores | None) -> str:
        """`ignores` is None within an ignored folder."""
        self._check()
        now_ns, info, names = time.time_ns(), os.fstat(descriptor), os.listdir(descriptor)
        if prefix and (reason := self._reason_to_skip(prefix, names)):
            return unstored(reason, _stamp(info))
        if ignores and prefix and ignores.hides(prefix[:-1], prefix.split("/")[-2], is_folder=True):
            if not _is_small(f"{self._root}/{prefix}"):
                return unstored("bulky", _stamp(info))
            ignores = None
        folder = self._files(descriptor, prefix, names, now_ns)
        self.warnings |= folder.warnings

        table = {"": f"files::{folder.listing.files}"}
        if ignores and folder.subfolders:
            ignores = ignores.entering(self._root, prefix, names)
        for name in folder.subfolders:
            if state := self._subfolder(descriptor, prefix, name, ignores):
                table[name] = state
                if state.startswith(_WORTH_A_WARNING):
                    self.warnings[f"{prefix}{name}/"] = state
        if table != folder.table:
            folder.table, folder.digest = table, self._store.put_table(table)
        return f"folder:{_mode(info)}:{folder.digest}"

    def _subfolder(
        self, parent: int, prefix: str, name: str, ignores: Ignores | None
    ) -> str | None:
        if name.lower() == ".git":
            return unstored("git")
        if f"{self._root}/{prefix}{name}/" in self._own:
            return unstored("cache")
        try:
            descriptor = nofollow.open_in(parent, name, os.O_DIRECTORY)
            try:
                return self._folder(descriptor, f"{prefix}{name}/", ignores)
            finally:
                os.close(descriptor)
        except FileNotFoundError:
            return None
        except OSError:
            return unstored("unreadable")

    def _reason_to_skip(self, prefix: str, names: list[str]) -> Reason | None:
        suspect = prefix.endswith("node_modules/") or "pyvenv.cfg" in names
        if suspect and holds_packages(Path(self._root, prefix)):
            return "packages"
        if prefix.endswith("__pycache__/") or "CACHEDIR.TAG" in names:
            return "cache"
        if self._entries + len(names) > MAX_ENTRIES or prefix.count("/") > MAX_DEPTH:
            return "limit"
        return None

    def _files(self, descriptor: int, prefix: str, names: list[str], now_ns: int) -> _Folder:
        names, infos = _stat_all(descriptor, names)
        self._entries += len(names)
        listed, stamps = os.fsencode("/".join(names)), array("q", map(hash, map(_identity, infos)))
        folder = self._folders.get(prefix)
        if not folder or folder.listing[:2] != (listed, stamps.tobytes()):
            known = folder.listing if folder else self._store.listing(prefix)
            entries = dict(zip(names, infos, strict=True))
            folder = self._folders[prefix] = self._read(descriptor, prefix, entries, known, now_ns)
        return folder

    def _read(
        self,
        descriptor: int,
        prefix: str,
        entries: dict[str, os.stat_result],
        known: FolderListing | None,
        now_ns: int,
    ) -> _Folder:
        old_stamps: dict[str, int] = {}
        old_files: dict[str, str] = {}
        if known and known.names:
            old_names = os.fsdecode(known.names).split("/")
            old_stamps = dict(zip(old_names, array("q", known.stamps), strict=True))
            old_files = self._store.table(known.files)
        files, subfolders, stamps = {}, [], array("q")
        for name, info in entries.items():
            stamp = _stamp(info)
            if stat.S_ISDIR(info.st_mode):
                subfolders.append(name)
            elif old_stamps.get(name) == stamp and name in old_files:
                files[name] = old_files[name]
            else:
                if state := self._file(descriptor, prefix, name, info):
                    files[name] = state
                stamp = stamp if _has_settled(info, now_ns) else 0
            stamps.append(stamp)
        digest = known.files if known and files == old_files else self._store.put_table(files)
        listing = FolderListing(os.fsencode("/".join(entries)), stamps.tobytes(), digest)
        if listing != known:
            self._store.put_listing(prefix, listing)
        warnings = {prefix + n: s for n, s in files.items() if s.startswith(_WORTH_A_WARNING)}
        return _Folder(listing, subfolders, warnings)

    def _file(self, folder: int, prefix: str, name: str, info: os.stat_result) -> str | None:
        self._check()
        if f"{self._root}/{prefix}{name}" == self._recording:
            return unstored("cache")
        if info.st_size <= states.MAX_FILE_BYTES:
            if self._new_bytes > MAX_NEW_BYTES and info.st_size > SMALL_FILE_BYTES:
                return unstored("limit", _stamp(info))
            self._new_bytes += info.st_size
        return _save(self._store, folder, name, info)


def _stat_all(folder: int, names: list[str]) -> tuple[list[str], list[os.stat_result]]:
    with suppress(FileNotFoundError):
        return names, [os.lstat(name, dir_fd=folder) for name in names]
    found = {}
    for name in names:
        with suppress(FileNotFoundError):
            found[name] = os.lstat(name, dir_fd=folder)
    return list(found), list(found.values())


def _is_small(path: str) -> bool:
    entries = size = 0
    for folder, subfolders, files in os.walk(path):
        entries += len(subfolders) + len(files)
        if entries > MAX_IGNORED_ENTRIES:
            return False
        for name in files:
            with suppress(OSError):
                length = os.lstat(f"{folder}/{name}").st_size
                size += length if length <= states.MAX_FILE_BYTES else 0
    return size <= MAX_IGNORED_BYTES
