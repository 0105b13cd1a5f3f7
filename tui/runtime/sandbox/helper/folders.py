"""Removes folders that a command has worked in."""

import os
from contextlib import suppress


def remove_tree(folder: str) -> None:
    """Also removes what a command has made unreadable or read-only."""
    with suppress(OSError):  # It is usually empty, and importing shutil takes longer than a launch.
        return os.rmdir(folder)
    import shutil

    for above, names, _ in os.walk(folder):
        for path in (os.path.join(above, name) for name in names):
            with suppress(OSError):
                if not os.path.islink(path):
                    os.chmod(path, 0o700)
    return shutil.rmtree(folder, ignore_errors=True)
