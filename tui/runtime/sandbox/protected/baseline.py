"""The protected files as they were before a command, and how to put them back.

This is for changes that the sandbox could not refuse: creating a `koda.toml` or `.koda` where there
was none to make read-only, and changing a `.git` that an approved git command may write. Nothing is
deleted. A reverted file is moved into koda's state folder, since the user may have written it.
"""

import os
import re
import shutil
import stat
import tempfile
import time
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from tui.runtime.config import trust
from tui.runtime.sandbox.git import config_files
from tui.runtime.sandbox.git.harmless import is_harmless
from tui.runtime.sandbox.git.repos import Repository
from tui.runtime.sandbox.host_files import own_folders, trace
from tui.runtime.sandbox.protected import files
from tui.runtime.sandbox.protected.files import Files, FileState, leaves, read_all
from tui.runtime.sandbox.view.layout import CONFIG_NAMES
from tui.runtime.sandbox.view.secret_index import index_of
from tui.runtime.util import diffs, dirs
from tui.runtime.util.errors import KodaError
from tui.runtime.workspace.workspace import Workspace

MAX_DIFF_BYTES = 200_000
States = dict[Path, FileState | None]


@dataclass(frozen=True)
class Change:
    path: Path
    before: FileState | None
    after: FileState | None


@dataclass(frozen=True)
class Outcome:
    config: list[Change]  # changes to koda's configuration, which were reverted
    git: list[Change]  # reverted too, but the user is asked whether to keep them
    unreviewed: list[Change]  # left in place, without effect until the user trusts them

    @property
    def reverted(self) -> list[Change]:
        return self.config + self.git


