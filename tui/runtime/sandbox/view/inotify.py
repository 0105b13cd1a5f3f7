"""Asks the kernel which folders have changed, so that a scan need not visit the others."""

import os
import sys
from contextlib import suppress
from pathlib import Path
from typing import Generic, TypeVar

from tui.runtime.sandbox.helper import kernel
from tui.runtime.sandbox.helper.wire import within

T = TypeVar("T")

CONTENT = 0x2 | 0x4 | 0x8  # IN_MODIFY, IN_ATTRIB, and IN_CLOSE_WRITE for writes through mmap
NAMES = 0x40 | 0x80 | 0x100 | 0x200  # IN_MOVED_FROM, IN_MOVED_TO, IN_CREATE, IN_DELETE
REAL_FOLDER = 0x1000000 | 0x2000000  # IN_ONLYDIR, IN_DONT_FOLLOW
_LOST = 0x2000 | 0x4000  # IN_UNMOUNT, IN_Q_OVERFLOW
# Others, such as NFS or a folder shared into a VM, can change with no word to inotify.
_LOCAL_FILE_SYSTEMS = ("ext", "xfs", "btrfs", "zfs", "f2fs", "bcachefs", "tmpfs", "overlay")


def supports_inotify(root: str) -> bool:
    """Whether inotify reports every change below this folder."""
    if sys.platform != "linux" or not kernel.NUMBER:
        return False
    rows = [row.split() for row in os.fsdecode(Path("/proc/self/mounts").read_bytes()).splitlines()]
    kinds = {row[1].replace("\\040", " "): row[2] for row in rows}
    holder = max((point for point in kinds if within(root, point)), key=len, default="")
    relevant = [kind for point, kind in kinds.items() if point == holder or within(point, root)]
    return all(kind.startswith(_LOCAL_FILE_SYSTEMS) for kind in relevant)


class Inotify(Generic[T]):
    """Watches folders, each under a tag. Where inotify is not reliable, it starts closed."""

    def __init__(self, root: str, mask: int, share: float) -> None:
        """It takes at most `share` of the user's watches, since their editor needs some too."""
        self._descriptor: int | None = None
        self._mask, self._most = mask, 0
        self.tags: dict[int, T] = {}  # by watch
        with suppress(OSError):
            if supports_inotify(root):
                limit = Path("/proc/sys/fs/inotify/max_user_watches").read_text()
                self._most = int(int(limit) * share)
                self._descriptor = kernel.call("inotify_init1", os.O_NONBLOCK | os.O_CLOEXEC)

    @property
    def is_open(self) -> bool:
        return self._descriptor is not None

    def watch(self, path: str) -> int:
        """The number of the folder's watch, for the caller to tag. Raises OSError."""
        if self._descriptor is None or len(self.tags) >= self._most:
            raise OSError("There is no inotify watch to spare.")
        return kernel.call("inotify_add_watch", self._descriptor, path, self._mask)

    def remove(self, watch: int) -> None:
        if self.tags.pop(watch, None) is not None and self._descriptor is not None:
            with suppress(OSError):  # The kernel has already removed a deleted folder's watch.
                kernel.call("inotify_rm_watch", self._descriptor, watch)

    def changes(self) -> set[tuple[T, str]] | None:
        """Each changed folder, with a name that came or went in it. None if events were lost."""
        found, lost = set(), False
        events = () if self._descriptor is None else kernel.inotify_events(self._descriptor)
        for watch, mask, name in events:
            lost = lost or bool(mask & _LOST)
            if watch in self.tags:
                found.add((self.tags[watch], os.fsdecode(name) if mask & NAMES else ""))
        return None if lost else found

    def close(self) -> None:
        descriptor, self._descriptor = self._descriptor, None
        if descriptor is not None:
            os.close(descriptor)

    __del__ = close
