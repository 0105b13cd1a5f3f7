"""Makes a task's copy of a working tree, ready to run.

Source files are copied. Installed packages, git's objects and large ignored folders are hard
linked, which takes no disk; the sandbox keeps a task's writes off those shared files. A file that
git tracks is a source file wherever it lies.
"""

import os
import re
import shutil
import stat
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from tui.runtime.tasks import git_state
from tui.runtime.tasks.base import MAX_KEPT_BYTES, Writer, stamp
from tui.runtime.tasks.mirror import (
    Mirror,
    entries_of,
    git_folder,
    is_other_worktree,
    linking,
    moved,
    pointed_to,
)
from tui.runtime.workspace.ignores import Ignores
from tui.runtime.workspace.secret_files import holds_packages

# An ignored folder within both limits is copied, as it may hold a database that changes in place.
MAX_COPIED_IGNORED_FILES = 1_000
MAX_COPIED_IGNORED_BYTES = 50 * 2**20
# These belong to the original's other worktrees, or to a git command that is running there.
_LEFT_IN_GIT = ("worktrees", "gitdir", "commondir", "locked", "index.lock")


@dataclass
class Made:
    """Its paths are relative to the top."""

    mirrored: list[str] = field(default_factory=list)  # folders of which only tracked files merge
    linked: list[str] = field(default_factory=list)  # folders whose files are hard links
    ignored: list[str] = field(default_factory=list)  # the ignored files outside those folders


def make(source: Path, copy: Path, base: Writer) -> Made:
    with linking(str(source), str(copy)) as link:
        maker = _Maker(str(source), str(copy), base, link)
        maker.copy_tree()
    maker.copy_tracked_in_mirrors()
    return maker.made


