"""What the model is told about its surroundings: the date, the repository and the sandbox.

The facts are gathered once for each conversation, so that the system prompt stays the same for the
provider's cache.
"""

import os
from contextlib import suppress
from datetime import date
from pathlib import Path

from anyio import to_thread

from tui.runtime.config.models import Config, Granting
from tui.runtime.config.store import ConfigStore
from tui.runtime.sandbox.sandbox import Sandbox
from tui.runtime.util.naming import quoted, some
from tui.runtime.util.text import one_line
from tui.runtime.workspace.git_files import git_folder, head_of, unstaged_files

_UNDER_WAY = {
    "MERGE_HEAD": "merge",
    "rebase-merge": "rebase",
    "rebase-apply": "rebase",
    "CHERRY_PICK_HEAD": "cherry-pick",
    "REVERT_HEAD": "revert",
    "BISECT_LOG": "bisect",
}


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
    git, (branch, commit) = git_folder(top), head_of(top)
    if not os.path.isfile(git / "HEAD"):  # noqa: PTH113 (Path.is_file can raise)
        return "This is not a git repository."
    if branch:
        parts = [f"The git branch is {one_line(branch)}"]
    else:
        parts = ["Git's HEAD is detached" if commit else "This is a git repository"]
    parts += {
        f"a {kind} is under way" for name, kind in _UNDER_WAY.items() if (git / name).exists()
    }
    with suppress(OSError, ValueError):
        if modified := [quoted(path) for path in unstaged_files(top)]:
            parts.append(f"unstaged changes at the start: {some(modified)}")
    return "; ".join(parts) + "."
