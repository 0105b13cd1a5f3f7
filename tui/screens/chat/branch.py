"""Which git branch a working tree is on."""

import re
from contextlib import suppress
from pathlib import Path

_HEAD = re.compile(r"ref: refs/heads/(?!\.invalid$)(.+)|([0-9a-f]{7})[0-9a-f]{33,57}")
_MAX_CHARS = 4096


def branch_of(top: Path) -> str:
    """The branch, the short id of a detached HEAD, or nothing. It blocks, and does not run git."""
    git = top / ".git"
    if link := _first_line(git).removeprefix("gitdir: "):
        git = top / link
    head = _HEAD.fullmatch(_first_line(git / "HEAD"))
    return head[1] or head[2] if head else ""


def _first_line(path: Path) -> str:
    with suppress(OSError, ValueError):
        if path.is_file():
            with path.open(encoding="utf-8", errors="replace") as file:
                return file.readline(_MAX_CHARS).strip()
    return ""
