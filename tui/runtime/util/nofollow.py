"""Uses a resolved path without passing through any link.

koda reads and writes outside the sandbox, while a background job can swap a folder for a link at
any moment. So a path is opened a folder at a time, instead of being checked and then used.
"""

import errno
import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

# O_PATH, which only Linux has, passes through a folder that can't be listed.
_PASS_THROUGH = getattr(os, "O_PATH", os.O_RDONLY) | os.O_DIRECTORY


class LinkInTheWay(OSError):
    def __init__(self) -> None:
        super().__init__(errno.ELOOP, "a link is in the way")


def open_in(folder: int, name: str, flags: int = os.O_RDONLY) -> int:
    try:
        return os.open(name, flags | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=folder)
    except OSError as error:
        may_be_link = error.errno in (errno.ELOOP, errno.ENOTDIR)
        if may_be_link and stat.S_ISLNK(os.lstat(name, dir_fd=folder).st_mode):
            raise LinkInTheWay from None
        raise


@contextmanager
def entered(path: Path, *, create: bool = False) -> Iterator[int]:
    """A folder's descriptor, to use as `dir_fd`."""
    folder = os.open("/", _PASS_THROUGH)
    try:
        for name in path.parts[1:]:
            if create:
                with suppress(FileExistsError):
                    os.mkdir(name, dir_fd=folder)
            outer, folder = folder, open_in(folder, name, _PASS_THROUGH)
            os.close(outer)
        yield folder
    finally:
        os.close(folder)


@contextmanager
def opened(path: Path, flags: int = os.O_RDONLY) -> Iterator[int]:
    with entered(path.parent) as folder:
        descriptor = open_in(folder, path.name or ".", flags)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


def replace(path: Path, data: bytes, new_mode: int = 0o666) -> None:
    """Write a file whole or not at all. An old one's mode is kept, and if possible its owner."""
    draft = f".koda-{os.urandom(6).hex()}.tmp"
    with entered(path.parent, create=True) as folder:
        try:
            flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL
            with os.fdopen(os.open(draft, flags, new_mode, dir_fd=folder), "wb") as out:
                with suppress(FileNotFoundError):
                    _inherit(out.fileno(), os.lstat(path.name, dir_fd=folder))
                out.write(data)
                out.flush()
                os.fsync(out.fileno())
            os.replace(draft, path.name, src_dir_fd=folder, dst_dir_fd=folder)
        finally:
            with suppress(FileNotFoundError):
                os.unlink(draft, dir_fd=folder)


def _inherit(file: int, old: os.stat_result) -> None:
    if stat.S_ISLNK(old.st_mode):
        raise LinkInTheWay
    # Only root can give a file away. A group can be kept, unless a container doesn't know it.
    with suppress(OSError):
        os.fchown(file, old.st_uid if os.geteuid() == 0 else -1, old.st_gid)
    os.fchmod(file, stat.S_IMODE(old.st_mode))
