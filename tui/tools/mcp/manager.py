"""Keeps the running servers in step with the grants."""

from dataclasses import replace

import anyio
from anyio import to_thread
from anyio.abc import TaskGroup

from tui.runtime.config.models import Grant, McpServer
from tui.runtime.config.store import ConfigStore
from tui.runtime.config.watcher import ConfigWatcher
from tui.runtime.protocol import events
from tui.runtime.protocol.agents import MAIN
from tui.runtime.protocol.bus import Bus
from tui.runtime.protocol.tool import Tool
from tui.runtime.sandbox.sandbox import Sandbox
from tui.tools.mcp import manifest, pins
from tui.tools.mcp.connection import Connection, Host
from tui.tools.mcp.granted_tools import offered_tools
from tui.tools.mcp.prompts import PromptsAndResources


class Servers:
    def __init__(
        self, store: ConfigStore, sandbox: Sandbox, bus: Bus, watcher: ConfigWatcher
    ) -> None:
        self.connections: dict[str, Connection] = {}
        self.role = MAIN  # the top-level agent's; only its grants run
        self.host = Host(store, sandbox, bus.emit, bus.ask, self._changed)
        self.prompts = PromptsAndResources(store, self.connections, self.refresh)
        self._store, self._bus, self._watcher = store, bus, watcher
        self._tasks: TaskGroup | None = None
        self._followed: object = None
        self._tools: list[Tool] | None = None
        self._begun = anyio.Event()
        watcher.watch([pins.folder()], self._load_pins)

    def tools(self) -> list[Tool]:
        self.follow()  # a tool that the store has just revoked is never offered again
        if self._tools is None:
            ordered = (self.connections[name] for name in sorted(self.connections))
            self._tools = [tool for each in ordered for tool in offered_tools(each, self.refresh)]
        return self._tools

    async def run(self) -> None:
        """Hosts the servers until it is cancelled."""
        try:
            async with anyio.create_task_group() as self._tasks:
                self.follow()
                self._begun.set()
                await anyio.sleep_forever()
        finally:
            self._tasks = None

    async def refresh(self) -> None:
        """Follows the configuration, and the accepted tools, as the disk has them now."""
        await self._watcher.check()
        self.follow()

    async def ready(self, timeout_s: float) -> None:
        """Waits until every granted server is up or has failed, or for `timeout_s` at most."""
        with anyio.move_on_after(timeout_s):
            await self._begun.wait()
            while waiting := [c for c in self.connections.values() if not c.settled.is_set()]:
                await waiting[0].settled.wait()

    def restart(self, name: str) -> None:
        self.follow(restart=name)

    def follow(self, restart: str = "") -> None:
        """Starts and stops servers to match the store and the role."""
        config = self._store.config
        wanted = (config, self.role, self._tasks)
        followed, self._followed = self._followed, wanted
        if followed == wanted and not restart:
            return
        entries = manifest.servers(self._store)  # which also learns their secrets
        if not self._tasks:
            return
        grants = {g.server: g for g in config.grant if g.agent == self.role and not g.is_empty}
        before = dict(self.connections)
        self.connections.clear()
        for server in (each for each in entries if each.name in grants):
            name, old = server.name, before.get(server.name)
            self.connections[name] = self._connect(server, grants[name], old, name == restart)
        for old in set(before.values()) - set(self.connections.values()):
            old.stop()
        self._changed()

    def _connect(
        self, server: McpServer, grant: Grant, old: Connection | None, afresh: bool
    ) -> Connection:
        """The old connection if it will do, or else a new one that starts once that has ended."""
        if old and not afresh and _still_serves(old, server, grant):
            old.grant = grant
            return old
        new = Connection(server, grant, self.host)
        if old and old.server == server:  # its tools stay on offer, and calls wait for the start
            new.listing = old.listing
        assert self._tasks
        self._tasks.start_soon(new.run, old)
        return new

    def _changed(self) -> None:
        self._tools = None
        self._bus.emit(events.ToolsChanged())

    async def _load_pins(self) -> None:
        for each in list(self.connections.values()):
            stored = await to_thread.run_sync(each.pins.read)
            if stored and each.listing.latest and stored.accepted != each.listing.accepted:
                each.listing = replace(each.listing, accepted=stored.accepted)
                self._changed()


def _still_serves(running: Connection, server: McpServer, grant: Grant) -> bool:
    """More tools need no new process. Anything taken away ends the calls under way too."""

    def terms(each: Grant) -> tuple[object, ...]:
        return each.agent, each.policy, each.prompts, each.resources

    is_same = running.server == server and terms(running.grant) == terms(grant)
    return is_same and set(running.grant.tools) <= set(grant.tools)
