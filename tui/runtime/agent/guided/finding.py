"""Gets a small model to the code that a request is about."""

import re
from collections.abc import Sequence
from pathlib import PurePath

from anyio import to_thread

from tui.runtime.agent.guided import questions
from tui.runtime.agent.guided.project import Project, is_test, paths_in
from tui.runtime.agent.guided.ranking import Ranking
from tui.runtime.agent.guided.sections import Section
from tui.runtime.agent.guided.steps import Steps, Stopped
from tui.runtime.agent.guided.task import Task
from tui.runtime.protocol import events
from tui.runtime.util.naming import some

_NEW_FILE = re.compile(
    r"\b(?:an?|new|create)(?: file| module| script)?(?: called| named)? `?"
    r"((?:[\w/-]+\.[a-z]{1,4}|\.[a-z]{3,})\b(?![.(]\w| (?:\w+ )?(?:to|call|method)\b|\())",
    re.IGNORECASE,
)
MAX_CANDIDATES = 5
MAX_BESIDE_CHARS = 700
MAX_CONTEXT_CHARS = 2500
MAX_PREVIEW_CHARS = 450
PREVIEW_LINES = 5
CLOSE_SCORE = 0.5  # A section is a candidate if it has this share of the best one's score.
# Among many files the ranking is right more often than the model, which only breaks a tie.
LARGE_PROJECT_FILES, TIED_SCORE = 50, 0.93
KNOWN_WORDS = 0.5  # If the project has less than this share of the request's words, ask for others.


