"""The folder that a session works in, and the project that it belongs to."""

import os
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from tui.runtime.workspace.git_files import git_folder, pointed_to

PROTECTED_NAMES = ("koda.toml", ".koda", ".git")


@dataclass(frozen=True)
class Workspace:
    root: Path  # where commands start and the agent edits, with links resolved
    original: "Workspace | None" = None  # for a task, the workspace that this is a copy of
    linked: tuple[Path, ...] = ()  # a task's folders whose files are hard links to the original's

    @cached_property
    def top(self) -> Path:
        """The top of the repository's working tree that holds `root`, or else `root` itself."""
        if self.original:
            depth = len(self.original.root.relative_to(self.original.top).parts)
            return (self.root, *self.root.parents)[depth]
        folders = (self.root, *self.root.parents)
        top = next((folder for folder in folders if _is_working_tree(folder)), self.root)
        return self.root if Path.home().resolve().is_relative_to(top) else top

    @cached_property
    def project(self) -> Path:
        """What trust, saved approvals and caches belong to. Worktrees and tasks share it."""
        if self.original:
            return self.original.project
        return _main_worktree(self.top) or self.top

    def resolve(self, path: str) -> Path:
        """Where a path from the model really leads."""
        named = Path(path).expanduser() if path.startswith("~/") else path
        return self.in_copy((self.root / named).resolve())

    def in_copy(self, path: Path) -> Path:
        """In a task, a path in the original stands for the same path in the copy."""
        if self.original and (below := _below(self.original.top, path)):
            return (self.top / below).resolve()
        return path

    def contains(self, path: Path) -> bool:
        return _below(self.root, path) is not None

    def is_protected(self, path: Path) -> bool:
        """Whether a change there could widen a grant, or run code outside the sandbox."""
        if any(path.is_relative_to((self.root / name).resolve()) for name in PROTECTED_NAMES):
            return True  # also where one of them is a link
        parts = (_below(self.root, path) or str(path)).casefold().split("/")
        return any(part in PROTECTED_NAMES for part in parts)

    def shorten(self, path: str) -> str:
        """A path as the model wrote it, less the root. It touches no disk."""
        return _below(self.root, Path(path)) or path

    def show(self, path: Path) -> str:
        return _below(self.root, path) or shorten_home(path)


def _is_working_tree(folder: Path) -> bool:
    """As in git, a repository that another user has put above this folder does not count."""
    with suppress(OSError):
        git = folder / ".git"
        return git.stat().st_uid == os.geteuid() and (git.is_file() or (git / "HEAD").is_file())
    return False


def _main_worktree(top: Path) -> Path | None:
    """Any folder can claim to be a worktree, so the repository has to name it in return."""
    record = git_folder(top)
    if pointed_to(record / "gitdir") == top / ".git" and record.parent.name == "worktrees":
        shared = record.parent.parent
        return shared.parent if shared.name == ".git" else shared
    return None


def _below(folder: Path, path: Path) -> str | None:
    """As `relative_to`, which is too slow to call several times for each read."""
    prefix, text = str(folder).rstrip("/") + "/", f"{path}/"
    return (text[len(prefix) : -1] or ".") if text.startswith(prefix) else None


def shorten_home(path: Path) -> str:
    home = Path.home()
    return str("~" / path.relative_to(home)) if path.is_relative_to(home) else str(path)
