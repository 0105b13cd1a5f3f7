"""Makes a task's copy of a working tree, ready to run.

Source files are copied. Installed packages, git's objects and large ignored folders are hard
linked, which takes no disk; the sandbox keeps a task's writes off those shared files. Scripts and
settings that hold the original's absolute path are rewritten, or an editable install would run the
original's code. A file that git tracks is a source file wherever it lies.
"""

import os
import re
import shutil
import stat
import tempfile
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from tui.runtime.tasks import git_state
from tui.runtime.tasks.base import MAX_KEPT_BYTES, Writer, stamp
from tui.runtime.util.diffs import is_binary
from tui.runtime.workspace.ignores import Ignores
from tui.runtime.workspace.secret_files import holds_packages

# An ignored folder within both limits is copied, as it may hold a database that changes in place.
MAX_COPIED_IGNORED_FILES = 1_000
MAX_COPIED_IGNORED_BYTES = 50 * 2**20
MAX_SCRIPT_BYTES = 2**20
_SCRIPT_FOLDERS = ("/bin", "/.bin")
_NAMES_A_PATH = re.compile(r".*\.(pth|egg-link)|_+editable.*\.py|pyvenv\.cfg|\.modules\.yaml")
# These belong to the original's other worktrees, or to a git command that is running there.
_LEFT_IN_GIT = ("worktrees", "gitdir", "commondir", "locked", "index.lock")


@dataclass
class Made:
    """Its paths are relative to the top."""

    mirrored: list[str] = field(default_factory=list)  # folders of which only tracked files merge
    linked: list[str] = field(default_factory=list)  # folders whose files are hard links
    ignored: list[str] = field(default_factory=list)  # the ignored files outside those folders


def make(source: Path, copy: Path, base: Writer) -> Made:
    with ThreadPoolExecutor(1) as linker:
        return _Maker(str(source), str(copy), base, linker).run()


class _Maker:
    def __init__(self, source: str, copy: str, base: Writer, linker: ThreadPoolExecutor) -> None:
        self._source, self._copy, self._base, self._linker = source, copy, base, linker
        self._made, self._tracked = Made(), set[str]()
        self._linking: dict[str, Future[None]] = {}

    def run(self) -> Made:
        pending = [("", Ignores())]
        while pending:
            pending += self._copy_folder(*pending.pop())
        for job in self._linking.values():
            job.result()
        for path in git_state.inside(self._source, self._made.mirrored, self._tracked):
            with suppress(FileNotFoundError, IsADirectoryError, PermissionError):
                os.unlink(f"{self._copy}/{path}")
                self._copy_source(Path(self._source, path), path)
        self._made.linked = list(self._linking)
        return self._made

    def _copy_folder(self, prefix: str, ignores: Ignores) -> Iterator[tuple[str, Ignores]]:
        """Yields the source folders inside it, which are still to be copied."""
        entries = _entries(f"{self._source}/{prefix}")
        if ".git" in entries:
            if prefix and _is_other_worktree(entries[".git"].path):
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
                    self._made.ignored.append(path)
            elif name == "__pycache__":  # pytest's files in it name the original's sources
                continue
            elif is_ignored or self._is_installed(path):
                self._made.mirrored.append(path)
                if holds_packages(Path(entry.path)) or not _is_small(entry.path):
                    self._link_later(entry.path, path)
                else:
                    self._mirror(entry.path, f"{self._copy}/{path}", link=False)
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
                text = self._copy_symlink(os.fspath(entry), target)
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

    def _copy_symlink(self, source: str, target: str) -> str:
        """A link inside the tree stays inside the copy, and one that leaves it still arrives."""
        text = os.readlink(source)
        leads_to = os.path.normpath(os.path.join(os.path.dirname(source), text))
        if not f"{leads_to}/".startswith(f"{self._source}/"):
            text = leads_to
        elif os.path.isabs(text):
            text = os.path.relpath(leads_to, os.path.dirname(source))
        os.symlink(text, target)
        return text

    def _link_later(self, source: str, path: str) -> None:
        target = f"{self._copy}/{path}"
        self._linking[path] = self._linker.submit(self._mirror, source, target, link=True)

    def _mirror(self, source: str, target: str, *, link: bool) -> None:
        pending = [(source, target)]
        while pending:
            source, target = pending.pop()
            entries, holds_scripts = _entries(source), source.endswith(_SCRIPT_FOLDERS)
            if ".git" in entries and _is_other_worktree(entries[".git"].path):
                continue
            os.makedirs(target, exist_ok=True)
            for name, entry in entries.items():
                with suppress(FileNotFoundError, PermissionError):
                    if entry.is_dir(follow_symlinks=False):
                        pending.append((entry.path, f"{target}/{name}"))
                    elif entry.is_symlink():
                        self._copy_symlink(entry.path, f"{target}/{name}")
                    elif entry.is_file():
                        may_name_it = holds_scripts or _NAMES_A_PATH.fullmatch(name)
                        (_link if link else shutil.copy2)(entry.path, f"{target}/{name}")
                        if may_name_it:
                            _relocate(f"{target}/{name}", self._source, self._copy)

    def _copy_git(self, source: str, path: str) -> None:
        """The task gets a repository of its own, even if the original is a linked worktree."""
        target, own = f"{self._copy}/{path}", _git_folder(source)
        if not os.path.isdir(own):
            return
        if os.path.isfile(source) and own.startswith(f"{self._source}/"):  # it is a submodule
            Path(target).write_text(f"gitdir: {os.path.relpath(own, os.path.dirname(source))}\n")
            return
        shared = _pointed_to(f"{own}/commondir") or own
        for folder in dict.fromkeys((shared, own)):
            self._copy_git_folder(folder, path)
        with suppress(FileNotFoundError):
            config = Path(target, "config").read_bytes()
            config = re.sub(rb"(?im)^\s*(worktree\s*=.*|bare\s*=\s*true)\n", b"", config)
            Path(target, "config").write_bytes(_moved(config, self._source, self._copy))

    def _copy_git_folder(self, source: str, path: str) -> None:
        target = f"{self._copy}/{path}"
        os.makedirs(target, exist_ok=True)
        for name, entry in _entries(source).items():
            if name in _LEFT_IN_GIT:
                continue
            if name in ("objects", "lfs") and entry.is_dir():
                self._link_later(entry.path, f"{path}/{name}")
            elif name == "modules" and entry.is_dir():
                self._copy_submodules(entry.path, f"{path}/{name}")
            elif entry.is_dir():
                self._mirror(entry.path, f"{target}/{name}", link=False)
            elif entry.is_file():
                shutil.copy2(entry.path, f"{target}/{name}")

    def _copy_submodules(self, source: str, path: str) -> None:
        for name, entry in _entries(source).items():
            if os.path.exists(f"{entry.path}/HEAD"):
                self._copy_git_folder(entry.path, f"{path}/{name}")
            elif entry.is_dir(follow_symlinks=False):
                self._copy_submodules(entry.path, f"{path}/{name}")


