"""The protected files as a launch found them, and how to put them back so.

It is for changes that the kernel could not refuse: to an absent `koda.toml` or `.koda`, which no
mount can cover; to a `.git` that an approved git command may write; and to all of them on the
Landlock tier. Nothing is deleted: what is taken back is moved into koda's state folder, since the
user may have written it meanwhile.
"""

import difflib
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

from tui.runtime.sandbox.git.repos import Repository
from tui.runtime.sandbox.view.layout import CONFIG_NAMES
from tui.runtime.sandbox.view.secret_index import index_of
from tui.runtime.util import dirs
from tui.runtime.util.errors import KodaError
from tui.runtime.workspace.workspace import Workspace

MAX_FILE_BYTES = 16 * 2**20
MAX_DIFF_BYTES = 200_000
_STEER_GIT = ("config", "config.worktree", "commondir", "hooks")
_OF_GIT_INIT = (
    rb"\[(core|extensions)\]\n|\t(repositoryformatversion|filemode|bare|logallrefupdates|symlinks"
    rb"|ignorecase|precomposeunicode|objectformat|refstorage) = \w+\n"
)
_OF_FIRST_PUSH = (
    rb'\[(user|(remote|branch) "[\w./-]+")\]\n|\t(name|email|fetch|merge|vscode-merge-base) = '
    rb"[^\\\n]*\n|\tremote = \w+\n|\turl = (https://|ssh://|git@)\w[\w.@:/~-]*\n"
)
_TRACKING = re.compile(
    rb'^\[branch "[\w./-]+"\]\n(\t(remote = origin|(merge|vscode-merge-base) = [\w./-]+)\n)*'
    rb"(?=\[|\Z)",
    re.MULTILINE,
)
_RUNS_A_COMMAND = re.compile(rb"^\s*(x|exec)\s", re.MULTILINE)


@dataclass(frozen=True)
class FileState:
    mode: int
    content: bytes = b""  # a link's target, or a file's bytes up to just past the limit


Files = dict[Path, FileState]
States = dict[Path, FileState | None]


@dataclass(frozen=True)
class Change:
    path: Path
    before: FileState | None
    after: FileState | None


@dataclass(frozen=True)
class Outcome:
    config: list[Change]  # taken back, of koda's configuration
    git: list[Change]  # taken back, unless the user then wants them
    unreviewed: list[Change]  # left in place, to await the user's trust

    @property
    def reverted(self) -> list[Change]:
        return self.config + self.git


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
                return FileState(mode, file.read(MAX_FILE_BYTES + 1))
    return FileState(mode)


def _is_folder(path: Path) -> bool:
    return os.path.isdir(path) and not os.path.islink(path)


def _inside(folder: Path) -> list[Path]:
    with suppress(OSError):
        if not os.access(folder, os.R_OK | os.X_OK):  # git would still run a hook hidden so
            folder.chmod(folder.stat().st_mode | stat.S_IRWXU)
        return list(folder.iterdir())
    return []


def _leaves(path: Path) -> Iterator[Path]:
    ahead = [path]
    while ahead:
        if _is_folder(path := ahead.pop()):
            ahead += _inside(path)
        else:
            yield path


def _or_link_above(path: Path, top: Path) -> Path:
    """The link, if one has taken the place of a folder between the two. A shut one is opened."""
    for above in (above for above in reversed(path.parents) if top in above.parents):
        if os.path.islink(above):
            return above
        if not os.access(above, os.X_OK):
            _inside(above)
    return path


def _steering(git: Path) -> Iterator[Path]:
    """The files that decide what git runs, those of worktrees and submodules included."""
    ahead = [git]
    while ahead:
        if not _is_folder(path := ahead.pop()):
            yield path
            continue
        names = {child.name: child for child in _inside(path)}
        if path != git and not (names.keys() & {"HEAD"} and not _is_folder(names["HEAD"])):
            ahead += names.values()
            continue
        ahead += [names[name] for name in ("worktrees", "modules") if name in names]
        for name in names.keys() & _STEER_GIT:
            yield from (leaf for leaf in _leaves(names[name]) if leaf.suffix != ".sample")
        yield _or_link_above(path / "info/attributes", path)
        todo = read_entry(path / "rebase-merge/git-rebase-todo")
        if todo and _RUNS_A_COMMAND.search(todo.content):  # on the user's `rebase --continue`
            yield _or_link_above(path / "rebase-merge/git-rebase-todo", path)


