"""What a task has changed since it started."""

import os
import stat
from collections.abc import Container, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from tui.runtime.protocol.results import FileContent, FileVersions
from tui.runtime.tasks import git_state
from tui.runtime.tasks.base import MAX_MERGED_BYTES, Entry, content_of, stamp
from tui.runtime.tasks.task import Task
from tui.runtime.util.diffs import is_binary
from tui.runtime.util.three_way import merge_lines
from tui.runtime.workspace.git_files import head_of
from tui.runtime.workspace.ignores import Ignores
from tui.runtime.workspace.secret_files import holds_packages, is_secret
from tui.runtime.workspace.workspace import Workspace

LABELS = (b"workspace", b"task")  # on the markers of a conflict
_CACHES = ("__pycache__", ".cache", ".vite", ".vite-temp")


@dataclass(frozen=True)
class Change:
    path: str  # relative to the top of the working tree
    base: Entry | None
    now: FileContent | None
    is_ignored: bool = False


@dataclass
class Changes:
    files: list[Change] = field(default_factory=list)
    # What a merge does not bring over: ignored or huge files, new repositories, other branches.
    left_out: list[str] = field(default_factory=list)
    packages: list[str] = field(default_factory=list)  # the folders of installed packages
    has_commits: bool = False  # on the branch that is checked out


def changes_of(task: Task) -> Changes:
    return _Comparison(task).run()


def versions_of(task: Task) -> list[FileVersions]:
    """For the review. A secret file's content is withheld, as it is from every diff."""
    shown = []
    for change in changes_of(task).files:
        before = task.base.content(change.base) if change.base else None
        path = os.path.relpath(task.top / change.path, task.workspace.root)
        is_large = bool(change.base and not before)
        if withheld := why_withheld(task.top / change.path, is_large=is_large):
            before, after = (
                FileContent(b"") if side else None for side in (change.base, change.now)
            )
            shown.append(FileVersions(path, before, after, withheld))
        else:
            shown.append(FileVersions(path, before, change.now))
    return shown


def why_withheld(path: Path, *, is_large: bool) -> Literal["", "secret", "large"]:
    return "secret" if is_secret(path) else "large" if is_large else ""


def read(path: Path) -> FileContent | None:
    """None if there is no file or link there."""
    with suppress(FileNotFoundError, NotADirectoryError):
        if stat.S_ISLNK(mode := path.lstat().st_mode):
            return content_of(mode, os.fsencode(os.readlink(path)))
        if stat.S_ISREG(mode):
            with os.fdopen(os.open(path, os.O_RDONLY | os.O_NOFOLLOW), "rb") as file:
                return content_of(mode, file.read())
    return None


def from_root(workspace: Workspace, path: str) -> str:
    """A path from the top, as undo names it: absolute if it is above the workspace's folder."""
    file = workspace.top / path
    return str(file.relative_to(workspace.root) if workspace.contains(file) else file)


def was_written(task: Task, folder: str, *, skipped: Container[str] = ()) -> bool:
    """Whether the task wrote a file there, or moved one there. Caches do not count."""
    made_ns, is_installed = task.base.made_ns, holds_packages(task.top / folder)
    for parent, folders, names in os.walk(task.top / folder):
        folders[:] = [name for name in folders if name not in _CACHES]
        prefix = f"{parent}/"[len(f"{task.top}/") :]
        # A moved file keeps its time, and then only its folder's time tells.
        may_be_moved = not is_installed and os.lstat(parent).st_mtime_ns >= made_ns
        for path in (prefix + name for name in names if prefix + name not in skipped):
            with suppress(FileNotFoundError):
                status = os.lstat(f"{task.top}/{path}")
                if status.st_mtime_ns >= made_ns and status.st_nlink == 1:
                    return True
                if may_be_moved and not os.path.lexists(task.original.top / path):
                    return True
    return False


def _bases(task: Task) -> dict[str, Entry]:
    """An earlier merge moves a file's base on, unless the user has undone that merge."""
    base, entries = task.base, task.base.entries()
    for path, entry in base.merged.read().items():
        yours, start = read(task.original.top / path), entries.get(path)
        if base.matches(entry, yours):
            entries[path] = entry
        elif yours and entry and (merged := base.content(entry)):
            first = base.content(start) if start else FileContent(b"")
            sides = (first.data, yours.data, merged.data) if first else None
            if sides and merge_lines(*sides, LABELS) == (yours.data, True):
                entries[path] = entry
    return {path: entry for path, entry in entries.items() if entry}