class _Maker:
    def __init__(
        self, source: str, copy: str, base: Writer, link: Callable[[str, str], None]
    ) -> None:
        self._source, self._copy, self._base, self._link = source, copy, base, link
        self.made, self._tracked, self._mirror = Made(), set[str](), Mirror(source, copy)

    def copy_tree(self) -> None:
        pending = [("", Ignores())]
        while pending:
            pending += self._copy_folder(*pending.pop())

    def copy_tracked_in_mirrors(self) -> None:
        for path in git_state.inside(self._source, self.made.mirrored, self._tracked):
            with suppress(FileNotFoundError, IsADirectoryError, PermissionError):
                os.unlink(f"{self._copy}/{path}")
                self._copy_source(Path(self._source, path), path)

    def _copy_folder(self, prefix: str, ignores: Ignores) -> Iterator[tuple[str, Ignores]]:
        """Yields the source folders inside it, which are still to be copied."""
        entries = entries_of(f"{self._source}/{prefix}")
        if ".git" in entries:
            if prefix and is_other_worktree(entries[".git"].path):
                return
            self._tracked.update(git_state.tracked(self._source, prefix))
        os.mkdir(f"{self._copy}/{prefix}")
        ignores = ignores.entering(self._source, prefix, entries)
        suspects = ignores.suspects(prefix, entries)
        for name, entry in entries.items():
            path, is_folder = prefix + name, entry.is_dir(follow_symlinks=False)
            is_ignored = name in suspects and ignores.hides(path, name, is_folder)
            if name == ".git":
                self._copy_git(entry.path, path)
            elif not is_folder:
                self._copy_source(entry, path)
                if is_ignored and path not in self._tracked:
                    self.made.ignored.append(path)
            elif name == "__pycache__":  # pytest's files in it name the original's sources
                continue
            elif is_ignored or self._is_installed(path):
                self.made.mirrored.append(path)
                if holds_packages(Path(entry.path)) or not _is_small(entry.path):
                    self._link_later(entry.path, path)
                else:
                    self._mirror.folder(entry.path, f"{self._copy}/{path}", link=False)
            else:
                yield f"{path}/", ignores

    def _is_installed(self, folder: str) -> bool:
        """A node_modules that git tracks is source, as it is in a test's fixtures."""
        return holds_packages(Path(self._source, folder)) and not any(
            path.startswith(f"{folder}/") for path in self._tracked
        )

    def _copy_source(self, entry: os.DirEntry[str] | Path, path: str) -> None:
        target = f"{self._copy}/{path}"
        with suppress(FileNotFoundError, PermissionError):  # removed meanwhile, or unreadable
            if entry.is_symlink():
                text = self._mirror.symlink(os.fspath(entry), target)
                self._base.add(path, stat.S_IFLNK, os.fsencode(text), stamp(os.lstat(target)))
            elif entry.is_file():
                self._copy_file(os.fspath(entry), target, path)

    def _copy_file(self, source: str, target: str, path: str) -> None:
        """It works on descriptors, since a project has tens of thousands of small files."""
        reading = os.open(source, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
        try:
            status = os.fstat(reading)
            data = os.read(reading, status.st_size) if status.st_size <= MAX_KEPT_BYTES else None
        finally:
            os.close(reading)
        if data is None or len(data) < status.st_size:
            shutil.copy2(source, target)
            return self._base.add_large(path, target)
        writing = os.open(target, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
        try:
            written = 0
            while written < len(data):
                written += os.write(writing, data[written:])
            os.fchmod(writing, stat.S_IMODE(status.st_mode))
            os.utime(writing, ns=(status.st_atime_ns, status.st_mtime_ns))  # or make would rebuild
            return self._base.add(path, status.st_mode, data, stamp(os.fstat(writing)))
        finally:
            os.close(writing)

    def _link_later(self, source: str, path: str) -> None:
        self._link(source, f"{self._copy}/{path}")
        if path not in self.made.linked:
            self.made.linked.append(path)

    def _copy_git(self, source: str, path: str) -> None:
        """The task gets a repository of its own, even if the original is a linked worktree."""
        target, own = f"{self._copy}/{path}", git_folder(source)
        if not os.path.isdir(own):
            return
        if os.path.isfile(source) and own.startswith(f"{self._source}/"):  # it is a submodule
            Path(target).write_text(f"gitdir: {os.path.relpath(own, os.path.dirname(source))}\n")
            return
        shared = pointed_to(f"{own}/commondir") or own
        for folder in dict.fromkeys((shared, own)):
            self._copy_git_folder(folder, path)
        with suppress(FileNotFoundError):
            config = Path(target, "config").read_bytes()
            config = re.sub(rb"(?im)^\s*(worktree\s*=.*|bare\s*=\s*true)\n", b"", config)
            Path(target, "config").write_bytes(moved(config, self._source, self._copy))

    def _copy_git_folder(self, source: str, path: str) -> None:
        target = f"{self._copy}/{path}"
        os.makedirs(target, exist_ok=True)
        for name, entry in entries_of(source).items():
            if name in _LEFT_IN_GIT:
                continue
            if name in ("objects", "lfs") and entry.is_dir():
                self._link_later(entry.path, f"{path}/{name}")
            elif name == "modules" and entry.is_dir():
                self._copy_submodules(entry.path, f"{path}/{name}")
            elif entry.is_dir():
                self._mirror.folder(entry.path, f"{target}/{name}", link=False)
            elif entry.is_file():
                shutil.copy2(entry.path, f"{target}/{name}")

    def _copy_submodules(self, source: str, path: str) -> None:
        for name, entry in entries_of(source).items():
            if os.path.exists(f"{entry.path}/HEAD"):
                self._copy_git_folder(entry.path, f"{path}/{name}")
            elif entry.is_dir(follow_symlinks=False):
                self._copy_submodules(entry.path, f"{path}/{name}")


def _is_small(folder: str) -> bool:
    files = size = 0
    for parent, _, names in os.walk(folder):
        if (files := files + len(names)) > MAX_COPIED_IGNORED_FILES:
            return False
        with suppress(OSError):
            size += sum(os.lstat(f"{parent}/{name}").st_size for name in names)
    return size <= MAX_COPIED_IGNORED_BYTES
