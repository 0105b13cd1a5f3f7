"""Reads the state of single paths into the store, without following any link.

Paths are plain strings here and in the scanner, since pathlib would double the time.
"""

import ctypes
import os
import re
import stat
import struct
import sys
import time
from collections.abc import Iterable
from contextlib import suppress
from functools import lru_cache, partial
from operator import attrgetter
from pathlib import Path

from tui.runtime.undo.checkpoint_store import CHUNK_BYTES, CheckpointStore
from tui.runtime.undo.states import unstored
from tui.runtime.util import nofollow

MAX_NAMED_FILE_BYTES = 2**30  # for a file that undo is about to replace; a scan stops far sooner
DRAFT = re.compile(r"\.koda-[0-9a-f]{12}\.tmp\Z")  # a file that undo is still writing
_MANY_PATHS = 100
# O_PATH, which only Linux has, passes through a folder that can't be listed.
_PASS_THROUGH = getattr(os, "O_PATH", os.O_RDONLY) | os.O_DIRECTORY
ABSENT = (FileNotFoundError, NotADirectoryError, nofollow.LinkInTheWay)
_COARSE_CLOCK = 5 if sys.platform == "linux" else time.CLOCK_REALTIME  # CLOCK_REALTIME_COARSE
_STATX = getattr(ctypes.CDLL(None), "statx", None)
_STATX_BIRTH, _BIRTH_OFFSET, _AT_SYMLINK_NOFOLLOW = 0x800, 80, 0x100

identity = attrgetter("st_ctime_ns", "st_mtime_ns", "st_size", "st_ino", "st_mode")
# The change time is left out, because removing another hard link to a file changes it.
content_stamp = attrgetter("st_mtime_ns", "st_size", "st_ino")


def now() -> float:
    """By the clock that the kernel stamps files with, which lags the usual one by a tick."""
    return time.clock_gettime(_COARSE_CLOCK)


def mode_of(info: os.stat_result) -> str:
    return f"{info.st_mode & 0o7777:o}"


def save(
    store: CheckpointStore, folder: int, name: str, info: os.stat_result, limit: int
) -> str | None:
    """Stores anything but a folder, and returns its state."""
    if name.lower() == ".git":
        return unstored("git")
    if not stat.S_ISREG(info.st_mode) and not stat.S_ISLNK(info.st_mode):
        return unstored("special")
    if (size := info.st_size) > limit:
        return unstored("large", hash(identity(info)))
    try:
        if stat.S_ISLNK(info.st_mode):
            return f"link::{store.put(os.fsencode(os.readlink(name, dir_fd=folder)))}"
        file = nofollow.open_in(folder, name)
        try:  # If the file has grown since, so has its stamp, and the next scan reads it again.
            if size <= CHUNK_BYTES and len(data := os.pread(file, size, 0)) == size:
                digest = store.put(data)
            else:
                digest = store.put_stream(partial(os.read, file), size)
        finally:
            os.close(file)
    except FileNotFoundError:
        return None
    except OSError:
        return unstored("unreadable", hash(identity(info)))
    return f"file:{mode_of(info)}:{digest}"


class Folders:
    """Opens the folder of each path in turn, and keeps the way to it open for its neighbours."""

    def __init__(self, root: Path) -> None:
        self._root = root
        self._last: str | None = None
        self._names: list[str] = []
        self._descriptors = [os.open("/", _PASS_THROUGH)]

    def __enter__(self) -> "Folders":
        return self

    def __exit__(self, *_: object) -> None:
        for descriptor in self._descriptors:
            os.close(descriptor)

    def holding(self, path: str, *, create: bool = False) -> tuple[int, str]:
        """The folder's descriptor, and the name within it."""
        above, slash, name = path.rpartition("/")
        if self._last != above + slash:
            self._last = None
            names = [each for each in absolute(self._root, above + slash).split("/") if each]
            while self._names != names[: len(self._names)]:
                self._names.pop()
                os.close(self._descriptors.pop())
            for step in names[len(self._names) :]:
                if create:
                    with suppress(FileExistsError):
                        os.mkdir(step, dir_fd=self._descriptors[-1])
                inner = nofollow.open_in(self._descriptors[-1], step, _PASS_THROUGH)
                self._descriptors.append(inner)
                self._names.append(step)
            self._last = above + slash
        return self._descriptors[-1], name or "."


def absolute(root: Path, path: str) -> str:
    return path if path.startswith("/") else f"{root}/{path}"


def in_git(path: str) -> bool:
    return "/.git/" in f"/{path.lower()}/"


def by_folder(path: str) -> tuple[str, str, str]:
    """A sort key that keeps a folder's entries together, after the folder itself."""
    return path.rpartition("/")


class Reading:
    """The present state of some paths. A folder's state leaves out its contents."""

    def __init__(self, store: CheckpointStore, root: Path, paths: Iterable[str]) -> None:
        self.states: dict[str, str | None] = {}
        self.stamps: dict[str, tuple[int, ...]] = {}
        paths = sorted(paths, key=by_folder)
        # For many files, it is quicker to look up what the last scan found than to read them.
        recall = lru_cache(1)(lambda prefix: store.recall(store.listing(prefix)))
        self._recall = recall if len(paths) > _MANY_PATHS else None
        with Folders(root) as folders:
            for path in paths:
                try:
                    self.states[path] = self._read(store, path, *folders.holding(path))
                except ABSENT:
                    self.states[path] = None
                except OSError:
                    self.states[path] = unstored("unreadable")

    def _read(self, store: CheckpointStore, path: str, folder: int, name: str) -> str | None:
        info = os.lstat(name, dir_fd=folder)
        self.stamps[path] = content_stamp(info)
        if in_git(path):
            return unstored("git", hash(identity(info)))
        if stat.S_ISDIR(info.st_mode):
            return f"folder:{mode_of(info)}:"
        if self._recall:
            stamps, states = self._recall(path.removesuffix(name))
            is_unchanged = stamps.get(name) == hash(identity(info))
            if is_unchanged and (known := states.get(name, "")).startswith("file:"):
                return known
        return save(store, folder, name, info, MAX_NAMED_FILE_BYTES)


def birth_time(path: str, info: os.stat_result) -> float:
    """When the file was created. Where that is not recorded, when it was last written."""
    result = ctypes.create_string_buffer(256)
    if _STATX:
        failed = _STATX(0, os.fsencode(path), _AT_SYMLINK_NOFOLLOW, _STATX_BIRTH, result)
        if not failed and struct.unpack_from("I", result)[0] & _STATX_BIRTH:
            seconds, nanoseconds = struct.unpack_from("qI", result, _BIRTH_OFFSET)
            return float(seconds + nanoseconds / 1e9)
    return getattr(info, "st_birthtime", info.st_mtime)
