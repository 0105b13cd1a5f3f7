"""Where a tree's secret and protected files are, kept current without walking it each time."""

import os
import sys
import threading
import time
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from tui.runtime.errors import KodaError
from tui.runtime.sandbox.helper import kernel
from tui.runtime.sandbox.helper.wire import within
from tui.runtime.workspace import PACKAGE_FOLDERS, PROTECTED_NAMES, is_secret_name

MOST_FOLDERS = 300_000
_NAMES_CHANGED = 0x40 | 0x80 | 0x100 | 0x200 | 0x3000000  # moves, creations, deletions; no links
# Others, such as NFS or a folder shared into a VM, can change with no word to inotify.
_LOCAL_FILE_SYSTEMS = ("ext", "xfs", "btrfs", "zfs", "f2fs", "bcachefs", "tmpfs", "overlay")
_UNSEARCHED = PACKAGE_FOLDERS | {".git"}
_COARSEST_CLOCK_NS = 2 * 10**9


@dataclass
class Findings:
    secrets: list[str] = field(default_factory=list)  # a folder too, if it can't be looked into
    protected: list[str] = field(default_factory=list)
    foreign: list[str] = field(default_factory=list)  # of an owner or group that isn't the user's

    @property
    def repositories(self) -> list[str]:
        return [path for path in self.protected if path.lower().endswith("/.git")]


@dataclass
class _Folder:
    changed_ns: int = -1  # -1: look again, whatever its time says
    watch: int = -1
    children: dict[str, int] = field(default_factory=dict)  # path: inode


def _tells_of_changes(root: str) -> bool:
    if sys.platform != "linux" or not kernel.NUMBER:
        return False
    rows = [row.split() for row in os.fsdecode(Path("/proc/self/mounts").read_bytes()).splitlines()]
    kinds = {row[1].replace("\\040", " "): row[2] for row in rows}
    holder = max((point for point in kinds if within(root, point)), key=len, default="")
    relevant = [kind for point, kind in kinds.items() if point == holder or within(point, root)]
    return all(kind.startswith(_LOCAL_FILE_SYSTEMS) for kind in relevant)


class Survey:
    """Uses inotify where it can be trusted and has watches to spare; else the folders' times."""

    def __init__(self, root: str, skipped: tuple[str, ...] = (), *, owners: bool = False) -> None:
        self._root = root
        self._skipped = skipped
        self._owner = (os.geteuid(), os.getegid()) if owners else None
        self._lock = threading.Lock()
        self._folders: dict[str, _Folder] = {}
        self._found: dict[str, Findings] = {}
        self._due = {root}
        self._watches: dict[int, str] = {}
        self._inotify: int | None = None
        self._spare_watches = 0
        with suppress(OSError):
            if _tells_of_changes(root):
                limit = Path("/proc/sys/fs/inotify/max_user_watches").read_text()
                self._spare_watches = int(limit) // 2  # the user's editor needs some too
                self._inotify = kernel.call("inotify_init1", os.O_NONBLOCK | os.O_CLOEXEC)

    @property
    def is_cheap(self) -> bool:
        return self._inotify is not None

    def current(self) -> Findings:
        """Blocking."""
        with self._lock:
            due, self._due = self._due | self._changed(), set()
            try:
                for path in sorted(due):
                    if path in self._folders or path == self._root:
                        self._walk(path)
            except KodaError:
                self._forget(self._root)
                self._due = {self._root}
                raise
            total = Findings()
            for found in self._found.values():
                total.secrets += found.secrets
                total.protected += found.protected
                total.foreign += found.foreign
            return total

    def close(self) -> None:
        descriptor, self._inotify = self._inotify, None
        if descriptor is not None:
            os.close(descriptor)

    def _changed(self) -> set[str]:
        if self._inotify is None:
            return {path for path in self._folders if not self._is_unchanged(path)}
        watches: set[int] = set()
        with suppress(BlockingIOError):
            while True:
                watches |= kernel.watched(os.read(self._inotify, 2**16))
        if -1 in watches:
            return set(self._folders)
        return {self._watches[watch] for watch in watches & self._watches.keys()}

    def _is_unchanged(self, path: str) -> bool:
        try:
            return os.lstat(path).st_ctime_ns == self._folders[path].changed_ns
        except OSError:
            return False

    def _walk(self, start: str) -> None:
        stack = [start]
        while stack:
            path = stack.pop()
            before = self._folders.get(path, _Folder()).children
            now = self._scan(path).children
            for child, _ in before.items() - now.items():
                self._forget(child)
            stack += [child for child in now if child not in self._folders]
            if len(self._folders) > MOST_FOLDERS:
                raise KodaError(
                    f"{self._root} has over {MOST_FOLDERS:,} folders, too many to search for "
                    "secret files. Work in, or grant, a smaller folder."
                )

    def _scan(self, path: str) -> _Folder:
        folder = self._folders[path] = _Folder(watch=self._watch(path))
        found = Findings()
        try:
            changed = os.lstat(path).st_ctime_ns
            if changed < time.time_ns() - _COARSEST_CLOCK_NS:
                folder.changed_ns = changed
            with os.scandir(path) as listing:
                entries = list(listing)
        except (FileNotFoundError, NotADirectoryError):
            entries = []
            self._due.add(path)
        except OSError:
            entries = []
            found.secrets.append(path)
            self._due.add(path)
        for entry in entries:
            with suppress(OSError):
                self._classify(entry, folder, found)
        self._found.pop(path, None)
        if found.secrets or found.protected or found.foreign:
            self._found[path] = found
        return folder

    def _classify(self, entry: os.DirEntry[str], folder: _Folder, found: Findings) -> None:
        if self._owner and not entry.is_symlink():
            facts = entry.stat(follow_symlinks=False)
            if (facts.st_uid, facts.st_gid) != self._owner:
                found.foreign.append(entry.path)
        if entry.name.lower() in PROTECTED_NAMES:
            found.protected.append(entry.path)
        if entry.is_dir(follow_symlinks=False):
            if entry.name not in _UNSEARCHED and entry.path not in self._skipped:
                folder.children[entry.path] = entry.inode()
        elif is_secret_name(entry.name):
            found.secrets.append(entry.path)

    def _watch(self, path: str) -> int:
        if self._inotify is None:
            return -1
        try:
            watch = kernel.call("inotify_add_watch", self._inotify, path, _NAMES_CHANGED)
        except (FileNotFoundError, NotADirectoryError, PermissionError):
            return -1
        except OSError:
            self.close()
            return -1
        self._watches[watch] = path
        if len(self._watches) > self._spare_watches:
            self.close()
        return watch

    def _forget(self, start: str) -> None:
        stack = [start]
        while stack:
            path = stack.pop()
            self._found.pop(path, None)
            folder = self._folders.pop(path, _Folder())
            stack += folder.children
            if self._watches.get(folder.watch) == path:  # unless it moved and took the watch along
                del self._watches[folder.watch]
                with suppress(OSError):
                    if self._inotify is not None:
                        kernel.call("inotify_rm_watch", self._inotify, folder.watch)
