"""Saved approvals and grants: what the user has allowed for this session or for the project.

The project's answers are kept in koda's state folder, where no command can change them and no
commit can pick them up. All worktrees and tasks of the project share them.
"""

import json
from collections.abc import Iterable
from dataclasses import asdict, astuple, dataclass, replace
from pathlib import Path
from typing import Literal, TypeVar

from pydantic import ValidationError

from tui.runtime.config.models import Config, ShellTable, Table
from tui.runtime.protocol.policy import split_host
from tui.runtime.protocol.results import GrantLine
from tui.runtime.util import dirs
from tui.runtime.util.atomic import locked, write_atomically
from tui.runtime.util.errors import ConfigError, explain
from tui.runtime.workspace.workspace import Workspace, shorten_home

T = TypeVar("T", bound=Table)
Kind = Literal[
    "prefix",  # a command with any arguments
    "command",  # a command with exactly these words
    "script",  # a command line with exactly this text
    "uncovered",  # commands in auto mode, although undo has no copy of this path
    "edits",  # edits of ordinary files in the workspace
    "repository",  # changes to the rest of the repository that holds the workspace
    "read",  # reading one file
    "read_folder",  # reading below a folder, except its secret files
    "hidden",  # a secret file that commands may not read, so that koda does not ask again
    "tool",  # a custom tool
    "server_tool",  # a tool of an MCP server
    "allow",  # an allow rule, as `[permissions]` spells it
    "registry",  # marks a granted host as a package registry
    "git_key",  # a use of the user's key or login for git
    "host",  # a host, for this session; one for the project is saved as a grant
]


@dataclass(frozen=True, order=True)
class Rule:
    kind: Kind
    subject: str = ""
    terms: str = ""  # the rule holds only while these are the same, such as a tool's definition


REPOSITORY = Rule("repository")


class Answers:
    """Membership tests are quick. `load`, `save` and `revoke` use the disk."""

    def __init__(self, workspace: Workspace) -> None:
        self._workspace = workspace
        self.file = dirs.state_dir() / "approvals" / f"{dirs.folder_key(workspace.project)}.json"
        self.session: frozenset[Rule] = frozenset()
        self.project: frozenset[Rule] = frozenset()
        self.grants: tuple[GrantLine, ...] = ()
        self.problem = ""
        self._loaded: tuple[int, int] | None = None

    def __contains__(self, rule: Rule) -> bool:
        return rule in self.session or rule in self.project

    def has_grant(self, line: GrantLine) -> bool:
        return self._stored_form(line) in self.grants

    def portable(self, path: Path) -> str:
        """Names a path so that it means the same file in every worktree of the project."""
        top = self._workspace.top
        return f"./{path.relative_to(top)}" if path.is_relative_to(top) else shorten_home(path)

    @property
    def is_stale(self) -> bool:
        """Whether another session has changed the file since it was loaded."""
        return self._stamp() != self._loaded

    def load(self) -> None:
        self._loaded, self.problem = self._stamp(), ""
        try:
            saved = json.loads(self.file.read_bytes()) if self._loaded else {}
            rules = frozenset(Rule(**rule) for rule in saved.get("rules", ()))
            grants = tuple(GrantLine(**line) for line in saved.get("grants", ()))
            if not all(isinstance(text, str) for rule in rules for text in astuple(rule)):
                raise ValueError("a rule is not text")
            for line in grants:
                if line.field == "network_hosts":
                    split_host(line.value)
                elif line.field not in ("paths", "write_paths") or line.value[0] not in "./~":
                    raise ValueError(f"{line} is not a grant")
        except (OSError, ValueError, TypeError, AttributeError, IndexError) as error:
            rules, grants = frozenset(), ()
            self.problem = (
                f"The saved approvals in {shorten_home(self.file)} can't be read "
                f"({explain(error)}), so koda will ask again."
            )
        self.project, self.grants = rules, grants

    def save(self, rules: Iterable[Rule] = (), grants: Iterable[GrantLine] = ()) -> None:
        """Raises ConfigError."""
        self._change({*rules}, [self._checked(line) for line in grants], None)

    def revoke(self, answer: Rule | GrantLine) -> None:
        """Raises ConfigError."""
        self.session -= {answer}
        if answer in self.project or answer in self.grants:
            self._change(set(), [], answer)

    def applied_to(self, config: Config) -> Config:
        """Adds the saved hosts and paths to the tables that they were granted to."""
        if not self.grants:
            return config
        return config.model_copy(
            update={
                "shell": self._widened(config.shell, "shell"),
                "web": self._widened(config.web, "web"),
                "tools": tuple(self._widened(tool, "tools", tool.name) for tool in config.tools),
            }
        )

    def _widened(self, entry: T, table: str, name: str = "") -> T:
        for line in self.grants:
            if (line.table, line.name) == (table, name):
                is_relative = line.value.startswith("./")
                value = str(self._workspace.top / line.value) if is_relative else line.value
                values = dict.fromkeys((*getattr(entry, line.field, ()), value))
                entry = entry.model_copy(update={line.field: tuple(values)})
        return entry

    def _checked(self, line: GrantLine) -> GrantLine:
        try:
            ShellTable.model_validate({line.field: [line.value]})
        except ValidationError as error:
            raise ConfigError(error.errors()[0]["msg"].removeprefix("Value error, ")) from None
        return self._stored_form(line)

    def _stored_form(self, line: GrantLine) -> GrantLine:
        if line.field == "network_hosts":
            return line
        return replace(line, value=self.portable(Path(line.value).expanduser()))

    def _change(self, rules: set[Rule], grants: list[GrantLine], removed: object) -> None:
        try:
            with locked(dirs.private(self.file.parent)):
                self.load()
                lines = dict.fromkeys((*self.grants, *grants))
                # A grant for a secret file replaces the earlier answer that kept it hidden.
                gone = {removed, *(Rule("hidden", line.value, line.name) for line in grants)}
                saved = {
                    "project": str(self._workspace.project),
                    "rules": [asdict(rule) for rule in sorted((self.project | rules) - gone)],
                    "grants": [asdict(line) for line in lines if line != removed],
                }
                write_atomically(self.file, json.dumps(saved, indent=1).encode(), 0o600)
                self.load()
        except OSError as error:
            raise ConfigError(f"Can't save {shorten_home(self.file)}. {explain(error)}") from None

    def _stamp(self) -> tuple[int, int] | None:
        try:
            status = self.file.stat()
        except OSError:
            return None
        return status.st_ino, status.st_mtime_ns
