"""Records protected files that were reverted during shutdown, to report them at the next start."""

import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from tui.runtime.util import dirs
from tui.runtime.workspace.workspace import Workspace, shorten_home


def _file(workspace: Workspace) -> Path:
    return dirs.state_dir() / "reverted" / f"unreported-{dirs.folder_key(workspace.root)}"


def leave(workspace: Workspace, paths: Iterable[Path]) -> None:
    with suppress(OSError):
        dirs.private(_file(workspace).parent)
        with _file(workspace).open("ab") as file:
            file.writelines(os.fsencode(workspace.show(path)) + b"\0" for path in paths)


def take(workspace: Workspace) -> str:
    file = _file(workspace)
    with suppress(OSError):
        names = dict.fromkeys(file.read_bytes().decode(errors="replace").split("\0")[:-1])
        file.unlink()
        return (
            f"These protected files changed while an earlier command ran, and were reverted: "
            f"{', '.join(names)}. If the change was yours, it is in {shorten_home(file.parent)}."
        )
    return ""
