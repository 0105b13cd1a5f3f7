"""What a task has changed since it started."""

import os
import stat
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from tui.runtime.protocol.results import FileContent, FileVersions
from tui.runtime.tasks import side_copy
from tui.runtime.tasks.base import Entry, content_of, stamp
from tui.runtime.tasks.task import Task
from tui.runtime.util.diffs import is_binary
from tui.runtime.workspace.ignores import Ignores
from tui.runtime.workspace.secret_files import holds_packages, is_secret

MAX_FILE_BYTES = 50 * 2**20


@dataclass(frozen=True)
class Change:
    path: str  # relative to the top of the working tree
    base: Entry | None
    now: FileContent | None


@dataclass
class Changes:
    files: list[Change] = field(default_factory=list)
    # What a merge does not bring over: ignored or huge files, new repositories, other branches.
    left_out: list[str] = field(default_factory=list)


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


class _Comparison:
    def __init__(self, task: Task) -> None:
        self._task, self._top = task, str(task.top)
        self._unseen, self._made_ns = task.base.entries(), task.base.made_ns
        self._folders = {os.path.dirname(path) for path in self._unseen}
        for folder in [*self._folders]:
            self._folders.update(map(str, Path(folder).parents))
        self._found = Changes()

    def run(self) -> Changes:
        pending = [("", Ignores())]
        while pending:
            prefix, ignores = pending.pop()
            with os.scandir(f"{self._top}/{prefix}") as listing:
                entries = {entry.name: entry for entry in listing}
            ignores = ignores.entering(self._top, prefix, entries)
            for name, entry in entries.items():
                path, is_folder = prefix + name, entry.is_dir(follow_symlinks=False)
                if name.lower() == ".git":
                    if not os.path.lexists(self._task.original.top / path):
                        self._found.left_out.append(f"{path}/")
                elif not is_folder:
                    self._compare(entry, path, ignores.hides(path, name, is_folder))
                elif path in self._folders:
                    pending.append((f"{path}/", ignores))
                elif _can_be_made_again(Path(entry.path)):
                    continue
                elif not (path in self._task.record.linked or ignores.hides(path, name, True)):
                    pending.append((f"{path}/", ignores))
                elif self._was_written(entry.path):
                    self._found.left_out.append(f"{path}/")
        self._found.files += [Change(path, entry, None) for path, entry in self._unseen.items()]
        self._found.files.sort(key=lambda change: change.path)
        # The files of the branch that is checked out are merged, so its commits are no leftover.
        before, refs = self._task.record.refs, side_copy.refs(self._task.top)
        refs.pop(side_copy.head(self._task.top), None)
        self._found.left_out += [name for name in refs if refs[name] != before.get(name)]
        return self._found

    def _compare(self, entry: os.DirEntry[str], path: str, is_ignored: bool) -> None:
        base, status = self._unseen.pop(path, None), entry.stat(follow_symlinks=False)
        if base and base.stamp == stamp(status) and status.st_ctime_ns < self._made_ns:
            return
        if status.st_size > MAX_FILE_BYTES:
            if not base or base.stamp != stamp(status):
                self._found.left_out.append(path)
        elif not self._task.base.matches(base, now := read(Path(entry.path))):
            # An edit to .env or a new local setting is work; an ignored binary file is output.
            if is_ignored and now and is_binary(now.data):
                self._found.left_out.append(path)
            else:
                self._found.files.append(Change(path, base, now))

    def _was_written(self, folder: str) -> bool:
        """Copies and links keep their mtime, so a later one means that the task wrote the file."""
        return any(
            status.st_mtime_ns >= self._made_ns and status.st_nlink == 1
            for parent, _, names in os.walk(folder)
            for status in (os.lstat(f"{parent}/{name}") for name in names)
        )


def _can_be_made_again(folder: Path) -> bool:
    is_cache = folder.name == "__pycache__" or (folder / "CACHEDIR.TAG").is_file()
    return is_cache or holds_packages(folder)
