"""Has a small model change files: it writes plain code, and koda turns that into edits."""

from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from dataclasses import replace
from functools import partial

from anyio import to_thread

from tui.runtime.agent.guided import questions, renaming, rewrite, verifying
from tui.runtime.agent.guided.finding import Finder
from tui.runtime.agent.guided.project import Project
from tui.runtime.agent.guided.ranking import is_code_name
from tui.runtime.agent.guided.sections import Section, defined_in
from tui.runtime.agent.guided.steps import Call, Steps, Stopped
from tui.runtime.agent.guided.task import Task
from tui.runtime.protocol import events
from tui.runtime.util.errors import KodaError
from tui.runtime.util.naming import some

MAX_EDITS = 100  # in one call to edit_file
MAX_NAMES = 40  # of a request's words, among which the old and the new name are chosen
MAX_USERS = 5  # of a removed name, that are edited along with it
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
        self._has_edited = False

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
        if command and failure:
            context = [questions.shown(one) for one in beside]
            return await self._fix(next(iter(places)), context, command, failure)
        failed = [one.label for one in places if not await self._rewrite(one, places[one], beside)]
        # Code that did not compile was for the right place, and would only be copied to another.
        if len(failed) == len(places) and not self._has_edited:
            for other in await finder.second_best():
                if await self._rewrite(other, "", ()):
                    places, failed = {other: ""}, []
        if len(failed) == len(places):
            return (
                f"I could not work out the change in {some(failed)}. Say more exactly what to do."
            )
        edited = [one for one in places if one.label not in failed]
        labels, left = [one.label for one in edited], ""
        for name in await to_thread.run_sync(self._removed_from, edited):
            more, still = await self._remove_uses(name, finder)
            labels += more
            left += f" `{name}` is still in {some(still)}." if still else ""
        report = f"I edited {some(list(dict.fromkeys(labels)))}.{left}"
        if failed:
            report += f" I could not work out the change in {some(failed)}."
        if command and await self._failure(command):
            report += f" `{command}` fails."
        return report

    def _removed_from(self, edited: Sequence[Section]) -> list[str]:
        """The functions and classes that the request names, and that are now gone. This blocks."""
        named, gone = set(renaming.WORD.findall(self._task.request)), set[str]()
        for one in edited:
            had = named & defined_in(one.text, blocks_only=True)
            gone |= had - defined_in(self._project.text(one.path))
        return sorted(gone)

    async def _remove_uses(self, name: str, finder: Finder) -> tuple[list[str], list[str]]:
        """Returns the places that were edited, and the files that still have the name."""
        users, edited = await finder.users_of(name), []
        # A plain word, or a name that is defined elsewhere too, may stand for something else.
        is_unique = is_code_name(name) and not any(name in defined_in(one.text) for one in users)
        if is_unique and len(users) <= MAX_USERS:
            share = f"`{name}` is gone. Remove what uses or declares it."
            for user in await finder.read(users):
                edited += [user.label] * await self._rewrite(user, share, ())
        return edited, list(dict.fromkeys(one.path for one in await finder.users_of(name)))

    async def _rewrite(self, place: Section, share: str, beside: Sequence[Section]) -> bool:
        request, fault = self._task.request, ""
        place, before = await self._found_again(place)
        # One share of the work may not compile without the others.
        compiler = None if share or not before else await self._working_compiler(place.path)
        wish = self._task.in_full + f"\nHere, do only this part: {share}" * bool(share)
        async with self._trying(place.path, before) as tries:
            for temperature in TEMPERATURES:
                context = [questions.shown(one) for one in beside if not fault]
                asked = questions.code(place, context, wish, fault)
                try:
                    said, code = rewrite.parse(await self._steps.ask(asked, temperature), place)
                    rewrite.check_own(code, place, beside if place.lines else ())
                    find = partial(renaming.implied_by, place, code, request, self._project)
                    names = await to_thread.run_sync(find)
                    if names and len(tries) == 1 and (report := await self._rename(*names)):
                        raise Stopped(report)
                    merge = partial(rewrite.rewritten, before, place, code, request)
                    after = await to_thread.run_sync(merge)
                except rewrite.Unusable as unusable:
                    fault = f"Your last try was no use. {unusable}"
                    continue
                if after not in tries:
                    await self._apply(place.path, tries[-1], after, said)
                    tries.append(after)
                    if not (errors := compiler and await self._failure(compiler)):
                        tries.clear()
                        return True
                    fault = f"Your last try did not compile:\n{errors}"
        return False

    async def _working_compiler(self, path: str) -> str | None:
        """One that is installed, and accepts the file as it is."""
        command = await to_thread.run_sync(verifying.compiler_for, path, self._project)
        if command and "run_command" in self._steps.offer.names:
            call = ("run_command", {"command": command, "access": "read"})
            (ending,) = await self._steps.call_all([call])
            if isinstance(ending, events.CallFinished) and ending.result.exit_code == 0:
                return command
        return None

    @asynccontextmanager
    async def _trying(self, path: str, before: str) -> AsyncIterator[list[str]]:
        """Yields the file's versions so far. The first is put back, unless the list is cleared."""
        tries = [before]
        try:
            yield tries
            if len(tries) > 1:
                await self._apply(
                    path, tries[-1], before, "None of that helped, so I take it back."
                )
        except (Stopped, KodaError):
            if len(tries) > 1:
                self._steps.warn(f"{path} holds a try that did not pass. /undo takes it back.")
            raise

    async def _fix(self, place: Section, context: Sequence[str], command: str, failure: str) -> str:
        """Each try starts from the original code, as a small model builds badly on its errors."""
        place, before = await self._found_again(place)
        fault = f"`{command}` fails:\n{failure}"
        async with self._trying(place.path, before) as tries:
            for question, temperature in FIX_TRIES:
                asked = question(place, context, self._task.in_full, fault)
                try:
                    said, code = rewrite.parse(await self._steps.ask(asked, temperature), place)
                    merge = partial(rewrite.rewritten, before, place, code, self._task.request)
                    after = await to_thread.run_sync(merge)
                except rewrite.Unusable:
                    continue
                if after not in tries:
                    await self._apply(place.path, tries[-1], after, said)
                    tries.append(after)
                    if not await self._failure(command):
                        tries.clear()
                        return f"`{command}` passes now."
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
            if renaming.is_asked_for(names["new"], task.in_short):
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
        self._has_edited = True

    async def _failure(self, command: str) -> str:
        """What the command printed if it fails, and nothing if it passes."""
        result = await self._steps.call(("run_command", {"command": command, "access": "read"}))
        if result.exit_code == 0:
            return ""
        if verifying.could_not_start(result):
            raise Stopped(f"I could not run `{command}`. Name the command that runs the tests.")
        return verifying.essence(result.text, self._project) or "(no output)"
