"""Gitignore patterns, applied one folder at a time as a walk goes down."""

import os
import re
import stat
from collections.abc import Collection, Container, Iterable
from contextlib import suppress
from functools import lru_cache
from typing import NamedTuple

from tui.runtime.workspace import globs

MAX_IGNORE_FILE_BYTES = 2**20
IGNORE_FILES = {".git": ".git/info/exclude", ".gitignore": ".gitignore", ".ignore": ".ignore"}
_NAME_OR_SUFFIX = re.compile(r"\*?[^*?\[\\]+")


class _Rule(NamedTuple):
    """One line of an ignore file. It matches an entry itself, never through its parents."""

    glob: str
    regex: re.Pattern[str]
    by_name: bool
    folders_only: bool
    negated: bool


def _parse(line: str) -> _Rule:
    text = line.rstrip(" ")
    if (len(text) - len(text.rstrip("\\"))) % 2:  # The first trailing space is escaped.
        text = line[: len(text) + 1]
    glob = text.removeprefix("!").removesuffix("/")
    regex = re.compile(globs.translate(glob.removeprefix("/")))
    return _Rule(glob, regex, "/" not in glob, text.endswith("/"), text.startswith("!"))


def _any_of(rules: Iterable[_Rule]) -> re.Pattern[str]:
    return re.compile("|".join(rule.regex.pattern for rule in rules) or "(?!)")


class _Rules:
    """One ignore file. Most entries match none of it, so that answer is made quick."""

    def __init__(self, text: str) -> None:
        rules: list[_Rule] = []
        for line in re.split("\r?\n", text.removeprefix("\ufeff") + "\n"):
            with suppress(ValueError):  # Git skips a bad line too.
                if line and not line.startswith("#"):
                    rules.append(_parse(line))
        plain = {rule for rule in rules if rule.by_name and _NAME_OR_SUFFIX.fullmatch(rule.glob)}
        self._endings = tuple(rule.glob.removeprefix("*") for rule in plain)
        self._names = _any_of(r for r in rules if r.by_name and r not in plain).fullmatch
        self._paths = _any_of(r for r in rules if not r.by_name).fullmatch
        self._last_first = rules[::-1]

    def suspects(self, prefix: str, names: Collection[str]) -> list[str]:
        endings, by_name, by_path = self._endings, self._names, self._paths
        return [n for n in names if n.endswith(endings) or by_name(n) or by_path(prefix + n)]

    def verdict(self, path: str, name: str, is_folder: bool) -> bool | None:
        if name.endswith(self._endings) or self._names(name) or self._paths(path):
            for rule in self._last_first:
                applies = is_folder or not rule.folders_only
                if applies and rule.regex.fullmatch(name if rule.by_name else path):
                    return not rule.negated
        return None


_rules = lru_cache(maxsize=256)(_Rules)


class Ignores(NamedTuple):
    """The rules in force in one folder."""

    levels: tuple[tuple[int, _Rules], ...] = ()  # with the length of their prefix; strongest first

    def entering(self, root: str, prefix: str, names: Container[str]) -> "Ignores":
        """The rules for the folder at `prefix`, "" or "a/b/". A nested repository starts afresh."""
        levels = () if ".git" in names else self.levels
        for name, relative in IGNORE_FILES.items():
            if name in names and (text := _read(f"{root}/{prefix}{relative}")):
                levels = ((len(prefix), _rules(text)), *levels)
        return Ignores(levels)

    def suspects(self, prefix: str, names: Collection[str]) -> set[str]:
        """The names in one folder that any rule matches. Only these need `hides`."""
        return {n for start, rules in self.levels for n in rules.suspects(prefix[start:], names)}

    def hides(self, path: str, name: str, is_folder: bool) -> bool:
        for start, rules in self.levels:
            if (verdict := rules.verdict(path[start:], name, is_folder)) is not None:
                return verdict
        return False


def _read(path: str) -> str:
    with suppress(OSError):
        if stat.S_ISREG(os.lstat(path).st_mode):
            with os.fdopen(os.open(path, os.O_NOFOLLOW | os.O_NONBLOCK), "rb") as file:
                return os.fsdecode(file.read(MAX_IGNORE_FILE_BYTES))
    return ""
