"""The configuration in force, and koda's own edits to it. Every method touches the disk."""

import os
from codecs import BOM_UTF8
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import replace
from functools import reduce
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from tui.runtime.config import layers, parse, patterns, trust
from tui.runtime.config.foreign.documents import Documents, read_documents
from tui.runtime.config.foreign.rules import deny_rules
from tui.runtime.config.models import Config, fold_key
from tui.runtime.config.patterns import Pattern
from tui.runtime.config.saved import REPOSITORY, Answers
from tui.runtime.config.trust import Project, ProjectFiles
from tui.runtime.protocol.agents import MAIN, Mode
from tui.runtime.protocol.options import Options
from tui.runtime.protocol.results import GrantLine
from tui.runtime.util import dirs
from tui.runtime.util.atomic import locked, write_atomically
from tui.runtime.util.errors import ConfigError, explain
from tui.runtime.workspace.workspace import Workspace, shorten_home

if TYPE_CHECKING:
    from tomlkit import TOMLDocument

Scope = Literal["user", "project", "session"]
Change = Callable[["TOMLDocument"], None]


class ConfigStore:
    config: Config  # in force: `declared`, with the hosts and paths that were saved at a prompt
    declared: Config  # what the files, the environment and the flags say
    allow: tuple[Pattern, ...]
    deny: tuple[Pattern, ...] = ()
    start_mode: Mode
    files: dict[Path, Config]  # each koda.toml in force
    project: Project
    project_trusted: bool  # whether every koda.toml and .koda/ of the project is trusted
    documents_trusted: bool

    def __init__(self, workspace: Workspace, options: Options | None = None) -> None:
        self.workspace = workspace
        self.options = options or Options(workspace.root)
        self.user_file = dirs.config_dir() / "koda.toml"
        self.answers = Answers(workspace)
        self.session_layer = parse.validate({})  # an editor's servers, which no file holds
        self._folders = tuple(
            folder
            for folder in dict.fromkeys((workspace.top, workspace.root))
            if folder != self.user_file.parent.resolve()
        )
        self._trusted_for_this_run: dict[Path | None, str] = {}  # digests; None for the documents
        project = self._read_project()
        if self.options.trust and not any(map(trust.needs_review, self._folders)):
            self._trust_for_this_run(project)
        self._put_in_force(project)

    @property
    def project_file(self) -> Path:
        """The project's koda.toml that edits go to: the nearest one, or else one at the top."""
        own = self.workspace.root / "koda.toml"
        return own if os.path.lexists(own) else self.workspace.top / "koda.toml"

    @property
    def documents(self) -> Documents:
        return self.project.documents

    @property
    def awaits_trust(self) -> bool:
        return self.settings_await_trust or bool(
            self.documents.files and not self.documents_trusted
        )

    @property
    def settings_await_trust(self) -> bool:
        folders = self.project.folders
        return any(files.has_config and files.root not in self._layers for files in folders)

    @property
    def repository_open(self) -> bool:
        """Whether the user has opened the rest of the repository to changes."""
        return REPOSITORY in self.answers

    # Loading

    def load(self) -> None:
        """If it raises, the configuration that was in force stays so."""
        self._put_in_force(self._read_project())

    def reload(self) -> None:
        """Like `load`, but a mistake in a file that is not trusted yet is an error too."""
        project = self._read_project()
        for files in project.folders:
            files.config()
        self._put_in_force(project, by_user=True)

    def follow_disk(self) -> bool:
        """Like `load`, but trusted settings stay in force if their file has changed meanwhile.

        So a save in an editor does not drop hooks and tools in the middle of a turn. MCP grants
        do end at once. Returns whether the project's files wait for /reload.
        """
        project = self._read_project()
        waits = any(f.has_config and not self._is_trusted(f) for f in project.folders)
        if waits and self._layers and not any(layer.grant for layer in self._layers.values()):
            self._put_in_force(self.project, kept=self._layers)
        else:
            self._put_in_force(project)
        return waits

    def load_answers(self) -> None:
        self.answers.load()
        self.config = self.answers.applied_to(self.declared)
        saved = sorted(rule.subject for rule in self.answers.project if rule.kind == "allow")
        self.allow = self._declared_allow + _placed(saved, self.answers.file, [self.workspace.top])

    def set_session_layer(self, config: Config) -> None:
        self.session_layer = config
        self._put_in_force(self.project)

    def _read_project(self) -> Project:
        if not self.options.project_config:
            return Project((), Documents(self.workspace))
        is_home = self.workspace.root == Path.home().resolve()  # its documents are the user's own
        documents = Documents(self.workspace) if is_home else read_documents(self.workspace)
        return Project(tuple(map(trust.read_project, self._folders)), documents)

    def _put_in_force(
        self, project: Project, *, by_user: bool = False, kept: dict[Path, Config] | None = None
    ) -> None:
        user = parse.parse(self.user_file, parse.read(self.user_file))
        own = kept or {f.root: f.config() for f in project.folders if self._is_trusted(f)}
        stack = [user, *own.values(), self.session_layer, layers.overrides(self.options)]
        declared = reduce(layers.merge, stack)
        layers.check_flags(self.options, declared)
        self._declared_allow = self._allow_rules(user, own)
        # The agent could have removed a rule from a project's file, so only /reload lifts one.
        held = [rule for rule in self.deny if not by_user and rule.source != self.user_file]
        self.deny = tuple(dict.fromkeys([*self._deny_rules(user), *held]))
        flag: Mode | None = "plan" if self.options.plan else "auto" if self.options.auto else None
        self.start_mode = flag or user.mode or "ask"
        self.declared, self.project, self._layers = declared, project, own
        self.files = {self.user_file: user} | {f / "koda.toml": layer for f, layer in own.items()}
        self.project_trusted = bool(own) and not self.settings_await_trust
        self.documents_trusted = self.options.project_config and (
            self._trusted_for_this_run.get(None) == project.documents.digest
            or trust.are_documents_trusted(project.documents)
        )
        self.load_answers()

    def _allow_rules(self, user: Config, own: dict[Path, Config]) -> tuple[Pattern, ...]:
        found = _placed(user.permissions.allow, self.user_file, [self.workspace.top])
        for folder, config in own.items():
            found += _placed(config.permissions.allow, folder / "koda.toml", [folder])
        return found

    def _deny_rules(self, user: Config) -> tuple[Pattern, ...]:
        """A rule that only forbids needs no trust, and holds under --no-project-config too."""
        workspace = self.workspace
        trees = [workspace.top, workspace.project]
        trees += [workspace.original.top] if workspace.original else []

        def in_each_tree(*folders: Path) -> list[Path]:
            return [tree / each.relative_to(workspace.top) for each in folders for tree in trees]

        anywhere = in_each_tree(workspace.top, workspace.root)
        found = _placed(user.permissions.deny, self.user_file, anywhere)
        for folder in self._folders:
            # A task also obeys the rules that the user has written since its copy was made.
            own = (workspace.original or workspace).top / folder.relative_to(workspace.top)
            for file in dict.fromkeys((folder / "koda.toml", own / "koda.toml")):
                with suppress(ConfigError, AttributeError):
                    table = parse.loosely(parse.read(file)).get("permissions", {})
                    found += _placed(_listed(table.get("deny")), file, in_each_tree(folder))
        for text, source in deny_rules(workspace, project=self.options.project_config):
            found += _placed([text], source, anywhere)
        return found

    # Trust

    def trust(self, shown: Project) -> None:
        """Trusts the content that the user was shown, whatever the disk holds by now."""
        self._trust_for_this_run(shown)
        try:
            for files in shown.folders:
                is_nearest = files is shown.folders[-1]
                trust.save_trust(files, self.workspace, shown.documents if is_nearest else None)
        finally:
            self.load()

    def trusted_folders(self) -> list[Path]:
        """The folders whose `.koda/` is trusted, and is on disk as it was when it was loaded."""
        return [
            files.root
            for files in self.project.folders
            if files.root in self._layers and trust.read_project(files.root).digest == files.digest
        ]

    def matches_disk(self) -> bool:
        """Whether the project's files, as they are now, are the trusted ones in force."""
        with_config = {files.root for files in self._read_project().folders if files.has_config}
        return self.project_trusted and with_config <= set(self.trusted_folders())

    def _trust_for_this_run(self, project: Project) -> None:
        self._trusted_for_this_run = {files.root: files.digest for files in project.folders}
        self._trusted_for_this_run[None] = project.documents.digest

    def _is_trusted(self, files: ProjectFiles) -> bool:
        return (
            files.digest == self._trusted_for_this_run.get(files.root)
            or trust.is_trusted(files, self.workspace)
            or files.only_forbids
        )

    # Editing

    def scope_of(self, table: str, **fields: str) -> Scope:
        """The layer whose entry is the one in force."""

        def holds(layer: Config) -> bool:
            entries = getattr(layer, table)
            return any(all(getattr(e, k) == v for k, v in fields.items()) for e in entries)

        if holds(self.session_layer):
            return "session"
        return "project" if any(map(holds, self._layers.values())) else "user"

    def edit(self, scope: Scope, change: Change, path: Path | None = None) -> None:
        """`path` picks one of the project's files, where it has two."""
        if scope == "session":
            raise ConfigError("That entry came from the editor, so no koda.toml holds it.")
        path = self.user_file if scope == "user" else path or self.project_file
        try:
            with locked(dirs.private(path.parent)):
                if scope == "user":
                    write_atomically(path, _changed(path, parse.read(path), change), 0o600)
                else:
                    self._edit_project(path, change)
        except OSError as error:
            reason = explain(error)
            raise ConfigError(
                f"Can't save {shorten_home(path)}, so it is as it was. {reason}"
            ) from None
        # Saving a theme must not drop the project's settings because they have changed meanwhile.
        if scope == "user":
            self._put_in_force(self.project, kept=self._layers)
        else:
            self.load()

    def set_values(self, scope: Scope, **values: Any) -> None:
        def change(document: "TOMLDocument") -> None:
            for key, value in values.items():
                if value is None:
                    document.pop(key, None)
                else:
                    document[key] = value

        self.edit(scope, change)

    def add_grants(self, lines: Iterable[GrantLine]) -> None:
        """Saves them for the project, outside the repository. An MCP line goes into its table."""
        for line in lines:
            if line.table == "grant":
                self._add_to_mcp_grant(line)
            elif self._opens_repository(line):
                self.answers.save([REPOSITORY])
            else:
                self.answers.save(grants=[line])
        self.load_answers()

    def scope_for(self, line: GrantLine) -> Scope:
        """The file that holds an MCP line's table."""
        return self.scope_of("grant", server=line.name, agent=line.agent)

    def _opens_repository(self, line: GrantLine) -> bool:
        is_top = Path(line.value) in (self.workspace.top, Path(shorten_home(self.workspace.top)))
        return is_top and (line.table, line.field) == ("shell", "write_paths")

    def _add_to_mcp_grant(self, line: GrantLine) -> None:
        def names_it(entry: Any) -> bool:
            server, agent = entry["server"].strip(), entry.get("agent", MAIN).strip()
            return (server, agent) == (line.name, line.agent)

        def change(document: "TOMLDocument") -> None:
            if (table := next(filter(names_it, document.get("grant", [])), None)) is None:
                raise ConfigError(f"[[grant]] {line.name} is no longer in koda.toml.")
            if line.value not in table.setdefault(line.field, []):
                table[line.field].append(line.value)

        self.edit(self.scope_for(line), change)

    def _edit_project(self, path: Path, change: Change) -> None:
        if not self.options.project_config:
            raise ConfigError("The project's koda.toml is not in use. Drop --no-project-config.")
        before = trust.read_project(path.parent)
        if before.toml is None and path.is_symlink():
            # A cloned link could have koda make a file anywhere, the user's own koda.toml too.
            raise ConfigError("The project's koda.toml is a link to no file. Remove it.")
        # A first record would also trust the project's shared skills, which nobody has seen.
        is_new = not before.has_config or before.only_forbids
        is_new &= self.documents_trusted or all(map(self.documents.is_pinned, self.documents.files))
        if not is_new and (before.only_forbids or not self._is_trusted(before)):
            raise ConfigError(
                "This project is not trusted as it stands. Use /reload or koda trust."
            )
        data = _changed(path, before.toml, change)
        after = replace(before, toml=data)
        lasting = is_new or trust.is_trusted(before, self.workspace)
        write_atomically(path, data)
        self._trusted_for_this_run[after.root] = after.digest
        if lasting:
            trust.save_trust(after, self.workspace)


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _placed(texts: Iterable[str], source: Path, folders: Iterable[Path]) -> tuple[Pattern, ...]:
    """Skips a malformed rule, which is reported when its file is loaded in full."""
    found, starts = [], tuple(dict.fromkeys(folders))
    for text in texts:
        with suppress(ValueError, TypeError, AttributeError):
            found.append(replace(patterns.parse(text), source=source, folders=starts))
    return tuple(found)


