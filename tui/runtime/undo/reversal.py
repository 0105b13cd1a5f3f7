"""Works out what an undo or a redo must do, asks where the user could lose work, and does it."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from typing import Literal

import anyio

from tui.runtime.protocol.events import Emit, FilesRestored, Noticed
from tui.runtime.protocol.questions import Ask, Choice, Question
from tui.runtime.protocol.results import FileChange
from tui.runtime.undo.compare import may_have_lost_files
from tui.runtime.undo.restore import NOT_EMPTY
from tui.runtime.undo.snapshots import Snapshots
from tui.runtime.undo.states import REASONS, State
from tui.runtime.undo.turns import Call, runs
from tui.runtime.util.naming import quoted, some

_EDITED = "It has been changed since the agent's call."
_CRASHED = "koda stopped during a call, so it can't tell whether this change is the agent's."
_BESIDE_A_JOB = "It changed while a background job ran, so the change may be the job's or yours."
_MOVED = "It may have been moved here from a folder that undo does not cover."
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


@dataclass
class ReversalPlan:
    """Each change goes from the state that koda expects to find to the one that is wanted."""

    how: Literal["undo", "redo"]
    turns: tuple[int, ...]
    changes: list[FileChange] = field(default_factory=list)
    doubts: dict[str, str] = field(default_factory=dict)  # by path, why to ask in any case
    by_commands: set[str] = field(default_factory=set)  # or by the user, while those ran
    uncovered: list[str] = field(default_factory=list)
    ran_commands: bool = False


class Reversal:
    def __init__(self, snapshots: Snapshots, emit: Emit, ask: Ask, attended: bool) -> None:
        self._snapshots, self._emit, self._ask, self._attended = snapshots, emit, ask, attended

    async def undo(self, groups: Sequence[Sequence[Call]], nothing: str) -> bool:
        """Take back the first group that changed anything. False if called off, or it failed."""
        for calls in groups:
            plan = await self._plan(calls)
            if plan.changes or plan.uncovered:
                return await self._carry_out(plan)
        self._emit(Noticed(nothing))
        return True

    async def redo(self, undone: FilesRestored) -> None:
        changes = [
            FileChange(change.path, change.after, change.before) for change in undone.changes
        ]
        await self._carry_out(ReversalPlan("redo", undone.turns, changes))

    async def _plan(self, calls: Sequence[Call]) -> ReversalPlan:
        plan = ReversalPlan("undo", tuple(dict.fromkeys(call.turn for call in calls)))
        made: list[FileChange] = []
        for call in calls:
            found = call.changed or await self._snapshots.since(call.checkpoint)
            made += found.changes
            plan.uncovered += found.uncovered
            paths = [change.path for change in found.changes]
            if State.parse(call.checkpoint).kind == "folder":
                plan.ran_commands = True
                plan.by_commands.update(paths)
            if not call.changed:
                plan.doubts |= dict.fromkeys(paths, _CRASHED)
            elif call.is_background:
                plan.doubts |= dict.fromkeys(paths, _BESIDE_A_JOB)
            elif any(map(may_have_lost_files, found.uncovered)):
                plan.doubts |= {c.path: _MOVED for c in found.changes if not c.before}
        for path, series in runs(made).items():
            if series[0].before != series[-1].after:
                plan.changes.append(FileChange(path, series[-1].after, series[0].before))
            if len(series) > 1:
                plan.doubts.setdefault(path, _EDITED)
        return plan

    async def _carry_out(self, plan: ReversalPlan) -> bool:
        steps = await self._steps(plan)
        doubts = {step: plan.doubts[step.path] for step in steps if step.path in plan.doubts}
        unsure = [s for s in steps if s.path in plan.by_commands and s not in doubts and _loses(s)]
        if self._attended:
            match await self._ask_together(unsure) if len(unsure) > 1 else "e":
                case "e":
                    doubts |= dict.fromkeys(unsure, _DURING_A_COMMAND)
                case "n":
                    self._emit(Noticed("Nothing was undone."))
                    return False
        left, answered = await self._ask_each(plan.how, doubts)
        if doubts or unsure:  # a question can stay open for a long time
            again = await self._snapshots.states(step.path for step in steps)
            left |= {step.path for step in steps if again[step.path] != step.before}
        steps = [step for step in steps if step.path not in left]
        with anyio.CancelScope(shield=True):
            faults = await self._snapshots.restore(steps)
            done = tuple(step for step in steps if step.path not in faults)
            # What failed, or what nobody was there to decide, can be tried again.
            failed = any(s.after or faults[s.path] != NOT_EMPTY for s in steps if s.path in faults)
            can_ask_again = self._attended and plan.how == "undo"
            finished = not failed and (answered or (bool(done) and not can_ask_again))
            if finished or (done and plan.how == "undo"):
                self._emit(FilesRestored(plan.how, plan.turns if finished else (), done))
            self._emit(self._report(plan, done, left, faults))
        return finished

    async def _steps(self, plan: ReversalPlan) -> list[FileChange]:
        """The changes from what is really there. Any surprise is noted in the plan."""
        seen = await self._snapshots.states(change.path for change in plan.changes)
        steps = []
        for change in plan.changes:
            now = seen[change.path]
            if (state := State.parse(now)).kind == "unstored":
                plan.uncovered.append(f"{quoted(change.path)} is now {REASONS[state.detail]}")
            elif now != change.after:
                steps.append(FileChange(change.path, now, change.after))
                if now != change.before:
                    plan.doubts[change.path] = _EDITED
        return steps

    async def _ask_together(self, steps: Sequence[FileChange]) -> str:
        title = f"Undo the changes to these {len(steps):,} files?"
        listed = "\n".join(f"{_verb(step):9} {quoted(step.path)}" for step in steps)
        answer = await self._ask(Question(title, _TOGETHER, listed, note=_DURING_A_COMMAND))
        return answer.key if answer else "n"

    async def _ask_each(self, how: str, doubts: dict[FileChange, str]) -> tuple[set[str], bool]:
        """The paths to leave alone, and whether every question was answered."""
        left, key = set(), "y"
        for number, (step, why) in enumerate(doubts.items(), 1):
            if key in ("y", "n"):
                yes = Choice("y", f"{_verb(step).capitalize()} it")
                place = f" ({number} of {len(doubts)})" if len(doubts) > 1 else ""
                question = Question(
                    f"Let {how} {_verb(step)} {quoted(step.path)}?{place}",
                    (yes, _LEAVE, *(_REST if number < len(doubts) else ())),
                    preview=await self._snapshots.diff([step]),
                    syntax="diff",
                    note=why,
                )
                answer = await self._ask(question)
                key = answer.key if answer else ""
            if key not in ("y", "a"):
                left.add(step.path)
        return left, bool(key)

    def _report(
        self,
        plan: ReversalPlan,
        done: Sequence[FileChange],
        left: Collection[str],
        faults: dict[str, str],
    ) -> Noticed:
        how = plan.how.capitalize()
        parts = {
            f"{how} restored": [quoted(change.path) for change in done if change.after],
            f"{how} removed": [quoted(change.path) for change in done if not change.after],
            "Left alone:": list(map(quoted, sorted(left))),
            "Could not put back": [f"{quoted(path)} ({why})" for path, why in faults.items()],
            "Not covered, so not undone:": list(dict.fromkeys(plan.uncovered)),
        }
        named = some if self._attended else ", ".join  # a script has been shown no list yet
        lines = [] if done else [f"{how} changed no files."]
        lines += [f"{lead} {named(items)}." for lead, items in parts.items() if items]
        if plan.by_commands and done and not self._attended:
            lines.append(f"{_DURING_A_COMMAND} To bring all of it back: koda undo --redo")
        if plan.ran_commands:
            lines.append(_OUT_OF_REACH)
        return Noticed("\n".join(lines), "warning" if left or faults or plan.uncovered else "info")


def _loses(step: FileChange) -> bool:
    """Whether content goes, and not just a mode, an empty folder or a gap."""
    return State.parse(step.before).digest not in ("", State.parse(step.after).digest)


def _verb(step: FileChange) -> str:
    return "delete" if step.after is None else "overwrite" if step.before else "restore"
