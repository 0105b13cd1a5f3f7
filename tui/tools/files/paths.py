"""What the file tools share: paths from the model, and answers that fit."""

import json
import os
import stat
import unicodedata
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

from tui.runtime.protocol.effects import ReadsPath
from tui.runtime.protocol.tool import CallContext, ToolError
from tui.runtime.sandbox.view.secret_index import linked_secrets
from tui.runtime.util import nofollow
from tui.runtime.util.naming import quoted
from tui.runtime.workspace.secret_files import is_secret, is_secret_name, redacts_logins

MAX_PATH_CHARS = 4096
ROOM_FOR_ADVICE = 200  # So many characters of the budget are kept for saying how to get more.
_TMP = Path("/tmp")


def named(context: CallContext, given: str) -> Path:
    """The absolute path that the model means, with its links not yet resolved. This blocks."""
    if len(given) > MAX_PATH_CHARS:
        raise ToolError(f"A path has at most {MAX_PATH_CHARS} characters.")

    def absolute(text: str) -> Path:
        path = Path(text).expanduser() if text.startswith("~/") else Path(text)
        return context.locate(context.workspace.root / path)

    if os.path.lexists(path := absolute(given)):
        return path
    link, arrow, _ = given.partition(" -> ")  # This is how list_dir shows a link.
    if arrow and os.path.islink(found := _as_stored(absolute(_unquoted(link)))):  # noqa: PTH114
        return found
    return _as_stored(absolute(_unquoted(given)))


def _unquoted(text: str) -> str:
    """Undoes `quoted`, which results use for a name with unprintable characters."""
    with suppress(ValueError):
        if text.startswith('"') and quoted(name := json.loads(text.rstrip("/"))) != name:
            return str(name)
    return text


def _as_stored(path: Path) -> Path:
    """Replace each missing name by the one existing name that looks the same."""
    stored = Path(path.root)
    for name in map(_unquoted, path.parts[1:]):
        if not os.path.lexists(stored / name):
            with suppress(OSError, ValueError):
                look = _look(name)
                alike = [other for other in os.listdir(stored) if _look(other) == look]  # noqa: PTH208
                name = alike[0] if len(alike) == 1 else name
        stored /= name
    return stored


def _look(name: str) -> str:
    """macOS decomposes accents, and puts a narrow space in a screenshot's name."""
    return " ".join(unicodedata.normalize("NFC", name).split())


def locate(context: CallContext, given: str) -> Path:
    """Where a path from the model really leads. This blocks."""
    return _resolved(context, named(context, given), given)


def _resolved(context: CallContext, path: Path, given: str) -> Path:
    try:
        return context.workspace.resolve(str(path))
    except (ValueError, RuntimeError) as error:  # It has a NUL, or a loop of links.
        raise ToolError(f"{quoted(given)} is not a usable path: {error}.") from None


def reach(context: CallContext, given: str) -> ReadsPath:
    """With `.env` a link to `conf/dev`, the file is a secret under either name. This blocks."""
    path = _resolved(context, written := named(context, given), given)
    is_linked = is_secret_name(written.name) and is_secret(written)
    is_linked = is_linked or path in linked_secrets(context.workspace, path)
    return ReadsPath(path, is_linked or (is_secret(path) and not redacts_logins(path)))


def show(context: CallContext, path: Path) -> str:
    """A path as the model should write it. A scratch file is named as commands see it."""
    workspace = context.workspace
    if workspace.contains(path):
        return workspace.show(path)
    if path.is_relative_to(workspace.top):
        return os.path.relpath(path, workspace.root)
    if (scratch := context.locate(_TMP)) != _TMP and path.is_relative_to(scratch):
        return str(_TMP / path.relative_to(scratch))
    return workspace.show(path)


def _moved(shown: str) -> ToolError:
    """A link has been put in the way since the broker saw the path."""
    return ToolError(f"{shown} now leads somewhere else. Call again.")


def open_regular(path: Path, shown: str) -> BinaryIO:
    """It never opens a pipe or a device, which could wait for ever."""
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
