"""Stores the workspace as a tree of digests, reading only the files that have changed.

A folder is a table of its subfolders' states, with the table of its files under the name "".
"""

# Paths are plain strings here, since pathlib would double the time of a scan.
# ruff: noqa: PTH115, PTH119, PTH123, PTH208

import os
import stat
import time
from array import array
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from operator import attrgetter
from pathlib import Path

from tui.runtime import places
from tui.runtime.checkpoints import states
from tui.runtime.checkpoints.states import Reason, State, unstored
from tui.runtime.checkpoints.store import Listing, Store
from tui.runtime.ignores import Ignores
from tui.runtime.workspace import holds_packages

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


def _save(store: Store, path: str, info: os.stat_result) -> str | None:
    """The state of anything but a folder."""
    if os.path.basename(path).lower() == ".git":
        return unstored("git")
    if not stat.S_ISREG(info.st_mode) and not stat.S_ISLNK(info.st_mode):
        return unstored("special")
    if info.st_size > states.MAX_FILE_BYTES:
        return unstored("large", _stamp(info))
    try:
        if stat.S_ISLNK(info.st_mode):
            return str(State("link", "", store.put(os.fsencode(os.readlink(path)))))
        with open(os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK), "rb") as file:
            content = file.read(info.st_size)  # if it has grown since, so has its stamp
    except FileNotFoundError:
        return None
    except OSError:
        return unstored("unreadable", _stamp(info))
    return str(State("file", _mode(info), store.put(content)))


def save_path(store: Store, root: Path, path: str) -> str | None:
    """The state of one path. A folder's leaves out its contents."""
    full = root / path
    try:
        if not is_direct(full):
            return None
        info = full.lstat()
    except (FileNotFoundError, NotADirectoryError):
        return None
    except OSError:
        return unstored("unreadable")
    if ".git" in path.lower().split("/"):
        return unstored("git", _stamp(info))
    if stat.S_ISDIR(info.st_mode):
        return str(State("folder", _mode(info)))
    return _save(store, str(full), info)


def is_direct(path: Path) -> bool:
    """Whether it is reached without passing through a link."""
    return os.path.realpath(path.parent) == str(path.parent)


@dataclass(slots=True)
class _Folder:
    listing: Listing
    subfolders: list[str]
    warnings: dict[str, str]
    table: dict[str, str] = field(default_factory=dict)
    digest: str = ""


class Scanner:
    """Blocking, one scan at a time. `check` is called often, and raises to abandon the scan."""

    def __init__(
        self, root: Path, store: Store, check: Callable[[], None], recording: Path | None = None
    ) -> None:
        self._root, self._store, self._check = str(root), store, check
        self._own = {f"{folder.resolve()}/" for folder in places.own_dirs()}
        self._recording = recording and str(recording.resolve())
        self._folders: dict[str, _Folder] = {}
        self._entries = self._new_bytes = 0
        self.warnings: dict[str, str] = {}  # by path, the states too large to be stored

    def scan(self) -> str:
        self._entries, self._new_bytes, self.warnings = 0, 0, {}
        return self._folder("", Ignores())

    def _folder(self, prefix: str, ignores: Ignores | None) -> str:
        """`ignores` is None within an ignored folder."""
        self._check()
        path, now_ns = f"{self._root}/{prefix}", time.time_ns()
        descriptor = os.open(path[:-1] or "/", os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
        try:
            info, names = os.fstat(descriptor), os.listdir(descriptor)
            if prefix and (reason := self._reason_to_skip(prefix, names)):
                return unstored(reason, _stamp(info))
            names, infos = _stat_all(descriptor, names)
        finally:
            os.close(descriptor)
        self._entries += len(names)
        listed, stamps = os.fsencode("/".join(names)), array("q", map(hash, map(_identity, infos)))
        folder = self._folders.get(prefix)
        if not folder or folder.listing[:2] != (listed, stamps.tobytes()):
            known = folder.listing if folder else self._store.listing(prefix)
            folder = self._folders[prefix] = self._files(prefix, names, infos, known, now_ns)
        self.warnings |= folder.warnings

        table = {"": f"files::{folder.listing.files}"}
        if ignores and folder.subfolders:
            ignores = ignores.entering(self._root, prefix, names)
        for name in folder.subfolders:
            with suppress(FileNotFoundError):
                table[name] = self._subfolder(prefix, name, ignores)
                if table[name].startswith(_WORTH_A_WARNING):
                    self.warnings[f"{prefix}{name}/"] = table[name]
        if table != folder.table:
            folder.table, folder.digest = table, self._store.put_table(table)
        return f"folder:{_mode(info)}:{folder.digest}"

    def _subfolder(self, prefix: str, name: str, ignores: Ignores | None) -> str:
        if name.lower() == ".git":
            return unstored("git")
        inside = f"{prefix}{name}/"
        path = f"{self._root}/{inside}"
        if path in self._own:
            return unstored("cache")
        try:
            if ignores and ignores.hides(prefix, f"{name}/"):
                reason = self._reason_to_skip(inside, os.listdir(path))
                if reason or not _is_small(path):
                    return unstored(reason or "bulky", _stamp(os.lstat(path)))
                ignores = None
            return self._folder(inside, ignores)
        except FileNotFoundError:
            raise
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

    def _files(
        self,
        prefix: str,
        names: list[str],
        infos: list[os.stat_result],
        known: Listing | None,
        now_ns: int,
    ) -> _Folder:
        old_stamps: dict[str, int] = {}
        old_files: dict[str, str] = {}
        if known and known.names:
            old_names = os.fsdecode(known.names).split("/")
            old_stamps = dict(zip(old_names, array("q", known.stamps), strict=True))
            old_files = self._store.table(known.files)
        files, subfolders, stamps = {}, [], array("q")
        for name, info in zip(names, infos, strict=True):
            stamp = _stamp(info)
            if stat.S_ISDIR(info.st_mode):
                subfolders.append(name)
            elif old_stamps.get(name) == stamp and name in old_files:
                files[name] = old_files[name]
            else:
                if state := self._file(f"{self._root}/{prefix}{name}", info):
                    files[name] = state
                stamp = stamp if _has_settled(info, now_ns) else 0
            stamps.append(stamp)
        digest = known.files if known and files == old_files else self._store.put_table(files)
        listing = Listing(os.fsencode("/".join(names)), stamps.tobytes(), digest)
        if listing != known:
            self._store.put_listing(prefix, listing)
        warnings = {prefix + n: s for n, s in files.items() if s.startswith(_WORTH_A_WARNING)}
        return _Folder(listing, subfolders, warnings)

    def _file(self, path: str, info: os.stat_result) -> str | None:
        self._check()
        if path == self._recording:
            return unstored("cache")
        if info.st_size <= states.MAX_FILE_BYTES:
            if self._new_bytes > MAX_NEW_BYTES and info.st_size > SMALL_FILE_BYTES:
                return unstored("limit", _stamp(info))
            self._new_bytes += info.st_size
        return _save(self._store, path, info)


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