def unshare(folder: Path) -> None:
    """Replaces each hard link under `folder` with a copy."""
    for parent, _, names in os.walk(folder) if not folder.is_symlink() else ():
        for path in (f"{parent}/{name}" for name in names):
            if stat.S_ISREG((status := os.lstat(path)).st_mode) and status.st_nlink > 1:
                _replace(path, None)


def relocate_environments(source: Path, copy: Path, known: Iterable[Path]) -> None:
    """An install in the sandbox, where the copy has the original's path, writes that path again."""
    near_the_top = (file.parent for up in ("*", "*/*") for file in copy.glob(f"{up}/pyvenv.cfg"))
    for folder in {*known, *near_the_top}:
        packages = (f for f in folder.glob("lib/*/site-packages/*") if _NAMES_A_PATH.match(f.name))
        for file in (*packages, *folder.glob("bin/*"), *folder.glob(".bin/*")):
            if file.resolve() == file and file.is_file():
                _relocate(str(file), str(source), str(copy))


def _relocate(file: str, source: str, copy: str) -> None:
    """Makes a text file that names the original name the copy."""
    data = Path(file).read_bytes() if os.path.getsize(file) <= MAX_SCRIPT_BYTES else b""
    if not is_binary(data) and (moved := _moved(data, source, copy)) != data:
        _replace(file, moved)


def _moved(data: bytes, source: str, copy: str) -> bytes:
    old = rb"(?<![\w.-])" + re.escape(os.fsencode(source)) + rb"(?![\w.-])"
    return re.sub(old, lambda _: os.fsencode(copy), data)


def _replace(file: str, data: bytes | None) -> None:
    """Puts a new file in the place of a shared one. No time changes, as this is no task's work."""
    times = os.stat(folder := os.path.dirname(file))
    descriptor, spare = tempfile.mkstemp(dir=folder, prefix=".koda-")
    with os.fdopen(descriptor, "wb") as new:
        new.write(data or b"")
    if data is None:
        shutil.copyfile(file, spare)
    shutil.copystat(file, spare)
    os.replace(spare, file)
    os.utime(folder, ns=(times.st_atime_ns, times.st_mtime_ns))


def _is_other_worktree(git: str) -> bool:
    return os.path.isfile(git) and os.path.exists(f"{_git_folder(git)}/commondir")


def _git_folder(git: str) -> str:
    return _pointed_to(git) or git


def _pointed_to(file: str) -> str | None:
    with suppress(OSError):
        text = os.fsdecode(Path(file).read_bytes()).removeprefix("gitdir:").strip()
        folder = os.path.realpath(os.path.join(os.path.dirname(file), text))
        # A command may have written the file, so it may not lead to just any folder.
        if os.path.isfile(f"{folder}/HEAD") and _belongs(folder, file):
            return folder
    return None


def _belongs(folder: str, file: str) -> bool:
    """Whether the repository at `folder` names, in return, the file that points to it."""
    if os.path.basename(file) == "commondir":
        return os.path.dirname(os.path.dirname(file)) == f"{folder}/worktrees"
    with suppress(OSError):
        named = os.fsdecode(Path(folder, "gitdir").read_bytes()).strip()
        return os.path.realpath(os.path.join(folder, named)) == file
    config = Path(folder, "config").read_text(errors="replace")
    trees = re.findall(r"(?im)^\s*worktree\s*=\s*(.*\S)", config)
    return os.path.dirname(file) in (os.path.realpath(os.path.join(folder, t)) for t in trees)


def _link(source: str, target: str) -> None:
    try:
        os.link(source, target)
    except OSError:  # the two are on different file systems, or the file is another user's
        shutil.copy2(source, target)


def _is_small(folder: str) -> bool:
    files = size = 0
    for parent, _, names in os.walk(folder):
        if (files := files + len(names)) > MAX_COPIED_IGNORED_FILES:
            return False
        with suppress(OSError):
            size += sum(os.lstat(f"{parent}/{name}").st_size for name in names)
    return size <= MAX_COPIED_IGNORED_BYTES


def _entries(folder: str) -> dict[str, os.DirEntry[str]]:
    with suppress(FileNotFoundError, NotADirectoryError, PermissionError), os.scandir(folder) as it:
        return {entry.name: entry for entry in it}
    return {}
