"""Puts stored states back. It removes only what it is told to, and never follows a link."""

import errno
import os
import stat
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from tui.runtime.protocol.results import FileChange
from tui.runtime.undo import disk
from tui.runtime.undo.checkpoint_store import CheckpointStore
from tui.runtime.undo.states import State
from tui.runtime.util import nofollow
from tui.runtime.util.errors import KodaError

_PROGRESS_EVERY = 500  # files
# A rename over a file makes ext4 write the new one to disk at once, which is ten times slower. So
# above this many files the old one is removed first, as git does, and the journal covers the gap.
MAX_REPLACED_ATOMICALLY = 100


class NotEmpty(KodaError):
    def __init__(self) -> None:
        super().__init__("it holds files that undo does not cover")


def why(fault: Exception) -> str:
    return getattr(fault, "strerror", None) or str(fault)


class _Step(NamedTuple):
    path: str
    now: State
    wanted: State

    @property
    def needs_clearing(self) -> bool:
        """A rename can replace a file or a link in one step, but not a folder, nor by a folder."""
        kinds = self.now.kind, self.wanted.kind
        return bool(self.now.kind) and (not self.wanted.kind or kinds.count("folder") == 1)


class Restorer:
    """Blocking. Each file is written under the name `draft` in its folder, and then renamed."""

    def __init__(self, store: CheckpointStore, root: Path, draft: str) -> None:
        self._store, self._root, self._draft = store, root, draft
        self._stamps: dict[str, tuple[int, ...]] = {}
        self._faults: dict[str, Exception] = {}
        self._is_bulk = False
        self._owner = os.geteuid(), os.getegid()

    def restore(
        self,
        changes: Sequence[FileChange],
        stamps: Mapping[str, tuple[int, ...]],
        progress: Callable[[float], None] = lambda _: None,
    ) -> dict[str, Exception]:
        """Takes each path from `before` to `after`, and returns why any could not be.

        A file that no longer has its stamp has been saved since it was stored, and is left alone.
        """
        self._stamps, self._faults = dict(stamps), {}
        self._is_bulk = len(changes) > MAX_REPLACED_ATOMICALLY
        ordered = sorted(changes, key=lambda change: disk.by_folder(change.path))
        steps = [_Step(c.path, State.parse(c.before), State.parse(c.after)) for c in ordered]
        passes = (
            (self._unlock, [step for step in steps if step.now.kind == "folder"]),
            (self._clear, [step for step in reversed(steps) if step.needs_clearing]),
            (self._create, [step for step in steps if step.wanted.kind]),
            (self._lock, [step for step in reversed(steps) if step.wanted.kind == "folder"]),
        )
        done, total = 0, sum(len(chosen) for _, chosen in passes)
        for act, chosen in passes:
            with disk.Folders(self._root) as folders:
                for step in chosen:
                    if not (done := done + 1) % _PROGRESS_EVERY:
                        progress(done / total)
                    try:
                        if step.path not in self._faults:
                            act(step, *folders.holding(step.path, create=act == self._create))
                    except (OSError, KodaError) as error:
                        self._faults[step.path] = error
        return self._faults

    def remove_drafts(self, paths: Iterable[str]) -> None:
        with disk.Folders(self._root) as folders:
            for path in {path.rpartition("/")[:2]: path for path in paths}.values():
                with suppress(OSError):
                    os.unlink(self._draft, dir_fd=folders.holding(path)[0])

    def _unlock(self, step: _Step, folder: int, name: str) -> None:
        if ~step.now.mode & stat.S_IRWXU:
            with suppress(PermissionError):
                _set_mode(folder, name, step.now.mode | stat.S_IRWXU)

    def _clear(self, step: _Step, folder: int, name: str) -> None:
        if step.wanted.digest:
            self._store.get(step.wanted.digest)  # nothing is removed for a copy that is lost
        if step.now.kind != "folder":
            self._unchanged(step.path, folder, name)
            os.unlink(name, dir_fd=folder)
        else:
            try:
                os.rmdir(name, dir_fd=folder)
            except OSError as error:
                if error.errno != errno.ENOTEMPTY:
                    raise
                _set_mode(folder, name, step.now.mode)
                raise NotEmpty from None
        self._stamps.pop(step.path, None)

    def _create(self, step: _Step, folder: int, name: str) -> None:
        now, wanted = step.now, step.wanted
        if wanted.kind == "folder":
            if now.kind != "folder":
                os.mkdir(name, 0o700, dir_fd=folder)
        elif (now.kind, now.digest) == ("file", wanted.digest) and wanted.kind == "file":
            _set_mode(folder, name, wanted.mode)
        else:
            try:
                self._write_draft(folder, wanted)
                old = self._unchanged(step.path, folder, name)
                if old and (old.st_uid, old.st_gid) != self._owner:
                    self._keep_owner(folder, old)
                if old and self._is_bulk:
                    os.unlink(name, dir_fd=folder)
                os.rename(self._draft, name, src_dir_fd=folder, dst_dir_fd=folder)
            except BaseException:
                with suppress(OSError):
                    os.unlink(self._draft, dir_fd=folder)
                raise

    def _lock(self, step: _Step, folder: int, name: str) -> None:
        _set_mode(folder, name, step.wanted.mode)

    def _write_draft(self, folder: int, wanted: State) -> None:
        if wanted.kind == "link":
            return os.symlink(self._store.get(wanted.digest), self._draft, dir_fd=folder)
        file = os.open(self._draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600, dir_fd=folder)
        try:
            for chunk in self._store.chunks(wanted.digest):
                while chunk:
                    chunk = chunk[os.write(file, chunk) :]
            return os.fchmod(file, wanted.mode)
        finally:
            os.close(file)

    def _keep_owner(self, folder: int, old: os.stat_result) -> None:
        """Only root can give a file away, but anyone can keep a group that they belong to."""
        owner = -1 if self._owner[0] else old.st_uid
        with suppress(OSError):
            os.chown(self._draft, owner, old.st_gid, dir_fd=folder, follow_symlinks=False)

    def _unchanged(self, path: str, folder: int, name: str) -> os.stat_result | None:
        try:
            info = os.lstat(name, dir_fd=folder)
        except FileNotFoundError:
            return None
        if disk.content_stamp(info) != self._stamps.get(path):
            raise KodaError("it was saved again just now")
        return info


def _set_mode(folder: int, name: str, mode: int) -> None:
    try:
        descriptor = nofollow.open_in(folder, name)
    except PermissionError:  # its owner can change the mode of what they can't open
        with suppress(NotImplementedError, ValueError):
            return os.chmod(name, mode, dir_fd=folder, follow_symlinks=False)
        raise
    try:
        return os.fchmod(descriptor, mode)
    finally:
        os.close(descriptor)
