"""Reverts protected files when a command ends. Baselines are on disk, so a kill skips none.

If koda is killed, the fork server runs this module once the last command has ended.
"""

import pickle
import sys
import threading
import time
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from tui.runtime.sandbox.helper.wire import BASELINE_FILE
from tui.runtime.sandbox.protected import unreported
from tui.runtime.sandbox.protected.baseline import Baseline, Change, Outcome, States
from tui.runtime.sandbox.protected.files import read_entry


class Reverter:
    """Blocking."""

    def __init__(self, scratch: Path) -> None:
        self._scratch = scratch
        self._lock = threading.Lock()
        self._files: dict[Baseline, Path] = {}

    def add(self, baseline: Baseline) -> None:
        with self._lock:
            self._files[baseline] = self._scratch / f"{BASELINE_FILE}{time.time_ns()}"
            self._save(baseline)

    def discard(self, baseline: Baseline) -> None:
        if file := self._files.pop(baseline, None):
            file.unlink(missing_ok=True)

    def revert(self, baseline: Baseline) -> Outcome:
        with self._lock:
            outcome = baseline.revert()
            self.discard(baseline)
            self._settle({change.path: change.before for change in outcome.reverted})
            self._settle({change.path: change.after for change in outcome.unreviewed})
            return outcome

    def restore(self, baseline: Baseline, changes: list[Change]) -> None:
        with self._lock:
            baseline.restore(changes)
            self._settle({change.path: change.after for change in changes})

    def accept_changes(self, paths: Iterable[Path]) -> None:
        with self._lock:
            watched = (p for p in paths if any(each.watches(p) for each in list(self._files)))
            self._settle({path: read_entry(path) for path in watched})

    def _settle(self, states: States) -> None:
        """Updates the other commands' baselines, so that their ends don't revert these files."""
        for baseline in list(self._files) if states else ():
            baseline.accepted |= states
            self._save(baseline)

    def _save(self, baseline: Baseline) -> None:
        # It is not synced, because its only reader would not survive a power cut either.
        with suppress(OSError, KeyError):
            (draft := self._scratch / "draft").write_bytes(pickle.dumps(baseline))
            draft.replace(self._files[baseline])


def _revert_all(scratch: Path) -> None:
    reverter = Reverter(scratch)
    left = [pickle.loads(file.read_bytes()) for file in sorted(scratch.glob(f"{BASELINE_FILE}*"))]
    for baseline in left:
        reverter.add(baseline)
    for baseline in left:
        if reverted := reverter.revert(baseline).reverted:
            unreported.leave(baseline.workspace, (change.path for change in reverted))


if __name__ == "__main__":
    _revert_all(Path(sys.argv[1]))
