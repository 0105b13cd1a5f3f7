"""Stores a folder as a tree of digests, and reads only the files that have changed.

A folder is a table of its subfolders' states, with the table of its files under the name "".
"""

import os
import re
import stat
import time
import zlib
from array import array
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from tui.runtime.sandbox.helper import kernel
from tui.runtime.sandbox.view.inotify import CONTENT, NAMES, Inotify
from tui.runtime.undo import disk, states
from tui.runtime.undo.checkpoint_store import CheckpointStore, FolderListing
from tui.runtime.undo.states import Reason, unstored
from tui.runtime.util import dirs, nofollow
from tui.runtime.workspace.ignores import Ignores
from tui.runtime.workspace.walk import has_settled

MAX_ENTRIES = 1_000_000
MAX_DEPTH = 100
MAX_NEW_BYTES = 2 * 2**30  # in one scan; from there on only small files are stored
SMALL_FILE_BYTES = 64 * 2**10
MAX_IGNORED_ENTRIES = 1000  # an ignored folder is stored if it is within both of these
MAX_IGNORED_BYTES = 100 * 2**20
_WORTH_A_WARNING = tuple(f"unstored:{reason}:" for reason in ("large", "bulky", "limit"))
_CACHE = re.compile(r"__pycache__|\.(cache|tmp|lock|vite.*)")
_OF_A_VIRTUAL_ENVIRONMENT = frozenset(
    (
        *("pyvenv.cfg", "bin", "include", "lib", "lib64", "share", "etc", "man"),
        *(".gitignore", ".lock", "CACHEDIR.TAG", ".DS_Store"),
    )
)


@dataclass(slots=True, eq=False)
class _Folder:
    """What the last scan found in one folder."""

    parent: "_Folder | None"
    watch: int = 0
    is_current: bool = False  # whether the next five fields, about its own entries, still hold
    names: list[str] = field(default_factory=list)
    listing: FolderListing | None = None
    subfolders: list[str] = field(default_factory=list)
    large_files: dict[str, str] = field(default_factory=dict)
    hard_links: frozenset[int] = frozenset()  # the inodes of its files that have other names
    children: "dict[str, _Folder]" = field(default_factory=dict)
    table: dict[str, str] = field(default_factory=dict)
    digest: str = ""
    state: str = ""  # empty if anything at or below it may have changed
    ignores: Ignores | None = None  # the rules under which that state was found
    entries: int = 0  # at and below it, as are the warnings
    warnings: dict[str, str] = field(default_factory=dict)

    def invalidate(self) -> None:
        self.is_current = False
        folder: _Folder | None = self
        while folder:
            folder.state, folder = "", folder.parent


