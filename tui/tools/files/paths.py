"""What the file tools share: paths from the model, and answers that fit."""

import os
import stat
from collections.abc import Iterable
from pathlib import Path
from typing import BinaryIO

from tui.runtime.protocol.effects import ReadsPath
from tui.runtime.protocol.tool import ToolError
from tui.runtime.util import nofollow
from tui.runtime.util.naming import quoted
from tui.runtime.workspace.secret_files import is_secret
from tui.runtime.workspace.workspace import Workspace

MAX_PATH_CHARS = 4096
ROOM_FOR_ADVICE = 200  # characters of the budget that are kept for saying how to get more


def locate(workspace: Workspace, path: str) -> Path:
    if len(path) > MAX_PATH_CHARS:
        raise ToolError(f"A path has at most {MAX_PATH_CHARS} characters.")
    try:
        return workspace.resolve(path)
    except (ValueError, RuntimeError) as error:  # a NUL, or a loop of links
        raise ToolError(f"{quoted(path)} is not a usable path: {error}.") from None


def reach(workspace: Workspace, given: str) -> ReadsPath:
    """Blocking. With `.env` a link to `conf/dev`, the file is a secret under either name."""
    from tui.runtime.sandbox.view.secret_index import linked_secrets

    path = locate(workspace, given)
    secret = is_secret(workspace.root / given) or path in linked_secrets(workspace, path)
    return ReadsPath(path, secret)


def _moved(shown: str) -> ToolError:
    """A link has been put in the way since the broker saw the path."""
    return ToolError(f"{shown} now leads somewhere else. Call again.")


def open_regular(path: Path, shown: str) -> BinaryIO:
    """Never opens a pipe or a device, which could wait for ever."""
    try:
        with nofollow.entered(path.parent) as folder:
            mode = os.lstat(path.name or ".", dir_fd=folder).st_mode
            if stat.S_ISDIR(mode):
                raise ToolError(f"{shown} is a folder. Use list_dir.")
            if not stat.S_ISREG(mode) and not stat.S_ISLNK(mode):
                raise ToolError(f"{shown} is a pipe, a socket or a device. Use run_command.")
            return os.fdopen(nofollow.open_in(folder, path.name), "rb")
    except (FileNotFoundError, NotADirectoryError):
        advice = "Look for its name with find_files, or for a word in it with search."
        raise ToolError(f"No file at {shown}. {advice}") from None
    except nofollow.LinkInTheWay:
        raise _moved(shown) from None


def open_folder(path: Path, shown: str) -> int:
    try:
        with nofollow.entered(path) as folder:
            return nofollow.open_in(folder, ".")
    except FileNotFoundError:
        raise ToolError(f"No folder at {shown}. Look for it with find_files.") from None
    except NotADirectoryError:
        raise ToolError(f"{shown} is not a folder. Use read_file.") from None
    except nofollow.LinkInTheWay:
        raise _moved(shown) from None


def fitting(lines: Iterable[str], budget: int) -> list[str]:
    """As many of the first lines as the budget has room for, and at least one."""
    kept: list[str] = []
    room = budget - ROOM_FOR_ADVICE
    for line in lines:
        room -= len(line) + 1
        if room < 0 and kept:
            break
        kept.append(line)
    return kept
