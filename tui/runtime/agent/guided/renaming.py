"""Renames an identifier across a project, where a small model would miss places. This blocks."""

import re
from collections.abc import Collection, Sequence
from contextlib import suppress
from itertools import product
from pathlib import PurePath

from pygments.lexers import get_lexer_for_filename
from pygments.token import Comment, Keyword, String, Text
from pygments.util import ClassNotFound

from tui.runtime.agent.guided.project import Project
from tui.runtime.agent.guided.ranking import is_code_name
from tui.runtime.agent.guided.sections import PROSE, Section, defined_in
from tui.runtime.util.syntax import introduced_error

Names = tuple[str, str]  # the old and the new
WORD = re.compile(r"(?<!\w)[A-Za-z_]\w*")
_USUAL_METHODS = {name for kind in (dict, list, str, set) for name in dir(kind)}
_USUAL_METHODS |= {"close", "open", "read", "write", "run", "push", "map", "filter", "length"}
# In these languages, a file uses the functions of another without naming that file.
_SHARE_NAMES = (".c", ".h", ".cc", ".cpp", ".hpp", ".go", ".php", ".swift")
_NAMING = re.compile(r"name|call|[-=]>|→|nenn|nomm|nombr|nomin|nome|имен|名", re.IGNORECASE)
_RECEIVER = re.compile(r"(\w*)\.$")


class Unsafe(Exception):
    """The message says why, in words for the user."""


def known_among(words: Sequence[str], project: Project) -> list[str]:
    """Those of the words that are in the project."""
    left = {word: word.encode() for word in words}
    for path in project.paths:
        data = project.data(path)
        left = {word: needle for word, needle in left.items() if needle not in data}
    return [word for word in words if word not in left]


def is_asked_for(new: str, request: str) -> bool:
    """Made to give a new name where the request has none, a model takes any of its words."""
    is_given = re.search(rf"(`|\b(to|into|as|with|be|becomes?) \W?){new}\b", request)
    return bool(is_code_name(new) or is_given or _NAMING.search(request))


def implied_by(section: Section, code: str, request: str, project: Project) -> Names | None:
    """The rename that new code makes in its own section, and that the other files need too."""
    named, before, after = (set(WORD.findall(text)) for text in (request, section.text, code))
    for old, new in product(sorted(named & before), sorted(named & after - before)):
        expected = _renamed(section.path, section.text, old, new, anywhere=is_code_name(old))
        if WORD.findall(expected) == WORD.findall(code) and not known_among([new], project):
            texts = project.texts_holding(old).values()
            return (old, new) if any(_definitions(old, text) for text in texts) else None
    return None


def plan(
    old: str, new: str, request: str, project: Project
) -> tuple[list[tuple[str, str, str]], list[str]]:
    """Each file to change, with its text before and after, and the files that keep the old word."""
    texts = project.texts_holding(old)
    found = {path: lines for path, text in texts.items() if (lines := _definitions(old, text))}
    # Of several definitions, the request means the one in a file that it names, or a function.
    named = project.named_in(request)
    blocks = [path for path in found if defined_in("\n".join(found[path]), blocks_only=True)]
    namesakes = found.keys() - ((found.keys() & named) or blocks or found)
    found = {path: lines for path, lines in found.items() if path not in namesakes}
    is_method = any(line[0].isspace() for lines in found.values() for line in lines)
    if is_method and old in _USUAL_METHODS:
        raise Unsafe("other objects have such a method, and I can't tell their calls apart.")
    modules = {part for path in found for part in PurePath(path).with_suffix("").parts[-2:]}
    named = [] if found else named  # A parameter or a local stays in its file.
    changes, left = [], []
    for path, before in texts.items():
        after, is_plain = before, not is_code_name(old)
        if path in namesakes and is_plain:
            pass
        elif path in named or not (named or is_plain):
            after = _renamed(path, before, old, new, anywhere=not (named or is_plain))
        elif is_method or not (named or found):
            after = _renamed(path, before, old, new)
        elif path in found or _uses(path, before, old, modules):
            imports = (line for line in before.split("\n") if modules & {*WORD.findall(line)})
            owners = {"exports", *(word for line in imports for word in WORD.findall(line))}
            after = _renamed(path, before, old, new, owners=owners)
        if after != before:
            if _definitions(new, before):
                raise Unsafe(f"{path} already defines `{new}`.")
            if error := introduced_error(path, before, after):
                raise Unsafe(f"{path} would get a syntax error, {error}.")
            changes.append((path, before, after))
        left += [path] * (old in WORD.findall(after))
    return changes, left


def _uses(path: str, text: str, name: str, modules: set[str]) -> bool:
    """Whether the name in this file stands for the one that these modules define."""
    if modules & {*WORD.findall(text)}:
        return True
    if not path.endswith(_SHARE_NAMES):
        return False
    return PurePath(path).stem in modules or bool(
        re.search(rf"(?<![\w.>]){re.escape(name)}\(", text)
    )


def _definitions(name: str, text: str) -> list[str]:
    """The lines that define it for other files to use: not those of a local variable."""
    lines = (line for line in text.split("\n") if name in line)
    return [line for line in lines if name in defined_in(line, blocks_only=line[0].isspace())]


def _renamed(
    path: str,
    text: str,
    old: str,
    new: str,
    *,
    anywhere: bool = False,
    owners: Collection[str] | None = None,
) -> str:
    """Prose and strings stay, unless `anywhere`. So does an attribute of any but the `owners`."""
    in_code = bytearray(len(text))
    with suppress(ClassNotFound):
        tokens = get_lexer_for_filename(path).get_tokens_unprocessed(text)
        for at, kind, value in () if anywhere or path.endswith(PROSE) else tokens:
            is_prose = any(kind in one for one in (Comment, String, Keyword)) and value[:1] != "$"
            is_word = kind in Text and not path.endswith((".sh", ".bash"))
            in_code[at : at + len(value)] = bytes([not (is_prose or is_word)]) * len(value)
    exported = [one.span() for one in re.finditer(r"__all__\s*\+?=\s*[\[(][^\])]*", text)]

    def replacement(found: re.Match[str]) -> str:
        start, end = found.span()
        receiver = _RECEIVER.search(text, max(start - 80, 0), start)
        if receiver and owners is not None and receiver[1] not in owners:
            return old
        is_marked = text[end : end + 1] == "(" or text[start - 1 : end + 1] == f"`{old}`"
        is_exported = any(first < start < last for first, last in exported)
        return new if anywhere or in_code[start] or is_marked or is_exported else old

    return re.sub(rf"(?<!\w){re.escape(old)}(?!\w)", replacement, text)
