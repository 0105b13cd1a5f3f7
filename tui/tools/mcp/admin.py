"""Adds, grants and removes MCP servers, for the `/mcp` screen, `koda mcp` and editors alike.

A method that changes what may run first shows it through `ask`, and does nothing after a no.
"""

import re
import shlex
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from anyio import to_thread

from tui.runtime.config.models import Grant, McpServer
from tui.runtime.config.store import Scope
from tui.runtime.protocol.agents import MAIN
from tui.runtime.protocol.questions import NO, YES, Choice, Question, confirm
from tui.runtime.util import dirs, secrets
from tui.runtime.util.errors import KodaError
from tui.runtime.workspace.workspace import shorten_home
from tui.tools.mcp import importing, manifest, side_copy
from tui.tools.mcp.connection import Connection, Host, State
from tui.tools.mcp.entry_secrets import remember_literals
from tui.tools.mcp.manager import Servers
from tui.tools.mcp.pins import ToolListing
from tui.tools.mcp.setup import catalog
from tui.tools.mcp.setup.catalog import CatalogEntry
from tui.tools.mcp.setup.plan import StartPlan, describe_policy, describe_tools, make_plan
from tui.tools.mcp.setup.program import at_home, files_of, find_program, is_folder

Lists = Mapping[str, Sequence[str]]  # values by field of a grant
_EDIT_FIRST = Choice("e", "Change the grant first")


@dataclass(frozen=True)
class ServerRow:
    entry: McpServer
    scope: Scope
    grants: tuple[Grant, ...]  # every agent's
    state: State | None = None  # None unless the agent in use has a grant, in a running session
    problem: str = ""
    protocol: str = ""
    granted: tuple[str, ...] = ()  # the tools of the agent in use
    listing: ToolListing = field(default_factory=ToolListing)  # of the running server

    @property
    def name(self) -> str:
        return self.entry.name

    @property
    def address(self) -> str:
        return address(self.entry)

    @property
    def grant_lines(self) -> list[str]:
        return [f"{g.agent}: {describe_policy(g.policy)}; {describe_tools(g)}" for g in self.grants]


def address(server: McpServer) -> str:
    """The entry in one line, without its secrets."""
    remember_literals(server)
    words = (w if re.fullmatch(r"[^\s'\"]+", w) else shlex.quote(w) for w in server.args)
    return secrets.redact(server.url or " ".join((server.command or "", *words)))


