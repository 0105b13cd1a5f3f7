"""Looks at the machine's own files, to decide what a sandbox shows of them."""

import os
from pathlib import Path

from tui.runtime.util import dirs

MAX_LINK_HOPS = 40


def folder_from(variable: str, default: str) -> Path:
    chosen = Path(os.environ.get(variable, ""))
    return chosen if chosen.is_absolute() else Path.home() / default


def own_folders() -> list[str]:
    return [os.path.realpath(folder) for folder in dirs.own_dirs()]


def trace(path: str) -> tuple[str, dict[str, str]]:
    """The real path, and the links on the way to it."""
    real, links, ahead = "", {}, path.split("/")[::-1]
    hops = 0
    while ahead:
        name = ahead.pop()
        if name == "..":
            real = real.rpartition("/")[0]
        elif name not in ("", "."):
            step = f"{real}/{name}"
            if hops < MAX_LINK_HOPS and os.path.islink(step):
                hops += 1
                links[step] = os.readlink(step)
                real = "" if links[step].startswith("/") else real
                ahead += links[step].split("/")[::-1]
            else:
                real = step
    return real or "/", links
