"""Which turn changed what, folded from a session's events."""

from collections.abc import Iterable, Iterator
from pathlib import Path

from tui.runtime.protocol.events import (
    CheckpointTaken,
    Event,
    FilesChanged,
    FilesRestored,
    PromptSubmitted,
)
from tui.runtime.protocol.results import FileChange
from tui.runtime.storage import session_file

BACKGROUND = "background-"  # starts the call id of a stretch of time in which a job ran


class Call:
    def __init__(self, turn: int, taken: CheckpointTaken) -> None:
        self.turn, self.id, self.checkpoint = turn, taken.call_id, taken.checkpoint
        self.is_background = self.id.startswith(BACKGROUND)
        self.changed: FilesChanged | None = None  # stays None if koda was killed during the call
        self.undone_by: FilesRestored | None = None


class TurnChanges:
    def __init__(self) -> None:
        self.calls: list[Call] = []
        self._turn = 0
        self._open: dict[str, Call] = {}
        self._undos: list[FilesRestored] = []

    def apply(self, event: Event) -> None:
        match event:
            case PromptSubmitted(steering=False):
                self._turn = event.turn
            case CheckpointTaken():
                self._open[event.call_id] = Call(self._turn, event)
                self.calls.append(self._open[event.call_id])
            case FilesChanged() if call := self._open.pop(event.call_id, None):
                call.changed, call.undone_by = event, None  # a job goes on through an undo
            case FilesRestored(how="undo"):
                self._undos.append(event)
                for call in self.calls:
                    if call.turn in event.turns and not call.undone_by:
                        call.undone_by = event
            case FilesRestored(how="redo") if self._undos:
                undo = self._undos.pop()
                self.calls.sort(key=lambda call: call.undone_by is undo)  # they are now the latest
                for call in self.calls:
                    if call.undone_by is undo:
                        call.undone_by = None

    @property
    def last_undo(self) -> FilesRestored | None:
        """The latest that has not been redone."""
        return self._undos[-1] if self._undos else None

    def standing(self) -> list[Call]:
        """The calls that changed something, or may have, and have not been undone."""
        return [
            call
            for call in self.calls
            if not call.undone_by
            and (not call.changed or call.changed.changes or call.changed.uncovered)
        ]


def states_in(session: Path) -> Iterator[str]:
    """Every stored state that undo or redo could need in this saved session."""
    history = TurnChanges()
    for event in session_file.events_in(session, CheckpointTaken, FilesChanged, FilesRestored):
        history.apply(event)
        if isinstance(event, FilesChanged | FilesRestored):
            yield from (s for c in event.changes for s in (c.before, c.after) if s)
    yield from (call.checkpoint for call in history.calls if not call.changed)


def runs(changes: Iterable[FileChange]) -> dict[str, list[FileChange]]:
    """Each path's changes, joined. A new run starts where someone else changed it in between."""
    found: dict[str, list[FileChange]] = {}
    for change in changes:
        series = found.setdefault(change.path, [])
        if series and series[-1].after in (change.before, change.after):
            series[-1] = FileChange(change.path, series[-1].before, change.after)
        else:
            series.append(change)
    return found
