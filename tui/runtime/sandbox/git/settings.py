"""Reads git's config format, as git-config(1) describes it. Includes are not followed."""

import re
from typing import NamedTuple

_TOKEN = re.compile(
    r"""[ \t\n]+|[#;].*
    |\[(?P<section>[A-Za-z0-9.-]+)(?:[ \t]+"(?P<subsection>(?:[^"\\\n]|\\.)*+)")?\]
    |(?P<name>[A-Za-z][A-Za-z0-9-]*)[ \t]*
     (?:(?=\n)|=(?P<value>(?:[^"\\\n#;]|\\[\n"\\ntb]|"(?:[^"\\\n]|\\[\n"\\ntb])*+")*+)(?=[\n#;]))""",
    re.VERBOSE,
)
_PIECE = re.compile(r'\\.|"|[ \t]|[^\\" \t]+', re.DOTALL)
_ESCAPES = {"\\\n": "", "\\n": "\n", "\\t": "\t", "\\b": "\b", '\\"': '"', "\\\\": "\\"}


class Setting(NamedTuple):
    section: str  # in lower case, as is the name
    subsection: str | None
    name: str
    value: str | None  # None for a name that stands alone, which means true


def parse(text: str) -> list[Setting]:
    """Raises ValueError for what git would refuse, and for what it might read in another way."""
    text = text.removeprefix("\ufeff").replace("\r\n", "\n") + "\n"
    if re.search(r"[\0\r\v\f]", text):
        raise ValueError("it holds a control character")
    found, place = [], 0
    section, subsection = "", None
    while place < len(text):
        if not (token := _TOKEN.match(text, place)):
            raise ValueError(f"line {text.count(chr(10), 0, place) + 1} is not valid")
        place = token.end()
        if token["section"]:
            section, dot, older_form = token["section"].lower().partition(".")
            quoted = token["subsection"] and re.sub(r"\\(.)", r"\1", token["subsection"])
            parts = [older_form] * bool(dot) + [quoted] * (quoted is not None)
            subsection = ".".join(parts) if parts else None
        elif token["name"]:
            value = None if token["value"] is None else _value(token["value"])
            found.append(Setting(section, subsection, token["name"].lower(), value))
    return found


def _value(raw: str) -> str:
    parts: list[str] = []
    spaces, is_quoted = 0, False
    for piece in _PIECE.findall(raw):
        if piece in " \t" and not is_quoted:
            spaces += bool(parts)
            continue
        text = " " * spaces + ("" if piece == '"' else _ESCAPES.get(piece, piece))
        parts += [text] if text else []
        spaces, is_quoted = 0, is_quoted != (piece == '"')
    return "".join(parts)
