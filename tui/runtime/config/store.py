"""The configuration in force, and koda's own edits to it. Every method touches the disk."""

from codecs import BOM_UTF8
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import reduce
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from tui.runtime.config import layers, parse
from tui.runtime.config.models import Config, fold_key
from tui.runtime.config.trust import (
    ProjectFiles,
    is_trusted,
    needs_review,
    read_project,
    save_trust,
)
from tui.runtime.protocol.agents import MAIN
from tui.runtime.protocol.options import Options
from tui.runtime.protocol.results import GrantLine
from tui.runtime.util import dirs
from tui.runtime.util.atomic import locked, write_atomically
from tui.runtime.util.errors import ConfigError, explain
from tui.runtime.workspace.workspace import Workspace, shorten_home

if TYPE_CHECKING:
    from tomlkit import TOMLDocument

Scope = Literal["user", "project"]
Change = Callable[["TOMLDocument"], None]


class ConfigStore:
    config: Config
    project: ProjectFiles
    project_trusted: bool

    def __init__(self, workspace: Workspace, options: Options | None = None) -> None:
        self.workspace = workspace
        self.options = options or Options(workspace.root)
        self.user_file = dirs.config_dir() / "koda.toml"
        self.project_file = workspace.root / "koda.toml"
        project = self._read_project()
        unseen_will_do = self.options.trust and not needs_review(workspace.root)
        self._trusted_for_this_run = project.digest if unseen_will_do else None
        self._put_in_force(project, self._is_trusted(project))

    @property
    def awaits_trust(self) -> bool:
        has_content = self.project.has_config or bool(self.project.skill_folders)
        return has_content and not self.project_trusted

    def load(self) -> None:
        """If it raises, the configuration that was in force stays so."""
        project = self._read_project()
        self._put_in_force(project, self._is_trusted(project))

    def _put_in_force(self, project: ProjectFiles, trusted: bool) -> None:
        user = parse.parse(self.user_file, parse.read(self.user_file))
        own = project.config() if trusted else parse.validate({})
        config = reduce(layers.merge, [user, own, layers.overrides(self.options)])
        layers.check_flags(self.options, config)
        self.config = config
        self.project, self.project_trusted, self._project_layer = project, trusted, own

    def reload(self) -> None:
        """Like `load`, but a mistake in the project's file doesn't cost the settings in force."""
        project = self._read_project()
        project.config()
        self._put_in_force(project, self._is_trusted(project))

    def trust(self, shown: ProjectFiles) -> None:
        """Trust the content that the user was shown, whatever the disk holds by now."""
        self._trusted_for_this_run = shown.digest
        try:
            save_trust(shown)
        finally:
            self.load()

    def matches_disk(self) -> bool:
        """Whether the project's files, as they are now, are the trusted ones in force."""
        return self.project_trusted and self._read_project().digest == self.project.digest

    def scope_of(self, table: str, **fields: str) -> Scope:
        """The file whose entry is the one in force."""
        entries = getattr(self._project_layer, table)
        found = any(all(getattr(e, k) == v for k, v in fields.items()) for e in entries)
        return "project" if found else "user"

    def edit(self, scope: Scope, change: Change) -> None:
        path = self.user_file if scope == "user" else self.project_file
        try:
            with locked(dirs.private(path.parent)):
                if scope == "user":
                    write_atomically(path, _changed(path, parse.read(path), change), 0o600)
                else:
                    self._edit_project(change)
        except OSError as error:
            reason = explain(error)
            raise ConfigError(
                f"Can't save {shorten_home(path)}, so it is as it was. {reason}"
            ) from None
        if scope == "user":  # saving a theme is no time to find that the project has changed
            self._put_in_force(self.project, self.project_trusted)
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
        for line in lines:
            self._add_grant(line)

    def scope_for(self, line: GrantLine) -> Scope:
        if line.table == "tools":
            return self.scope_of("tools", name=line.name)
        if line.table == "grant":
            return self.scope_of("grant", server=line.name, agent=line.agent)
        return "project"  # what one project's commands needed is no reason to widen them all

    def _add_grant(self, line: GrantLine) -> None:
        def names_it(entry: Any) -> bool:
            if line.table == "tools":
                return bool(entry["name"].strip() == line.name)
            return (entry["server"].strip(), entry.get("agent", MAIN).strip()) == (
                line.name,
                line.agent,
            )

        def change(document: "TOMLDocument") -> None:
            table: Any
            if not line.name:
                table = document.setdefault(line.table, {})
            elif (table := next(filter(names_it, document.get(line.table, [])), None)) is None:
                raise ConfigError(f"[[{line.table}]] {line.name} is no longer in koda.toml.")
            if line.value not in table.setdefault(line.field, []):
                table[line.field].append(line.value)

        self.edit(self.scope_for(line), change)

    def _read_project(self) -> ProjectFiles:
        root = self.workspace.root
        if not self.options.project_config or root == self.user_file.parent.resolve():
            return ProjectFiles(root, None, {}, ())
        return read_project(root)

    def _is_trusted(self, project: ProjectFiles) -> bool:
        if not self.options.project_config:
            return False
        return project.digest == self._trusted_for_this_run or is_trusted(project)

    def _edit_project(self, change: Change) -> None:
        if not self.options.project_config:
            raise ConfigError("The project's koda.toml is not in use. Drop --no-project-config.")
        before = read_project(self.workspace.root)
        if before.toml is None and self.project_file.is_symlink():
            # A cloned link could have koda make a file anywhere, the user's own koda.toml too.
            raise ConfigError("The project's koda.toml is a link to no file. Remove it.")
        is_new = not before.has_config and not before.skill_folders
        if not is_new and not self._is_trusted(before):
            raise ConfigError(
                "This project is not trusted as it stands. Use /reload or koda trust."
            )
        data = _changed(self.project_file, before.toml, change)
        after = replace(before, toml=data)
        lasting = is_new or is_trusted(before)
        write_atomically(self.project_file, data)
        self._trusted_for_this_run = after.digest
        if lasting:
            save_trust(after)


def _changed(path: Path, old: bytes | None, change: Change) -> bytes:
    """The file's new bytes: valid, and with its comments, order, BOM and line ends."""
    from tomlkit.exceptions import TOMLKitError

    from tui.runtime.config.toml_edit import edited

    def checked(document: "TOMLDocument") -> None:
        # An edit looks keys up as koda spells them, and would miss, say, a [[Grant]] to revoke.
        entries = [e for name in parse.LISTS_OF_TABLES for e in document.get(name, [])]
        for table in (document, document.get("shell", {}), document.get("web", {}), *entries):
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
