"""Works out what an undo or a redo must do, asks where the user could lose work, and does it."""

import errno
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

from anyio import to_thread

from tui.runtime.protocol.events import Emit, FilesRestored, Noticed
from tui.runtime.protocol.questions import Ask, Choice, Question
from tui.runtime.protocol.results import FileChange
from tui.runtime.undo import open_files, other_sessions
from tui.runtime.undo.journal import Journal
from tui.runtime.undo.open_files import database_of
from tui.runtime.undo.restore import NotEmpty, why
from tui.runtime.undo.review import Review, as_diff
from tui.runtime.undo.snapshots import Snapshots
from tui.runtime.undo.states import REASONS, State, describe
from tui.runtime.undo.turns import Call, TurnChanges, Undone, runs
from tui.runtime.util.naming import quoted, some

_EDITED = "It has been changed since the agent's call."
_CRASHED = "koda stopped during a call, so it can't tell whether this change is the agent's."
_BESIDE_A_JOB = "It changed while a background job ran, so the change may be the job's or yours."
_MOVED = "It may have been moved here from a place that undo does not cover."
_ANOTHER_SESSION = "Another koda session was changing files at the same time, and it may be theirs."
_IN_THE_WAY = "A folder of this name has to come back, with the files that it held."
_IN_USE = "{} has it open for writing. Stop that program first, or it may lose data."
_NO_COPY = "koda can't keep a copy of it, so redo could not bring it back."
_DURING_A_COMMAND = "koda can't tell a command's changes from what you saved while it ran."
_OUT_OF_REACH = (
    "Undo does not reach what commands did to .git, installed packages, caches, large ignored "
    "folders or anything outside the workspace."
)
_LEAVE = Choice("n", "Leave it as it is")
_REST = (Choice("a", "Yes to all that remain"), Choice("l", "Leave all that remain"))
_TOGETHER = (
    Choice("y", "Yes, none of it is mine"),
    Choice("e", "Ask about each, with its diff"),
    Choice("n", "No, undo nothing"),
)
_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
_MAX_SAVES_OFFERED = 9  # each takes one digit


@dataclass(frozen=True)
class Outcome:
    finished: bool  # False if it failed, was called off, or has a question still unanswered
    complete: bool  # False also if it left any change in place
    stuck: frozenset[str] = frozenset()  # if it changed nothing, the paths that it can't change


@dataclass
class _Plan:
    """Each change goes from the state that koda expects to find to the one that is wanted."""

    how: Literal["undo", "redo"]
    turns: tuple[int, ...]
    changes: list[FileChange] = field(default_factory=list)
    doubts: dict[str, str] = field(default_factory=dict)  # by path, why to ask in any case
    by_commands: set[str] = field(default_factory=set)  # or by the user, while those ran
    saves: dict[str, list[str | None]] = field(default_factory=dict)  # the user's, between calls
    uncovered: list[str] = field(default_factory=list)
    ran_commands: bool = False


