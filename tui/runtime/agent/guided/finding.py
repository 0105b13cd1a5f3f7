"""Gets a small model to the code that a request is about."""

import re
from collections.abc import Iterable, Sequence

from anyio import to_thread
from pygments.lexers import find_lexer_class_for_filename

from tui.runtime.agent.guided import questions
from tui.runtime.agent.guided.project import Project, is_test, paths_in
from tui.runtime.agent.guided.ranking import Ranking
from tui.runtime.agent.guided.sections import Section, split
from tui.runtime.agent.guided.steps import Steps, Stopped
from tui.runtime.agent.guided.task import Task
from tui.runtime.protocol import events
from tui.runtime.util.naming import some

# The sections to rewrite, each with its share of the work if there are several, and others to show.
Places = tuple[dict[Section, str], list[Section]]
MAX_CANDIDATES = 5
MAX_WORDS = 100  # of a request, among which a new path is looked for
MAX_BESIDE_CHARS = 700
MAX_CONTEXT_CHARS = 2500
MAX_PREVIEW_CHARS = 700
PREVIEW_LINES = 5
CLOSE_SCORE = 0.5  # A section is a candidate if it has this share of the best one's score.
# Among many files the ranking is right more often than the model, which only breaks a tie.
LARGE_PROJECT_FILES, TIED_SCORE = 50, 0.93
KNOWN_WORDS = 0.5  # If the project has less than this share of the request's words, ask for others.
_DATA = (".log", ".csv", ".tsv", ".jsonl")
_NEW_FILE = re.compile(
    r"\b(?:an?|new|create|add(?= \S+ with)|write(?= \S+ with))(?: file| module| script)?"
    r"(?: called| named)? `?([\w/.-]+)`?(?=[,:]|$| (?:file|that|which|with|for|\w+ing)\b)"
    r"|\b(?:add|create) an? `?([\w/.-]+)`? (?:at|in|to|under)\b",
    re.IGNORECASE,
)


def _is_file_name(word: str) -> bool:
    """Tells `notes.md` from `console.log`. This blocks."""
    return bool(re.fullmatch(r"\.[a-z]{4,}|\.env", word) or find_lexer_class_for_filename(word))


def _fitting(sections: Iterable[Section], room: int) -> list[Section]:
    """The first, and those of the others that there is room for."""
    taken: list[Section] = []
    for section in sections:
        if len(section.text) <= room or not taken:
            taken.append(section)
            room -= len(section.text)
    return taken


