"""What the model is told about its surroundings: the date, the repository and the sandbox.

The facts are gathered once for each conversation, so that the system prompt stays the same for the
provider's cache. Git is never run for them, since a repository's settings can name programs.
"""

import hashlib
import os
import stat
import struct
from collections.abc import Iterator
from contextlib import suppress
from datetime import date
from pathlib import Path

from anyio import to_thread

from tui.runtime.config.models import Config, Granting
from tui.runtime.config.store import ConfigStore
from tui.runtime.sandbox.sandbox import Sandbox
from tui.runtime.util.naming import quoted, some
from tui.runtime.util.text import one_line

MAX_INDEX_ENTRIES = 5_000  # comparing more would delay the first reply
MAX_HASHED_BYTES = 4 * 2**20
_UNDER_WAY = {
    "MERGE_HEAD": "merge",
    "rebase-merge": "rebase",
    "rebase-apply": "rebase",
    "CHERRY_PICK_HEAD": "cherry-pick",
    "REVERT_HEAD": "revert",
    "BISECT_LOG": "bisect",
}
_INDEX_ENTRY = struct.Struct(">8xII8xI8xI20sH")  # mtime (s, ns), mode, size, blob id, flags
_EXTENDED = 0x4000


class Facts:
    def __init__(self, store: ConfigStore, sandbox: Sandbox) -> None:
        self._store, self._sandbox = store, sandbox
        self._repository: str | None = None
        self._today = date.today()
        self._first_grants = self._told_grants = _grants(store.config)

    def forget(self) -> None:
        self._repository = None

    async def gather(self) -> None:
        if self._repository is None:
            self._today = date.today()
            self._first_grants = self._told_grants = _grants(self._store.config)
            self._repository = await to_thread.run_sync(git_state, self._store.workspace.top)

    def text(self, *, with_commands: bool) -> str:
        parts = [f"Today is {self._today}.", self._repository]
        if with_commands:
            shell = self._store.config.shell
            parts += [
                self._sandbox.summary if shell.sandbox else "Commands run with no sandbox.",
                f"Each starts a new shell in the root, and ends after {shell.timeout_s:g} s.",
                f"Also granted: {some(self._first_grants)}." if self._first_grants else "",
            ]
        return " ".join(filter(None, parts))

    def new_grants(self) -> str:
        """A message about what the user has granted since the model last heard, if anything."""
        known, self._told_grants = set(self._told_grants), _grants(self._store.config)
        added = [grant for grant in self._told_grants if grant not in known]
        return f"The user has now granted: {some(added)}." if added else ""


def _grants(config: Config) -> list[str]:
    tables: list[tuple[str, Granting]] = [("run_command", config.shell)]
    tables += ((tool.name, tool) for tool in config.tools)
    tables += ((f"the server {grant.server}", grant) for grant in config.grant)
    return [
        f"{name} may {verb} {value}"
        for name, table in tables
        for verb, values in (
            ("read", table.paths),
            ("change", table.write_paths),
            ("reach", table.network_hosts),
        )
        for value in values
    ]


def git_state(top: Path) -> str:
    """The branch, any merge or rebase under way, and the files with unstaged changes. Blocking."""
    git = top / ".git"
    try:
        if git.is_file():  # a worktree or a submodule
            git = top / _start_of(git).removeprefix("gitdir:").strip()
        head = _start_of(git / "HEAD").strip()
    except (OSError, ValueError):
        return "This is not a git repository."
    if head.startswith("ref: refs/heads/"):
        parts = [f"The git branch is {one_line(head.removeprefix('ref: refs/heads/'))}"]
    else:
        parts = ["Git's HEAD is detached"]
    parts += {
        f"a {kind} is under way" for name, kind in _UNDER_WAY.items() if (git / name).exists()
    }
    with suppress(OSError, ValueError, struct.error):
        if modified := [quoted(path) for path in _modified(top, git / "index")]:
            parts.append(f"unstaged changes at the start: {some(modified)}")
    return "; ".join(parts) + "."


def _start_of(path: Path) -> str:
    if not path.is_file():  # opening a named pipe would block
        raise FileNotFoundError(path)
    with path.open(encoding="utf-8") as file:
        return file.readline(4096)


def _modified(top: Path, index: Path) -> Iterator[str]:
    """Compares the files with git's index, in the format of its versions 2 and 3."""
    if not index.is_file():
        return
    with index.open("rb") as file:
        signature, version, count = struct.unpack(">4sII", file.read(12))
        if signature != b"DIRC" or version not in (2, 3) or count > MAX_INDEX_ENTRIES:
            return
        data = file.read(count * 1024)
    start, unhashed, found = 0, MAX_HASHED_BYTES, set[str]()
    for _ in range(count):
        seconds, nanoseconds, mode, size, blob, flags = _INDEX_ENTRY.unpack_from(data, start)
        name_start = start + _INDEX_ENTRY.size + (2 if flags & _EXTENDED else 0)
        end = data.index(b"\0", name_start)
        name = os.fsdecode(data[name_start:end])
        start += (end - start + 8) // 8 * 8
        if flags & _EXTENDED or not stat.S_ISREG(mode) or name in found:
            continue  # an extended entry is left out of a sparse checkout, or has no content yet
        try:
            info = os.lstat(f"{top}/{name}")
            differs = not stat.S_ISREG(info.st_mode) or (size and info.st_size != size)
            is_touched = info.st_mtime_ns != seconds * 10**9 + nanoseconds
            if not differs and is_touched and (unhashed := unhashed - info.st_size) > 0:
                content = b"blob %d\0%b" % (info.st_size, (top / name).read_bytes())
                differs = hashlib.sha1(content, usedforsecurity=False).digest() != blob
        except FileNotFoundError:
            differs = True
        if differs:
            found.add(name)
            yield name
