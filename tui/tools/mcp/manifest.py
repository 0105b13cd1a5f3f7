"""Reads and edits the servers and grants in `koda.toml`. The edits block on the disk."""

import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar

import tomlkit
from pydantic import ValidationError

from tui.runtime.config.models import Grant, McpServer
from tui.runtime.config.parse import describe, validate
from tui.runtime.config.store import ConfigStore, Scope
from tui.runtime.protocol.agents import MAIN
from tui.runtime.util.errors import ConfigError, KodaError
from tui.tools.mcp import pins
from tui.tools.mcp.entry_secrets import literal_secrets, remember_secrets
from tui.tools.mcp.setup.plan import StartPlan
from tui.tools.mcp.side_copy import as_original

M = TypeVar("M", McpServer, Grant)


def servers(store: ConfigStore) -> list[McpServer]:
    remember_secrets(store.config)
    return [as_run(store, server) for server in store.config.mcp_server]


def as_run(store: ConfigStore, server: McpServer) -> McpServer:
    """`--no-sandbox` counts as `sandbox = false`, for this run alone."""
    return server.model_copy(update={"sandbox": False}) if store.options.no_sandbox else server


def server_named(store: ConfigStore, name: str) -> McpServer:
    known = {server.name: server for server in servers(store)}
    if name.strip() not in known:
        others = f"There are: {', '.join(known)}." if known else "Add one with `koda mcp add`."
        raise ConfigError(f"There is no MCP server named {name}. {others}")
    return known[name.strip()]


def grants_of(store: ConfigStore, server: str, agent: str | None = None) -> list[Grant]:
    """Returns every agent's grant, unless one agent is named."""
    return [g for g in store.config.grant if g.server == server and agent in (None, g.agent)]


def grant_of(store: ConfigStore, server: str, agent: str) -> Grant | None:
    return next(iter(grants_of(store, server, agent)), None)


def pins_of(store: ConfigStore, server: str) -> pins.Pins:
    """A task shares the record of the workspace that it is a copy of."""
    project_file = Path(as_original(store.workspace, str(store.project_file)))
    defined_in = {"user": store.user_file, "project": project_file, "session": project_file.parent}
    return pins.Pins(server, defined_in[store.scope_of("mcp_server", name=server)])


def build(model: type[M], **fields: Any) -> M:
    try:
        return model.model_validate(fields)
    except ValidationError as error:
        raise ConfigError(_first_fault(error)) from None


def _first_fault(error: ValidationError) -> str:
    fault = error.errors()[0]
    return ": ".join([*map(str, fault["loc"][:1]), describe(fault)])


def add(store: ConfigStore, scope: Scope, new: Sequence[McpServer]) -> None:
    """Records the servers, and starts none."""
    for server in new:
        if any(server.name == each.name for each in store.config.mcp_server):
            raise ConfigError(
                f"There is a server named {server.name}. Remove it, or use another name."
            )
        if grants_of(store, server.name):
            raise ConfigError(
                f"An old grant names {server.name}. Run: koda mcp revoke {server.name}"
            )
        if scope == "project" and (names := ", ".join(literal_secrets(server).values())):
            raise ConfigError(
                f"A project's file gets shared, so it can't hold the secret in {names}. "
                "Write ${VAR} or ${keyring:NAME} in its place."
            )

    def change(document: Any) -> None:
        for server in new:
            append_entry(
                document, "mcp_server", server.model_dump(mode="json", exclude_defaults=True)
            )

    _edit(store, scope, change)


def save_grant(store: ConfigStore, scope: Scope, grant: Grant, shown: StartPlan | None) -> None:
    """Replaces the agent's grant, and approves the commands that the user was `shown`."""
    values = grant.model_dump(mode="json", exclude_defaults=True)

    def change(document: Any) -> None:
        entries = [e for e in document.get("grant", []) if _names(e, grant.server, grant.agent)]
        if not entries:
            append_entry(document, "grant", {"server": grant.server} | values)
            return
        for field in Grant.model_fields.keys() & entries[0].keys() - values.keys():
            del entries[0][field]
        entries[0].update({k: v for k, v in values.items() if entries[0].get(k) != v})

    if shown:
        pins.approve(shown.identity)
    _edit(store, scope, change)