class Finder:
    def __init__(self, steps: Steps, project: Project, task: Task) -> None:
        self._steps, self._project, self._task = steps, project, task
        self._spare: list[Section] = []

    @property
    def _is_small(self) -> bool:
        """Valid once the project has been ranked, which lists its files."""
        return len(self._project.paths) <= LARGE_PROJECT_FILES

    async def context(self) -> list[str]:
        """What the model needs to answer a question. The best comes last, next to the request."""
        sections = _fitting((await self._candidates(""))[1], MAX_CONTEXT_CHARS)
        return [questions.shown(one) for one in reversed(await self.read(sections))]

    async def places(self, *, is_new: bool, command: str, failure: str) -> Places:
        """A new file's section has no lines."""
        ranking, scores = await self._candidates(failure)
        if path := await self._new_path(list(scores), is_new=is_new or not scores):
            # Code that only resembles the request would be copied in its place.
            named = ranking.pointed_at(list(scores), by_any_word=True)
            return {Section(path, 0, ()): ""}, await self.read(named[:1])
        if ranking.unusable:
            names = some(ranking.unusable)
            raise Stopped(f"I can't edit {names}: this model is given only text files up to 1 MB.")
        if failure:
            return await self._places_to_fix(ranking, list(scores), command)
        # A data file that is named along with code is that code's input.
        paths = [path for path in ranking.named if not path.endswith(_DATA)] or ranking.named
        sections = [one for one in scores if one.path in paths] or list(scores)
        if self._is_small:
            return await self._places_among_few(ranking, sections)
        tied = [one for one in sections if scores[one] >= scores[sections[0]] * TIED_SCORE]
        # A name that is defined far down the ranking is only mentioned in passing.
        pointed = ranking.pointed_at(sections, by_any_word=False)
        is_meant = bool(pointed) and pointed[0] == sections[0]
        return await self._choose(
            ranking, await self.read(pointed if is_meant else tied), is_meant
        ), []

    async def _places_to_fix(self, ranking: Ranking, found: list[Section], command: str) -> Places:
        """The test is shown, and is not the place to change."""
        # The script that a command runs is its test, if the request names another file too.
        scripts = paths_in(command) if len(ranking.named) > 1 else []
        tests = [one for one in found if is_test(one.path) or one.path in scripts]
        sections = [one for one in found if one not in tests] or found
        sections = [one for one in sections if one.path in ranking.named] or sections
        read = await self.read(list(dict.fromkeys([*sections, *tests[:1]])))
        chosen = await self._choose(ranking, [one for one in read if one in sections], False)
        return chosen, [one for one in read if one not in sections]

    async def _places_among_few(self, ranking: Ranking, sections: list[Section]) -> Places:
        """What the chosen code calls is shown too, or the model guesses at what that returns."""
        pointed = ranking.pointed_at(sections, by_any_word=True)
        if len(pointed) == 1:  # One plain word may be the name of a file or a function by chance.
            pointed = ranking.pointed_at(sections, by_any_word=False)
        read = await self.read(pointed or _fitting(sections, 2 * MAX_CONTEXT_CHARS))
        if len(chosen := await self._choose(ranking, read, bool(pointed))) != 1:
            return chosen, []
        called, room = [], MAX_BESIDE_CHARS
        for section in await to_thread.run_sync(ranking.used_by, next(iter(chosen))):
            if (room := room - len(section.text)) >= 0:
                called.append(section)
        self._spare = [one for one in (*called, *sections) if one not in chosen][:1]
        beside = [one for one in called if one in read]
        return chosen, beside + await self.read([one for one in called if one not in read])

    async def second_best(self) -> list[Section]:
        """Where to try if the model finds nothing to change in the first place."""
        return await self.read(self._spare)

    async def users_of(self, name: str) -> list[Section]:
        """The code that has this name in it."""

        def find() -> list[Section]:
            texts = self._project.texts_holding(name).items()
            sections = (one for path, text in texts for one in split(path, text))
            word = re.compile(rf"(?<![\w$]){re.escape(name)}(?![\w$])")
            return [one for one in sections if word.search(one.text)]

        return await to_thread.run_sync(find)

    async def _candidates(self, failure: str) -> tuple[Ranking, dict[Section, float]]:
        """In a small project, the right code often has few of the request's words."""
        task, project = self._task, self._project
        hints = "\n".join([failure, *task.results, task.notes, task.earlier])
        ranking = await to_thread.run_sync(Ranking, project, task.request, hints)
        has_more = len(project.paths) > MAX_CANDIDATES
        if has_more and ranking.share_found < KNOWN_WORDS and not ranking.has_names:
            words = (await self._steps.fill(questions.keywords(task.in_short)))["words"]
            request = " ".join([*words, task.request])
            ranking = await to_thread.run_sync(Ranking, project, request, hints)
        best = await to_thread.run_sync(ranking.best, MAX_CANDIDATES)
        share = 0 if failure or self._is_small else CLOSE_SCORE
        return ranking, {one: score for one, score in best if score >= best[0][1] * share}

    async def read(self, sections: Sequence[Section]) -> list[Section]:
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

    async def _new_path(self, sections: Sequence[Section], *, is_new: bool) -> str | None:
        """The file to create, if the request speaks of one as new or has been taken to want one."""
        project, request = self._project, self._task.request

        def missing(text: str) -> list[str]:
            words = paths_in(text)[:MAX_WORDS]
            return [word for word in words if _is_file_name(word) and not project.named_in(word)]

        if "write_file" not in self._steps.offer.names:
            return None
        spoken_of = " ".join(map("".join, _NEW_FILE.findall(request)))
        wanted = await to_thread.run_sync(missing, spoken_of)
        if wanted or not is_new:
            return next(iter(wanted), None)
        if len(wanted := await to_thread.run_sync(missing, request)) == 1:
            return wanted[0]
        near = dict.fromkeys([*(one.path for one in sections), *project.paths[:10]])
        asked = questions.new_path(list(near), self._task.in_full)
        path = str((await self._steps.fill(asked))["new_file"])
        return None if path in project.paths else path