def _changed(path: Path, old: bytes | None, change: Change) -> bytes:
    """The file's new bytes: valid, and with its comments, order, BOM and line ends."""
    from tomlkit.exceptions import TOMLKitError

    from tui.runtime.config.toml_edit import edited

    def checked(document: "TOMLDocument") -> None:
        # An edit looks keys up as koda spells them, and would miss, say, a [[Grant]] to revoke.
        entries = [e for name in parse.LISTS_OF_TABLES for e in document.get(name, [])]
        tables = [document.get(name, {}) for name in ("shell", "web", "permissions")]
        for table in (document, *tables, *entries, *document.get("hook", [])):
            if odd := next((key for key in table if key != fold_key(key)), None):
                raise ConfigError(
                    f"{shorten_home(path)}: respell {odd} as {fold_key(odd)}, so koda can edit it."
                )
        change(document)

    old = old or b""
    parse.parse(path, old)
    line_end = "\r\n" if b"\r\n" in old else "\n"
    try:
        text = edited(parse.decode(path, old), checked).replace("\n", line_end)
        data = text.encode("utf-8-sig" if old.startswith(BOM_UTF8) else "utf-8")
    except (ValueError, TOMLKitError) as error:
        raise ConfigError(
            f"Can't make this change to {shorten_home(path)} ({error}), so it is as it was. "
            "Make it by hand."
        ) from None
    if len(data) > parse.MAX_CONFIG_BYTES:
        raise ConfigError(
            f"{shorten_home(path)} would be over the limit of 1 MiB. Make it smaller."
        )
    parse.parse(path, data)
    return data
