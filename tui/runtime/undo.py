"""Covers each call with a checkpoint, and takes turns back."""

from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import asynccontextmanager, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

import anyio

from tui.runtime.checkpoints.compare import Difference, may_have_lost_files
from tui.runtime.checkpoints.history import Call, History, runs
from tui.runtime.checkpoints.keeper import Keeper
from tui.runtime.checkpoints.restore import NOT_EMPTY
from tui.runtime.checkpoints.states import REASONS, State
from tui.runtime.diffs import quoted
from tui.runtime.errors import KodaError
from tui.runtime.events import (
    CheckpointTaken,
    Emit,
    Event,
    FilesChanged,
    FilesRestored,
    Noticed,
    SessionOpened,
)
from tui.runtime.questions import Ask, Choice, Question
from tui.runtime.results import FileChange
from tui.runtime.workspace import Workspace

MAX_NAMED = 8  # paths in one notice
_EDITED = "It has been changed since, and not by the agent."
_CRASHED = "koda stopped during a call, so it can't tell whether this change is the agent's."
_MOVED = "It may have been moved here from a folder that undo does not cover."
_OUT_OF_REACH = (
    "Undo does not reach what commands did to .git, installed packages, caches, large ignored "
    "folders or anything outside the workspace. A file that you saved while one ran counts as "
    "its change; /redo brings that back."
)
_ONE = (Choice("y", "Restore it"), Choice("n", "Leave it as it is"))
_ALL = (Choice("a", "Restore all that remain"), Choice("l", "Leave all that remain"))


@dataclass
class _Plan:
    """Each change goes from the state that koda expects to find to the one that is wanted."""

    turns: tuple[int, ...]
    changes: list[FileChange] = field(default_factory=list)
    doubts: dict[str, str] = field(default_factory=dict)  # by path, why to ask in any case
    uncovered: list[str] = field(default_factory=list)
    ran_commands: bool = False


