"""Markdown files with front matter, as people really write them."""

import re
from dataclasses import dataclass
from pathlib import Path
from stat import S_ISREG
from typing import Any

from tui.runtime.util.text import decode

MAX_DOCUMENT_BYTES = 256 * 1024
MAX_FRONT_MATTER_CHARS = 16 * 1024

_FRONT_MATTER = re.compile(
    r"\s*---[ \t]*\n(.*?)^(?:---|\.\.\.)[ \t]*$\n?", re.DOTALL | re.MULTILINE
)
_PLAIN_FIELD = re.compile(
    r"""^([\w-]+)[ \t]*:[ \t]*([^\s"'|>\[{].*(?:\n[ \t]+\S.*)*)""", re.MULTILINE
)


class BadDocument(Exception):
    """Says what is wrong with one file, and how to mend it."""


@dataclass(frozen=True)
class Document:
    fields: dict[str, Any]
    body: str

    def text(self, name: str) -> str:
        value = self.fields.get(name, "")
        if not isinstance(value, str):
            raise BadDocument(f"its {name} should be text. Put it in quotes")
        return " ".join(value.split())


def named(folder: Path, name: str) -> Path | None:
    """The file with this name, in any letter case."""
    try:
        spellings = sorted(path for path in folder.iterdir() if path.name.lower() == name.lower())
        return next((path for path in spellings if S_ISREG(path.stat().st_mode)), None)
    except (FileNotFoundError, NotADirectoryError):
        return None
    except OSError:  # such as a folder that can't be entered; reading it will say so
        return folder / name


def read_text(path: Path) -> str:
    try:
        status = path.stat()
        if not S_ISREG(status.st_mode):
            raise BadDocument("it is not a file")
        if status.st_size > MAX_DOCUMENT_BYTES:
            raise BadDocument(f"it is over {MAX_DOCUMENT_BYTES // 1024} KiB. Shorten it")
        return decode(path.read_bytes())
    except OSError as error:
        raise BadDocument(f"it can't be read ({error.strerror})") from None


def read_document(path: Path) -> Document:
    text = read_text(path)
    if not (found := _FRONT_MATTER.match(text)):
        raise BadDocument("it has no front matter. Start it with name and description between ---")
    if len(found[1]) > MAX_FRONT_MATTER_CHARS:
        raise BadDocument(f"its front matter is over {MAX_FRONT_MATTER_CHARS // 1024} KiB")
    fields = {str(key).strip().lower(): value for key, value in _fields(found[1]).items()}
    return Document(fields, text[found.end() :].strip())


def _fields(source: str) -> dict[Any, Any]:
    import yaml

    def quoted(field: re.Match[str]) -> str:
        # People write prose here, where ": " is an error to YAML, and " #" silently ends it.
        is_prose = field[1].lower() == "description" or ": " in field[2]
        return f"{field[1]}: " + ("'" + field[2].replace("'", "''") + "'" if is_prose else field[2])

    source = source.expandtabs(2).replace("\N{NO-BREAK SPACE}", " ")  # as pasted from a web page
    try:
        # BaseLoader keeps every value as text: `name: no` is not False.
        fields = yaml.load(_PLAIN_FIELD.sub(quoted, source), yaml.BaseLoader)
    except (yaml.YAMLError, RecursionError) as error:
        mark = getattr(error, "problem_mark", None)
        where = f" on line {mark.line + 2}" if mark else ""
        raise BadDocument(f"its front matter is not YAML{where}. Quote the value") from None
    if not isinstance(fields, dict):
        raise BadDocument("its front matter should be `name: value` lines")
    return fields
