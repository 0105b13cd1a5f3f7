"""The files that a guided turn may look through. Everything here blocks.

koda reads them to rank them and to work out edits. The model sees a part of one only after a
`read_file` call for that part has passed the broker.
"""

import os
import re
import stat
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property

from anyio import from_thread

from tui.runtime.sandbox.view.secret_index import linked_secrets
from tui.runtime.util import nofollow
from tui.runtime.util.secrets import redact
from tui.runtime.util.text import decode, is_text
from tui.runtime.workspace import secret_files
from tui.runtime.workspace.walk import list_files
from tui.runtime.workspace.workspace import Workspace

MAX_FILE_BYTES = 2**20
_PATH = re.compile(r"[\w.-]+(?:/[\w.-]+)*", re.ASCII)
_TEST = re.compile(
    r"(^|/)((tests?|specs?|__tests__)/|(test|check)_[^/]*$|(conf)?tests?\.\w+$)|[._](test|spec)\.\w+$"
)


def is_test(path: str) -> bool:
    return bool(_TEST.search(path))


def paths_in(text: str) -> list[str]:
    """The words of a text that could be paths."""
    words = (word.rstrip(".").removeprefix("./") for word in _PATH.findall(text))
    return list(dict.fromkeys(filter(None, words)))


class Project:
    def __init__(self, workspace: Workspace, unreadable: Callable[[str], bool] | None) -> None:
        self.root = workspace.root
        self._workspace, self._unreadable = workspace, unreadable

    @cached_property
    def paths(self) -> list[str]:
        """Those that are not ignored, secret or denied."""
        linked = {os.path.relpath(path, self.root) for path in linked_secrets(self._workspace)}
        return [
            path for path in list_files(self.root) if path not in linked and self._is_open(path)
        ]

    @cached_property
    def _listed(self) -> frozenset[str]:
        return frozenset(self.paths)

    def _is_open(self, path: str) -> bool:
        if self._unreadable and self._unreadable(f"{self.root}/{path}"):
            return False
        is_suspect = secret_files.may_be_secret(path.rpartition("/")[2])
        return path.isprintable() and not (is_suspect and secret_files.is_secret(self.root / path))

    def named_in(self, text: str) -> list[str]:
        """The files that a text names, by their whole path or by its end."""
        words = {word.lower() for word in paths_in(text.replace(f"{self.root}/", ""))}
        exact = [path for path in self.paths if path.lower() in words]
        words = {word for word in words - {*map(str.lower, exact)} if "." in word or "/" in word}
        ends = tuple(f"/{word}" for word in words)
        return exact + [path for path in self.paths if path.lower().endswith(ends)]

    def data(self, path: str) -> bytes:
        """Empty for anything but a listed text file of a usual size."""
        from_thread.check_cancelled()
        if path not in self._listed:
            return b""
        with suppress(OSError), nofollow.opened(self.root / path) as file:
            info = os.fstat(file)
            if stat.S_ISREG(info.st_mode) and info.st_size <= MAX_FILE_BYTES:
                return data if is_text(data := os.read(file, info.st_size)) else b""
        return b""

    def is_empty(self, path: str) -> bool:
        with suppress(OSError):
            return not (self.root / path).lstat().st_size
        return False

    def text(self, path: str) -> str:
        return redact(decode(data)) if (data := self.data(path)) else ""

    def texts_holding(self, word: str) -> dict[str, str]:
        return {path: self.text(path) for path in self.paths if word.encode() in self.data(path)}
