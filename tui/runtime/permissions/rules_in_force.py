"""Lists everything that allows or forbids something, with where it came from, and revokes it."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from tui.runtime.config.models import Config
from tui.runtime.config.saved import Rule
from tui.runtime.config.store import ConfigStore
from tui.runtime.permissions.rules import UNSANDBOXED
from tui.runtime.protocol.results import GrantLine
from tui.runtime.util.errors import ConfigError

_WORDS = {
    "prefix": "run {} …",
    "command": "run {}",
    "script": "run exactly: {}",
    "uncovered": "run in auto mode, although undo doesn't cover {}",
    "edits": "edit files in the workspace",
    "repository": "change the rest of the repository",
    "read": "read {}",
    "read_folder": "read in {}",
    "hidden": "commands reading {}",
    "tool": "run the {} tool",
    "server_tool": "call {}",
    "git_key": "let git {}",
    "host": "connect to {}",
}
_VERBS = {"paths": "read", "write_paths": "change", "network_hosts": "connect to", "tools": "call"}
_HOLDERS = {"shell": "commands", "web": "web tools"}


@dataclass(frozen=True)
class Setting:
    """One value of a list in a `koda.toml`."""

    table: str
    field: str
    value: str
    name: str = ""  # picks the entry of `[[tools]]`


@dataclass(frozen=True)
class Permission:
    kind: Literal["deny", "allow", "grant", "hook"]
    text: str
    source: Literal["session", "project"] | Path  # how long it lasts, or its file
    handle: Rule | GrantLine | Setting | None = None  # what to remove to revoke it
    advice: str = ""  # how to change it, if it has no handle


def permissions(store: ConfigStore) -> list[Permission]:
    """Every rule, answer and grant in force, with the deny rules first."""
    if store.answers.is_stale:  # Another tab has saved or revoked one.
        store.load_answers()
    found = list(dict.fromkeys([*_answered(store), *_denied(store), *_declared(store)]))
    return sorted(found, key=lambda each: ("deny", "allow", "grant", "hook").index(each.kind))


def revoke(store: ConfigStore, permission: Permission) -> None:
    """Blocks. Raises ConfigError."""
    handle, path = permission.handle, permission.source
    if handle is None:
        raise ConfigError(permission.advice)
    if not isinstance(handle, Setting):
        store.answers.revoke(handle)
        store.load_answers()
        return
    assert isinstance(path, Path)

    def change(document: Any) -> None:
        table = document.get(handle.table, {})
        if handle.name:
            table = next((each for each in table if each["name"].strip() == handle.name), {})
        values = table.get(handle.field, [])
        for value in [each for each in values if each.strip() == handle.value]:
            values.remove(value)

    store.edit("user" if path == store.user_file else "project", change, path)
    if permission.kind == "deny":
        store.deny = tuple(r for r in store.deny if (r.source, r.text) != (path, handle.value))


def _answered(store: ConfigStore) -> Iterator[Permission]:
    answers = store.answers
    for rule in sorted(answers.session | answers.project):
        if rule.kind == "registry":
            continue  # it only qualifies a host that is listed
        text = _WORDS.get(rule.kind, "{}").format(rule.subject)
        text += " (with no sandbox)" if rule.terms == UNSANDBOXED else ""
        kind: Literal["deny", "allow"] = "deny" if rule.kind == "hidden" else "allow"
        yield Permission(kind, text, "project" if rule in answers.project else "session", rule)
    for line in answers.grants:
        yield Permission(
            "grant", _granted(line.name or line.table, line.field, line.value), "project", line
        )


def _denied(store: ConfigStore) -> Iterator[Permission]:
    for rule in store.deny:
        if rule.source in store.files:
            handle = Setting("permissions", "deny", rule.text)
            yield Permission("deny", rule.text, rule.source, handle)
        else:
            advice = "Remove the rule from its file, then use /reload."
            yield Permission("deny", rule.text, rule.source, advice=advice)


def _declared(store: ConfigStore) -> Iterator[Permission]:
    for path, config in store.files.items():
        for text in config.permissions.allow:
            yield Permission("allow", text, path, Setting("permissions", "allow", text))
        for setting in _granting_settings(config):
            text = _granted(setting.name or setting.table, setting.field, setting.value)
            yield Permission("grant", text, path, setting)
        for grant in config.grant:
            for field in _VERBS:
                for value in getattr(grant, field):
                    text = _granted(f"{grant.server} (MCP)", field, value)
                    yield Permission("grant", text, path, advice="Change this grant in /mcp.")
        for hook in config.hook:
            when = f"{hook.event} {hook.matcher}".strip() + ("" if hook.sandbox else ", no sandbox")
            advice = "Remove the [[hook]] entry from its file, then use /reload."
            yield Permission("hook", f"{when}: {hook.command}", path, advice=advice)


def _granting_settings(config: Config) -> Iterator[Setting]:
    tools = (("tools", tool.name, tool) for tool in config.tools)
    for table, name, entry in (("shell", "", config.shell), ("web", "", config.web), *tools):
        for field in _VERBS:
            yield from (Setting(table, field, value, name) for value in getattr(entry, field, ()))


def _granted(holder: str, field: str, value: str) -> str:
    return f"{_HOLDERS.get(holder, holder)} may {_VERBS[field]} {value}"
