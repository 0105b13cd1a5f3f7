"""Removes folders that a command has worked in. Importing shutil would slow each launch."""

import os
import stat
from contextlib import suppress


def remove_tree(folder: str, inside: int | None = None) -> None:
    """Follows no link, and also removes what a command has made unreadable or read-only."""
    with suppress(OSError):
        return os.rmdir(folder, dir_fd=inside)
    with suppress(OSError, RecursionError):
        if not stat.S_ISDIR(os.lstat(folder, dir_fd=inside).st_mode):
            return os.unlink(folder, dir_fd=inside)
        with suppress(NotImplementedError, ValueError, OSError):  # It may have become a link.
            os.chmod(folder, 0o700, dir_fd=inside, follow_symlinks=False)
        held = os.open(folder, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=inside)
        try:
            for name in os.listdir(held):
                remove_tree(name, held)
        finally:
            os.close(held)
        os.rmdir(folder, dir_fd=inside)
    return None
