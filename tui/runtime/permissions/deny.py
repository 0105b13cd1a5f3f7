"""The user's deny rules. They hold in every mode, and no answer or flag lifts them."""

import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from fnmatch import fnmatchcase
from pathlib import Path

from tui.runtime.config.patterns import Pattern
from tui.runtime.config.store import ConfigStore
from tui.runtime.permissions.patterns import Glob, globs_of, names_host, names_tool
from tui.runtime.protocol.effects import Effect, ReachesHost, ReadsPath, RunsCommand, written_files
from tui.runtime.protocol.messages import Json
from tui.runtime.protocol.policy import Policy
from tui.runtime.protocol.tool import Refusal
from tui.runtime.workspace.secret_files import PACKAGE_FOLDERS
from tui.runtime.workspace.workspace import shorten_home

# The argument that `delegate(NAME)` and `skill(NAME)` are matched against.
_NAMING_ARGUMENT = {"delegate": "role", "skill": "name"}
_EDITING_TOOLS = ("write_file", "edit_file", "apply_patch")
_READING_TOOLS = ("read_file", "search")


class DenyRules:
    """The rules that were in force when this was made. Each check raises Refusal."""

    def __init__(self, store: ConfigStore) -> None:
        self.patterns = store.deny
        self._workspace = store.workspace
        self._reads = globs_of(self.patterns, "read_file", deny=True)
        self._edits = globs_of(self.patterns, "edit_file", deny=True)

    @property
    def unreadable(self) -> Callable[[str], bool] | None:
        """Tells whether a rule forbids reading an absolute path. None if no rule could."""
        if not self._reads:
            return None
        return lambda path: any(glob.matches(path) for glob in self._reads)

    def check_call(self, tool: str, arguments: Json) -> None:
        names = [tool]
        names += ["edit_file"] * (tool in _EDITING_TOOLS) + ["read_file"] * (tool in _READING_TOOLS)
        value = str(arguments.get(_NAMING_ARGUMENT.get(tool, ""), "")).strip().lower()
        for pattern in self.patterns:
            if any(names_tool(pattern, name) for name in names) and (
                not pattern.argument
                or (tool in _NAMING_ARGUMENT and fnmatchcase(value, pattern.argument.lower()))
            ):
                raise _refusal(pattern, tool)

    def check(self, effect: Effect) -> None:
        for file in written_files(effect):
            self._check_path(file.path, (*self._edits, *self._reads), "changing")
        match effect:
            case ReadsPath():
                self._check_path(effect.path, self._reads, "reading")
            case RunsCommand() if self.patterns:
                self._check_command(effect)
            case ReachesHost() if effect.grant.table == "web":
                for pattern in self.patterns:
                    is_about_hosts = pattern.tool == "web_fetch" and pattern.argument
                    if is_about_hosts and names_host(pattern, effect.host, effect.port):
                        raise _refusal(pattern, f"connecting to {effect.host}")

    def restrict(self, policy: Policy) -> Policy:
        """Adds the denied files that exist now, so that the sandbox enforces the rules. Blocks."""
        if not self.patterns:
            return policy
        # The sandbox protects koda.toml by itself, but not another agent's settings.
        sources = (rule.source for rule in self.patterns if rule.source.name != "koda.toml")
        ours = [path for path in sources if path.is_relative_to(self._workspace.top)]
        granted = (*policy.paths, *policy.write_paths)
        visible = [self._workspace.top, *(path.resolve() for path in granted)]
        return replace(
            policy,
            unreadable=tuple(dict.fromkeys(_existing(self._reads, visible))),
            unwritable=tuple(
                dict.fromkeys([*_existing(self._edits, visible), *filter(Path.exists, ours)])
            ),
        )

    def _check_path(self, path: Path, globs: Sequence[Glob], doing: str) -> None:
        for glob in globs:
            if glob.matches(str(path)):
                raise _refusal(glob.pattern, f"{doing} {self._workspace.show(path)}")

    def _check_command(self, effect: RunsCommand) -> None:
        from tui.runtime.bash.matching import Script

        script = Script(effect.command)
        for pattern in self.patterns:
            if pattern.tool == "run_command" and pattern.argument:
                if script.runs(pattern.argument):
                    raise _refusal(pattern, "this command")
                if script.may_run(pattern.argument):
                    raise _refusal(
                        pattern, "what this command could turn into", "Spell the command out."
                    )
        if effect.policy is None and self._reads:
            # With no sandbox to enforce the rule, the paths that the command names are checked.
            for word in script.paths():
                path = os.path.realpath(self._workspace.root / os.path.expanduser(word))  # noqa: PTH111
                self._check_path(Path(path), self._reads, "reading")


def _refusal(pattern: Pattern, what: str, advice: str = "Do not work around it.") -> Refusal:
    where = shorten_home(pattern.source)
    return Refusal(f"The deny rule {pattern.text} in {where} forbids {what}. {advice}")


def _existing(globs: Sequence[Glob], visible: Sequence[Path]) -> Iterator[Path]:
    """Each folder is searched once, however many rules start in it."""
    searches: dict[Path, list[Glob]] = {}
    for glob in globs:
        if not glob.rest:
            yield from [glob.start] if os.path.exists(glob.start) else []  # noqa: PTH110
            continue
        for folder in visible:
            if glob.start.is_relative_to(folder) or folder.is_relative_to(glob.start):
                deeper = max(folder, glob.start, key=lambda path: len(path.parts))
                searches.setdefault(deeper, []).append(glob)
    for start, wanted in searches.items():
        if any(glob.matches(str(start)) for glob in wanted):
            yield start
            continue
        for parent, folders, files in os.walk(start):
            names = (*folders, *files)
            found = {n for n in names if any(glob.matches(f"{parent}/{n}") for glob in wanted)}
            yield from (Path(parent, name).resolve() for name in sorted(found))
            folders[:] = set(folders) - found - PACKAGE_FOLDERS - {".git"}
