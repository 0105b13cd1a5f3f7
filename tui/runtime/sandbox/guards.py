"""The guards of the running launches, kept on disk so that killing koda skips none of them.

If koda is killed, the fork server runs this module once the last command has ended.
"""

import os
import pickle
import sys
import threading
import time
from collections.abc import Iterable
from contextlib import closing, suppress
from pathlib import Path

from tui.runtime import places
from tui.runtime.sandbox.guard import Change, FindRepositories, Guard, States, read_entry
from tui.runtime.sandbox.helper.wire import GUARD_FILE
from tui.runtime.sandbox.survey import Survey
from tui.runtime.workspace import Workspace, shorten_home


class Guards:
    """Blocking."""

    def __init__(self, scratch: Path, find: FindRepositories) -> None:
        self._scratch = scratch
        self._find = find
        self._lock = threading.Lock()
        self._files: dict[Guard, Path] = {}

    def add(self, guard: Guard) -> None:
        with self._lock:
            self._files[guard] = self._scratch / f"{GUARD_FILE}{time.time_ns()}"
            self._save(guard)

    def discard(self, guard: Guard) -> None:
        if file := self._files.pop(guard, None):
            file.unlink(missing_ok=True)

    def revert(self, guard: Guard) -> tuple[list[Change], list[Change]]:
        with self._lock:
            config, git = guard.revert(self._find)
            self.discard(guard)
            self._settle({change.path: change.before for change in (*config, *git)})
            return config, git

    def restore(self, guard: Guard, changes: list[Change]) -> None:
        with self._lock:
            guard.restore(changes)
            self._settle({change.path: change.after for change in changes})

    def vouch(self, paths: Iterable[Path]) -> None:
        with self._lock:
            watched = (p for p in paths if any(guard.watches(p) for guard in list(self._files)))
            self._settle({path: read_entry(path) for path in watched})

    def _settle(self, states: States) -> None:
        """So that no other launch's end undoes them."""
        for guard in list(self._files) if states else ():
            guard.vouched |= states
            self._save(guard)

    def _save(self, guard: Guard) -> None:
        # Not synced: its only reader would not survive a power cut either.
        with suppress(OSError, KeyError):
            (draft := self._scratch / "draft").write_bytes(pickle.dumps(guard))
            draft.replace(self._files[guard])


def _word_file(workspace: Workspace) -> Path:
    return places.state_dir() / "reverted" / f"untold-{places.folder_key(workspace.root)}"


def leave_word(workspace: Workspace, changes: list[Change]) -> None:
    """For the next start, as there is no one to tell now."""
    with suppress(OSError):
        places.private(_word_file(workspace).parent)
        with _word_file(workspace).open("ab") as file:
            file.writelines(os.fsencode(workspace.show(c.path)) + b"\0" for c in changes)


def take_word(workspace: Workspace) -> str:
    file = _word_file(workspace)
    with suppress(OSError):
        names = dict.fromkeys(file.read_bytes().decode(errors="replace").split("\0")[:-1])
        file.unlink()
        return (
            f"These protected files changed while an earlier command ran, and were taken back: "
            f"{', '.join(names)}. If the change was yours, it is in {shorten_home(file.parent)}."
        )
    return ""


def _take_back_all(scratch: Path) -> None:
    def find(root: str) -> list[str]:
        with closing(Survey(root, tuple(map(os.path.realpath, places.own_dirs())))) as survey:
            return survey.current().repositories

    guards = Guards(scratch, find)
    left = [pickle.loads(file.read_bytes()) for file in sorted(scratch.glob(f"{GUARD_FILE}*"))]
    for guard in left:
        guards.add(guard)
    for guard in left:
        config, git = guards.revert(guard)
        if config or git:
            leave_word(guard.workspace, config + git)


if __name__ == "__main__":
    _take_back_all(Path(sys.argv[1]))