def scope_for_grant(store: ConfigStore, server: str, agent: str) -> Scope:
    """Returns the layer that holds the grant in force, or else the one that holds its server."""
    if grant_of(store, server, agent):
        return store.scope_of("grant", server=server, agent=agent)
    return store.scope_of("mcp_server", name=server)


def revoke(store: ConfigStore, server: str, agent: str | None = None) -> int:
    """Revokes in every layer, so that a user's grant that a project's hid does not take effect."""
    count = 0
    for _ in ("session", "project", "user"):
        held = grants_of(store, server, agent)
        for scope in {store.scope_of("grant", server=server, agent=g.agent) for g in held}:
            _drop(store, scope, "grant", lambda entry: _names(entry, server, agent))
        count += len(held)
    return count


def narrow(
    store: ConfigStore, server: str, agent: str | None, less: Mapping[str, Sequence[str]]
) -> None:
    """Takes these values out of the grants in force. A path taken away is not writable either."""

    def spelling(value: str) -> str:
        return os.path.normpath(os.path.expanduser(value.strip()))  # noqa: PTH111

    grants = grants_of(store, server, agent)
    also = {"read_only": "tools", "write_paths": "paths"}
    gone = {f: {*map(spelling, (*less[f], *less[also.get(f, f)]))} for f in less}
    for field, values in less.items():
        fields = {field, *(inner for inner, outer in also.items() if outer == field)}
        held = {spelling(value) for g in grants for f in fields for value in getattr(g, f)}
        if missing := ", ".join(value for value in values if spelling(value) not in held):
            raise KodaError(
                f"{server} has no such grant: {missing}. Nothing was revoked. See `koda mcp list`."
            )
    for old in grants:
        kept = {f: tuple(v for v in getattr(old, f) if spelling(v) not in gone[f]) for f in gone}
        if (new := old.model_copy(update=kept)).model_dump() != old.model_dump():
            save_grant(store, scope_for_grant(store, server, old.agent), new, None)


def remove(store: ConfigStore, name: str) -> None:
    """Deletes the entry in force, its grants, and the record of its tools."""
    revoke(store, name)
    pins_of(store, name).forget()
    scope = store.scope_of("mcp_server", name=name)
    _drop(store, scope, "mcp_server", lambda entry: entry["name"].strip() == name)


def _edit(store: ConfigStore, scope: Scope, change: Callable[[Any], None]) -> None:
    if scope != "session":
        store.edit(scope, change)
        return
    values = store.session_layer.model_dump(mode="json", exclude_defaults=True)
    document = tomlkit.parse(tomlkit.dumps(values))
    change(document)
    store.set_session_layer(validate(document.unwrap()))


def _names(entry: Any, server: str, agent: str | None) -> bool:
    return entry["server"].strip() == server and agent in (None, entry.get("agent", MAIN).strip())


def _drop(store: ConfigStore, scope: Scope, table: str, matches: Callable[[Any], bool]) -> None:
    def change(document: Any) -> None:
        entries = document.get(table, [])
        found = [index for index, entry in enumerate(entries) if matches(entry)]
        for index in reversed(found):
            del entries[index]
        if not entries:
            document.pop(table, None)

    _edit(store, scope, change)


def append_entry(document: Any, table: str, values: dict[str, Any]) -> None:
    entries = document.get(table)
    is_inline = isinstance(entries, tomlkit.items.Array)
    entry: Any = tomlkit.inline_table() if is_inline else tomlkit.table()
    for key, value in values.items():
        if isinstance(value, dict):
            value, pairs = tomlkit.inline_table(), value
            value.update(pairs)
        entry[key] = value
    if entries is None:
        document[table] = tomlkit.items.AoT([entry])
    else:
        entries.append(entry)
