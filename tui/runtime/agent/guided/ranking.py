"""Finds the sections of a project that a request's words point to. This blocks."""

import math
import re
from collections import Counter
from collections.abc import Collection, Sequence
from functools import lru_cache, reduce
from pathlib import PurePath

from tui.runtime.agent.guided.project import Project, is_test
from tui.runtime.agent.guided.sections import Section, defined_in, split

MAX_SCANNED_FILES = 20_000  # In a larger project, those whose paths fit best.
MAX_SPLIT_FILES = 40
MAX_FROM_ONE_FILE = 3
MAX_POINTED_AT = 3
MAX_TERMS = 40
_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[^\W\dA-Z_]+|\d+")
_NAME = re.compile(r"(?<![\w$])([A-Za-z_$][\w$]*)([(`]?)", re.ASCII)
_ENDING = re.compile(r"(?<=\w{3})(ations?|ings?|ies|ers?|ed|e?s|e|y)$")
_PROSE = re.compile(r"(^|/)(docs?|examples?|benchmarks?)/|\.(example|md|rst|txt|svg|lock)$|-lock\.")
_GENERATED = re.compile(rb"do not edit|@generated|(auto-?|file (is|was) )generated")
_CONSTANT = re.compile(
    r"^[ \t\"]*(?:const |export const )?([\w.-]+)\"? *[=:] *[\"']?\d", re.MULTILINE
)
_IMPORT = re.compile(r"^\s*(import|from|use|using|#include) ", re.MULTILINE)
_BOUND = re.compile(r"\b(limit|most|many|largest|longest|maximum|cap|up to)\b", re.IGNORECASE)
_COMMAND_LINE = re.compile(r"\b(command.line|cli)\b|(?<![\w-])--\w", re.IGNORECASE)
_PARSES_ARGUMENTS = re.compile(r"add_argument\(|\.option\(|argv\[|argv\.slice|getopt|\bflag\.\w+\(")
_ABOUT_A_TEST = re.compile(r"\b(a|the|unit|new|add|write) (\w+ )?tests?\b", re.IGNORECASE)
_SETTINGS = (".toml", ".ini", ".cfg", ".yaml", ".yml", ".json")
_CODE_WORDS = {"max": _BOUND, "argument": _COMMAND_LINE}  # what code says for what people say
_FILLER_WORDS = """
a about add all also an and any are as at be by can change code could do does file for from has
have how i if in instead into is it its let like make many me my need no not now of on or our
please set should so than that the their them then there they this to too use want we what when
where which while why will with would you your
"""
_FILLER = frozenset(_FILLER_WORDS.split())


def is_code_name(name: str) -> bool:
    """Whether a word is spelled as only an identifier would be."""
    return bool(re.search(r"_|[a-z\d][A-Z]|[A-Z]{2}[a-z]{2}", name))


@lru_cache(maxsize=2**16)
def _stem(word: str) -> str:
    return _ENDING.sub("", word.lower())[:7]


def stems(text: str) -> set[str]:
    return {_stem(word) for word in set(_WORD.findall(text))}


_ABOUT_SETTINGS = stems("setting config configure configuration")


def terms_of(text: str) -> list[str]:
    words = (word for word in _WORD.findall(text) if word.lower() not in _FILLER and len(word) > 1)
    quoted = _WORD.findall(" ".join(text.split("`")[1::2]))
    implied = [word for word, said in _CODE_WORDS.items() if said.search(text)]
    return list(dict.fromkeys(map(_stem, [*implied, *words, *quoted])))[:MAX_TERMS]


