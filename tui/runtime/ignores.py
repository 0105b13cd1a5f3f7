"""Gitignore patterns, applied one folder at a time as a walk goes down."""

import os
import re
from collections.abc import Container, Iterable
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

MAX_IGNORE_FILE_BYTES = 2**20
MAX_STARS = 10  # in one pattern; each can multiply the time that a match takes
_IGNORE_FILES = ((".git", ".git/info/exclude"), (".gitignore",) * 2, (".ignore",) * 2)
_NAME_OR_SUFFIX = re.compile(r"\*?[^*?\[\\]+")


@dataclass(frozen=True)
class Pattern:
    """Matches an entry itself, never by way of its parents. A folder's path ends in a slash."""

    text: str
    negated: bool
    by_name: bool
    regex: re.Pattern[str]

    @classmethod
    def parse(cls, line: str) -> "Pattern":
        """Raises ValueError."""
        from pathspec.patterns.gitignore.spec import GitIgnoreSpecPattern

        negated = line.startswith("!")
        text = line.removeprefix("!")
        text = text if text.endswith("\\ ") else text.rstrip(" ")
        if len(re.findall(r"\*+", text)) > MAX_STARS:
            raise ValueError(f"it has more than {MAX_STARS} wildcards")
        text = re.sub(r"(?:^|(?<=/))\*\*(/?)$", r"**/*\1", text)
        text = re.sub(r"^/?(?:\*\*/)+(?=[^/]+/?$)", "", text)
        by_name = "/" not in text.removesuffix("/")
        source, _ = GitIgnoreSpecPattern.pattern_to_regex("/" + text.removeprefix("/"))
        with suppress(re.error):
            if isinstance(source, str):
                return cls(text, negated, by_name, re.compile(source.replace("?P<ps_d>", "?:")))
        raise ValueError("it is not a valid pattern")

    def matches(self, path: str, name: str) -> bool:
        return bool(self.regex.fullmatch(name if self.by_name else path))


def _any_of(patterns: Iterable[Pattern]) -> re.Pattern[str]:
    return re.compile("|".join(pattern.regex.pattern for pattern in patterns) or "(?!)")


class _Rules:
    """One ignore file. Most entries match none of it, so that answer is made quick."""

    def __init__(self, text: str) -> None:
        self._patterns: list[Pattern] = []
        for line in text.splitlines():
            with suppress(ValueError):  # git passes over a bad line too
                if line.strip() and not line.startswith("#"):
                    self._patterns.append(Pattern.parse(line))
        plain = {p for p in self._patterns if p.by_name and _NAME_OR_SUFFIX.fullmatch(p.text)}
        endings = {p.text.strip("*/") for p in plain}
        self._endings = (*endings, *(f"{ending}/" for ending in endings))
        self._names = _any_of(p for p in self._patterns if p.by_name and p not in plain).fullmatch
        self._paths = _any_of(p for p in self._patterns if not p.by_name).fullmatch

    def verdict(self, path: str, name: str) -> bool | None:
        if name.endswith(self._endings) or self._names(name) or self._paths(path):
            for pattern in reversed(self._patterns):
                if pattern.matches(path, name):
                    return not pattern.negated
        return None


_rules = lru_cache(maxsize=256)(_Rules)


@dataclass(frozen=True)
class Ignores:
    """The rules in force in one folder. `prefix` is its path from the root: "" or "a/b/"."""

    levels: tuple[tuple[int, _Rules], ...] = ()  # the strongest first

    def entering(self, root: str, prefix: str, names: Container[str]) -> "Ignores":
        """The rules for a folder that holds `names`. A nested repository starts afresh."""
        ignores = Ignores() if ".git" in names else self
        for name, relative in _IGNORE_FILES:
            if name in names:
                file = Path(root, prefix, relative)
                with suppress(OSError):
                    if file.is_file() and not file.is_symlink():
                        with file.open("rb") as source:
                            text = os.fsdecode(source.read(MAX_IGNORE_FILE_BYTES))
                        level = (len(prefix), _rules(text.removeprefix("\ufeff")))
                        ignores = Ignores((level, *ignores.levels))
        return ignores

    def hides(self, prefix: str, name: str) -> bool:
        for start, rules in self.levels:
            if (verdict := rules.verdict(prefix[start:] + name, name)) is not None:
                return verdict
        return False
