"""A guess at what a command will use, from its text and from the scripts that it names.

The guess only chooses between ways of serving a command. It never widens what one may do.
"""

import os
import re
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property

from tui.runtime.workspace.workspace import Workspace

MAX_WORDS = 200
MAX_SCRIPT_BYTES = 128 * 1024
_WORD = re.compile(r"[\w./+-]{1,200}")
_SCRIPTS_OF = {"make": "Makefile", "just": "justfile"} | dict.fromkeys(
    ("npm", "pnpm", "yarn", "bun"), "package.json"
)


class Mentions:
    """Blocking."""

    def __init__(self, argv: Sequence[str], workspace: Workspace) -> None:
        self.command = " ".join(argv[1:])
        self._workspace = workspace
        self._words = list(dict.fromkeys(_WORD.findall(self.command)))[:MAX_WORDS]

    @cached_property
    def text(self) -> str:
        names = (_SCRIPTS_OF.get(word, word) for word in self._words if not word.startswith("/"))
        return "\n".join([self.command, *map(self._script, names)])

    @cached_property
    def names(self) -> set[str]:
        """The command's words, and the files at the top of the workspace and of its repository."""
        found = {word.rpartition("/")[2] for word in self._words}
        for folder in {self._workspace.root, self._workspace.top}:
            with suppress(OSError):
                found.update(os.listdir(folder))
        return found

    def _script(self, name: str) -> str:
        path = self._workspace.root / name
        with suppress(OSError):
            is_small = path.is_file() and path.stat().st_size <= MAX_SCRIPT_BYTES
            if is_small and path.resolve().is_relative_to(self._workspace.top):
                return path.read_text(errors="replace")
        return ""