class _Comparison:
    def __init__(self, task: Task) -> None:
        self._task, self._top, self._record = task, str(task.top), task.record
        self._unseen, self._made_ns = _bases(task), task.base.made_ns
        self._folders = {os.path.dirname(path) for path in self._unseen}
        for folder in [*self._folders]:
            self._folders.update(map(str, Path(folder).parents))
        self._tracked: set[str] = set()
        self._unmerged: list[str] = []  # the folders of which only tracked files are merged
        self._found = Changes()

    def run(self) -> Changes:
        found, pending = self._found, [("", Ignores())]
        while pending:
            pending += self._compare_folder(*pending.pop())
        sources = set(git_state.inside(self._top, self._unmerged, {*self._tracked, *self._unseen}))
        for path in sources:
            if (file := Path(self._top, path)).is_symlink() or file.is_file():
                self._compare(path, file.lstat(), is_ignored=False)
        for folder in self._unmerged:
            if holds_packages(Path(self._top, folder)):
                found.packages.append(folder)
            elif not _is_cache(Path(self._top, folder)) and was_written(
                self._task, folder, skipped=sources
            ):
                found.left_out.append(f"{folder}/")
        # After `git clean` in a task, a merge must not delete the user's .env or database.
        for path in self._unseen.keys() - self._record.ignored:
            if (base := self._unseen[path]).size > MAX_MERGED_BYTES:
                found.left_out.append(path)
            else:
                found.files.append(Change(path, base, None))
        found.files.sort(key=lambda change: change.path)
        self._compare_refs()
        found.left_out.sort()
        return found

    def _compare_folder(self, prefix: str, ignores: Ignores) -> Iterator[tuple[str, Ignores]]:
        """Yields the source folders inside it, which are still to be compared."""
        with os.scandir(f"{self._top}/{prefix}") as listing:
            entries = {entry.name: entry for entry in listing}
        if ".git" in entries:
            self._tracked.update(git_state.tracked(self._top, prefix))
        ignores = ignores.entering(self._top, prefix, entries)
        suspects = ignores.suspects(prefix, entries)
        for name, entry in entries.items():
            path, is_folder = prefix + name, entry.is_dir(follow_symlinks=False)
            is_ignored = name in suspects and ignores.hides(path, name, is_folder)
            if name.lower() == ".git":
                if not os.path.lexists(self._task.original.top / path):
                    self._found.left_out.append(f"{path}/")
            elif not is_folder:
                try:
                    status = entry.stat(follow_symlinks=False)
                except FileNotFoundError:  # A running command has just removed it.
                    continue
                self._compare(path, status, is_ignored and path not in self._tracked)
            elif path in self._record.mirrored or (
                path not in self._folders and (is_ignored or _can_be_made_again(Path(entry.path)))
            ):
                self._unmerged.append(path)
            else:
                yield f"{path}/", ignores

    def _compare(self, path: str, status: os.stat_result, is_ignored: bool) -> None:
        base = self._unseen.pop(path, None)
        if base and base.stamp == stamp(status) and status.st_ctime_ns < self._made_ns:
            return
        if max(status.st_size, base.size if base else 0) > MAX_MERGED_BYTES:
            self._found.left_out.append(path)
        elif not self._task.base.matches(base, now := read(Path(self._top, path))):
            # An edit to .env or a new local setting is work; an ignored binary file is output.
            if is_ignored and (not now or is_binary(now.data)):
                self._found.left_out.append(path)
            else:
                self._found.files.append(Change(path, base, now, is_ignored))

    def _compare_refs(self) -> None:
        """The files of the branch that is checked out are merged, so it is no leftover."""
        before, refs = self._record.refs, git_state.refs(self._task.top)
        tip = refs.pop(f"refs/heads/{head_of(self._task.top)[0]}", None)
        self._found.has_commits = bool(tip) and tip not in before.values()
        self._found.left_out += [name for name in refs if refs[name] != before.get(name)]


def _is_cache(folder: Path) -> bool:
    return folder.name == "__pycache__" or (folder / "CACHEDIR.TAG").is_file()


def _can_be_made_again(folder: Path) -> bool:
    """An installer leaves a hidden file in node_modules. Without one, the task wrote it by hand."""
    is_by_hand = folder.name == "node_modules" and not any(folder.glob(".*"))
    return _is_cache(folder) or (holds_packages(folder) and not is_by_hand)
