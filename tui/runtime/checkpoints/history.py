"""Which turn changed what, folded from a session's events."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from tui.runtime import sessions
from tui.runtime.events import (
    CheckpointTaken,
    Event,
    FilesChanged,
    FilesRestored,
    PromptSubmitted,
)
from tui.runtime.results import FileChange


@dataclass
class Call:
    turn: int
    checkpoint: str
    changed: FilesChanged | None = None  # stays None if koda was killed during the call


@dataclass
class History:
    turn: int = 0
    calls: list[Call] = field(default_factory=list)
    undone: set[int] = field(default_factory=set)
    redoable: list[FilesRestored] = field(default_factory=list)
    unwatched: list[str] = field(default_factory=list)  # what went on outside any checkpoint
    _open: dict[str, Call] = field(default_factory=dict)

    def apply(self, event: Event) -> None:
        match event:
            case PromptSubmitted(steering=False):
                self.turn = event.turn
            case CheckpointTaken():
                self._open[event.call_id] = Call(self.turn, event.checkpoint)
                self.calls.append(self._open[event.call_id])
            case FilesChanged() if call := self._open.pop(event.call_id, None):
                call.changed = event
                if event.changes:
                    self.redoable.clear()
                if event.changes and call.turn in self.undone:  # a tool tried after an undo
                    self.calls = [c for c in self.calls if c is call or c.turn != call.turn]
                    self.undone.remove(call.turn)
            case FilesChanged():
                self.unwatched += event.uncovered
            case FilesRestored(how="undo"):
                self.undone.update(event.turns)
                self.redoable.append(event)
            case FilesRestored(how="redo"):
                self.undone.difference_update(event.turns)
                del self.redoable[-1:]

    def standing(self) -> list[Call]:
        """The calls that changed something, or may have, and have not been undone."""
        return [
            call
            for call in self.calls
            if call.turn not in self.undone
            and (not call.changed or call.changed.changes or call.changed.uncovered)
        ]


def states_in(session: Path) -> Iterator[str]:
    """Every stored state that undo or redo could need in this saved session."""
    history = History()
    with session.open("rb") as lines:
        for line in lines:
            wanted = line.startswith((b'{"type":"Checkpoint', b'{"type":"Files'))
            if wanted and (event := sessions.decode(line)):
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