class McpAdmin:
    """`servers` is None outside a session, where nothing is running."""

    def __init__(self, host: Host, servers: Servers | None = None) -> None:
        self._host, self._store, self._ask = host, host.store, host.ask
        self._servers = servers
        self._connections = servers.connections if servers else {}

    # Queries

    def servers(self) -> list[ServerRow]:
        return [self._row(entry) for entry in manifest.servers(self._store)]

    def server(self, name: str) -> ServerRow:
        """Raises ConfigError, which names the servers that there are."""
        return self._row(manifest.server_named(self._store, name))

    def catalog(self) -> Sequence[CatalogEntry]:
        return catalog.CATALOG

    def grant_of(self, name: str, agent: str = MAIN) -> Grant:
        """An empty grant, if the agent has none."""
        saved = manifest.grant_of(self._store, name, agent)
        return saved or manifest.build(Grant, server=name, agent=agent)

    def new_grant(self, name: str, agent: str, lists: Lists) -> Grant:
        """Raises ConfigError for a value that a grant can't hold. A read_only tool is a tool."""
        lists = {**lists, "tools": (*lists.get("tools", ()), *lists.get("read_only", ()))}
        unique = {key: list(dict.fromkeys(values)) for key, values in lists.items()}
        return manifest.build(Grant, server=name, agent=agent, **unique)

    def output(self, name: str) -> str:
        """The end of what a running server has written to stderr."""
        return running.tail.text() if (running := self._connections.get(name)) else ""

    def file_of(self, scope: Scope) -> str:
        return shorten_home(
            self._store.project_file if scope == "project" else self._store.user_file
        )

    async def last_listing(self, name: str) -> ToolListing | None:
        """None if the server has never been started."""
        return await to_thread.run_sync(manifest.pins_of(self._store, name).read)

    async def program_paths(self, command: str, folder: Path) -> list[str]:
        """The paths that a server must be granted to run another program."""
        paths = await to_thread.run_sync(lambda: files_of(find_program(command, folder)))
        return list(map(shorten_home, paths))

    # Entries

    async def add(
        self,
        scope: Scope,
        words: Sequence[str],
        folder: Path,
        *,
        must_start: bool = False,
        **fields: Any,
    ) -> ServerRow:
        """Records a server from a URL, or from a command as it is typed in `folder`."""

        def save() -> str:
            server = importing.typed_server(words, folder, **fields)
            if must_start:
                make_plan(server)
            manifest.add(self._store, scope, [server])
            return server.name

        return self.server(await to_thread.run_sync(save))

    async def import_json(self, scope: Scope, data: bytes, folder: Path) -> importing.Imported:
        """Records the servers of another tool's file. The result lists only the new ones."""
        root = self._store.workspace.root
        found = await to_thread.run_sync(
            lambda: importing.read_servers(data, folder, root, keep_secrets=scope != "project")
        )
        return await self._add_new(scope, found)

    async def add_for_session(self, entries: dict[str, Any]) -> importing.Imported:
        """Holds an editor's servers, given as `mcpServers` entries, in memory for this session.

        Like any other, each is inert until it is granted, and its grant stays in memory too.
        """
        root = self._store.workspace.root
        found = await to_thread.run_sync(
            lambda: importing.convert_servers(entries, root, root, keep_secrets=True)
        )
        return await self._add_new("session", found)

    async def install(
        self, name: str, scope: Scope, agent: str, chosen: Lists | None = None
    ) -> Grant | bool:
        """Adds a catalog entry with its suggested grant, in which `chosen` replaces those fields.

        Without `chosen` the user may edit the grant first. Then only the entry is saved, and the
        suggestion is returned.
        """
        entry = catalog.find(name)
        server = manifest.build(
            McpServer, name=entry.name, command=entry.command, args=entry.args, env=entry.env
        )
        lists = await to_thread.run_sync(self._suggestion, entry)
        given = {key: values for key, values in (chosen or {}).items() if values}
        if given.keys() & {"tools", "read_only"}:
            lists |= {"tools": (), "read_only": ()}
        grant = self.new_grant(entry.name, agent, lists | given)
        plan = await to_thread.run_sync(make_plan, manifest.as_run(self._store, server))
        question = await to_thread.run_sync(plan.confirmation, grant)
        choices = (Choice(YES.key, "Install it"), *[_EDIT_FIRST] * (chosen is None), NO)
        title = f"Install {entry.name} with this grant?"
        answer = await self._ask(replace(question, title=title, choices=choices))
        if not answer or answer.key == NO.key:
            return False
        await to_thread.run_sync(manifest.add, self._store, scope, [server])
        if answer.key == _EDIT_FIRST.key:
            return grant
        await to_thread.run_sync(manifest.save_grant, self._store, scope, grant, plan)
        await self._follow()
        return True

    async def remove(self, name: str) -> None:
        await to_thread.run_sync(manifest.remove, self._store, self.server(name).name)
        await self._follow()

    def restart(self, name: str) -> None:
        if not self._servers or name not in self._connections:
            raise KodaError(f"{name} starts once it is granted a tool.")
        self._servers.restart(name)

    # Grants

    async def list_offer(
        self, grant: Grant, starting: Callable[[], None] = lambda: None
    ) -> ToolListing | None:
        """Starts a server under `grant`, only to learn its tools, prompts and resources.

        Returns None after a no. Raises KodaError with the first attempt's failure.
        """
        question, attempts = await to_thread.run_sync(self._listing_plans, grant)
        if not await confirm(self._ask, question):
            return None
        starting()
        failures, host = [], replace(self._host, changed=lambda: None)
        for plan in attempts:
            try:
                return await Connection(self.server(grant.server).entry, grant, host).list_once(
                    plan
                )
            except KodaError as error:
                failures.append(error)
            if plan.install and not await to_thread.run_sync(plan.install.is_done):
                break
        raise KodaError(f"{grant.server} did not list its tools: {failures[0]}")

    async def grant(
        self, grant: Grant, scope: Scope | None = None, shown: ToolListing | None = None
    ) -> Scope | None:
        """Replaces the agent's grant, and returns where it is saved, or None after a no.

        With no `scope`, a new grant goes beside its server. If `shown` holds granted tools that
        have changed, the user is asked to accept them too.
        """
        store, row = self._store, self.server(grant.server)
        plan = await to_thread.run_sync(make_plan, row.entry)
        if not await confirm(self._ask, await to_thread.run_sync(plan.confirmation, grant)):
            return None
        if shown:
            await self._accept(row.name, shown, grant.tools)
        if scope is None or row.scope == "session":
            scope = manifest.scope_for_grant(store, row.name, grant.agent)
        elif scope == "user":  # unless a grant of the project's would hide it
            scope = store.scope_of("grant", server=row.name, agent=grant.agent)
        await to_thread.run_sync(manifest.save_grant, store, scope, grant, plan)
        await self._follow()
        if self.server(row.name).state in ("failed", "declined"):
            self.restart(row.name)
        return scope

    async def revoke(self, name: str, agent: str | None = None, less: Lists | None = None) -> None:
        """Takes away the values in `less`, or else the whole grant: one agent's, or everyone's."""
        if less and any(less.values()):
            await to_thread.run_sync(manifest.narrow, self._store, name, agent, less)
        elif not await to_thread.run_sync(manifest.revoke, self._store, name, agent):
            name = self.server(name).name
            raise KodaError(f"{name} has no such grant. `koda mcp list` shows what it has.")
        await self._follow()

    async def accept(self, name: str) -> bool | None:
        """Shows how granted tools have changed, and offers them again. None if none has."""
        row = self.server(name)
        listing = row.listing if row.listing.latest else await self.last_listing(row.name)
        granted = [tool for grant in row.grants for tool in grant.tools]
        accepted = await self._accept(row.name, listing, granted) if listing else None
        await self._follow()
        return accepted

    async def _accept(self, name: str, shown: ToolListing, tools: Sequence[str]) -> bool | None:
        if not (question := shown.review(name, tools)):
            return None
        if accepted := await confirm(self._ask, question):
            await to_thread.run_sync(manifest.pins_of(self._store, name).accept, shown, tools)
        return accepted

    def _row(self, entry: McpServer) -> ServerRow:
        scope = self._store.scope_of("mcp_server", name=entry.name)
        row = ServerRow(entry, scope, tuple(manifest.grants_of(self._store, entry.name)))
        if not (running := self._connections.get(entry.name)):
            return row
        return replace(
            row,
            state=running.state,
            problem=running.problem,
            protocol=running.protocol,
            granted=running.grant.tools,
            listing=running.listing,
        )

    async def _add_new(self, scope: Scope, found: importing.Imported) -> importing.Imported:
        found.leave_out(self._store.config)
        if found.servers:
            await to_thread.run_sync(manifest.add, self._store, scope, found.servers)
            await self._follow()
        return found

    def _suggestion(self, entry: CatalogEntry) -> dict[str, Sequence[str]]:
        workspace = self._store.workspace
        root = (workspace.original or workspace).root  # the grant outlasts a task
        usual = [root / Path(location).expanduser() for location in entry.locations]
        return {
            "tools": entry.read_only + entry.asking,
            "read_only": entry.read_only,
            "paths": [shorten_home(place) for place in usual if place.exists()][:1],
            "write_paths": entry.write_paths,
        }

    def _listing_plans(self, grant: Grant) -> tuple[Question, list[StartPlan]]:
        workspace = self._store.workspace
        server = side_copy.server_in(workspace, self.server(grant.server).entry)
        policy, plan = side_copy.policy_in(workspace, grant.policy), make_plan(server)
        attempts, shown = [plan], plan.show(policy)
        # Many servers exit if a folder among their arguments is missing, as it is until granted.
        folders = [a for a in plan.args if a.startswith(("/", "~")) and is_folder(at_home(a))]
        if folders and server.sandbox and not policy.paths + policy.write_paths:
            empty = dirs.private(dirs.data_dir() / "servers" / "empty")
            args = tuple(str(empty) if arg in folders else arg for arg in plan.args)
            attempts.append(replace(plan, args=args, program=(*plan.program, empty)))
            second = replace(attempts[1], install=None).show(policy)
            shown += f"\n# or, if that exits, with an empty folder\n{second}"
        title = f"{'Connect to' if server.url else 'Start'} {server.name} to list its tools?"
        return Question(title, (YES, NO), shown, "bash", plan.terms(policy)), attempts

    async def _follow(self) -> None:
        if self._servers:
            await self._servers.refresh()
