"""The files of a project. Ignore files are read directly, so git and its hooks never run."""

import os
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from tui.runtime.ignores import Ignores

MAX_LISTED_FILES = 1_000_000
Entries = dict[str, os.DirEntry[str]]


def list_files(root: Path) -> list[str]:
    """Relative paths of files and links, hidden ones included. Blocking."""
    paths = (prefix + entry.name for prefix, files in walk(root) for entry in files)
    return list(islice(paths, MAX_LISTED_FILES))


def walk(root: Path, start: Path | None = None) -> Iterator[tuple[str, list[os.DirEntry[str]]]]:
    """Each folder from `start` down, as "" or "a/b/", with its files in order of name.

    Links are listed and never followed. Installed packages count as ignored. `start` itself is
    entered even if it is ignored.
    """
    # In one package of a larger repository, the ignore files above it apply too.
    top = next((up for up in (root, *root.parents) if os.path.lexists(up / ".git")), root)
    base, above = str(top), sum(len(part) + 1 for part in root.relative_to(top).parts)
    first, ignores = _descend(base, (start or root).relative_to(top).parts)
    pending = [(first, ignores)]
    unwanted = "" if "node_modules" in first.split("/") else "node_modules"  # pnpm nests them
    while pending:
        prefix, ignores = pending.pop()
        entries = _entries(base, prefix)
        if prefix != first and "pyvenv.cfg" in entries:
            continue
        ignores = ignores.entering(base, prefix, entries)
        entries.pop(".git", None)
        files, folders = [], []
        for name in sorted(entries):
            entry = entries[name]
            if not entry.is_dir(follow_symlinks=False):
                if not ignores.hides(prefix + name, name, False):
                    files.append(entry)
            elif name != unwanted and not ignores.hides(prefix + name, name, True):
                folders.append((f"{prefix}{name}/", ignores))
        pending += reversed(folders)
        yield prefix[above:], files


def _descend(root: str, parts: tuple[str, ...]) -> tuple[str, Ignores]:
    prefix, ignores = "", Ignores()
    for part in parts:
        ignores = ignores.entering(root, prefix, _entries(root, prefix))
        if ignores.hides(prefix + part, part, is_folder=True):
            ignores = Ignores()  # it was asked for by name, so its contents are wanted too
        prefix += f"{part}/"
    return prefix, ignores


def _entries(root: str, prefix: str) -> Entries:
    try:
        with os.scandir(f"{root}/{prefix}") as found:
            return {entry.name: entry for entry in found}
    except OSError:  # unreadable, or removed since its parent was listed
        return {}
