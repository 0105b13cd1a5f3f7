"""Which turn changed what, and what has been undone, worked out from a session's events."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, cast

from tui.runtime.protocol.events import (
    CheckpointTaken,
    Event,
    FilesChanged,
    FilesRestored,
    PromptSubmitted,
    RestoreStarted,
)
from tui.runtime.protocol.results import FileChange, Uncovered
from tui.runtime.storage import session_file
from tui.runtime.undo.states import REASONS, may_have_lost_files

BACKGROUND = "background-"  # starts the call id of an interval in which a job ran
# The first format's exact words for the reasons that decide anything, whatever REASONS says now.
_FIRST_REASONS = {"a large ignored folder": "bulky", "past the size limit for a workspace": "limit"}
_FIRST_FORMAT = re.compile(r"(.*) was (created|changed|deleted) \((.*)\)")


@dataclass(eq=False)
class Undone:
    """One entry of the redo stack."""

    turns: tuple[int, ...]
    changes: tuple[FileChange, ...]
    time: float
    left: tuple[str, ...] = ()


@dataclass(eq=False)
class Call:
    turn: int
    group: int  # what one undo reverses: a turn, or -n for the user's nth own step
    taken: CheckpointTaken
    changed: FilesChanged | None = None  # stays None if koda was killed during the call
    undone_by: Undone | None = None

    @property
    def is_background(self) -> bool:
        return self.taken.call_id.startswith(BACKGROUND)

    @property
    def is_command(self) -> bool:
        """Whether its checkpoint is of a whole tree, and so also caught what others saved."""
        return self.taken.checkpoint.startswith(("folder:", "top:"))


class TurnChanges:
    def __init__(self) -> None:
        self.calls: list[Call] = []
        self.undos: list[Undone] = []  # those that have not been redone, the latest last
        self.restores: list[tuple[float, FilesRestored]] = []  # each with its time
        self.open_entry: RestoreStarted | None = None  # in progress, or cut short by a kill
        self.stuck: set[str] = set()  # what undos since the last change could not finish
        self.turn = 0
        self._open: dict[str, Call] = {}
        self._own_steps = 0
        self._unfinished: Undone | None = None  # the next undo continues it

    @classmethod
    def saved_in(cls, session: Path) -> "TurnChanges":
        history = cls()
        kinds = (CheckpointTaken, FilesChanged, RestoreStarted, FilesRestored, PromptSubmitted)
        for event in session_file.events_in(session, *kinds):
            history.apply(event)
        return history

    def apply(self, event: Event) -> None:
        match event:
            case PromptSubmitted(steering=False):
                self.turn = event.turn
            case CheckpointTaken():
                self._open[event.call_id] = Call(self.turn, self.turn, event)
                self.calls.append(self._open[event.call_id])
            case FilesChanged() if call := self._open.pop(event.call_id, None):
                call.changed = event if event.time else _upgraded(event)
                call.undone_by = None  # A job goes on through an undo.
                if event.changes:
                    self._unfinished, self.stuck = None, set()
            case RestoreStarted():
                self.open_entry = event
            case FilesRestored():
                time, self.open_entry = self.open_entry.time if self.open_entry else 0, None
                self.restores.append((time, event))
                if event.how == "undo":
                    self._undone(event, time)
                elif event.how == "redo":
                    self._redone(event, time)
                elif event.changes:
                    self._add_own_step(event.changes, time)

    def standing(self) -> list[Call]:
        """The calls that changed something, or may have, and have not been undone."""
        return [
            call
            for call in self.calls
            if not call.undone_by
            and (not call.changed or call.changed.changes or call.changed.uncovered)
        ]

    def _undone(self, event: FilesRestored, time: float) -> None:
        self.stuck.update(() if event.finished else event.left)
        if not event.turns and not event.changes:
            return
        entry, paths = self._unfinished, {change.path for change in event.changes}
        goes_on = entry and (not entry.left or not {*paths, *event.left}.isdisjoint(entry.left))
        if entry and goes_on and paths.isdisjoint(change.path for change in entry.changes):
            entry.turns, entry.changes = event.turns, entry.changes + event.changes
        else:
            self.undos.append(entry := Undone(event.turns, event.changes, time))
        entry.left, self._unfinished = event.left, None if event.turns else entry
        for call in self.calls:
            if call.group in event.turns and not call.undone_by:
                call.undone_by = entry

    def _redone(self, event: FilesRestored, time: float) -> None:
        if not self.undos or not (event.finished or event.changes):
            return
        entry, self._unfinished = self.undos.pop(), None
        self.calls.sort(key=lambda call: call.undone_by is entry)  # they are now the latest
        redone = [call for call in self.calls if call.undone_by is entry]
        for call in redone:
            call.undone_by = None

        # What redo overwrote with the user's consent must come back with the next undo.
        expected = {change.path: change.after for change in entry.changes}
        if saves := tuple(c for c in event.changes if c.before != expected.get(c.path, "")):
            # A file that gave way to a folder can't come back while the turn's files are in it.
            is_apart = not redone or any(change.path not in expected for change in saves)
            self._add_own_step(saves, time, None if is_apart else redone[-1].group)

        done = {change.path for change in event.changes}
        rest = (c for c in entry.changes if c.path not in done)
        if not event.finished:
            self._unfinished = Undone((), tuple(rest), entry.time)
            self.undos.append(self._unfinished)
        elif left := set(event.left):  # These stay within reach, but hold up no other redo.
            self.undos.insert(0, Undone((), tuple(c for c in rest if c.path in left), 0))

    def _add_own_step(
        self, changes: tuple[FileChange, ...], time: float, group: int | None = None
    ) -> None:
        self._own_steps += 1
        self._unfinished = None
        taken, changed = CheckpointTaken("", "", time), FilesChanged("", changes, time=time)
        self.calls.append(Call(self.turn, group or -self._own_steps, taken, changed))


def _upgraded(event: FilesChanged) -> FilesChanged:
    """The first session format described what is not covered only in sentences."""
    keys = {words: key for key, words in REASONS.items()} | _FIRST_REASONS
    uncovered = tuple(
        Uncovered(found[1], cast(Any, found[2]), keys.get(found[3], found[3]))
        for found in map(_FIRST_FORMAT.fullmatch, event.uncovered)
        if found
    )
    is_unsafe = any(map(may_have_lost_files, uncovered))
    moved_in = tuple(change.path for change in event.changes if is_unsafe and not change.before)
    return replace(event, not_covered=uncovered, moved_in=moved_in)


def states_in(session: Path) -> Iterator[str]:
    """Every stored state that undo or redo could need in this saved session."""
    history = TurnChanges.saved_in(session)
    recorded = [call.changed.changes for call in history.calls if call.changed]
    for changes in (*recorded, *(event.changes for _, event in history.restores)):
        yield from (state for c in changes for state in (c.before, c.after) if state)
    yield from (call.taken.checkpoint for call in history.calls if not call.changed)
    if history.open_entry:
        yield from (history.open_entry.before, history.open_entry.after)


def runs(changes: Iterable[FileChange]) -> dict[str, list[FileChange]]:
    """Each path's changes, joined. A new run starts where someone else changed it in between."""
    found: dict[str, list[FileChange]] = {}
    seen: set[tuple[str, str | None]] = set()
    for change in changes:
        series = found.setdefault(change.path, [])
        # Checkpoints that overlap in time record the same change twice.
        is_repeat = series and series[-1].after == change.after
        if (is_repeat and (change.path, change.before) in seen) or (
            series and series[-1].after == change.before
        ):
            series[-1] = FileChange(change.path, series[-1].before, change.after)
        else:
            series.append(change)
        seen.add((change.path, change.before))
    return found
