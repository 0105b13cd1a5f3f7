"""The files of a project. Ignore files are read directly, so git and its hooks never run."""

import os
import time
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from tui.runtime.workspace.ignores import IGNORE_FILES, Ignores

MAX_LISTED_FILES = 1_000_000
_TELLING_NAMES = frozenset(("pyvenv.cfg", *IGNORE_FILES))


class Folder(NamedTuple):
    prefix: str  # "" or "a/b/"
    names: list[str]  # Its files and links, sorted.
    irregular: frozenset[str]  # Those of them that are links, pipes, sockets or devices.
    is_whole: bool  # Whether it has no other files.


class _Listing(NamedTuple):
    """A folder's entries, less those that `ignores` hides."""

    stamp: tuple[int, ...]  # It is empty if the listing must not be used again.
    telling: frozenset[str]  # Those of _TELLING_NAMES that it has.
    ignores: Ignores
    names: str  # They are joined by slashes, which takes a fifth of the memory of a list.
    irregular: frozenset[str]
    subfolders: list[str]
    is_whole: bool


Listings = dict[tuple[str, str], _Listing]  # by the top of the tree, and the prefix below it
_NONE: frozenset[str] = frozenset()


def has_settled(info: os.stat_result, now_ns: int) -> bool:
    """Whether another write would get another stamp. Some filesystems count whole seconds."""
    tick_ns = 50_000_000 if info.st_ctime_ns % 10**9 else 3 * 10**9
    return info.st_ctime_ns < now_ns - tick_ns


def list_files(root: Path) -> list[str]:
    """Relative paths of files and links, hidden ones included. Blocking."""
    paths = (folder.prefix + name for folder in walk(root) for name in folder.names)
    return list(islice(paths, MAX_LISTED_FILES))


def walk(
    root: Path,
    start: Path | None = None,
    *,
    with_ignored: bool = False,
    known: Listings | None = None,
) -> Iterator[Folder]:
    """Yields each folder from `start` down. Links are listed and never followed.

    Installed packages are always left out. `start` itself is entered even if it is ignored.
    With `known`, which it fills, it lists only the folders that have changed since the last walk.
    """
    # In one package of a larger repository, the ignore files above it apply too.
    top = next((up for up in (root, *root.parents) if os.path.lexists(up / ".git")), root)
    base, above = str(top), sum(len(part) + 1 for part in root.relative_to(top).parts)
    first, ignores = _descend(base, (start or root).relative_to(top).parts)
    pending: list[tuple[str, Ignores | None]] = [(first, None if with_ignored else ignores)]
    unwanted = "" if "node_modules" in first.split("/") else "node_modules"  # pnpm nests these.
    while pending:
        prefix, outer = pending.pop()
        found = _listing(base, prefix, outer, known)
        if prefix != first and "pyvenv.cfg" in found.telling:
            continue
        inner = outer and found.ignores
        pending += [(f"{prefix}{n}/", inner) for n in reversed(found.subfolders) if n != unwanted]
        names = found.names.split("/") if found.names else []
        yield Folder(prefix[above:], names, found.irregular, found.is_whole)


def _listing(base: str, prefix: str, outer: Ignores | None, known: Listings | None) -> _Listing:
    """`outer` is the rules in force in the folder above, or None to ignore nothing."""
    if known is None:
        return _list(base, prefix, outer, ())
    stamp, old = _stamp(f"{base}/{prefix}"), known.get((base, prefix))
    # Editing an ignore file does not change its folder's stamp, so that file is read each time.
    if old and stamp and old.stamp == stamp:
        ignores = outer.entering(base, prefix, old.telling) if outer else Ignores()
        if ignores == old.ignores:
            return old
    known[base, prefix] = new = _list(base, prefix, outer, stamp)
    return new


def _stamp(path: str) -> tuple[int, ...]:
    try:
        now_ns, info = time.time_ns(), os.lstat(path)
    except OSError:
        return ()
    return (info.st_ctime_ns, info.st_ino, info.st_dev) if has_settled(info, now_ns) else ()


def _list(base: str, prefix: str, outer: Ignores | None, stamp: tuple[int, ...]) -> _Listing:
    entries = _entries(base, prefix)
    ignores = outer.entering(base, prefix, entries) if outer else Ignores()
    suspects = ignores.suspects(prefix, entries)
    names, irregular, subfolders, is_whole = [], [], [], True
    for name in sorted(entries):
        is_regular = entries[name].is_file(follow_symlinks=False)
        is_folder = not is_regular and entries[name].is_dir(follow_symlinks=False)
        if name == ".git" or (name in suspects and ignores.hides(prefix + name, name, is_folder)):
            is_whole &= is_folder
        elif is_folder:
            subfolders.append(name)
        else:
            names.append(name)
            if not is_regular:
                irregular.append(name)
    return _Listing(
        stamp if entries else (),  # It may only have been out of reach for a moment.
        _TELLING_NAMES.intersection(entries) or _NONE,
        ignores,
        "/".join(names),
        frozenset(irregular) or _NONE,
        subfolders,
        is_whole,
    )


def _descend(root: str, parts: tuple[str, ...]) -> tuple[str, Ignores]:
    prefix, ignores = "", Ignores()
    for part in parts:
        ignores = ignores.entering(root, prefix, _entries(root, prefix))
        if ignores.hides(prefix + part, part, is_folder=True):
            ignores = Ignores()  # It was asked for by name, so its contents are wanted too.
        prefix += f"{part}/"
    return prefix, ignores


def _entries(root: str, prefix: str) -> dict[str, os.DirEntry[str]]:
    try:
        with os.scandir(f"{root}/{prefix}") as found:
            return {entry.name: entry for entry in found}
    except OSError:  # It is unreadable, or was removed after its parent was listed.
        return {}
