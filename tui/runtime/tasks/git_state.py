"""What a repository tracks and where its branches are, read from its files.

Running git would also run whatever programs the repository's settings name.
"""

import hashlib
import os
from contextlib import suppress
from pathlib import Path

from tui.runtime.sandbox.git.index_copies import MAX_INDEX_BYTES
from tui.runtime.workspace.git_files import git_folder, hash_algorithm, index_entries


def tracked(top: str, prefix: str) -> list[str]:
    """The paths in the index of the repository at `prefix`, "" or "a/b/", from `top`."""
    git, paths = git_folder(Path(top, prefix)), list[str]()
    hash_bytes = hashlib.new(hash_algorithm(git)).digest_size
    for index in (git / "index", *git.glob("sharedindex.*")):
        with suppress(OSError, ValueError):
            if index.is_file() and index.stat().st_size <= MAX_INDEX_BYTES:
                entries = index_entries(index.read_bytes(), hash_bytes)
                paths += (prefix + os.fsdecode(name) for name, _ in entries)
    return paths


def inside(top: str, folders: list[str], paths: set[str]) -> list[str]:
    """The paths below one of the folders. A command may have forged an index, so none leads out."""
    prefixes = tuple(f"{folder}/" for folder in folders)
    below = (path for path in paths if path.startswith(prefixes) and "/.git/" not in f"{path}/")
    return [p for p in below if os.path.realpath(up := os.path.dirname(f"{top}/{p}")) == up]


def refs(top: Path) -> dict[str, str]:
    """The commit of each branch, tag and stash."""
    git, found = top / ".git", {}
    for line in _text(git / "packed-refs").splitlines():
        commit, _, name = line.partition(" ")
        found[name] = commit
    for file in filter(Path.is_file, git.glob("refs/**/*")):
        found[str(file.relative_to(git))] = _text(file)
    kinds = ("refs/heads/", "refs/tags/", "refs/stash")
    return {name: commit for name, commit in found.items() if name.startswith(kinds)}


def _text(file: Path) -> str:
    with suppress(OSError):
        if file.is_file():  # Opening a named pipe would block.
            return file.read_text(errors="replace").strip()
    return ""
