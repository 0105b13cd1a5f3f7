"""How files are named and counted in results and notices."""

import json
from collections.abc import Sequence

MAX_NAMED = 8  # in one notice


def quoted(path: str) -> str:
    """The path, in quotes if it holds a line break or another unprintable character."""
    return path if path.isprintable() else json.dumps(path)


def some(items: Sequence[str], limit: int = MAX_NAMED) -> str:
    more = f" and {len(items) - limit:,} more" if len(items) > limit else ""
    return ", ".join(items[:limit]) + more


def counted(number: int, noun: str, plural: str = "") -> str:
    return f"{number:,} {noun if number == 1 else plural or noun + 's'}"
