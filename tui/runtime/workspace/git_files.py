"""Reads git's own files. It never runs git, since a repository's settings can name programs.

Every function here blocks. A command may have written these files, so none of them is trusted.
"""

import hashlib
import os
import re
import stat
import struct
from collections.abc import Iterator
from pathlib import Path

from tui.runtime.util.text import read_settings

MAX_COMPARED_ENTRIES = 5_000  # comparing more would delay the first reply
MAX_HASHED_BYTES = 4 * 2**20
_HEAD = re.compile(r"ref: refs/heads/(?!\.invalid$)(.+)|([0-9a-f]{7})[0-9a-f]{33,57}")
_HEADER = struct.Struct(">4sII")
_FILE_FACTS = struct.Struct(">8xII8xI8xI")  # mtime (s, ns), mode and size
_HAS_MORE_FLAGS = 0x40  # in the first byte of an entry's flags


def pointed_to(file: Path, prefix: str = "") -> Path | None:
    """The path that a file such as `.git` or `commondir` holds, with links resolved."""
    text = read_settings(file).strip()
    if text and text.startswith(prefix) and "\0" not in text:
        return Path(os.path.realpath(file.parent / text.removeprefix(prefix).strip()))
    return None


def git_folder(top: Path) -> Path:
    """In a worktree or a submodule, `.git` is a file that names the folder."""
    return pointed_to(top / ".git", "gitdir:") or top / ".git"


def head_of(top: Path) -> tuple[str, str]:
    """The branch, or else the short id of a detached HEAD. Both are empty if HEAD names neither."""
    head = _HEAD.fullmatch(read_settings(git_folder(top) / "HEAD").partition("\n")[0].strip())
    return (head[1] or "", head[2] or "") if head else ("", "")


def branch_of(top: Path) -> str:
    return "".join(head_of(top))


def hash_algorithm(git: Path) -> str:
    config = read_settings((pointed_to(git / "commondir") or git) / "config")
    return "sha256" if re.search(r"(?i)objectformat *= *sha256", config) else "sha1"


def index_entries(data: bytes, hash_bytes: int) -> Iterator[tuple[bytes, int]]:
    """Each path, and the offset of its flags, as in gitformat-index(5). Raises ValueError."""
    try:
        signature, version, count = _HEADER.unpack_from(data)
        if signature != b"DIRC" or version not in (2, 3, 4):
            raise ValueError("an unknown kind of index")
        start, name = _HEADER.size, b""
        for _ in range(count):
            flags = start + _FILE_FACTS.size + hash_bytes
            at, shared = flags + (4 if data[flags] & _HAS_MORE_FLAGS else 2), b""
            if version == 4:  # first, how much to drop from the end of the path before
                dropped = data[at] & 0x7F
                while data[at] & 0x80 and dropped < len(name):
                    dropped = (dropped + 1) << 7 | data[at := at + 1] & 0x7F
                at, shared = at + 1, name[: len(name) - dropped]
            end = data.index(b"\0", at)
            name = shared + data[at:end]
            yield name, flags
            start = end + 1 if version == 4 else start + ((end - start) // 8 + 1) * 8
    except (IndexError, struct.error):
        raise ValueError("the index is cut short") from None


def unstaged_files(top: Path) -> Iterator[str]:
    """The files that differ from a small index. Raises OSError or ValueError."""
    git = git_folder(top)
    if not (git / "index").is_file() or any(git.glob("sharedindex.*")):
        return
    with (git / "index").open("rb") as file:
        data = file.read(_HEADER.size)
        if (count := int.from_bytes(data[8:])) > MAX_COMPARED_ENTRIES:
            return
        data += file.read(count * 1024)
    algorithm = hash_algorithm(git)
    hash_bytes, unhashed, last = hashlib.new(algorithm).digest_size, MAX_HASHED_BYTES, b""
    for entry, flags in index_entries(data, hash_bytes):
        blob = flags - hash_bytes
        seconds, nanoseconds, mode, size = _FILE_FACTS.unpack_from(data, blob - _FILE_FACTS.size)
        # An entry with more flags is left out of a sparse checkout, or has no content yet.
        if data[flags] & _HAS_MORE_FLAGS or not stat.S_ISREG(mode) or entry == last:
            continue
        name = os.fsdecode(entry)
        try:
            info = os.lstat(f"{top}/{name}")
            differs = not stat.S_ISREG(info.st_mode) or (size and info.st_size != size)
            is_touched = info.st_mtime_ns != seconds * 10**9 + nanoseconds
            if not differs and is_touched and (unhashed := unhashed - info.st_size) > 0:
                content = b"blob %d\0%b" % (info.st_size, (top / name).read_bytes())
                digest = hashlib.new(algorithm, content, usedforsecurity=False).digest()
                differs = digest != data[blob:flags]
        except FileNotFoundError:
            differs = True
        if differs:
            last = entry  # A file with a conflict has several entries in a row.
            yield name
