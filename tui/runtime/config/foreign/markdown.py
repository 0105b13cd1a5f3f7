"""Markdown files with front matter, as people really write them."""

import os
import re
import tomllib
from dataclasses import dataclass
from pathlib import Path
from stat import S_ISREG
from textwrap import dedent
from typing import Any

from tui.runtime.config.foreign.settings import fold, folded
from tui.runtime.util.text import decode

MAX_DOCUMENT_BYTES = 256 * 1024
MAX_FRONT_MATTER_CHARS = 16 * 1024

_SNIPPET = re.compile(r"(?<!\S)!`([^`\n]++)`|^```![ \t]*\n((?:(?!```).*\n)++)```", re.MULTILINE)
_GEMINI_SNIPPET = re.compile(r"!\{((?:[^{}]|\{\{args\}\}|\{[^{}]*+\})++)\}")
_FRONT_MATTER = re.compile(
    r"\s*---[ \t]*\n(.*?)^[ \t]*(?:---|\.\.\.)[ \t]*$\n?", re.DOTALL | re.MULTILINE
)
_KEY = re.compile(r"""^["']?(\w[\w-]*)["']?[ \t]*:""", re.MULTILINE)
# In these, ": " and " #" are part of the text, although YAML gives them a meaning.
_PROSE = ("description", "argumenthint", "whentouse")


class BadDocument(Exception):
    """Says what is wrong with one file, and how to mend it."""


@dataclass(frozen=True)
class Document:
    fields: dict[str, Any]  # by folded name; every scalar is text
    body: str
    front_matter: str = ""
    snippet_form: re.Pattern[str] = _SNIPPET

    def text(self, name: str) -> str:
        value = self.fields.get(fold(name), "")
        if not isinstance(value, str):
            raise BadDocument(f"its {name} should be text. Put it in quotes")
        return " ".join(value.split())

    def switch(self, name: str) -> bool | None:
        """None if the field is absent. Any value that is not a clear "no" counts as "yes"."""
        value = self.fields.get(fold(name))
        return None if value is None else fold(str(value)) not in ("false", "no", "off", "0")

    @property
    def summary(self) -> str:
        """The description, or else the first line of the body."""
        return self.text("description") or self.body.partition("\n")[0].lstrip("# ").strip()

    @property
    def parts(self) -> list[str]:
        """The body, with each shell snippet at an odd index and the text around it at even ones."""
        return [part for part in self.snippet_form.split(self.body) if part is not None]

    @property
    def snippets(self) -> list[str]:
        return [snippet.strip() for snippet in self.parts[1::2]]


def named(folder: Path, name: str) -> Path | None:
    """The file with this name, in any letter case."""
    try:
        found = (each for each in os.listdir(folder) if each.lower() == name.lower())  # noqa: PTH208 (faster)
        spellings = (folder / each for each in sorted(found))
        return next((path for path in spellings if S_ISREG(path.stat().st_mode)), None)
    except (FileNotFoundError, NotADirectoryError):
        return None
    except OSError:  # such as a folder that can't be entered; reading it will say so
        return folder / name


def read_bytes(path: Path) -> bytes:
    try:
        status = path.stat()
        if not S_ISREG(status.st_mode):
            raise BadDocument("it is not a file")
        if status.st_size > MAX_DOCUMENT_BYTES:
            raise BadDocument(f"it is over {MAX_DOCUMENT_BYTES // 1024} KiB. Shorten it")
        return path.read_bytes()
    except OSError as error:
        raise BadDocument(f"it can't be read ({error.strerror})") from None


def parse_document(data: bytes, suffix: str = ".md") -> Document:
    """Front matter is optional. A `.toml` file is a command of Gemini CLI."""
    text = decode(data)
    if suffix.lower() == ".toml":
        try:
            fields = folded(tomllib.loads(text))
        except (ValueError, RecursionError) as error:
            raise BadDocument(f"it is not TOML ({error})") from None
        return Document(fields, str(fields.pop("prompt", "")).strip(), "", _GEMINI_SNIPPET)
    if not (found := _FRONT_MATTER.match(text)):
        return Document({}, text.strip())
    if len(found[1]) > MAX_FRONT_MATTER_CHARS:
        raise BadDocument(f"its front matter is over {MAX_FRONT_MATTER_CHARS // 1024} KiB")
    source = dedent(found[1].expandtabs(2).replace("\N{NO-BREAK SPACE}", " "))
    # Each field is parsed alone, since few real files are valid YAML as a whole.
    parts = _KEY.split(source)
    fields = {fold(k): _value(fold(k), v) for k, v in zip(parts[1::2], parts[2::2], strict=True)}
    if not fields:  # the dashes were a Markdown rule
        return Document({}, text.strip() if source.strip() else text[found.end() :].strip())
    return Document(fields, text[found.end() :].strip(), source)


def _value(key: str, written: str) -> Any:
    """What YAML makes of a value, or the value as it is written if YAML rejects it."""
    plain = re.sub(r"(?m)\n#.*", "", written).strip()
    if (key in _PROSE and not plain.startswith(("'", '"', "|", ">"))) or plain.isalnum():
        return plain
    if re.search(r"&[\w-]", written) and re.search(r"\*[\w-]", written):
        return plain  # a few nested aliases would make a value of gigabytes
    import yaml

    try:
        # BaseLoader keeps every value as text: `name: no` is not False.
        return yaml.load(f"value: {written}", yaml.BaseLoader)["value"]
    except (yaml.YAMLError, RecursionError, ValueError):
        return plain
