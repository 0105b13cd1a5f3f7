"""What the workspace's other sessions have changed, read from their files. All of it blocks."""

import fcntl
import math
from collections.abc import Container, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from tui.runtime.protocol.results import FileChange
from tui.runtime.storage import session_file
from tui.runtime.undo.turns import Call, TurnChanges, runs
from tui.runtime.util.errors import KodaError
from tui.runtime.workspace.workspace import Workspace


def _newest_first(workspace: Workspace) -> list[tuple[float, Path]]:
    found = []
    for path in session_file.folder_of(workspace).glob("[!.]*.jsonl"):
        with suppress(OSError):
            found.append((path.stat().st_mtime, path))
    return sorted(found, reverse=True)


def _read(path: Path) -> TurnChanges:
    with suppress(OSError, KodaError):
        return TurnChanges.saved_in(path)
    return TurnChanges()


def _is_open(path: Path) -> bool:
    try:
        with path.open("rb") as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except OSError as error:
        return isinstance(error, BlockingIOError)
    return False


def latest(
    workspace: Workspace,
    *,
    redo: bool = False,
    besides: Iterable[Call] = (),
    skipped: Container[str] = (),
) -> str | None:
    """The id of the session that has the latest change to undo, or the latest undo to redo."""
    known, best, best_time = {call.taken for call in besides}, None, -1.0
    for modified, path in _newest_first(workspace):
        if modified < best_time:
            break
        history = _read(path)
        if path.stem in skipped:
            continue
        if history.open_entry:
            times = [history.open_entry.time]
        elif redo:
            times = [entry.time for entry in history.undos[-1:]]
        else:
            # A forked session holds its parent's calls too, and either one may have undone them.
            times = [call.taken.time for call in history.standing() if call.taken not in known]
            known.update(call.taken for call in history.calls)
        if times and (time := max(times) or modified) > best_time:  # older sessions have no times
            best, best_time = path.stem, time
    return best


@dataclass
class Overlap:
    """What other sessions did while one of this session's commands ran."""

    written: list[FileChange] = field(default_factory=list)  # certainly theirs
    shared: set[str] = field(default_factory=set)  # paths that may be theirs
    running: list[Call] = field(default_factory=list)  # their commands that have yet to end

    def without_theirs(self, changes: Iterable[FileChange]) -> list[FileChange]:
        theirs = {run for series in runs(self.written).values() for run in series}
        return [change for change in changes if change not in theirs] if theirs else [*changes]


def overlaps(workspace: Workspace, own: TurnChanges, calls: Iterable[Call]) -> dict[Call, Overlap]:
    found = {call: Overlap() for call in calls}
    if not (commands := [call for call in found if call.is_command and call.taken.time]):
        return found
    earliest, known = min(call.taken.time for call in commands), {c.taken for c in own.calls}
    for modified, path in _newest_first(workspace):
        is_open = _is_open(path)
        if modified < earliest - 2 and not is_open:  # some filesystems round times down
            continue
        history = _read(path)
        others = [call for call in history.calls if call.taken not in known]
        for call in commands:
            overlap = found[call]
            start, end = call.taken.time, call.changed.time if call.changed else math.inf
            for other in _between(others, start, end, is_open):
                if not other.changed:
                    overlap.running.append(other)
                elif other.taken.call_id:  # the user's own steps are among the restores
                    overlap.shared.update(change.path for change in other.changed.changes)
                    overlap.written += () if other.is_command else other.changed.changes
            for time, event in history.restores:
                if start <= time <= end and (time, event) not in own.restores:
                    overlap.shared.update(change.path for change in event.changes)
                    overlap.written += event.changes
    return found


def _between(calls: list[Call], start: float, end: float, is_open: bool) -> Iterator[Call]:
    """A background job is left out: it runs beside everything, so it is no evidence."""
    for call in calls:
        ended = call.changed.time if call.changed else math.inf if is_open else 0
        if not call.is_background and call.taken.time <= end and start <= ended:
            yield call
