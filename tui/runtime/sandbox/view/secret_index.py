"""Where a tree's secret and protected files are, kept current without walking it each time.

All of it blocks. The sandbox and the file tools read the same index, so that they agree.
"""

import os
import threading
import time
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from weakref import WeakKeyDictionary, WeakValueDictionary

from tui.runtime.sandbox.git import config_files, repos
from tui.runtime.sandbox.helper.wire import within
from tui.runtime.sandbox.host_files import own_folders
from tui.runtime.sandbox.view.inotify import NAMES, REAL_FOLDER, Inotify
from tui.runtime.util.errors import KodaError
from tui.runtime.workspace.secret_files import (
    PACKAGE_FOLDERS,
    is_secret,
    is_secret_name,
    may_be_secret,
)
from tui.runtime.workspace.workspace import PROTECTED_NAMES, Workspace

MAX_FOLDERS = 300_000
MAX_CHECKED_FOR_A_READ = 500  # folders, where there is no inotify
_UNSEARCHED = PACKAGE_FOLDERS | {".git"}
_NOT_FILES = ("/proc", "/sys", "/dev")
_COARSEST_CLOCK_NS = 2 * 10**9


@dataclass
class Findings:
    secrets: list[str] = field(default_factory=list)  # a folder too, if it can't be looked into
    links: list[str] = field(default_factory=list)  # named as secrets are
    doubtful: list[str] = field(default_factory=list)  # secret or not by their content
    protected: list[str] = field(default_factory=list)
    repositories: list[str] = field(default_factory=list)  # each .git, and the bare ones
    foreign: list[str] = field(default_factory=list)  # of an owner or group that isn't the user's


@dataclass
class _Folder:
    changed_ns: int = -1  # -1: look again, whatever its time says
    watch: int = -1
    children: dict[str, int] = field(default_factory=dict)  # path: inode


