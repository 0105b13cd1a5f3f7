"""Has a small model change files: it writes plain code, and koda turns that into edits."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from anyio import to_thread

from tui.runtime.agent.guided import questions, renaming, rewrite, verifying
from tui.runtime.agent.guided.finding import Finder
from tui.runtime.agent.guided.project import Project
from tui.runtime.agent.guided.sections import Section
from tui.runtime.agent.guided.steps import Call, Steps, Stopped
from tui.runtime.agent.guided.task import Task
from tui.runtime.util.errors import KodaError
from tui.runtime.util.naming import some

MAX_EDITS = 100  # in one call to edit_file
MAX_NAMES = 40  # of a request's words, among which the old and the new name are chosen
TEMPERATURES = (0, 0.5, 0.8)  # of the tries at usable code
FIX_TRIES = (  # at making a command pass
    (questions.wrong_line, 0),
    (questions.wrong_line, 0.8),
    (questions.code, 0),
    *[(questions.wrong_line, 0.9)] * 4,
    (questions.code, 0.7),
)


class Editor:
    def __init__(self, steps: Steps, project: Project, task: Task) -> None:
        self._steps, self._project, self._task = steps, project, task

    async def change(self, kind: str) -> str:
        """Returns a report of what happened."""
        names = await self._ask_for_names() if kind == "rename" else None
        if names and (report := await self._rename(*names)):
            return report
        find = partial(
            verifying.command_for, self._task.request, self._project, is_fix=kind == "fix"
        )
        command = (
            await to_thread.run_sync(find) if "run_command" in self._steps.offer.names else None
        )
        failure = await self._failure(command) if command and kind == "fix" else ""
        finder = Finder(self._steps, self._project, self._task)
        places, beside = await finder.places(
            is_new=kind == "create", command=command or "", failure=failure
        )
        if not places:
            return "I found no code to change. Name the file or the function, and ask again."
        context = [questions.shown(one) for one in beside]
        if command and failure:
            return await self._fix(next(iter(places)), context, command, failure)
        failed = [one.label for one in places if not await self._rewrite(one, places[one], context)]
        if len(failed) == len(places):
            for other in await finder.second_best():
                if await self._rewrite(other, "", ()):
                    places, failed = {other: ""}, []
        if len(failed) == len(places):
            return (
                f"I could not work out the change in {some(failed)}. Say more exactly what to do."
            )
        report = f"I edited {some([one.label for one in places if one.label not in failed])}."
        if failed:
            report += f" I could not work out the change in {some(failed)}."
        if command and await self._failure(command):
            report += f" `{command}` fails."
        return report

    async def _rewrite(self, place: Section, share: str, context: Sequence[str]) -> bool:
        request, fault = self._task.request, ""
        place, before = await self._found_again(place)
        wish = self._task.in_full + f"\nHere, do only this part: {share}" * bool(share)
        for temperature in TEMPERATURES:
            asked = questions.code(place, context, wish, fault)
            try:
                said, code = rewrite.parse(await self._steps.ask(asked, temperature), place)
                find = partial(renaming.implied_by, place, code, request, self._project)
                names = await to_thread.run_sync(find)
                if names and (report := await self._rename(*names)):
                    raise Stopped(report)
                after = await to_thread.run_sync(rewrite.rewritten, before, place, code, request)
            except rewrite.Unusable as unusable:
                fault = f"Your last try was no use. {unusable}"
            else:
                await self._apply(place.path, before, after, said)
                return True
        return False

    async def _fix(self, place: Section, context: Sequence[str], command: str, failure: str) -> str:
        """Each try starts from the original code, as a small model builds badly on its errors."""
        place, before = await self._found_again(place)
        tried, now, fault = {before}, before, f"`{command}` fails:\n{failure}"
        try:
            for question, temperature in FIX_TRIES:
                asked = question(place, context, self._task.in_full, fault)
                try:
                    said, code = rewrite.parse(await self._steps.ask(asked, temperature), place)
                    merge = partial(rewrite.rewritten, before, place, code, self._task.request)
                    after = await to_thread.run_sync(merge)
                except rewrite.Unusable:
                    continue
                if after not in tried:
                    tried.add(after)
                    await self._apply(place.path, now, after, said)
                    now = after
                    if not await self._failure(command):
                        return f"`{command}` passes now."
            if now != before:
                await self._apply(
                    place.path, now, before, "None of that helped, so I take it back."
                )
        except (Stopped, KodaError):
            if now != before:
                self._steps.warn(
                    f"{place.path} holds a try that did not pass. /undo takes it back."
                )
            raise
        return f"I could not make `{command}` pass, and have left the code as it was."

    async def _found_again(self, place: Section) -> tuple[Section, str]:
        """The section and its file's text as they are now, since an earlier edit may move lines."""
        text = await to_thread.run_sync(self._project.text, place.path)
        lines, size = text.split("\n"), len(place.lines)
        starts = (at for at in range(len(lines)) if tuple(lines[at : at + size]) == place.lines)
        if (start := min(starts, key=lambda at: abs(at - place.start), default=None)) is None:
            raise Stopped(f"{place.path} changed while I worked on it. Ask again.")
        return replace(place, start=start), text

    async def _ask_for_names(self) -> renaming.Names | None:
        task = self._task
        words = [*dict.fromkeys(renaming.WORD.findall(f"{task.request}\n{task.earlier}"))][
            :MAX_NAMES
        ]
        if known := await to_thread.run_sync(renaming.known_among, words, self._project):
            names = await self._steps.fill(questions.names(task.in_short, known, words))
            return names["old"], names["new"]
        return None

    async def _rename(self, old: str, new: str) -> str:
        """Returns nothing if there is nothing to rename, so the request must mean another edit."""
        try:
            work_out = partial(renaming.plan, old, new, self._task.request, self._project)
            changes, left = await to_thread.run_sync(work_out)
        except renaming.Unsafe as unsafe:
            return f"I did not rename `{old}`: {unsafe}"
        for change in changes:
            await self._apply(*change)
        rest = f" The old word is still in {some(left)}, where it may mean something else."
        return f"I renamed `{old}` to `{new}`.{rest * bool(left)}" * bool(changes)

    async def _apply(self, path: str, before: str, after: str, said: str = "") -> None:
        call: Call = ("write_file", {"path": path, "content": after})
        if before:
            edits = await to_thread.run_sync(rewrite.edits_between, before, after)
            whole = [{"old": before, "new": after}]
            call = (
                "edit_file",
                {"path": path, "edits": whole if len(edits) > MAX_EDITS else edits},
            )
        if (result := await self._steps.call(call, said)).is_error:
            raise Stopped(f"I could not change {path}. {result.text}")

    async def _failure(self, command: str) -> str:
        """What the command printed if it fails, and nothing if it passes."""
        result = await self._steps.call(("run_command", {"command": command, "access": "read"}))
        if result.exit_code == 0:
            return ""
        if verifying.could_not_start(result):
            raise Stopped(f"I could not run `{command}`. Name the command that runs the tests.")
        return verifying.essence(result.text, self._project) or "(no output)"
