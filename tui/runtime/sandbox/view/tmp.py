"""The temporary folder that one conversation's commands and file tools share."""

import os
import tempfile
import threading
from collections.abc import Iterable
from pathlib import Path

from tui.runtime.sandbox.helper.folders import remove_tree
from tui.runtime.workspace.workspace import Workspace

TMP = Path("/tmp")


class SharedTmp:
    """Commands on Linux see it as /tmp, and on the lower tiers $TMPDIR names it. It blocks."""

    def __init__(self, workspace: Workspace) -> None:
        self.replaces_tmp = False  # set once the tier is known
        self._workspace = workspace
        self._lock = threading.Lock()
        self._base: Path | None = None
        self._conversation = 0

    @property
    def base(self) -> Path:
        """Holds `folder`. Its path is short, because a socket's path may have only 107 bytes."""
        with self._lock:
            if self._base is None or not self._base.is_dir():
                inside = TMP if os.access(TMP, os.W_OK) else None
                self._base = Path(tempfile.mkdtemp(prefix="koda-", dir=inside)).resolve()
            return self._base

    @property
    def folder(self) -> Path:
        (folder := self.base / str(self._conversation)).mkdir(0o700, exist_ok=True)
        return folder

    def holds(self, path: Path) -> bool:
        """For a path whose links are resolved."""
        return self._base is not None and path.is_relative_to(self._base / str(self._conversation))

    def locate(self, path: Path, granted: Iterable[Path] = ()) -> Path:
        """Where a command would find this absolute path. Resolve the result's links before use.

        A name that only the host's /tmp has is left alone, so it counts as outside the workspace.
        """
        plain = Path(os.path.normpath(path))
        if not self.replaces_tmp or not plain.is_relative_to(TMP):
            return path
        if any(map(plain.is_relative_to, (self._workspace.top, *granted))):
            return path
        parts = plain.relative_to(TMP).parts
        if parts and os.path.lexists(TMP / parts[0]):
            is_on_the_way = self._workspace.top.is_relative_to(TMP / parts[0])
            if is_on_the_way or not os.path.lexists(self.folder / parts[0]):
                return path
        return self.folder.joinpath(*parts)

    def renew(self) -> None:
        """Start an empty folder for a new conversation."""
        self._conversation += 1
        if self._base:
            remove_tree(f"{self._base}/{self._conversation - 1}")

    def remove(self) -> None:
        base, self._base = self._base, None
        if base:
            remove_tree(str(base))
