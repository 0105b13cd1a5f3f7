"""The files, folders and line ranges that a prompt names with `@`."""

import json
import re
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

_MENTION = re.compile(r'(?<![^\s(\[])@("(?:[^"\\\n]|\\.)+"(?:[:#][L\d-]+)?|[^\s"]+)')
_QUOTED = re.compile(r'(".*")(.*)')
# The forms are `a.py:10`, `a.py:10-20`, and `a.py#L10-L20` as in a link to a code host.
_LINES = re.compile(r"(.+)[:#]L?(\d{1,9})(?:-L?(\d{1,9}))?", re.DOTALL)
_PUNCTUATION = ".,;:!?)]'"


def find_mentions(
    text: str, root: Path, others: Collection[str] = ()
) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """The mentions that name something, and those that do not. This blocks.

    `others` are mentions that are no paths, such as MCP resources. They are in neither result.
    """
    found: dict[str, None] = {}
    missing = []
    for written in dict.fromkeys(_MENTION.findall(text)):
        names = [written.rstrip(_PUNCTUATION), written]
        with suppress(ValueError):
            if quoted := _QUOTED.fullmatch(written):
                names = [json.loads(quoted[1]) + quoted[2]]
        if any(name in others for name in names):
            continue
        if existing := [name for name in names if name and read_call(name, root)]:
            found[existing[-1]] = None
        elif names[0]:
            missing.append(names[0])
    return tuple(found), tuple(missing)


def read_call(mention: str, root: Path) -> tuple[str, dict[str, str | int]] | None:
    """The tool and arguments that attach a mention, or None if it names nothing. This blocks."""
    with suppress(OSError, ValueError, RuntimeError):
        if (path := root / Path(mention).expanduser()).exists():
            return "list_dir" if path.is_dir() else "read_file", {"path": mention}
        if (lines := _LINES.fullmatch(mention)) and (root / Path(lines[1]).expanduser()).is_file():
            first, last = sorted(max(int(n), 1) for n in (lines[2], lines[3] or lines[2]))
            return "read_file", {"path": lines[1], "offset": first, "limit": last - first + 1}
    return None
