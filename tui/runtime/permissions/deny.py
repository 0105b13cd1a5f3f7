"""The user's deny rules. They hold in every mode, and no answer or flag lifts them."""

import os
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from fnmatch import fnmatchcase
from pathlib import Path

from tui.runtime.config.patterns import Pattern, parse
from tui.runtime.config.store import ConfigStore
from tui.runtime.permissions.patterns import Glob, globs_of, names_host, names_tool
from tui.runtime.protocol.effects import Effect, ReachesHost, ReadsPath, RunsCommand, written_files
from tui.runtime.protocol.messages import Json
from tui.runtime.protocol.policy import Policy
from tui.runtime.protocol.tool import EDITING_TOOLS, Refusal
from tui.runtime.workspace.secret_files import PACKAGE_FOLDERS
from tui.runtime.workspace.workspace import shorten_home

# The argument that `delegate(NAME)` and `skill(NAME)` are matched against.
_NAMING_ARGUMENT = {"delegate": "role", "skill": "name"}
_READING_TOOLS = ("read_file", "search")
_INSTALLED = PACKAGE_FOLDERS | {".venv", "venv"}  # installers have to replace what is in these
_PROJECT_DIR = re.compile(r"^\$\{?(CLAUDE|KODA)_PROJECT_DIR(:-[^}]*)?\}?/")


class DenyRules:
    """The rules that were in force when this was made. Each check raises Refusal."""

    def __init__(self, store: ConfigStore, rules: tuple[Pattern, ...] | None = None) -> None:
        self.patterns = store.deny if rules is None else rules
        self._store = store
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
        names += ["edit_file"] * (tool in EDITING_TOOLS) + ["read_file"] * (tool in _READING_TOOLS)
        value = str(arguments.get(_NAMING_ARGUMENT.get(tool, ""), "")).strip().lower()
        for pattern in self.patterns:
            if any(names_tool(pattern, name) for name in names) and (
                not pattern.argument
                or (tool in _NAMING_ARGUMENT and fnmatchcase(value, pattern.argument.lower()))
            ):
                raise _refusal(pattern, tool)

    def check(self, effect: Effect) -> None:
        for file in written_files(effect):
            self.check_call("edit_file", {})  # A bare rule holds whichever tool would write.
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
        if not self.patterns and not self._store.config.hook:
            return policy
        granted = (*policy.paths, *policy.write_paths)
        visible = [self._workspace.top, *(path.resolve() for path in granted)]
        unwritable = {*_existing(self._edits, visible), *guarding_files(self._store)}
        unreadable = set(_existing(self._reads, visible))
        return replace(
            policy, unreadable=tuple(sorted(unreadable)), unwritable=tuple(sorted(unwritable))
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


def fits_rule(
    text: str, store: ConfigStore, tool: str, arguments: Json, effect: Effect | None
) -> bool:
    """Whether the rule would refuse the call if it were a deny rule. Blocks."""
    workspace = store.workspace
    rule = replace(parse(text), folders=(workspace.root, workspace.top))
    rules = DenyRules(store, (rule,))
    try:
        rules.check_call(tool, arguments)
        if effect and not (rule.tool == "read_file" and written_files(effect)):
            rules.check(effect)
    except Refusal:
        return True
    return False


def project_dir(store: ConfigStore) -> Path:
    """The folder that hooks know as `$CLAUDE_PROJECT_DIR`."""
    folders = (store.workspace.root, store.workspace.top)
    return next((f for f in folders if (f / ".claude").is_dir()), store.project_file.parent)


def guarding_files(store: ConfigStore) -> set[Path]:
    """The project's files that hold deny rules or are run by hooks, other than `koda.toml`.

    An agent that could change them unasked could lift its own limits. Blocks.
    """
    found = {rule.source for rule in store.deny if rule.source.name != "koda.toml"}
    for hook in store.config.hook:
        from tui.runtime.bash.matching import Script

        for word in Script(hook.command).run_words:
            below, is_from_top = _PROJECT_DIR.subn("", word)
            folder = project_dir(store) if is_from_top else store.workspace.root
            found.add(Path(os.path.realpath(folder / below)))
    return {
        path
        for path in found
        if path.is_relative_to(store.workspace.top)
        and os.path.isfile(path)  # noqa: PTH113 (a word may be too long for a name)
        and _INSTALLED.isdisjoint(path.relative_to(store.workspace.top).parts)
    }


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