class Reversal:
    def __init__(
        self,
        snapshots: Snapshots,
        journal: Journal,
        history: TurnChanges,
        emit: Emit,
        ask: Ask,
        attended: bool,
    ) -> None:
        self._snapshots, self._journal, self._history = snapshots, journal, history
        self._workspace = snapshots.workspace
        self._emit, self._ask, self._attended = emit, ask, attended

    async def undo(self, groups: Sequence[Sequence[Call]]) -> Outcome | None:
        """Reverses the first group that changed anything. None if there is none.

        A group that is stuck where an earlier undo left it does not hold up the ones before it.
        """
        outcome, stuck = None, set(self._history.stuck)
        for calls in groups:
            plan = await self._plan(calls)
            if plan.changes or plan.uncovered:
                passed_one, outcome = outcome, await self._carry_out(plan)
                outcome = replace(outcome, complete=outcome.complete and not passed_one)
                if not (outcome.stuck and outcome.stuck <= stuck):
                    break
        return outcome

    async def redo(self, undone: Undone) -> Outcome:
        plan = _Plan("redo", undone.turns)
        for change in undone.changes:
            if State.parse(change.before).kind == "unstored":
                plan.uncovered.append(f"{quoted(change.path)} had no copy")
            else:
                plan.changes.append(FileChange(change.path, change.after, change.before))
        return await self._carry_out(plan)

    async def say_nothing_is_left(self, lead: str, since_turn: int = 0) -> None:
        """Also names every place where a change by the agent may still be."""
        calls, lines = self._history.calls, [lead]
        if left := sorted(
            {path for each in self._history.undos if each.turns for path in each.left}
        ):
            lines.append(f"You chose to leave {some([quoted(path) for path in left])}.")
        if any(call.is_command and call.turn >= since_turn for call in calls):
            lines.append(_OUT_OF_REACH)
        if not since_turn:
            latest = other_sessions.latest
            if other := await to_thread.run_sync(lambda: latest(self._workspace, besides=calls)):
                lines.append(f"Another session has changes to undo: koda undo --session {other}")
        self._emit(Noticed("\n".join(lines)))

    async def _plan(self, calls: Sequence[Call]) -> _Plan:
        plan = _Plan("undo", tuple(dict.fromkeys(call.group for call in calls)))
        overlaps = await to_thread.run_sync(
            other_sessions.overlaps, self._workspace, self._history, calls
        )
        made: list[FileChange] = []
        for call, overlap in overlaps.items():
            found = call.changed or (await self._snapshots.since(call.taken)).event("")
            changes = overlap.without_theirs(found.changes)
            made += changes
            paths = [change.path for change in changes]
            if call.is_command:
                plan.ran_commands = True
                plan.by_commands.update(paths)
            plan.uncovered += map(describe, found.not_covered)
            plan.doubts |= dict.fromkeys(found.moved_in, _MOVED)
            if not call.changed or call.is_background:
                plan.doubts |= dict.fromkeys(paths, _BESIDE_A_JOB if call.changed else _CRASHED)
            for other in overlap.running:
                so_far = await self._snapshots.since(other.taken)
                overlap.shared.update(change.path for change in so_far.changes)
            plan.doubts |= dict.fromkeys(overlap.shared.intersection(paths), _ANOTHER_SESSION)
        for path, series in runs(made).items():
            if len(series) > 1:
                plan.doubts.setdefault(path, _EDITED)
                plan.saves[path] = [run.before for run in series[:0:-1] if run.before]
            if series[0].before != series[-1].after or plan.saves.get(path):
                plan.changes.append(FileChange(path, series[-1].after, series[0].before))
        return plan

    async def _carry_out(self, plan: _Plan) -> Outcome:
        steps, stamps = await self._steps(plan)
        doubts = {step: plan.doubts[step.path] for step in steps if step.path in plan.doubts}
        unsure = [
            step
            for step in steps
            if self._attended and step.path in plan.by_commands and step.path not in plan.doubts
            if _loses_content(step)
        ]
        match await self._ask_together(unsure) if len(unsure) > 1 else "e":
            case "e":
                doubts |= dict.fromkeys(unsure, _DURING_A_COMMAND)
            case "n":
                self._emit(Noticed("Nothing was undone."))
                return Outcome(finished=False, complete=False)
        left, chosen, answered = await self._ask_each(plan, doubts)
        if doubts or unsure:  # A question can stay open for a long time.
            again = await self._snapshots.read(step.path for step in steps)
            left |= {step.path for step in steps if again.states[step.path] != step.before}
            stamps = again.stamps
        held = set(map(database_of, left))
        left |= {step.path for step in steps if held and database_of(step.path) in held}
        if shut := tuple(f"{path}/" for path in left if plan.doubts.get(path) == _IN_THE_WAY):
            left |= {step.path for step in steps if step.path.startswith(shut)}
        steps = [chosen.get(step.path, step) for step in steps if step.path not in left]
        steps = [step for step in steps if step.before != step.after]

        faults = await self._journal.write(plan.how, steps, stamps)
        done = tuple(step for step in steps if step.path not in faults)
        # What failed, or what nobody was there to decide, can be tried again.
        finished = answered and all(isinstance(error, NotEmpty) for error in faults.values())
        kept = sorted(left if finished else {*left, *faults})
        self._emit(FilesRestored(plan.how, plan.turns * finished, done, tuple(kept), finished))
        self._emit(self._report(plan, done, left, faults, answered))
        was_dismissed = self._attended and not answered
        needs_room = any(getattr(error, "errno", 0) in _NO_ROOM for error in faults.values())
        stuck = frozenset(() if finished or done or was_dismissed or needs_room else kept)
        return Outcome(finished, not (left or faults or plan.uncovered), stuck)

    async def _steps(self, plan: _Plan) -> tuple[list[FileChange], dict[str, tuple[int, ...]]]:
        """The changes from what is really there. Any surprise is noted in the plan."""
        seen = await self._snapshots.read(change.path for change in plan.changes)
        steps = []
        for change in plan.changes:
            path, now = change.path, seen.states[change.path]
            if now and now.startswith("unstored:"):
                if (reason := State.parse(now).detail) not in ("large", "special"):
                    plan.uncovered.append(f"{quoted(path)} is now {REASONS[reason]}")
                    continue
                plan.doubts[path] = _NO_COPY
            elif now != change.before:
                plan.doubts[path] = _EDITED
            if now != change.after or (now == change.before and plan.saves.get(path)):
                steps.append(
                    change if now == change.before else FileChange(path, now, change.after)
                )
        above = await self._snapshots.read(_folders_needed(steps))
        blocking = [path for path, now in above.states.items() if State.parse(now).kind == "file"]
        plan.doubts |= dict.fromkeys(blocking, _IN_THE_WAY)
        below = tuple(f"{path}/" for path in blocking)
        steps += (
            FileChange(path, now, "folder:755:")
            for path, now in above.states.items()
            if f"{path}/".startswith(below)
        )
        paths = [step.path for step in steps]
        in_use = await to_thread.run_sync(open_files.writers, self._workspace.root, paths)
        plan.doubts |= {path: _IN_USE.format(quoted(name)) for path, name in in_use.items()}
        return steps, seen.stamps | above.stamps

    async def _ask_together(self, steps: Sequence[FileChange]) -> str:
        title = f"Undo the changes to these {len(steps):,} files?"
        listed = "\n".join(f"{_verb(step):9} {quoted(step.path)}" for step in steps)
        answer = await self._ask(Question(title, _TOGETHER, listed, note=_DURING_A_COMMAND))
        return answer.key if answer else "n"

    async def _ask_each(
        self, plan: _Plan, doubts: dict[FileChange, str]
    ) -> tuple[set[str], dict[str, FileChange], bool]:
        """The paths to leave, those to take to another version, and whether all were answered."""
        asked: dict[str, FileChange] = {}  # One answer holds for a database and its side files.
        for step in sorted(doubts, key=lambda step: step.path):
            asked.setdefault(database_of(step.path), step)
        left, chosen, key = set(), {}, "y"
        for number, step in enumerate(asked.values(), 1):
            saves = plan.saves.get(step.path, [])[:_MAX_SAVES_OFFERED]
            if key not in ("a", "l", ""):
                place = f" ({number} of {len(asked)})" if len(asked) > 1 else ""
                question = Question(
                    f"Let {plan.how} {_verb(step)} {quoted(step.path)}?{place}",
                    (*_choices(step, len(saves)), *(_REST if number < len(asked) else ())),
                    preview=await self._diff(step),
                    syntax="diff",
                    note=doubts[step],
                )
                answer = await self._ask(question)
                key = answer.key if answer else ""
            if key.isdigit():
                chosen[step.path] = FileChange(step.path, step.before, saves[int(key) - 1])
            elif key not in ("y", "a"):
                left.add(step.path)
        return left, chosen, bool(key)

    async def _diff(self, step: FileChange) -> str:
        return await self._snapshots.run(
            lambda store: as_diff(
                Review(store, self._workspace).of_states(step.path, (step.before, step.after))
            )
        )

    def _report(
        self,
        plan: _Plan,
        done: Sequence[FileChange],
        left: Collection[str],
        faults: dict[str, Exception],
        answered: bool,
    ) -> Noticed:
        how = plan.how.capitalize()
        parts = {
            f"{how} restored": [quoted(change.path) for change in done if change.after],
            f"{how} removed": [quoted(change.path) for change in done if not change.after],
            "Left alone:": list(map(quoted, sorted(left))),
            "Could not put back": [f"{quoted(p)} ({why(error)})" for p, error in faults.items()],
            "Not covered, so not undone:": list(dict.fromkeys(plan.uncovered)),
        }
        named = some if self._attended else ", ".join  # A script has been shown no list yet.
        lines = [] if done else [f"{how} changed no files."]
        lines += [f"{lead} {named(items)}." for lead, items in parts.items() if items]
        if not answered and not self._attended:
            lines += dict.fromkeys(plan.doubts[path] for path in left if path in plan.doubts)
            lines.append("To decide about what was left alone, run this again in a terminal.")
        if plan.by_commands and done and not self._attended:
            lines.append(f"{_DURING_A_COMMAND} To bring all of it back: koda undo --redo")
        if plan.ran_commands:
            lines.append(_OUT_OF_REACH)
        return Noticed("\n".join(lines), "warning" if left or faults or plan.uncovered else "info")


def _choices(step: FileChange, saves: int) -> list[Choice]:
    choices = [Choice("y", f"{_verb(step).capitalize()} it"), _LEAVE]
    for number in range(1, saves + 1):
        which = "your last save" if number == 1 else f"your save from {number - 1} before that"
        choices.append(Choice(str(number), f"Go back only to {which}"))
    return choices


def _folders_needed(steps: Sequence[FileChange]) -> set[str]:
    """The folders above the files that come back, except those that a step makes itself."""
    found: set[str] = set()
    for path in (step.path for step in steps if not step.before):
        while (path := path.rpartition("/")[0]) and path not in found:
            found.add(path)
    return found - {step.path for step in steps}


def _loses_content(step: FileChange) -> bool:
    """Whether content goes, and not just a mode, an empty folder or a gap."""
    return State.parse(step.before).digest not in ("", State.parse(step.after).digest)


def _verb(step: FileChange) -> str:
    return "delete" if step.after is None else "overwrite" if step.before else "restore"
