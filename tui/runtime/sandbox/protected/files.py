"""Reads and writes protected files exactly, in folders that a command may have tampered with."""

import os
import re
import stat
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

MAX_FILE_BYTES = 16 * 2**20
_OBEYED_BY_GIT = ("config", "config.worktree", "commondir", "hooks")
_RUNS_A_COMMAND = re.compile(rb"^\s*(x|exec)\s", re.MULTILINE)


@dataclass(frozen=True)
class FileState:
    mode: int
    content: bytes = b""  # a link's target, or a file's bytes up to just past the limit


Files = dict[Path, FileState]


def read_entry(path: Path) -> FileState | None:
    try:
        mode = path.lstat().st_mode
    except OSError:
        return None
    with suppress(OSError):
        if stat.S_ISLNK(mode):
            return FileState(mode, os.fsencode(path.readlink()))
        if stat.S_ISREG(mode):
            with os.fdopen(os.open(path, os.O_NOFOLLOW | os.O_NONBLOCK), "rb") as file:
                size = min(os.fstat(file.fileno()).st_size, MAX_FILE_BYTES)
                return FileState(mode, file.read(size + 1))
    return FileState(mode)


def read_all(paths: Iterable[Path]) -> Files:
    return {path: entry for path in paths if (entry := read_entry(path))}


def write_entry(path: Path, entry: FileState) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    if stat.S_ISLNK(entry.mode):
        path.symlink_to(os.fsdecode(entry.content))
    elif stat.S_ISREG(entry.mode):
        with path.open("xb") as file:
            file.write(entry.content)
            os.fchmod(file.fileno(), stat.S_IMODE(entry.mode))
    if os.geteuid() == 0 and os.path.lexists(path):
        owner = path.parent.stat()
        os.lchown(path, owner.st_uid, owner.st_gid)


def is_folder(path: Path) -> bool:
    return os.path.isdir(path) and not os.path.islink(path)


def unlock(folder: Path) -> None:
    """git still runs a hook in a folder that can't be listed, so koda has to look there too."""
    with suppress(OSError):
        if not os.access(folder, os.R_OK | os.X_OK):
            folder.chmod(folder.stat().st_mode | stat.S_IRWXU)


def _inside(folder: Path) -> list[Path]:
    unlock(folder)
    with suppress(OSError):
        return list(folder.iterdir())
    return []


def leaves(path: Path) -> Iterator[Path]:
    """Everything at or below the path that is not a folder."""
    ahead = [path]
    while ahead:
        if is_folder(path := ahead.pop()):
            ahead += _inside(path)
        else:
            yield path


def or_link_above(path: Path, top: Path = Path("/")) -> Path:
    """The path, or else the link that has replaced a folder between it and `top`."""
    for above in (above for above in reversed(path.parents) if top in above.parents):
        if os.path.islink(above):
            return above
        if not os.access(above, os.X_OK):
            unlock(above)
    return path


def git_folders(git: Path) -> Iterator[Path]:
    """A `.git`, and its worktrees' and submodules' folders. A file in their place is listed too."""
    ahead = [git]
    while ahead:
        if not is_folder(path := ahead.pop()):
            yield path
            continue
        names = {child.name: child for child in _inside(path)}
        if path == git or ("HEAD" in names and not is_folder(names["HEAD"])):
            ahead += [names[name] for name in ("worktrees", "modules") if name in names]
            yield path
        else:
            ahead += names.values()


def obeyed_by_git(git: Path) -> Iterator[Path]:
    """The files in a `.git` that decide which programs git runs."""
    for folder in git_folders(git):
        if not is_folder(folder):
            yield folder
            continue
        for name in _OBEYED_BY_GIT:
            yield from (leaf for leaf in leaves(folder / name) if leaf.suffix != ".sample")
        yield or_link_above(folder / "info/attributes", folder)
        todo = read_entry(folder / "rebase-merge/git-rebase-todo")
        if todo and _RUNS_A_COMMAND.search(todo.content):  # The user's `rebase --continue` would.
            yield or_link_above(folder / "rebase-merge/git-rebase-todo", folder)