class Finder:
    def __init__(self, steps: Steps, project: Project, task: Task) -> None:
        self._steps, self._project, self._task = steps, project, task
        self._spare: list[Section] = []

    async def context(self) -> list[str]:
        """What the model needs to answer a question. The best comes last, next to the request."""
        sections, room = list[Section](), MAX_CONTEXT_CHARS
        for section in (await self._candidates("", CLOSE_SCORE))[1]:
            if len(section.text) <= room or not sections:
                sections.append(section)
                room -= len(section.text)
        return [questions.shown(one) for one in reversed(await self._read(sections))]

    async def places(
        self, *, is_new: bool, command: str, failure: str
    ) -> tuple[dict[Section, str], list[Section]]:
        """The sections to rewrite, and others to show beside them.

        If there are several, each comes with its share of the work. A new file's has no lines.
        """
        ranking, scores = await self._candidates(failure, 0 if failure else CLOSE_SCORE)
        sections = list(scores)
        announced = self._announced_path()
        if "write_file" in self._steps.offer.names and (is_new or announced or not sections):
            path = announced or await self._new_path(ranking, sections)
            if path not in self._project.paths:
                # Code that only resembles the request would be copied in its place.
                named = ranking.pointed_at(sections, by_any_word=True)
                return {Section(path, 0, ()): ""}, await self._read(named[:1])
        if ranking.unusable:
            raise Stopped(
                f"I can't edit {some(ranking.unusable)}: only text up to 1 MB. Try /model."
            )
        # The script that a command runs is its test, if the request names another file too.
        scripts = paths_in(command) if len(ranking.named) > 1 else []
        tests = [one for one in sections if failure and (is_test(one.path) or one.path in scripts)]
        sections = [one for one in sections if one not in tests] or sections
        sections = [one for one in sections if one.path in ranking.named] or sections
        is_large = len(self._project.paths) > LARGE_PROJECT_FILES
        pointed = [] if failure else ranking.pointed_at(sections, by_any_word=not is_large)
        if is_large and sections and not failure:
            sections = [one for one in sections if scores[one] >= scores[sections[0]] * TIED_SCORE]
            # A name that is defined far down the ranking is only mentioned in passing.
            pointed = pointed if sections[0] in pointed else []
        candidates, sections = sections, pointed or sections
        read = await self._read(list(dict.fromkeys([*sections, *tests[:1]])))
        chosen = await self._choose(
            ranking, [one for one in read if one in sections], bool(pointed)
        )
        beside = [one for one in read if one not in sections]
        if len(chosen) == 1 and not is_large and not failure:
            called, room = [], MAX_BESIDE_CHARS
            for section in ranking.used_by(*chosen):
                if (room := room - len(section.text)) >= 0:
                    called.append(section)
            beside = [one for one in called if one in read]
            beside += await self._read([one for one in called if one not in read])
            self._spare = [one for one in (*called, *candidates) if one not in chosen][:1]
        return chosen, beside

    async def second_best(self) -> list[Section]:
        """Where to try if the model finds nothing to change in the first place."""
        return await self._read(self._spare)

    def _announced_path(self) -> str | None:
        """A file that doesn't exist, and that the request speaks of as new."""
        found = (one.rstrip(".") for one in _NEW_FILE.findall(self._task.request))
        return next((path for path in found if not self._project.named_in(path)), None)

    async def _candidates(self, failure: str, share: float) -> tuple[Ranking, dict[Section, float]]:
        task, project = self._task, self._project
        hints = "\n".join([failure, *task.results, task.notes, task.earlier])
        ranking = await to_thread.run_sync(Ranking, project, task.request, hints)
        has_more = len(project.paths) > MAX_CANDIDATES
        if has_more and ranking.share_found < KNOWN_WORDS and not ranking.has_names:
            words = (await self._steps.fill(questions.keywords(task.in_short)))["words"]
            request = " ".join([*words, task.request])
            ranking = await to_thread.run_sync(Ranking, project, request, hints)
        best = await to_thread.run_sync(ranking.best, MAX_CANDIDATES)
        return ranking, {one: score for one, score in best if score >= best[0][1] * share}

    async def _read(self, sections: Sequence[Section]) -> list[Section]:
        """Those that the agent has been allowed to read."""
        if not sections or "read_file" not in self._steps.offer.names:
            return []
        calls = []
        for one in sections:
            part = {} if one.is_whole else {"offset": one.start + 1, "limit": len(one.lines)}
            calls.append(("read_file", {"path": one.path, **part}))
        return [
            one
            for one, ending in zip(sections, await self._steps.call_all(calls), strict=True)
            if isinstance(ending, events.CallFinished)
            and not ending.result.is_error
            and all(line in ending.result.text for line in one.lines)
        ]

    async def _choose(
        self, ranking: Ranking, sections: list[Section], is_each_meant: bool
    ) -> dict[Section, str]:
        if len(sections) < 2:
            return dict.fromkeys(sections, "")
        labelled = {section.label: section for section in sections}
        previews = []
        for label, section in labelled.items():
            text = section.text
            if len(text) > MAX_PREVIEW_CHARS:
                lines = ranking.telling_lines(section, PREVIEW_LINES)
                text = "\n".join(section.lines[at][:160] for at in lines)
            previews.append(questions.shown(section, text, label))
        ask = questions.shares if is_each_meant else questions.place
        asked = ask(previews, list(labelled), self._task.in_full)
        said = await self._steps.pick(asked, list(labelled))
        if not is_each_meant:
            return {labelled[next(iter(said))]: ""}
        steps = {labelled[k]: v for k, v in said.items() if questions.NO_CHANGE not in v.lower()}
        return steps if len(steps) > 1 else {next(iter(steps), sections[0]): ""}

    async def _new_path(self, ranking: Ranking, sections: Sequence[Section]) -> str:
        existing = [f"/{path}" for path in ranking.named]
        wanted = [
            word
            for word in paths_in(self._task.request)
            if PurePath(word).suffix[1:].isalpha()
            and not any(path.endswith(f"/{word}") for path in existing)
        ]
        if len(wanted) == 1:
            return wanted[0]
        near = dict.fromkeys([*(one.path for one in sections), *self._project.paths[:10]])
        asked = questions.new_path(list(near), self._task.in_full)
        return str((await self._steps.fill(asked))["new_file"])