def _read(paths: Iterable[Path]) -> Files:
    return {path: entry for path in paths if (entry := read_entry(path))}


def _write(path: Path, entry: FileState) -> None:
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


class Baseline:
    """Blocking. Make it just before the launch. It can be pickled."""

    def __init__(
        self,
        workspace: Workspace,
        *,
        writable: Collection[str],
        repositories: Collection[str],
        steering: Collection[str],
        held: Collection[str],
        background: bool,
    ) -> None:
        """`held`: the paths that the kernel keeps read-only, where any change is the user's."""
        self.workspace = workspace
        self.vouched: States = {}  # what the user or koda itself has brought about since
        self._writable = writable
        self._background = background
        self._aside: Path | None = None
        roots = [workspace.root / name for name in CONFIG_NAMES]
        roots += [root.resolve() for root in roots if root.is_symlink()]
        self._config_roots = [root for root in roots if str(root) not in held]
        self._config = self._read_config()
        self._steering_roots = [Path(path) for path in steering if path not in held]
        self._steering = self._read_steering()
        found = self._find_repositories(map(Path, repositories))
        self._held = {inode for path, inode in found.items() if str(path) in held}
        self._paths = {inode: path for path, inode in found.items()}
        self._git = {
            p: _read(_steering(p)) for p, inode in found.items() if inode not in self._held
        }
        for files in (self._config, self._steering, *self._git.values()):
            for path, entry in files.items():
                if len(entry.content) > MAX_FILE_BYTES:
                    raise KodaError(
                        f"{workspace.show(path)} is over {MAX_FILE_BYTES >> 20} MiB, too large "
                        "to guard against changes. Move it elsewhere and link to it."
                    )

    def watches(self, path: Path) -> bool:
        roots = (*self._steering_roots, *self._git)
        return self.workspace.is_protected(path) or any(map(path.is_relative_to, roots))

    def revert(self) -> Outcome:
        _inside(self.workspace.root)  # opens it again, should the command have shut it
        config = self._differences(self._config, self._read_config())
        if config and self._is_trusted():
            config = []
        unreviewed = self._leave_for_review(config) if self._background else []
        config = [change for change in config if change not in unreviewed]
        git = self._differences(self._steering, self._read_steering())
        git = list(dict.fromkeys([*self._git_changes(), *git]))
        for change in (*config, *git):
            self._put(change.path, change.before)
        return Outcome(config, git, unreviewed)

    def restore(self, changes: list[Change]) -> None:
        for change in changes:
            self._put(change.path, change.after)

    def diff(self, changes: list[Change]) -> str | None:
        """None if it is too long to be read, and so to be accepted."""

        def lines(entry: FileState | None) -> list[str]:
            text = entry.content.decode(errors="replace") if entry else ""
            return [f"({stat.filemode(entry.mode)})", *text.split("\n")] if entry else []

        sides = [side for change in changes for side in (change.before, change.after) if side]
        if sum(len(side.content) for side in sides) > MAX_DIFF_BYTES:
            return None
        parts: list[str] = []
        for change in changes:
            name = self.workspace.show(change.path)
            parts += difflib.unified_diff(
                lines(change.before), lines(change.after), f"a/{name}", f"b/{name}", lineterm=""
            )
        return "\n".join(parts) + "\n"

    def _differences(self, before: Files, after: Files) -> list[Change]:
        changes = (
            Change(path, self.vouched.get(path, before.get(path)), after.get(path))
            for path in sorted({*before, *after})
        )
        return [change for change in changes if change.before != change.after]

    def _is_trusted(self) -> bool:
        """So it is koda's own edit, such as a grant that was added while the command ran."""
        from tui.runtime.config import trust

        with suppress(KodaError, OSError):
            return trust.is_trusted(trust.read_project(self.workspace.root))
        return False

    def _leave_for_review(self, changes: list[Change]) -> list[Change]:
        """Beside a job, a new file is likely the user's. It stays, but --trust won't cover it."""
        from tui.runtime.config import trust

        new = [c for c in changes if not c.before and c.after and stat.S_ISREG(c.after.mode)]
        with suppress(OSError):
            if new:
                trust.require_review(self.workspace.root)
                return new
        return []

    def _read_config(self) -> Files:
        files = _read(leaf for root in self._config_roots for leaf in _leaves(root))
        toml = self.workspace.root / "koda.toml"
        return files | _read([toml] if toml in self._config_roots else [])

    def _read_steering(self) -> Files:
        roots = (_or_link_above(root, Path("/")) for root in self._steering_roots)
        return _read(leaf for root in roots for leaf in _leaves(root))

    def _find_repositories(self, known: Iterable[Path]) -> dict[Path, int]:
        found, paths = {}, [self.workspace.root / ".git", *known]
        for root in self._writable:
            with suppress(KodaError):  # the command made the tree too large to search
                paths += map(Path, index_of(root).current().repositories)
        for path in paths:
            with suppress(OSError):
                if path.parent.resolve() == path.parent:
                    found[path] = path.lstat().st_ino
        return found

    def _git_changes(self) -> Iterator[Change]:
        for path, inode in self._find_repositories(self._paths.values()).items():
            if inode in self._held:
                continue
            was = path if path in self._git else self._paths.get(inode, path)  # it may have moved
            before = {path / p.relative_to(was): e for p, e in self._git.get(was, {}).items()}
            for change in self._differences(before, _read(_steering(path))):
                parent = change.path.parent
                went_whole = parent.name != "hooks" and not os.path.lexists(parent)
                if not (went_whole or self._is_routine(change)):
                    yield change

    def _is_routine(self, change: Change) -> bool:
        """Whether it can run nothing. Beside a job, the user's everyday work counts too."""
        old, new = change.before, change.after
        if change.path.name == "git-rebase-todo":
            return new is None
        if not (new and stat.S_ISREG(new.mode)):
            return False
        if change.path.name == ".git" and old is None and self._background:
            # A new worktree or submodule. No link is followed: the job could turn it later.
            named = os.fsdecode(new.content).removeprefix("gitdir: ").removesuffix("\n")
            own = Path(os.path.normpath(change.path.parent / named))
            is_plain = own == Repository(str(change.path)).own and not re.search(
                r"[^./]/\.\.", named
            )
            held = (self._paths[inode] for inode in self._held)
            return is_plain and own.is_dir() and any(map(own.is_relative_to, held))
        if change.path.name != "config":
            return False
        if old is None:
            line = _OF_GIT_INIT + (b"|" + _OF_FIRST_PUSH if self._background else b"")
            return bool(re.fullmatch(b"(%b)*" % line, new.content))
        untracked = {_TRACKING.sub(b"", side.content) for side in (old, new)}
        return self._background and len(untracked) == 1

    def _put(self, path: Path, entry: FileState | None) -> None:
        with suppress(OSError):
            if path.parent.resolve() != path.parent:  # never through a link that it planted
                return
            if path.parent.is_dir() and not os.access(path.parent, os.W_OK):
                path.parent.chmod(path.parent.stat().st_mode | stat.S_IRWXU)
            if os.path.lexists(path):
                self._set_aside(path)
            if entry:
                _write(path, entry)
            elif path.is_relative_to(folder := self.workspace.root / ".koda") and not self._config:
                for above in (above for above in path.parents if above.is_relative_to(folder)):
                    above.rmdir()

    def _set_aside(self, path: Path) -> None:
        try:
            if self._aside is None:
                shelf = dirs.private(dirs.private(dirs.state_dir()) / "reverted")
                self._aside = Path(tempfile.mkdtemp(prefix=time.strftime("%F-%H%M%S-"), dir=shelf))
            shutil.move(path, Path(tempfile.mkdtemp(dir=self._aside)) / path.name)
        except OSError:  # it must go all the same
            shutil.rmtree(path) if _is_folder(path) else path.unlink()
