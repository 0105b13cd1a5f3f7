"""Renames an identifier across a project, where a small model would miss places. This blocks."""

import re
from collections.abc import Sequence
from contextlib import suppress
from itertools import product
from pathlib import PurePath

from pygments.lexers import get_lexer_for_filename
from pygments.token import Comment, Keyword, String, Text
from pygments.util import ClassNotFound

from tui.runtime.agent.guided.project import Project
from tui.runtime.agent.guided.ranking import is_code_name
from tui.runtime.agent.guided.sections import Section, defined_in

Names = tuple[str, str]  # the old and the new
WORD = re.compile(r"(?<!\w)[A-Za-z_]\w*")
_PROSE = (".md", ".rst", ".txt")


def _occurrences(name: str) -> re.Pattern[str]:
    return re.compile(rf"(?<!\w){re.escape(name)}(?!\w)")


def known_among(words: Sequence[str], project: Project) -> list[str]:
    """Those of the words that are in the project."""
    left = {word: word.encode() for word in words}
    for path in project.paths:
        data = project.data(path)
        left = {word: needle for word, needle in left.items() if needle not in data}
    return [word for word in words if word not in left]


def implied_by(section: Section, code: str, request: str, project: Project) -> Names | None:
    """The rename that new code makes in its own section, and that the other files need too."""
    named, before, after = (set(WORD.findall(text)) for text in (request, section.text, code))
    for old, new in product(sorted(named & before), sorted(named & after - before)):
        expected = renamed(section.path, section.text, old, new)
        if WORD.findall(expected) == WORD.findall(code) and not known_among([new], project):
            return (old, new) if _definers(old, _texts_holding(old, project)) else None
    return None


def changes(old: str, new: str, request: str, project: Project) -> list[tuple[str, str, str]]:
    """Each file that the rename changes, with its text before and after."""
    texts = _texts_holding(old, project)
    if not is_code_name(old):  # Elsewhere, a plain word is likely to name something else.
        if definers := _definers(old, texts):
            is_method = any(re.search(rf"(?m)^[ \t]+\w+ {old}\(", texts[path]) for path in definers)
            modules = {
                part for path in definers for part in PurePath(path).with_suffix("").parts[-2:]
            }
            users = (path for path in texts if is_method or modules & {*WORD.findall(texts[path])})
            texts = {path: texts[path] for path in (*definers, *users)}
        elif named := project.named_in(request):
            texts = {path: text for path, text in texts.items() if path in named}
    each = ((path, text, renamed(path, text, old, new)) for path, text in texts.items())
    return [(path, before, after) for path, before, after in each if after != before]


def _texts_holding(word: str, project: Project) -> dict[str, str]:
    paths = (path for path in project.paths if word.encode() in project.data(path))
    return {path: project.text(path) for path in paths}


def _definers(name: str, texts: dict[str, str]) -> list[str]:
    return [path for path, text in texts.items() if name in defined_in(text, blocks_only=True)]


def renamed(path: str, text: str, old: str, new: str) -> str:
    """A name that is also a plain word stays as it is in prose, unless it is marked as code."""
    if is_code_name(old):
        return _occurrences(old).sub(lambda _: new, text)
    in_code = bytearray(len(text))
    with suppress(ClassNotFound):
        tokens = get_lexer_for_filename(path).get_tokens_unprocessed(text)
        for at, kind, value in () if path.endswith(_PROSE) else tokens:
            is_variable_in_string = value.startswith("$")
            if is_variable_in_string or not any(kind in one for one in (Comment, String, Keyword)):
                is_word = kind in Text and not path.endswith((".sh", ".bash"))
                in_code[at : at + len(value)] = bytes([not is_word]) * len(value)

    def replacement(found: re.Match[str]) -> str:
        start, end = found.span()
        is_marked = text[end : end + 1] == "(" or text[start - 1 : end + 1] == f"`{old}`"
        return new if in_code[start] or is_marked else old

    return _occurrences(old).sub(replacement, text)
