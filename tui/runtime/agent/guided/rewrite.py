"""Turns the code that a small model wrote into a file's new text, and that into exact edits."""

import ast
import builtins
import re
import sys
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from difflib import get_close_matches
from textwrap import dedent

from pygments.lexers import get_lexer_for_filename
from pygments.token import Comment
from pygments.util import ClassNotFound

from tui.runtime.agent.guided.merging import merged
from tui.runtime.agent.guided.ranking import stems
from tui.runtime.agent.guided.sections import PROSE, Section, defined_in, headings, indent_of
from tui.runtime.protocol.messages import Json
from tui.runtime.util.diffs import opcodes
from tui.runtime.util.syntax import introduced_error

_BLOCK = re.compile(r"^(`{3,})[^`\n]*\n(.*?)^\1\s*$", re.DOTALL | re.MULTILINE)
_ONE_LINE = re.compile(r"^\W*Wrong line:[* ]*(.+)\s+\W*Corrected line:[* ]*(.+)", re.I | re.M)
_FILLED_LINE = re.compile(r"^.*\S", re.MULTILINE)
_REMARK = re.compile(r"(#|//) (?![a-z]+:|noqa|eslint|@ts-)")
_CALL = re.compile(r"\b([A-Za-z_]\w{2,})\((?!s\))")
_EVERY = re.compile(r"\b(all|each|every\w*|both)\b", re.IGNORECASE)
_ABOUT_COMMENTS = re.compile(r"[ck]omm?ent|doc|todo|noqa|ignore|licen[cs]e|#|//", re.IGNORECASE)


class Unusable(Exception):
    """The message says why, in words for the model."""


def parse(reply: str, section: Section) -> tuple[str, str]:
    """The model's sentence on the change, and the section's new code."""
    if found := _ONE_LINE.search(reply):
        old, new = (text.strip().removeprefix("`").removesuffix("`") for text in found.groups())
        lines = list(section.lines)
        if (at := next((n for n, line in enumerate(lines) if line.strip() == old), None)) is None:
            raise Unusable("That line is not in the code.")
        lines[at] = indent_of(lines[at]) + new.strip()
        return reply[: found.start()].strip(), "\n".join(lines)
    if not (blocks := list(_BLOCK.finditer(reply))):
        raise Unusable("It has no complete code block.")
    longest = max(reversed(blocks), key=lambda block: len(block[2]))
    return reply[: blocks[0].start()].strip(), longest[2]


def rewritten(before: str, section: Section, code: str, request: str) -> str:
    """The file's text with `code` in the section's place."""
    old, is_prose = list(section.lines), section.path.endswith(PROSE)
    # The model may copy the file's name, which stands above the code that it is shown.
    written = (line for line in code.split("\n") if line != section.path or line in old)
    new = dedent("\n".join(written)).strip("\n").split("\n")
    if section.heading and new[0].strip() == section.heading:  # It repeats the class around it.
        new = dedent("\n".join(new[1:])).strip("\n").split("\n")
    if old:
        new = _without_namesakes(old, merged(old, new, request, is_prose=is_prose), request)
    if not _ABOUT_COMMENTS.search(request):
        new = _without_remarks(section, new)
    lines = before.split("\n")
    lines[section.start : section.start + len(old)] = new
    after = "\n".join(lines)
    if _FILLED_LINE.findall(after) == _FILLED_LINE.findall(before):
        raise Unusable("It is the same as before. The code has to change.")
    if error := introduced_error(section.path, before, after):
        raise Unusable(f"It has a syntax error: {error}")
    if not is_prose and len({text.count("{") - text.count("}") for text in (before, after)}) > 1:
        raise Unusable("Its braces don't balance.")
    if not is_prose:
        _check_definitions(before, after, request)
    return _with_imports(before, after) if section.path.endswith(".py") else after


def _check_definitions(before: str, after: str, request: str) -> None:
    """A function must not be defined a second time, and a new file needs those that are named."""

    def counts(text: str) -> Counter[tuple[str, str]]:
        lines = text.split("\n")
        each = zip(lines, headings(lines), strict=True)
        return Counter(
            (name, up) for line, up in each for name in defined_in(line, blocks_only=True)
        )

    had, has = counts(before), counts(after)
    if again := sorted(
        name for name, up in had if has[name, up] > had[name, up] and "." not in name
    ):
        raise Unusable(f"It defines {again[0]}, which the file has elsewhere. Leave that out.")
    if not before and (missing := [n for n in _CALL.findall(request) if n not in after]):
        raise Unusable(f"It lacks {missing[0]}, which the request names.")


