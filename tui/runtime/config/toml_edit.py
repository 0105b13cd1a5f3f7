"""Finds a value's line in a valid TOML file, and edits the file without moving its comments.

tomllib keeps no positions. tomlkit keeps comments, but gathers every `[[table]]` of one name in one
place, and takes the comment above a table for part of the table before it.
"""

import re
import tomllib
from collections.abc import Callable, Iterator, Sequence
from itertools import takewhile
from typing import TYPE_CHECKING, Any

from tui.runtime.config.models import fold_key

if TYPE_CHECKING:
    from tomlkit import TOMLDocument

Location = Sequence[str | int]

_TOKEN = re.compile(
    r'''"""(?:\\.|[^\\])*?"{3,5}|'{3}.*?'{3,5}|"(?:\\.|[^"\\])*"|'[^']*'|#[^\n]*|[][{}\n]''',
    re.DOTALL,
)
_NUMBERED = re.compile(r" #table (\d+)\n")


def _statements(text: str) -> Iterator[str]:
    """Splits the text into lines with their ends. A value that spans several lines is one item."""
    text += "" if text.endswith("\n") else "\n"
    start = depth = 0
    for token in _TOKEN.finditer(text):
        depth += (token[0] in ("[", "{")) - (token[0] in ("]", "}"))
        if token[0] == "\n" and not depth:
            yield text[start : token.end()]
            start = token.end()


def _is_header(statement: str) -> bool:
    return statement.lstrip().startswith("[")


def _is_remark(statement: str) -> bool:
    """Whether it is a comment or a blank line."""
    return statement.lstrip()[:1] in ("#", "")


def _keys(statement: str) -> Iterator[str]:
    node: Any = tomllib.loads(statement)
    while isinstance(node, dict) and len(node) == 1:
        ((key, node),) = node.items()
        yield fold_key(key)


def line_of(text: str, location: Location, value: object) -> int:
    """Returns the number of the line that best fits `location`, whose value is `value`."""
    wanted = [fold_key(part) if isinstance(part, str) else part for part in location]
    table: tuple[str | int, ...] = ()
    latest: dict[Location, int] = {}  # the index of each list's latest [[table]]
    line, nearest, depth = 1, 1, 0
    for statement in _statements(text):
        keys = tuple(_keys(statement))
        if _is_header(statement):
            table = ()
            for count, key in enumerate(keys, 1):
                table += (key,)
                if count == len(keys) and statement.lstrip().startswith("[["):
                    latest[table] = latest.get(table, -1) + 1
                table += (latest[table],) if table in latest else ()
            keys = ()
        pairs = zip((*table, *keys), wanted, strict=False)
        if (shared := len(list(takewhile(lambda pair: pair[0] == pair[1], pairs)))) > depth:
            quoted = isinstance(value, str) and re.search(f"[\"']{re.escape(value)}", statement)
            nearest = line + (statement.count("\n", 0, quoted.start()) if quoted else 0)
            depth = shared
        line += statement.count("\n")
    return nearest


def _sections(text: str) -> list[list[str]]:
    """Groups the statements: first those of the top level, and then those of each table."""
    sections: list[list[str]] = [[]]
    for statement in _statements(text):
        if _is_header(statement):
            sections.append([])
        sections[-1].append(statement)
    return sections


def edited(text: str, change: Callable[["TOMLDocument"], None]) -> str:
    """Tables keep their order and the comments between them. A new one goes at the end.

    Raises ValueError if tomlkit can't make this change to text that is laid out so.
    """
    import tomlkit

    # Each table's header gets a number, and the comments after a table are held back from tomlkit.
    sections, remarks = _sections(text), []
    for number, section in enumerate(sections):
        after = list(takewhile(_is_remark, reversed(section)))
        remarks.append("".join(reversed(after)))
        del section[len(section) - len(after) :]
        if number:
            section[0] = f"{section[0][:-1]} #table {number}\n"
    document = tomlkit.parse("".join(map("".join, sections)))
    change(document)

    new = len(sections)
    kept = _by_number(document.as_string(), new)
    if kept[0] and not sections[0]:  # the first setting goes under the file's opening comment
        has_tables = len(sections) > 1
        opening, gap, of_table = (remarks[0] + ("" if has_tables else "\n")).rpartition("\n\n")
        if not gap and of_table.startswith("#:schema"):  # editors look for it on the first line
            opening, gap, of_table = of_table.partition("\n")
        kept[0] = (opening + gap).lstrip("\n") + kept[0]
        remarks[0] = "\n" + of_table.lstrip("\n") if has_tables else ""

    result = ""
    for number, remark in enumerate(remarks):
        if number in kept or remark.strip():
            result += kept.get(number, "") + remark
    if new in kept:
        result = f"{result.rstrip()}\n{kept[new]}" if result.strip() else kept[new][1:]
    if tomllib.loads(result) != document.unwrap():
        raise ValueError("the result would mean something else")
    return result


def _by_number(text: str, new: int) -> dict[int, str]:
    """Maps each section's number to its text. Sections with no number are joined under `new`."""
    top, *tables = _sections(text)
    found, number = {0: _joined(top)}, 0
    for header, *rest in tables:
        if tag := _NUMBERED.search(header):
            number = int(tag[1])
            found[number] = _joined([header[: tag.start()] + "\n", *rest])
        else:
            number = number if len([*_keys(header)]) > 1 else new  # [a.b] stays with its [[a]]
            found[number] = found.get(number, "") + "\n" + _joined([header, *rest])
    return found


def _joined(statements: Sequence[str]) -> str:
    """Removes the blank lines that tomlkit adds."""
    text = "".join(statements).rstrip("\n")
    return text + "\n" * bool(text)