class Scanner:
    """Blocking, one scan at a time. `check` is called often, and raises to abandon the scan."""

    def __init__(
        self,
        root: Path,
        store: CheckpointStore,
        check: Callable[[], None],
        recording: Path | None = None,
        key: str = "",
    ) -> None:
        """`key` starts the names under which the store keeps this scanner's folder listings."""
        self._root, self._store, self._check, self._key = str(root), store, check, key
        self._own = {f"{folder.resolve()}/" for folder in dirs.own_dirs()}
        self._recording = recording and str(recording.resolve())
        self._inotify = Inotify[_Folder](self._root, CONTENT | NAMES, share=0.25)
        self._top = _Folder(None)
        self._inode = self._entries = self._new_bytes = 0
        self._unwatched: set[_Folder] = set()  # these can change without an event
        self._found_hard_link = False

    @property
    def warnings(self) -> dict[str, str]:
        """By path, the states that are too large to be stored."""
        return self._top.warnings

    def scan(self) -> str:
        with nofollow.opened(Path(self._root), os.O_DIRECTORY) as descriptor:
            inode, changes = os.fstat(descriptor).st_ino, self._inotify.changes()
            if is_fresh := changes is None or inode != self._inode:
                self._forget(self._top)
                self._top, self._inode = _Folder(None), inode
            for folder, name in changes or ():
                folder.invalidate()
                if name in folder.children:
                    self._forget(folder.children.pop(name))
            for folder in self._unwatched:
                folder.invalidate()
            self._new_bytes, self._found_hard_link = 0, False
            state = self._top.state or self._scan_top(descriptor)
            if self._found_hard_link and not is_fresh:
                # Writing through a new hard link sends no event to the folder of the other name.
                for folder in self._all(self._top):
                    folder.invalidate()
                state = self._scan_top(descriptor)
            return state

    def _scan_top(self, descriptor: int) -> str:
        self._entries = 0
        return self._visit(descriptor, "", self._top, Ignores())

    def _all(self, top: _Folder) -> list[_Folder]:
        found = [top]
        for folder in found:
            found += folder.children.values()
        return found

    def _forget(self, top: _Folder) -> None:
        for folder in self._all(top):
            self._inotify.remove(folder.watch)
            self._unwatched.discard(folder)

    def _watch(self, descriptor: int, folder: _Folder) -> int:
        """Returns 0 if it gets no watch of its own, as when it is mounted in two places."""
        with suppress(OSError):
            watch = self._inotify.watch(kernel.handle(descriptor))
            if self._inotify.tags.setdefault(watch, folder) is folder:
                return watch
        return 0

    def _visit(self, descriptor: int, prefix: str, folder: _Folder, ignores: Ignores | None) -> str:
        """`ignores` is None within an ignored folder."""
        self._check()
        folder.state, folder.ignores, counted = "", ignores, self._entries
        folder.watch = folder.watch or self._watch(descriptor, folder)
        now_ns, info = time.time_ns(), os.fstat(descriptor)
        if not folder.is_current:
            folder.names = os.listdir(descriptor)
        reason = self._reason_to_skip(prefix, folder.names) if prefix else None
        name = prefix[:-1].rpartition("/")[2]
        if not reason and prefix and ignores and ignores.hides(prefix[:-1], name, is_folder=True):
            reason, ignores = None if _is_small(f"{self._root}/{prefix}") else "bulky", None
        if reason:
            is_installed = reason == "packages"
            stamp = _packages_in(descriptor) if is_installed else hash(disk.identity(info))
            state = unstored(reason, stamp)
            folder.warnings = {prefix: state} if state.startswith(_WORTH_A_WARNING) else {}
            folder.is_current = False
        else:
            if not folder.is_current:
                self._read_entries(descriptor, prefix, folder, now_ns)
            self._visit_subfolders(descriptor, prefix, folder, ignores)
            state = f"folder:{disk.mode_of(info)}:{folder.digest}"
        for gone in folder.children.keys() - (() if reason else folder.subfolders):
            self._forget(folder.children.pop(gone))
        if folder.hard_links or not folder.watch:
            self._unwatched.add(folder)
        else:
            self._unwatched.discard(folder)
        folder.state, folder.entries = state, self._entries - counted
        return state

    def _visit_subfolders(
        self, descriptor: int, prefix: str, folder: _Folder, ignores: Ignores | None
    ) -> None:
        assert folder.listing
        self._entries += len(folder.names)
        table, warnings = {"": f"files::{folder.listing.files}"}, dict(folder.large_files)
        if ignores and folder.subfolders:
            ignores = ignores.entering(self._root, prefix, folder.names)
        for name in folder.subfolders:
            child = folder.children.get(name)
            if child and child.state and child.ignores == ignores:
                table[name] = child.state
                self._entries += child.entries
            elif state := self._subfolder(descriptor, prefix, name, folder, ignores):
                table[name] = state
            if child := folder.children.get(name):
                warnings |= child.warnings
        if table != folder.table:
            folder.table, folder.digest = table, self._store.put_table(table)
        folder.warnings = warnings

    def _subfolder(
        self, above: int, prefix: str, name: str, parent: _Folder, ignores: Ignores | None
    ) -> str | None:
        if name.lower() == ".git":
            return unstored("git")
        if f"{self._root}/{prefix}{name}/" in self._own:
            return unstored("cache")
        folder = parent.children.get(name) or parent.children.setdefault(name, _Folder(parent))
        try:
            descriptor = nofollow.open_in(above, name, os.O_DIRECTORY)
            try:
                return self._visit(descriptor, f"{prefix}{name}/", folder, ignores)
            finally:
                os.close(descriptor)
        except OSError as error:
            self._forget(parent.children.pop(name))
            self._unwatched.add(parent.children.setdefault(name, _Folder(parent)))
            return None if isinstance(error, FileNotFoundError) else unstored("unreadable")

    def _reason_to_skip(self, prefix: str, names: list[str]) -> Reason | None:
        path = f"{self._root}/{prefix}"
        if "pyvenv.cfg" in names:  # uv also marks such a folder as a cache, source or no source
            if _holds_only_an_environment(path, names):
                return "packages"
        elif path.endswith("/__pycache__/") or "CACHEDIR.TAG" in names:
            return "cache"
        if path.endswith("/node_modules/") or (
            path.endswith("/site-packages/") and Path(path, "../../../pyvenv.cfg").is_file()
        ):
            return "packages"
        if self._entries + len(names) > MAX_ENTRIES or prefix.count("/") > MAX_DEPTH:
            return "limit"
        return None

    def _read_entries(self, descriptor: int, prefix: str, folder: _Folder, now_ns: int) -> None:
        names, infos = _stat_all(descriptor, folder.names)
        linked = frozenset(
            info.st_ino for info in infos if info.st_nlink > 1 and stat.S_ISREG(info.st_mode)
        )
        self._found_hard_link |= not linked <= folder.hard_links
        listed = os.fsencode("/".join(names))
        stamps = array("q", map(hash, map(disk.identity, infos)))
        if not folder.listing or folder.listing[:2] != (listed, stamps.tobytes()):
            known = folder.listing or self._store.listing(self._key + prefix)
            stamped, old_files = self._store.recall(known)
            files, subfolders = {}, []
            for place, (name, info) in enumerate(zip(names, infos, strict=True)):
                if stat.S_ISDIR(info.st_mode):
                    subfolders.append(name)
                elif stamped.get(name) == stamps[place] and name in old_files:
                    files[name] = old_files[name]
                else:
                    if state := self._file(descriptor, prefix, name, info):
                        files[name] = state
                    if not has_settled(info, now_ns):
                        stamps[place] = 0
            is_same = known and known.names and files == old_files
            digest = known.files if known and is_same else self._store.put_table(files)
            folder.listing = FolderListing(listed, stamps.tobytes(), digest)
            if folder.listing != known:
                self._store.put_listing(self._key + prefix, folder.listing)
            folder.subfolders = subfolders
            folder.large_files = {
                prefix + name: state
                for name, state in files.items()
                if state.startswith(_WORTH_A_WARNING)
            }
        folder.hard_links, folder.is_current = linked, True

    def _file(self, folder: int, prefix: str, name: str, info: os.stat_result) -> str | None:
        if self._recording and f"{self._root}/{prefix}{name}" == self._recording:
            return unstored("cache")
        if info.st_size > SMALL_FILE_BYTES:
            self._check()
        if info.st_size <= states.MAX_FILE_BYTES:
            if self._new_bytes > MAX_NEW_BYTES and info.st_size > SMALL_FILE_BYTES:
                return unstored("limit", hash(disk.identity(info)))
            self._new_bytes += info.st_size
        return disk.save(self._store, folder, name, info, states.MAX_FILE_BYTES)


def _holds_only_an_environment(path: str, names: list[str]) -> bool:
    """`python -m venv .` puts a virtual environment in a folder that may hold source too."""
    libraries: list[str] = []
    with suppress(OSError):
        libraries = [entry.name for entry in Path(path, "lib").iterdir()]
    return (
        _OF_A_VIRTUAL_ENVIRONMENT.issuperset(names)
        and bool(libraries)
        and all(name.startswith(("python", "pypy")) for name in libraries)
    )


def _packages_in(folder: int) -> int:
    """A stamp that changes with what is installed, and not when a program only fills its cache."""
    with os.scandir(folder) as entries:
        found = [(each.name, each.inode()) for each in entries if not _CACHE.fullmatch(each.name)]
    return zlib.crc32(ascii(sorted(found)).encode())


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
