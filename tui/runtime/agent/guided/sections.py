"""Cuts a file into parts that a small model can rewrite whole, by indentation and blank lines."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise

PROSE = (".md", ".rst", ".txt")
MAX_SECTION_CHARS = 1700
SHORT_SECTION_CHARS = 350  # Neighbours are joined up to this size.
DOCSTRING_SHARE = 0.85  # of a section's lines
_CONTINUES = re.compile(r"\s*([)\]}{]|</|(end|else|elif|except|finally|fi|done|esac)\b)")
_INTRODUCES = re.compile(r"\s*(@|#|//|/\*|\*)")
_TITLE = re.compile(r"\[.*\]\s*$")
_DEFINITION = re.compile(
    r"^[ \t]*(?:(?:export|default|public|private|protected|static|async|pub|final)\s+)*"
    r"(?:(?:def|class|function|func|fn|struct|enum|interface|trait|type|module)\s+(?:\(.*?\)\s*)?"
    r"(?P<block>[\w$]+)"
    r"|(?:(?:const|let|var)\s+)?[\"']?(?P<value>[\w$.-]+)[\"']?\s*(?::|=(?!=))"
    # This is a function in C or Java, a method in JavaScript, or a rule in CSS.
    r"|(?!(?:if|for|while|switch|catch|else|do|try|finally)\b)(?:[\w<>\[\],]{1,40}[ *&]+){0,3}"
    r"(?P<braced>[\w$.#-]{1,80}) ?(?:\([^;\n]{0,200}\)[\w ,]{0,60})?\{[ \t]*$)",
    re.MULTILINE,
)


@dataclass(frozen=True)
class Section:
    path: str
    start: int  # the index of its first line
    lines: tuple[str, ...]
    is_whole: bool = True
    heading: str = ""  # the line that opens the class, table or block around it
    is_docstring: bool = False  # Nearly all of it lies between triple quotes.

    @property
    def text(self) -> str:
        return "\n".join(self.lines)

    @property
    def label(self) -> str:
        last = self.start + len(self.lines)
        return self.path if self.is_whole else f"{self.path}:{self.start + 1}-{last}"


def indent_of(line: str) -> str:
    return line[: len(line) - len(line.lstrip())]


def defined_in(text: str, *, blocks_only: bool = False) -> set[str]:
    """The names of the functions and classes that the text defines, and of its values and keys."""
    blocks = ((m["block"] or m["braced"], m["value"]) for m in _DEFINITION.finditer(text))
    return {block or value for block, value in blocks if block or not blocks_only}


def extent(lines: Sequence[str], at: int) -> range:
    """The lines of the statement that starts at this one, with the comments above it."""
    margin, start, end = len(indent_of(lines[at])), at, at + 1
    while start and _INTRODUCES.match(lines[start - 1]):
        start -= 1
    for below in range(at + 1, len(lines)):
        if line := lines[below].rstrip():
            if len(indent_of(line)) < margin + (not _CONTINUES.match(line)):
                break
            end = below + 1
    return range(start, end)


def headings(lines: Sequence[str]) -> list[str]:
    """For each line, the one that opens the class, block or table around it."""
    found: list[str] = []
    around: list[str] = []  # outermost first
    title = ""
    for line in lines:
        if line.strip() and not _CONTINUES.match(line):
            around = [*(up for up in around if indent_of(up) < indent_of(line)), line]
            title = line if _TITLE.match(line) else title
        found.append((around[-2] if len(around) > 1 else title * (title != line)).strip())
    return found


def split(path: str, text: str) -> list[Section]:
    lines = text.removesuffix("\n").split("\n")
    if len(text) <= MAX_SECTION_CHARS:
        return [Section(path, 0, tuple(lines) if text else ())]
    sections, above = [], headings(lines)
    quotes = accumulate((line.count('"""') for line in lines), initial=0)
    is_quoted = [before % 2 == 1 or after > before for before, after in pairwise(quotes)]
    for start, end in _ranges(lines, 0, len(lines)):
        while end > start and not lines[end - 1].strip():
            end -= 1
        if 0 < _size(lines, start, end) <= 4 * MAX_SECTION_CHARS:  # A longer line is not source.
            is_docstring = sum(is_quoted[start:end]) > DOCSTRING_SHARE * (end - start)
            own = tuple(lines[start:end])
            sections.append(Section(path, start, own, False, above[start], is_docstring))
    return sections


def _size(lines: Sequence[str], start: int, end: int) -> int:
    return sum(map(len, lines[start:end])) + end - start


def _ranges(lines: Sequence[str], start: int, end: int) -> Iterator[tuple[int, int]]:
    """Cuts at every line that is as good a place as any, and again in what is still too long."""
    pending = [(start, end)]
    while pending:
        start, end = pending.pop()
        if _size(lines, start, end) <= MAX_SECTION_CHARS or end - start == 1:
            yield start, end
            continue
        costs = {at: _cost_of_cut(lines, at) for at in range(start + 1, end)}
        least, cuts = min(costs.values()), [start]
        for at, after in pairwise([*(at for at in costs if costs[at] == least), end]):
            if _size(lines, cuts[-1], after) > SHORT_SECTION_CHARS:
                cuts.append(at)
        pending += reversed(list(pairwise([*cuts, end])))


def _cost_of_cut(lines: Sequence[str], at: int) -> tuple[bool, int, bool]:
    line, before = lines[at], lines[at - 1]
    is_inside = not line.strip() or _CONTINUES.match(line) or _INTRODUCES.match(before)
    return bool(is_inside), len(indent_of(line)), bool(before.strip())
