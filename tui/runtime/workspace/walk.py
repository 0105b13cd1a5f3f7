"""The files of a project. Ignore files are read directly, so git and its hooks never run."""

import os
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from tui.runtime.workspace.ignores import Ignores

MAX_LISTED_FILES = 1_000_000
Entry = os.DirEntry[str]


def list_files(root: Path) -> list[str]:
    """Relative paths of files and links, hidden ones included. Blocking."""
    paths = (prefix + entry.name for prefix, files, _ in walk(root) for entry in files)
    return list(islice(paths, MAX_LISTED_FILES))


def walk(
    root: Path, start: Path | None = None, *, with_ignored: bool = False
) -> Iterator[tuple[str, list[Entry], bool]]:
    """Yields each folder from `start` down as "" or "a/b/", with its files sorted by name.

    The third value is whether the folder has no other files. Links are listed and never followed.
    Installed packages are always left out. `start` itself is entered even if it is ignored.
    """
    # In one package of a larger repository, the ignore files above it apply too.
    top = next((up for up in (root, *root.parents) if os.path.lexists(up / ".git")), root)
    base, above = str(top), sum(len(part) + 1 for part in root.relative_to(top).parts)
    first, ignores = _descend(base, (start or root).relative_to(top).parts)
    pending = [(first, ignores)]
    unwanted = "" if "node_modules" in first.split("/") else "node_modules"  # pnpm nests these.
    while pending:
        prefix, ignores = pending.pop()
        entries = _entries(base, prefix)
        if prefix != first and "pyvenv.cfg" in entries:
            continue
        ignores = Ignores() if with_ignored else ignores.entering(base, prefix, entries)
        suspects = ignores.suspects(prefix, entries)
        files, folders, is_whole = [], [], True
        for name in sorted(entries):
            entry = entries[name]
            is_folder = entry.is_dir(follow_symlinks=False)
            if name == ".git" or (
                name in suspects and ignores.hides(prefix + name, name, is_folder)
            ):
                is_whole &= is_folder
            elif not is_folder:
                files.append(entry)
            elif name != unwanted:
                folders.append((f"{prefix}{name}/", ignores))
        pending += reversed(folders)
        yield prefix[above:], files, is_whole


def _descend(root: str, parts: tuple[str, ...]) -> tuple[str, Ignores]:
    prefix, ignores = "", Ignores()
    for part in parts:
        ignores = ignores.entering(root, prefix, _entries(root, prefix))
        if ignores.hides(prefix + part, part, is_folder=True):
            ignores = Ignores()  # It was asked for by name, so its contents are wanted too.
        prefix += f"{part}/"
    return prefix, ignores


def _entries(root: str, prefix: str) -> dict[str, Entry]:
    try:
        with os.scandir(f"{root}/{prefix}") as found:
            return {entry.name: entry for entry in found}
    except OSError:  # It is unreadable, or was removed after its parent was listed.
        return {}