class Index:
    """Uses inotify where it can be trusted and has watches to spare; else the folders' times."""

    def __init__(self, root: str) -> None:
        self._inotify = Inotify[str](root, NAMES | REAL_FOLDER, share=0.5)
        self._root = root
        self._skipped = (*own_folders(), *_NOT_FILES)
        self._owner: tuple[int, int] | None = None
        self.is_too_large = False
        # What a secret link has led to stays secret, or removing the link would unmask it.
        self.linked: frozenset[str] = frozenset()
        self._lock = threading.Lock()
        self._folders: dict[str, _Folder] = {}
        self._found: dict[str, Findings] = {}
        self._verdicts: dict[tuple[str, int, int], bool] = {}
        self._due = {root}

    @property
    def is_cheap(self) -> bool:
        return self._inotify.is_open

    def current(self, *, owners: bool = False, reading: Path | None = None) -> Findings:
        """`owners`: also find the foreign files, which costs a look at each.

        `reading`: without inotify, check only so many folders, and those that hold this path.
        """
        with self._lock:
            if owners and not self._owner:
                self._owner = os.geteuid(), os.getegid()
                self._due |= self._folders.keys()
            due, self._due = self._due | self._changed(reading), set()
            for path in sorted(due):
                if path in self._folders or path == self._root:
                    self._walk(path)
            self.is_too_large = False
            total = Findings()
            for found in self._found.values():
                for name, paths in vars(found).items():
                    getattr(total, name).extend(paths)
            self._verdicts = dict(map(self._verdict, total.doubtful))
            for (path, *_), is_one in self._verdicts.items():
                if is_one:
                    (total.links if os.path.islink(path) else total.secrets).append(path)
            self.linked |= set(filter(os.path.isfile, map(os.path.realpath, total.links)))
            total.secrets += filter(os.path.isfile, self.linked)
            return total

    def close(self) -> None:
        """From here on, it goes by the folders' times."""
        self._inotify.close()

    def _verdict(self, path: str) -> tuple[tuple[str, int, int], bool]:
        """inotify is not asked about content, so a file is read again when its stamp changes."""
        key = path, 0, 0
        with suppress(OSError):
            facts = os.stat(path)
            key = path, facts.st_ctime_ns, facts.st_size
        known = self._verdicts.get(key)
        return key, is_secret(Path(path)) if known is None else known

    def _changed(self, reading: Path | None) -> set[str]:
        if not self._inotify.is_open:
            paths = list(islice(self._folders, MAX_CHECKED_FOR_A_READ if reading else None))
            if reading:
                paths += filter(self._folders.__contains__, map(str, reading.parents))
            return {path for path in paths if not self._is_unchanged(path)}
        changes = self._inotify.changes()
        return set(self._folders) if changes is None else {path for path, _ in changes}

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
            if len(self._folders) > MAX_FOLDERS:
                self._forget(self._root)
                self._due, self.is_too_large = {self._root}, True
                raise KodaError(
                    f"{self._root} has over {MAX_FOLDERS:,} folders, too many to search for "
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
        if repos.is_bare({entry.name for entry in entries}):
            found.repositories.append(path)
        self._found.pop(path, None)
        if any(vars(found).values()):
            self._found[path] = found
        return folder

    def _classify(self, entry: os.DirEntry[str], folder: _Folder, found: Findings) -> None:
        if self._owner and not entry.is_symlink():
            facts = entry.stat(follow_symlinks=False)
            if (facts.st_uid, facts.st_gid) != self._owner:
                found.foreign.append(entry.path)
        if entry.name.lower() in PROTECTED_NAMES:
            found.protected.append(entry.path)
            if entry.name.lower() == ".git":
                found.repositories.append(entry.path)
        if entry.is_dir(follow_symlinks=False):
            if entry.name not in _UNSEARCHED and entry.path not in self._skipped:
                folder.children[entry.path] = entry.inode()
        elif is_secret_name(entry.name):
            (found.links if entry.is_symlink() else found.secrets).append(entry.path)
        elif may_be_secret(entry.name):
            found.doubtful.append(entry.path)

    def _watch(self, path: str) -> int:
        try:
            watch = self._inotify.watch(path)
        except (FileNotFoundError, NotADirectoryError, PermissionError):
            return -1
        except OSError:
            self.close()
            return -1
        self._inotify.tags[watch] = path
        return watch

    def _forget(self, start: str) -> None:
        stack = [start]
        while stack:
            path = stack.pop()
            self._found.pop(path, None)
            folder = self._folders.pop(path, _Folder())
            stack += folder.children
            # A folder that has moved has taken its watch along.
            if self._inotify.tags.get(folder.watch) == path:
                self._inotify.remove(folder.watch)


_in_use = WeakValueDictionary[str, Index]()
_held = WeakKeyDictionary[Workspace, Index]()


def index_of(root: str) -> Index:
    """The same one, for as long as anyone holds it."""
    return _in_use.get(root) or _in_use.setdefault(root, Index(root))


def workspace_index(workspace: Workspace) -> Index:
    """The index of the workspace's repository, which lives as long as the workspace does."""
    return _held.get(workspace) or _held.setdefault(workspace, index_of(str(workspace.top)))


def _in_workspace(workspace: Workspace, reading: Path | None = None) -> Findings:
    """In a tree that is too large to search, no command runs, and only the root is looked at."""
    index, root = workspace_index(workspace), workspace.root
    with suppress(KodaError):
        if not index.is_too_large:
            return index.current(reading=reading)
    links = [path for path in root.iterdir() if is_secret_name(path.name) and path.is_symlink()]
    index.linked |= set(map(os.path.realpath, links))
    return Findings(repositories=[f"{root}/.git"])


def linked_secrets(workspace: Workspace, reading: Path | None = None) -> frozenset[Path]:
    """The files that a secret name in the workspace links to, as in `.env -> conf/dev`."""
    _in_workspace(workspace, reading)
    return frozenset(map(Path, workspace_index(workspace).linked))


def controls_git(workspace: Workspace, path: Path) -> bool:
    """Whether git obeys this file, by whatever name: a hook, a config, a bare repository's."""
    root = workspace.top
    users = config_files.with_includes(config_files.user_files())
    for found in (*_in_workspace(workspace).repositories, *repos.above(root)):
        repository = repos.Repository(found)
        for place in (*repository.folders, *repository.control_files(users)):
            if within(str(path), place) and not within(str(root), place):
                return True
    steps = (step for step in (path, *path.parents) if root in step.parents)
    return any(map(_completes_a_repository, steps))


def _completes_a_repository(path: Path) -> bool:
    """Whether it would make a bare repository, whose config could have been written earlier."""
    with suppress(OSError):
        if path.name in repos.SIGNS and not os.path.lexists(path):
            return repos.is_bare({*os.listdir(path.parent), path.name})
    return False
