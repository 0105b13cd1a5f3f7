"""Asks the kernel which folders have changed, so that a scan need not visit the others."""

import os
import struct
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Generic, TypeVar

from tui.runtime.sandbox.helper import kernel
from tui.runtime.sandbox.view.secret_index import supports_inotify

T = TypeVar("T")

_CONTENT = 0x2 | 0x4 | 0x8  # IN_MODIFY, IN_ATTRIB, and IN_CLOSE_WRITE for writes through mmap
_NAMES = 0x40 | 0x80 | 0x100 | 0x200  # IN_MOVED_FROM, IN_MOVED_TO, IN_CREATE, IN_DELETE
_LOST = 0x2000 | 0x4000  # IN_UNMOUNT, IN_Q_OVERFLOW
_EVENT = struct.Struct("iIII")


class Inotify(Generic[T]):
    """Watches folders, each under a tag. Where inotify is not reliable, it adds no watch."""

    def __init__(self, root: str) -> None:
        self._descriptor: int | None = None
        self._tags: dict[int, T] = {}
        with suppress(OSError):
            if supports_inotify(root):
                limit = Path("/proc/sys/fs/inotify/max_user_watches").read_text()
                self._most = int(limit) // 4  # the sandbox and the user's editor need some too
                self._descriptor = kernel.call("inotify_init1", os.O_NONBLOCK | os.O_CLOEXEC)

    def add(self, folder: int, tag: T) -> int:
        """Returns the number of the watch, or 0 if there is none."""
        if self._descriptor is not None and len(self._tags) < self._most:
            with suppress(OSError):
                path = kernel.handle(folder)
                watch = kernel.call("inotify_add_watch", self._descriptor, path, _CONTENT | _NAMES)
                if watch not in self._tags:  # a folder can be mounted in two places
                    self._tags[watch] = tag
                    return watch
        return 0

    def remove(self, watch: int) -> None:
        if self._tags.pop(watch, None) is not None:
            with suppress(OSError):  # the kernel has already removed a deleted folder's watch
                kernel.call("inotify_rm_watch", self._descriptor, watch)

    def changes(self) -> set[tuple[T, str]] | None:
        """Each changed folder, with a name that came or went in it. None if events were lost."""
        found, lost = set(), False
        for watch, mask, name in self._events():
            lost = lost or bool(mask & _LOST)
            if watch in self._tags:
                found.add((self._tags[watch], os.fsdecode(name) if mask & _NAMES else ""))
        return None if lost else found

    def _events(self) -> Iterator[tuple[int, int, bytes]]:
        with suppress(BlockingIOError):
            while self._descriptor is not None:
                data, end = os.read(self._descriptor, 2**20), 0
                while end < len(data):
                    watch, mask, _, length = _EVENT.unpack_from(data, end)
                    end += _EVENT.size + length
                    yield watch, mask, data[end - length : end].rstrip(b"\0")

    def __del__(self) -> None:
        if self._descriptor is not None:
            os.close(self._descriptor)