class Undo:
    def __init__(
        self, workspace: Workspace, emit: Emit, ask: Ask, recording: Path | None = None
    ) -> None:
        """`recording` is a file that koda itself writes while commands run."""
        self._emit, self._ask = emit, ask
        self._keeper = Keeper(workspace, recording)
        self._history = History()
        self._warned: set[str] = set()

    def apply(self, event: Event) -> None:
        if isinstance(event, SessionOpened):
            self._history, self._warned = History(), set()
        else:
            self._history.apply(event)

    async def warm(self) -> None:
        """Store the workspace ahead of the first command, which reports any fault itself."""
        with suppress(KodaError):
            await self._keeper.take(None)

    @asynccontextmanager
    async def covering(
        self, call_id: str, paths: Sequence[Path] | None = None
    ) -> AsyncIterator[None]:
        """Record what the block does to `paths`, which are resolved, or to the whole workspace."""
        try:
            checkpoint, left_out = await self._keeper.take(paths)
        except KodaError as error:
            raise KodaError(f"Not run, as no checkpoint could be saved: {error}.") from error
        self._warn(left_out)
        self._emit(CheckpointTaken(call_id, checkpoint))
        try:
            yield
        finally:
            with anyio.CancelScope(shield=True):
                try:
                    found = await self._keeper.since(checkpoint)
                except KodaError as error:
                    text = f"Undo will ask about this call, whose changes went unrecorded: {error}."
                    self._emit(Noticed(text, "warning"))
                else:
                    self._emit(FilesChanged(call_id, tuple(found.changes), tuple(found.uncovered)))

    def _warn(self, left_out: dict[str, str]) -> None:
        if new := [path for path in left_out if path not in self._warned]:
            self._warned.update(new)
            named = [f"{quoted(p)} ({REASONS[State.parse(left_out[p]).detail]})" for p in new]
            self._emit(Noticed(f"Undo does not cover {_some(named)}.", "warning"))

    async def undo(self) -> None:
        """Take back the latest turn that changed files."""
        with self._reporting("undo"):
            calls = self._history.standing()
            for turn in dict.fromkeys(call.turn for call in reversed(calls)):
                plan = await self._plan([call for call in calls if call.turn == turn])
                if plan.changes or plan.uncovered:
                    await self._carry_out("undo", plan)
                    return
            self._tell(Noticed("Nothing to undo: no change by the agent is left."))

    async def rewind(self, turn: int) -> None:
        """Take the files back to before this turn."""
        with self._reporting("rewind the files"):
            plan = await self._plan([c for c in self._history.standing() if c.turn >= turn])
            if plan.changes or plan.uncovered:
                await self._carry_out("undo", plan)
            else:
                self._tell(Noticed("No files to restore: the agent has changed none since then."))

    async def redo(self) -> None:
        if not self._history.redoable:
            self._emit(Noticed("Nothing to redo."))
            return
        last = self._history.redoable[-1]
        with self._reporting("redo"):
            changes = [FileChange(c.path, c.after, c.before) for c in last.changes]
            await self._carry_out("redo", _Plan(last.turns, changes))

    async def diff(self) -> str:
        """All that the agent has changed and that has not been undone, without others' edits."""
        found = runs(
            change
            for call in self._history.standing()
            if call.changed
            for change in call.changed.changes
        )
        changes = [run for path in sorted(found) for run in found[path] if run.before != run.after]
        return await self._keeper.diff(changes) if changes else ""

    def _tell(self, notice: Noticed) -> None:
        if jobs := self._history.unwatched:
            unseen = f"Undo can't see what ran in the background between calls: {_some(jobs)}."
            notice = Noticed(f"{notice.text}\n{unseen}", "warning")
        self._emit(notice)

    @contextmanager
    def _reporting(self, action: str) -> Iterator[None]:
        try:
            yield
        except KodaError as error:
            self._emit(Noticed(f"Could not {action}: {error}.", "error"))

    async def _plan(self, calls: Sequence[Call]) -> _Plan:
        plan = _Plan(tuple(dict.fromkeys(call.turn for call in calls)))
        made: list[FileChange] = []
        for call in calls:
            found: FilesChanged | Difference
            found = call.changed or await self._keeper.since(call.checkpoint)
            made += found.changes
            plan.uncovered += found.uncovered
            plan.ran_commands |= State.parse(call.checkpoint).kind == "folder"
            if not call.changed:
                plan.doubts |= {change.path: _CRASHED for change in found.changes}
            elif any(map(may_have_lost_files, found.uncovered)):
                plan.doubts |= {c.path: _MOVED for c in found.changes if not c.before}
        for path, series in runs(made).items():
            if series[0].before != series[-1].after:
                plan.changes.append(FileChange(path, series[-1].after, series[0].before))
            if len(series) > 1:
                plan.doubts.setdefault(path, _EDITED)
        return plan

    async def _carry_out(self, how: Literal["undo", "redo"], plan: _Plan) -> None:
        seen = await self._keeper.states(change.path for change in plan.changes)
        steps, doubts = [], {}
        for change in plan.changes:
            now = seen[change.path]
            if now == change.after:
                continue
            if (state := State.parse(now)).kind == "unstored":
                plan.uncovered.append(f"{quoted(change.path)} is now {REASONS[state.detail]}")
                continue
            step = FileChange(change.path, now, change.after)
            steps.append(step)
            if doubt := (_EDITED if now != change.before else plan.doubts.get(change.path)):
                doubts[step] = doubt
        left, answered = await self._settle(how, doubts)
        if doubts:  # a question can stay open for a long time
            again = await self._keeper.states(step.path for step in steps)
            left |= {step.path for step in steps if again[step.path] != step.before}
        steps = [step for step in steps if step.path not in left]
        with anyio.CancelScope(shield=True):
            faults = await self._keeper.restore(steps)
            done = tuple(step for step in steps if step.path not in faults)
            # What failed, or what nobody was there to decide, can be tried again.
            failed = any(s.after or faults[s.path] != NOT_EMPTY for s in steps if s.path in faults)
            finished = not failed and (answered or bool(done))
            if finished or (done and how == "undo"):
                self._emit(FilesRestored(how, plan.turns if finished else (), done))
            self._tell(_report(how, plan, done, sorted(left), faults))

    async def _settle(self, how: str, doubts: dict[FileChange, str]) -> tuple[set[str], bool]:
        """The paths to leave alone, and whether every question was answered."""
        left, key = set(), "y"
        for number, (step, why) in enumerate(doubts.items(), 1):
            if key in ("y", "n"):
                verb = "delete" if step.after is None else "overwrite" if step.before else "restore"
                question = Question(
                    f"Let {how} {verb} {quoted(step.path)}?",
                    _ONE + _ALL if number < len(doubts) else _ONE,
                    preview=await self._keeper.diff([step]),
                    syntax="diff",
                    note=why if len(doubts) == 1 else f"{why} ({number} of {len(doubts)})",
                )
                answer = await self._ask(question)
                key = answer.key if answer else ""
            if key not in ("y", "a"):
                left.add(step.path)
        return left, bool(key)


def _some(items: Sequence[str]) -> str:
    more = f" and {len(items) - MAX_NAMED:,} more" if len(items) > MAX_NAMED else ""
    return ", ".join(items[:MAX_NAMED]) + more


def _report(
    how: str, plan: _Plan, done: Sequence[FileChange], left: list[str], faults: dict[str, str]
) -> Noticed:
    restored = [quoted(change.path) for change in done if change.after]
    removed = [quoted(change.path) for change in done if not change.after]
    parts = {
        f"{how.capitalize()} restored": restored,
        f"{how.capitalize()} removed": removed,
        "Left alone:": list(map(quoted, left)),
        "Could not put back": [f"{quoted(path)} ({why})" for path, why in faults.items()],
        "Not covered, so not undone:": list(dict.fromkeys(plan.uncovered)),
    }
    lines = [] if done else [f"{how.capitalize()} changed no files."]
    lines += [f"{lead} {_some(items)}." for lead, items in parts.items() if items]
    if plan.ran_commands:
        lines.append(_OUT_OF_REACH)
    return Noticed("\n".join(lines), "warning" if left or faults or plan.uncovered else "info")
