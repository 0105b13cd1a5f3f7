"""Puts stored states back. It removes only what it is told to, and never follows a link."""

import os
import stat
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

from tui.runtime.checkpoints.scan import is_direct
from tui.runtime.checkpoints.states import State
from tui.runtime.checkpoints.store import Store
from tui.runtime.errors import KodaError
from tui.runtime.results import FileChange
from tui.runtime.storage import write_atomically

NOT_EMPTY = "it holds files that undo does not cover"


def restore(store: Store, root: Path, changes: Sequence[FileChange]) -> dict[str, str]:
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
        if wanted.digest and now.kind:
            store.get(wanted.digest)  # nothing is removed for a copy that turns out to be lost
        if now.kind == "folder" and wanted.kind != "folder":
            if any(path.iterdir()):
                path.chmod(now.mode)
                raise KodaError(NOT_EMPTY)
            path.rmdir()
        elif now.kind == "link" or (now.kind == "file" and wanted.kind != "file"):
            path.unlink()

    def create(path: Path, now: State, wanted: State) -> None:
        if not wanted.kind:
            return
        if not is_direct(path) or path.is_symlink():
            raise KodaError("a link is in the way")
        path.parent.mkdir(parents=True, exist_ok=True)
        if wanted.kind == "folder":
            path.mkdir(mode=0o700, exist_ok=True)
        elif wanted.kind == "link":
            path.symlink_to(os.fsdecode(store.get(wanted.digest)))
        else:
            if (now.kind, now.digest) != ("file", wanted.digest):
                write_atomically(path, store.get(wanted.digest), new_mode=0o600)
            path.chmod(wanted.mode)

    parents_first = sorted(changes, key=lambda change: change.path)
    each(parents_first, _open_folder)
    each(parents_first[::-1], clear)
    each(parents_first, create)
    each(parents_first[::-1], _close_folder)
    return faults


def _open_folder(path: Path, now: State, _: State) -> None:
    if now.kind == "folder":
        with suppress(PermissionError):
            path.chmod(now.mode | stat.S_IRWXU)


def _close_folder(path: Path, _: State, wanted: State) -> None:
    if wanted.kind == "folder":
        path.chmod(wanted.mode)