class Baseline:
    """Blocking. Make it just before the command starts. It can be pickled."""

    def __init__(
        self,
        workspace: Workspace,
        *,
        writable: Collection[str],
        repositories: Collection[str],
        git_controls: Collection[str],
        held: Collection[str],
        background: bool,
    ) -> None:
        """`git_controls` lists the hooks and config files that git obeys outside a `.git`.

        `held` lists the paths that the sandbox keeps read-only, so any change there is the user's.
        """
        self.workspace = workspace
        self.accepted: States = {}  # what the user or koda itself has written since
        self._writable = writable
        self._background = background
        self._aside: Path | None = None
        self._config_roots: dict[Path, list[Path]] = {}
        for folder in {workspace.root, workspace.top}:
            roots = [folder / name for name in CONFIG_NAMES]
            roots += [root.resolve() for root in roots if root.is_symlink()]
            if folder == workspace.root or any(map(folder.is_relative_to, writable)):
                self._config_roots[folder] = [root for root in roots if str(root) not in held]
        self._config = {folder: self._read_config(folder) for folder in self._config_roots}
        self._git_controls_roots = [Path(path) for path in git_controls if path not in held]
        self._git_controls = _read_below(self._git_controls_roots)
        found = self._find_repositories(map(Path, repositories))
        self._held = {inode for path, inode in found.items() if str(path) in held}
        self._paths = {inode: path for path, inode in found.items()}
        self._git = {
            path: read_all(files.obeyed_by_git(path))
            for path, inode in found.items()
            if inode not in self._held
        }
        for group in (*self._config.values(), self._git_controls, *self._git.values()):
            for path, entry in group.items():
                if len(entry.content) > files.MAX_FILE_BYTES:
                    raise KodaError(
                        f"{workspace.show(path)} is over {files.MAX_FILE_BYTES >> 20} MiB, too "
                        "large to guard against changes. Move it elsewhere and link to it."
                    )

    def watches(self, path: Path) -> bool:
        roots = (*self._git_controls_roots, *self._git)
        return self.workspace.is_protected(path) or any(map(path.is_relative_to, roots))

    def revert(self) -> Outcome:
        config, unreviewed = [], []
        for folder, before in self._config.items():
            files.unlock(folder)
            changes = self._differences(before, self._read_config(folder))
            if changes and not self._is_trusted(folder):
                unreviewed += self._leave_for_review(folder, changes) if self._background else []
                config += [change for change in changes if change not in unreviewed]
        git = self._differences(self._git_controls, _read_below(self._git_controls_roots))
        git = list(dict.fromkeys([*self._git_changes(), *git]))
        for change in (*config, *git):
            self._put(change.path, change.before)
        return Outcome(config, git, unreviewed)

    def restore(self, changes: list[Change]) -> None:
        for change in changes:
            self._put(change.path, change.after)

    def diff(self, changes: list[Change]) -> str | None:
        """None if it is too long to be read, and therefore too long to be approved."""

        def text(entry: FileState | None) -> bytes | None:
            return f"({stat.filemode(entry.mode)})\n".encode() + entry.content if entry else None

        sides = [side for change in changes for side in (change.before, change.after) if side]
        if sum(len(side.content) for side in sides) > MAX_DIFF_BYTES:
            return None
        show = self.workspace.show
        return "".join(diffs.unified(show(c.path), text(c.before), text(c.after)) for c in changes)

    def _differences(self, before: Files, after: Files) -> list[Change]:
        changes = (
            Change(path, self.accepted.get(path, before.get(path)), after.get(path))
            for path in sorted({*before, *after})
        )
        return [change for change in changes if change.before != change.after]

    # koda's configuration

    def _read_config(self, folder: Path) -> Files:
        roots, toml = self._config_roots[folder], folder / "koda.toml"
        found = read_all(leaf for root in roots for leaf in leaves(root))
        return found | read_all([toml] if toml in roots else [])  # It may have become a folder.

    def _is_trusted(self, folder: Path) -> bool:
        """Trusted settings are the user's or koda's own, such as a grant added meanwhile."""
        with suppress(KodaError, OSError):
            return trust.is_trusted(trust.read_project(folder), self.workspace)
        return False

    def _leave_for_review(self, folder: Path, changes: list[Change]) -> list[Change]:
        """Beside a job, a new file is likely the user's. It stays, but --trust won't cover it."""
        new = [c for c in changes if not c.before and c.after and stat.S_ISREG(c.after.mode)]
        with suppress(OSError):
            if new:
                trust.require_review(folder)
                return new
        return []

    # git

    def _find_repositories(self, known: Iterable[Path]) -> dict[Path, int]:
        found, paths = {}, [self.workspace.root / ".git", *known]
        for root in self._writable:
            with suppress(KodaError):  # The command made the tree too large to search.
                paths += map(Path, index_of(root).current().repositories)
        for path in paths:
            with suppress(OSError):
                if path.parent.resolve() == path.parent:
                    found[path] = path.lstat().st_ino
        return found

    def _git_changes(self) -> Iterator[Change]:
        found = self._find_repositories(self._paths.values())
        for path, inode in found.items():
            if inode in self._held:
                continue
            was = path if path in self._git else self._paths.get(inode, path)  # It may have moved.
            before = {path / p.relative_to(was): e for p, e in self._git.get(was, {}).items()}
            is_kept = True
            for change in self._differences(before, read_all(files.obeyed_by_git(path))):
                parent = change.path.parent
                went_whole = parent.name != "hooks" and not os.path.lexists(parent)
                if not (went_whole or self._is_harmless(change, found)):
                    is_kept = False
                    yield change
            if is_kept and path not in self._git:
                yield from self._hooks_of_a_new_tree(path)

    def _is_harmless(self, change: Change, repositories: Iterable[Path]) -> bool:
        """Whether the change can't make git run a program."""
        path, old, new = change.path, change.before, change.after
        if new is None:
            return path.name == "git-rebase-todo"
        if not all(stat.S_ISREG(side.mode) for side in (old, new) if side):
            return False
        if path.name in ("config", "config.worktree") and "hooks" not in path.parts[-2:]:
            writable = [str(self.workspace.top), *self._writable, *own_folders()]
            return is_harmless(old.content if old else b"", new.content, path.parent, writable)

        # A worktree or a submodule names a git folder, which must be one that is guarded here.
        # No link may lie on the way, since a later command could point it elsewhere.
        forms = {".git": rb"gitdir: (\S[^\r\n\0]*(?<=\S))\n", "commondir": rb"(\.\./\.\.)\n"}
        if path.name not in forms or not (named := re.fullmatch(forms[path.name], new.content)):
            return False
        target, links = trace(os.path.join(path.parent, os.fsdecode(named[1])))
        if links or re.search(rb"[^./]/+\.\.", named[1]):
            return False
        holders = [git for git in repositories if Path(target).is_relative_to(git)]
        guarded = (folder for git in holders for folder in files.git_folders(git))
        return files.is_folder(Path(target)) and Path(target) in guarded

    def _hooks_of_a_new_tree(self, git: Path) -> Iterator[Change]:
        """A relative core.hooksPath names a folder in each working tree, so a new tree has one.

        Its hooks stay only if they are the same as those that the workspace had.
        """
        users = config_files.with_includes(config_files.user_files())
        new, main = Repository(str(git)), Repository(f"{self.workspace.top}/.git")
        roots = [
            Path(p) for p in main.control_files(users) if Path(p) not in self._git_controls_roots
        ]
        known = _read_below(roots) | self._git_controls
        for root in map(Path, new.control_files(users, resolve=False)):
            if root.is_relative_to(new.top) and not root.is_relative_to(git):
                for path, entry in _read_below([root]).items():
                    twin = path.is_relative_to(new.top) and known.get(
                        main.top / path.relative_to(new.top)
                    )
                    if not (twin and twin.content == entry.content and stat.S_ISREG(entry.mode)):
                        yield Change(path, None, entry)

    # Putting files back

    def _put(self, path: Path, entry: FileState | None) -> None:
        with suppress(OSError):
            if path.parent.resolve() != path.parent:  # Never write through a link that it planted.
                return
            if path.parent.is_dir() and not os.access(path.parent, os.W_OK):
                path.parent.chmod(path.parent.stat().st_mode | stat.S_IRWXU)
            if os.path.lexists(path):
                self._set_aside(path)
            if entry:
                files.write_entry(path, entry)
                return
            for folder in (f / ".koda" for f, before in self._config.items() if not before):
                for above in (above for above in path.parents if above.is_relative_to(folder)):
                    above.rmdir()

    def _set_aside(self, path: Path) -> None:
        try:
            if self._aside is None:
                shelf = dirs.private(dirs.private(dirs.state_dir()) / "reverted")
                self._aside = Path(tempfile.mkdtemp(prefix=time.strftime("%F-%H%M%S-"), dir=shelf))
            shutil.move(path, Path(tempfile.mkdtemp(dir=self._aside)) / path.name)
        except OSError:  # It must not stay in force just because no copy can be kept.
            shutil.rmtree(path) if files.is_folder(path) else path.unlink()


def _read_below(roots: Iterable[Path]) -> Files:
    return read_all(leaf for root in roots for leaf in leaves(files.or_link_above(root)))