def check_own(code: str, place: Section, beside: Sequence[Section]) -> None:
    """The code of other files is shown to be read, and a small model may copy it."""
    added = defined_in(code, blocks_only=True) - defined_in(place.text)
    for other in beside:
        if copied := added & defined_in(other.text, blocks_only=True):
            raise Unusable(f"It defines {min(copied)}, which {other.path} has. Leave that out.")


def _without_namesakes(old: list[str], new: list[str], request: str) -> list[str]:
    """If one key is changed under several headings, and the request names some, the rest stay."""
    if len(old) != len(new) or _EVERY.search(request):
        return new
    above, wanted = headings(old), stems(request)
    changed = [at for at, line in enumerate(old) if line.rstrip() != new[at].rstrip()]
    meant = [at for at in changed if wanted & stems(above[at])]
    keys = {name for at in meant for name in defined_in(old[at])}
    stray = {at for at in changed if at not in meant and keys & defined_in(old[at])}
    return [old[at] if at in stray else line for at, line in enumerate(new)]


def _without_remarks(section: Section, new: list[str]) -> list[str]:
    """A small model notes its own edits in comments, such as "# changed from 5"."""
    try:
        tokens = get_lexer_for_filename(section.path).get_tokens_unprocessed("\n".join([*new, ""]))
    except ClassNotFound:
        return new
    comments = {text.strip() for _, kind, text in tokens if kind in (Comment, Comment.Single)}
    if section.lines:
        remarks = {text for text in comments if text not in section.text and _REMARK.match(text)}
    else:
        remarks = {text for text in comments if text.endswith(section.path)}
    had = {line.strip() for line in section.lines if "#" in line or "//" in line}
    lines = []
    for line in new:
        remark = next((text for text in remarks if line.rstrip().endswith(text)), "")
        code = line.rstrip().removesuffix(remark).rstrip()
        if not remark or get_close_matches(line.strip(), had, cutoff=0.7):
            lines.append(line)  # It may be an old comment, brought up to date.
        elif code:
            lines.append(code)
    return lines


def _with_imports(before: str, after: str) -> str:
    """Adds the standard modules that new Python code uses. Any other unknown name is a fault."""
    with suppress(SyntaxError, ValueError, RecursionError):
        tree = ast.parse(after)
        unknown = _unknown_names(tree) - _unknown_names(ast.parse(before))
        if others := unknown - sys.stdlib_module_names:
            raise Unusable(f"It uses {', '.join(sorted(others))} without defining or importing it.")
        lines = after.split("\n")
        opening = tree.body[: bool(ast.get_docstring(tree))]
        opening += (one for one in tree.body if getattr(one, "module", "") == "__future__")
        statement = next((one for one in tree.body if one not in opening), None)
        if unknown and statement:
            at = min(one.lineno for one in (statement, *getattr(statement, "decorator_list", ())))
            gap = [] if isinstance(statement, ast.Import | ast.ImportFrom) else [""]
            lines[at - 1 : at - 1] = [*(f"import {name}" for name in sorted(unknown)), *gap]
        return "\n".join(lines)
    return after


def _unknown_names(tree: ast.AST) -> set[str]:
    """Those that are read, and bound nowhere in the file."""
    read, bound = set[str](), set(dir(builtins))
    for node in ast.walk(tree):
        if isinstance(node, ast.Name):
            (read if isinstance(node.ctx, ast.Load) else bound).add(node.id)
        else:
            names = (getattr(node, field, None) for field in ("asname", "name", "arg", "rest"))
            bound.update(name.partition(".")[0] for name in names if isinstance(name, str))
    return set() if "*" in bound else {name for name in read - bound if name[:2] != "__"}


def edits_between(before: str, after: str) -> list[Json]:
    """Arguments for `edit_file`, each with just enough lines around it to match once."""
    lines, new = (re.findall(r"[^\n]*\n|[^\n]+", text) for text in (before, after))
    edits = []
    for kind, start, end, j, j_end in reversed(opcodes(lines, new)):  # Earlier lines stay put.
        if kind == "equal":
            continue
        text, first, last = "".join(lines), start, end
        while not (old := "".join(lines[first:last])) or text.find(old) != text.rfind(old):
            first, last = max(first - 1, 0), last + 1
        fresh = [*lines[first:start], *new[j:j_end], *lines[end:last]]
        edits.append({"old": old, "new": "".join(fresh)})
        lines[start:end] = new[j:j_end]
    return edits
