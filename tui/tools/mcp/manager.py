"""Keeps the running servers in step with the grants.

Every launch imports this module, so it imports the rest of the folder only once that is needed.
"""

from contextlib import suppress
from dataclasses import replace
from importlib import import_module
from typing import TYPE_CHECKING

import anyio
from anyio import to_thread

from tui.runtime.config.models import Config, Grant, McpServer
from tui.runtime.config.store import ConfigStore
from tui.runtime.protocol import events
from tui.runtime.protocol.agents import MAIN
from tui.runtime.protocol.questions import Ask
from tui.runtime.protocol.tool import Tool
from tui.runtime.util import atomic, dirs
from tui.runtime.util.errors import ConfigError, explain

if TYPE_CHECKING:
    from anyio.abc import TaskGroup

    from tui.runtime.sandbox.sandbox import Sandbox
    from tui.tools.mcp.connection import Connection, Host

WATCH_INTERVAL_S = 1.0  # for another terminal's edits; every call looks as well


class Servers:
    def __init__(self, store: ConfigStore, sandbox: "Sandbox", emit: events.Emit, ask: Ask) -> None:
        self.connections: dict[str, Connection] = {}
        self._store, self._sandbox, self._emit, self._ask = store, sandbox, emit, ask
        self._role = MAIN
        self._tasks: TaskGroup | None = None
        self._followed: Config | None = None
        self._tools: list[Tool] | None = None
        self._stamps = self._read_stamps()
        self._begun, self._watching = anyio.Event(), anyio.Event()
        self._refreshing = anyio.Lock()

    @property
    def role(self) -> str:
        """The top-level agent's. Only its grants run."""
        return self._role

    @role.setter
    def role(self, name: str) -> None:
        self._role = name
        self._follow()

    @property
    def host(self) -> "Host":
        from tui.tools.mcp.connection import Host

        return Host(self._store, self._sandbox, self._emit, self._ask, self._changed)

    def tools(self) -> list[Tool]:
        if not self.connections:
            return []
        if self._store.config is not self._followed:
            self._follow()
        if self._tools is None:
            from tui.tools.mcp.granted_tools import offered_tools

            ordered = (self.connections[name] for name in sorted(self.connections))
            self._tools = [tool for each in ordered for tool in offered_tools(each, self.reload)]
        return self._tools

    async def run(self) -> None:
        """Hosts the servers until it is cancelled."""
        if any(grant.tools for grant in self._store.config.grant):
            await to_thread.run_sync(
                import_module, "tui.tools.mcp.granted_tools"
            )  # off the event loop
        try:
            async with anyio.create_task_group() as self._tasks:
                self._follow()
                self._begun.set()
                await self._watching.wait()
                while True:
                    await anyio.sleep(WATCH_INTERVAL_S)
                    await self.reload()
        finally:
            self._tasks = None

    async def reload(self) -> None:
        """Follow the configuration, and the accepted tools, as the disk has them now."""
        async with self._refreshing:
            if self._watching.is_set():
                stamps = await to_thread.run_sync(self._read_stamps)
                if stamps[:2] != self._stamps[:2]:
                    await self._load_config()
                if stamps[2] != self._stamps[2]:
                    await self._load_pins()
                self._stamps = stamps
        if self._store.config is not self._followed:
            self._follow()

    async def ready(self, timeout_s: float) -> None:
        """Until every granted server is up or has failed, or for `timeout_s` at most."""
        with anyio.move_on_after(timeout_s):
            await self._begun.wait()
            while waiting := [c for c in self.connections.values() if not c.settled.is_set()]:
                await waiting[0].settled.wait()

    def install_steps(self, config: Config) -> str:
        """For the trust prompt. It reads the disk."""
        if not config.mcp_server:
            return ""
        from tui.tools.mcp.setup.plan import install_steps

        return install_steps(config)

    def watch(self) -> None:
        """From now on, follow what other terminals do to the configuration."""
        self._watching.set()

    def restart(self, name: str) -> None:
        self._follow(restart=name)

    def _follow(self, restart: str = "") -> None:
        if not self._tasks:
            return
        config = self._followed = self._store.config
        if not config.mcp_server and not self._watching.is_set():
            return
        self.watch()
        from tui.tools.mcp.setup.entry_secrets import remember_secrets

        remember_secrets(config)
        grants = {g.server: g for g in config.grant if g.agent == self._role and g.tools}
        before, self.connections = self.connections, {}
        for server in (each for each in config.mcp_server if each.name in grants):
            name, old = server.name, before.get(server.name)
            self.connections[name] = self._connect(server, grants[name], old, name == restart)
        for old in set(before.values()) - set(self.connections.values()):
            old.stop()
        self._changed()

    def _connect(
        self, server: McpServer, grant: Grant, old: "Connection | None", afresh: bool
    ) -> "Connection":
        """The old connection if it will do, or else a new one that starts once that has ended."""
        from tui.tools.mcp.connection import Connection
        from tui.tools.mcp.manifest import as_run

        server = as_run(self._store, server)
        if old and not afresh and _still_serves(old, server, grant):
            old.grant = grant
            return old
        new = Connection(server, grant, self.host)
        if old and old.server == server:  # its tools stay on offer, and calls wait
            new.listing = old.listing
        assert self._tasks
        self._tasks.start_soon(new.run, old)
        return new

    def _changed(self) -> None:
        self._tools = None
        self._emit(events.ToolsChanged())

    def _read_stamps(self) -> list[tuple[int, ...]]:
        stamps: list[tuple[int, ...]] = []
        for path in (self._store.user_file, self._store.project_file, dirs.state_dir() / "mcp"):
            stamps.append(())
            with suppress(OSError):
                status = path.stat()
                stamps[-1] = (status.st_ino, status.st_mtime_ns, status.st_size)
        return stamps

    async def _load_config(self) -> None:
        store = self._store

        def load() -> None:
            # Another koda writes the project's file, and then its trust, under this lock.
            with atomic.locked(store.workspace.root):
                store.load()

        awaited_trust = store.awaits_trust
        try:
            await to_thread.run_sync(load)
        except (ConfigError, OSError) as error:
            self._emit(events.Noticed(f"{explain(error)}\nThe old settings still hold.", "warning"))
        if store.awaits_trust and not awaited_trust:
            text = "The project's settings have changed, and are off until you /reload them."
            self._emit(events.Noticed(text, "warning"))

    async def _load_pins(self) -> None:
        for each in list(self.connections.values()):
            stored = await to_thread.run_sync(each.pins.read)
            if stored and each.listing.latest and stored.accepted != each.listing.accepted:
                each.listing = replace(each.listing, accepted=stored.accepted)
                self._changed()


def _still_serves(running: "Connection", server: McpServer, grant: Grant) -> bool:
    """More tools need no new process. Anything taken away ends the calls under way too."""
    old = running.grant
    same = (running.server, old.agent, old.policy) == (server, grant.agent, grant.policy)
    return same and set(old.tools) <= set(grant.tools)
