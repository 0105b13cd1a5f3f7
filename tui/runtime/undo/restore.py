"""Puts stored states back. It removes only what it is told to, and never follows a link."""

import errno
import os
import stat
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from tui.runtime.protocol.results import FileChange
from tui.runtime.undo.checkpoint_store import CheckpointStore
from tui.runtime.undo.scan import save_path
from tui.runtime.undo.states import State
from tui.runtime.util import nofollow
from tui.runtime.util.errors import KodaError

NOT_EMPTY = "it holds files that undo does not cover"


def restore(store: CheckpointStore, root: Path, changes: Sequence[FileChange]) -> dict[str, str]:
    """Take each path from `before` to `after`. Returns, by path, why any could not be."""
    faults: dict[str, str] = {}

    def each(order: Sequence[FileChange], step: Callable[[Path, State, State], None]) -> None:
        for change in order:
            try:
                if change.path not in faults:
                    step(root / change.path, State.parse(change.before), State.parse(change.after))
            except (OSError, KodaError) as error:
                faults[change.path] = getattr(error, "strerror", None) or str(error)

    def clear(path: Path, now: State, wanted: State) -> None:
        if not now.kind or now.kind == wanted.kind != "link":
            return
        if wanted.digest:
            store.get(wanted.digest)  # nothing is removed for a copy that turns out to be lost
        with nofollow.entered(path.parent) as folder:
            try:
                (os.rmdir if now.kind == "folder" else os.unlink)(path.name, dir_fd=folder)
            except OSError as error:
                if error.errno != errno.ENOTEMPTY:
                    raise
                _set_mode(path, now.mode)
                raise KodaError(NOT_EMPTY) from None

    def create(path: Path, now: State, wanted: State) -> None:
        if wanted.kind == "file":
            if (now.kind, now.digest) != ("file", wanted.digest):
                nofollow.replace(path, store.get(wanted.digest), new_mode=0o600)
            _set_mode(path, wanted.mode)
        elif wanted.kind == "link":
            with nofollow.entered(path.parent, create=True) as folder:
                os.symlink(os.fsdecode(store.get(wanted.digest)), path.name, dir_fd=folder)
        elif wanted.kind == "folder" != now.kind:
            with nofollow.entered(path.parent, create=True) as folder:
                os.mkdir(path.name, 0o700, dir_fd=folder)

    parents_first = sorted(
        [*changes, *_read_only_parents(store, root, changes)], key=lambda change: change.path
    )
    each(parents_first, _unlock_folder)
    each(parents_first[::-1], clear)
    each(parents_first, create)
    each(parents_first[::-1], _finish_folder)
    return faults


def _read_only_parents(
    store: CheckpointStore, root: Path, changes: Sequence[FileChange]
) -> Iterator[FileChange]:
    """They stay as they are, but must be unlocked meanwhile."""
    paths = {change.path for change in changes}
    for parent in {path.rpartition("/")[0] for path in paths} - paths:
        state = State.parse(save_path(store, root, parent))
        if state.kind == "folder" and not state.mode & stat.S_IWUSR:
            yield FileChange(parent, str(state), str(state))


def _set_mode(path: Path, mode: int) -> None:
    with nofollow.opened(path) as descriptor:
        os.fchmod(descriptor, mode)


def _unlock_folder(path: Path, now: State, _: State) -> None:
    if now.kind == "folder":
        with suppress(PermissionError):
            _set_mode(path, now.mode | stat.S_IRWXU)


def _finish_folder(path: Path, _: State, wanted: State) -> None:
    if wanted.kind == "folder":
        _set_mode(path, wanted.mode)