class Ranking:
    """Scores by the rarity of the words that match, and by where they match."""

    def __init__(self, project: Project, request: str, hints: str = "") -> None:
        """`hints` is text whose words count for less, such as a failed test's output."""
        self._project = project
        own = terms_of(request)
        self._weights = dict.fromkeys(terms_of(hints), 0.4) | dict.fromkeys(own, 1.0)
        names = _NAME.findall(request)[: 10 * MAX_TERMS]
        self._names = {name for name, mark in names if mark or is_code_name(name)}
        self._words = {name for name, _ in names if name.lower() not in _FILLER}
        unflagged = re.sub(r"--[\w-]+", "", request)
        lower = {
            word.lower() for word in _WORD.findall(unflagged)[: 10 * MAX_TERMS] if len(word) > 2
        }
        self._lower_words = sorted(lower, key=lambda word: (-len(word), word))
        self.named, self._hinted = project.named_in(request), project.named_in(hints)
        self._wants = stems(request)
        self._is_about_a_number = bool(re.search(r"\b\d", request) or _BOUND.search(request))
        self._is_about_arguments = bool(_COMMAND_LINE.search(request))
        self._is_about_a_test = bool(_ABOUT_A_TEST.search(request))
        self._scored: list[Section] = []
        self._generated: set[str] = set()
        self._in_file = self._scan()
        counts = Counter(term for found in self._in_file.values() for term in found)
        total = len(self._in_file) + 1
        self._rarity = {term: math.log(0.3 + total / count) for term, count in counts.items()}
        self.share_found = sum(term in counts for term in own) / max(len(own), 1)

    @property
    def unusable(self) -> list[str]:
        """The files that the request names, if none of them is text of a usual size."""
        return self.named if self._in_file.keys().isdisjoint(self.named) else []

    @property
    def has_names(self) -> bool:
        """Whether the request names a file or an identifier of the project."""
        return bool(self.named or self._names & self._rarity.keys())

    def _scan(self) -> dict[str, set[str]]:
        paths = self._project.paths
        if len(paths) > MAX_SCANNED_FILES:
            fit = sorted(paths, key=lambda p: -sum(term in p.lower() for term in self._weights))
            paths = [*self.named, *fit[:MAX_SCANNED_FILES]]
        needles = {term: term.lower().encode() for term in (*self._weights, *self._names)}
        found = {}
        for path in paths:
            if (data := self._project.data(path)) or (
                path in self.named and self._project.is_empty(path)
            ):
                lower = f"{path}\n".encode().lower() + data.lower()
                found[path] = {term for term, needle in needles.items() if needle in lower}
                self._generated.update([path] * bool(_GENERATED.search(lower, 0, 500)))
        return found

    def best(self, most: int) -> list[tuple[Section, float]]:
        paths = sorted(self._in_file, key=self._score_of_file, reverse=True)[:MAX_SPLIT_FILES]
        sections = (one for path in paths for one in split(path, self._project.text(path)))
        scores = {section: self._score(section) for section in sections}
        if self._is_about_a_number and scores:
            self._follow_constants(scores)
        scored = sorted(scores.items(), key=lambda pair: -pair[1])
        self._scored = [section for section, _ in scored]
        taken, best = Counter[str](), []
        for section, score in scored:
            taken[section.path] += 1
            if taken[section.path] <= MAX_FROM_ONE_FILE or section.path in self.named:
                best.append((section, score))
        return best[:most]

    def _follow_constants(self, scores: dict[Section, float]) -> None:
        """A number is changed where it is set, though the request's words are where it is used."""
        for user, score in sorted(scores.items(), key=lambda pair: -pair[1])[:MAX_FROM_ONE_FILE]:
            for other in (one for one in scores if one.path == user.path):
                constants = filter(str.isupper, _CONSTANT.findall(other.text))
                if any(self._spelled_out(stems(name)) - {"max"} for name in constants):
                    scores[other] = max(scores[other], score * 1.1)

    def used_by(self, user: Section) -> list[Section]:
        """The sections of other files that define what this one calls, the best first."""
        called = {name for name, mark in _NAME.findall(user.text) if mark == "("}
        called -= defined_in(user.text)
        others = (one for one in self._scored if one.path != user.path and not is_test(one.path))
        return [one for one in others if called & defined_in(one.text, blocks_only=True)]

    def pointed_at(self, sections: Sequence[Section], *, by_any_word: bool) -> list[Section]:
        """Those that define what the request names, or are a file that it names."""
        words = self._words if by_any_word else self._names
        found = [
            one
            for one in sections
            if words & defined_in(one.text, blocks_only=True) or self._names & defined_in(one.text)
        ]
        for section in sections:
            is_named = section.path in self.named or (by_any_word and self._is_called(section.path))
            if is_named and section.is_whole and section not in found:
                found.append(section)
        found += [one for one in sections if found and self._is_interface(one)][:1]
        return [one for one in sections if one in found][:MAX_POINTED_AT]

    def _is_called(self, path: str) -> bool:
        """Whether the request has the file's name as words, as in "add it to the CLI"."""
        name = PurePath(path).stem.lower()
        rest = reduce(lambda left, word: left.replace(word, ""), self._lower_words, name)
        return rest != name and name not in _FILLER and not rest.strip("s._-")

    def telling_lines(self, section: Section, most: int) -> list[int]:
        """The indexes of the lines that match best, with the first."""
        scores = [self._sum(stems(line)) for line in section.lines]
        order = sorted(range(1, len(scores)), key=lambda at: -scores[at])
        return sorted([0, *order[: most - 1]])

    def _sum(self, terms: Collection[str]) -> float:
        weights, rarity = self._weights, self._rarity
        return sum(weights.get(term, 3) * rarity[term] for term in rarity if term in terms)

    def _in_path(self, path: str) -> float:
        folder, _, name = path.rpartition("/")
        in_name = stems(name) | {t for t in self._weights if len(t) > 3 and t in name.lower()}
        return self._sum(stems(folder) | in_name) + self._sum(in_name) * self._is_called(path)

    def _score_of_file(self, path: str) -> float:
        return (self._sum(self._in_file[path]) + 2 * self._in_path(path) + 1) * self._prior(path)

    def _score(self, section: Section) -> float:
        text = section.text
        defined = defined_in(text)
        around = defined_in(section.heading)
        blocks = stems(" ".join(defined_in(text, blocks_only=True) | around))
        names = self._names.intersection(name for name, _ in _NAME.findall(text))
        in_text = stems(f"{section.heading}\n{text}")
        score = self._sum(in_text) / (0.8 + len(in_text) / 250) + 0.5 * self._sum(names)
        fits = (self._sum(self._spelled_out(stems(name))) for name in defined | around)
        score += max(fits, default=0) + 0.3 * self._sum(self._spelled_out(blocks))
        score += 1.5 * self._sum(self._names & (defined | around))
        score += self._sum(stems(" ".join(self._words & defined_in(text, blocks_only=True))))
        if self._is_about_a_number and (constants := _CONSTANT.findall(text)):
            score += max(self._sum(self._spelled_out(stems(name))) for name in constants)
        score += 0.3 * max(self._sum(stems(line)) for line in text.split("\n"))
        score += self._in_path(section.path) + 0.2 * self._sum(self._in_file[section.path])
        if not blocks and len(_IMPORT.findall(text)) > len(defined):
            score /= 2
        elif section.is_docstring:  # It has the words of the code beside it.
            score *= 0.6
        return (score + 1) * self._prior(section.path) * (3 if self._is_interface(section) else 1)

    def _is_interface(self, section: Section) -> bool:
        """Whether the request is about the command line, and this is where that is parsed."""
        return self._is_about_arguments and bool(_PARSES_ARGUMENTS.search(section.text))

    def _spelled_out(self, parts: set[str]) -> set[str]:
        """The terms that these parts of names stand for, as `opt` does for "option"."""
        short = tuple(part for part in parts if len(part) > 2)
        starts = parts | {part[:end] for part in parts for end in range(4, len(part))}
        return {term for term in self._weights if term in starts or term.startswith(short)}

    def _prior(self, path: str) -> float:
        if path in self.named:
            return 4
        if path in self._generated:
            return 0.3
        if is_test(path):
            return 1 if self._is_about_a_test else 0.3
        if _PROSE.search(path):
            return 1 if self._wants & {"doc", "documen", "readm", "changel"} else 0.5
        if path.endswith(_SETTINGS) and self._wants & _ABOUT_SETTINGS:
            return 2
        return 2 if path in self._hinted else 1 if "/" in path else 1.2


def best_fitting(request: str, descriptions: Sequence[str], most: int) -> list[int]:
    """The indexes of the descriptions that share most words with the request, in their order."""
    terms = set(terms_of(request))
    order = sorted(range(len(descriptions)), key=lambda at: -len(terms & stems(descriptions[at])))
    return sorted(order[:most])
