"""Every tool of every origin, and the jobs, servers and files behind them."""

from collections.abc import Sequence
from importlib import import_module
from typing import TYPE_CHECKING

import anyio
from anyio import to_thread

from tui.runtime.config.models import Config
from tui.runtime.config.store import ConfigStore
from tui.runtime.config.watcher import ConfigWatcher
from tui.runtime.protocol.agents import MAIN
from tui.runtime.protocol.bus import Bus
from tui.runtime.protocol.events import ConfigChanged, Event
from tui.runtime.protocol.tool import Tool
from tui.runtime.sandbox.sandbox import Sandbox
from tui.tools.agent_tools import ASK_USER, TODO, delegate_tool
from tui.tools.files.tools import FILE_TOOLS
from tui.tools.importing.sources import unoffered_files
from tui.tools.instructions.library import Library
from tui.tools.instructions.skills import skill_tool
from tui.tools.search.tools import SEARCH_TOOLS
from tui.tools.shell.tools import Shell
from tui.tools.web.tools import web_tools

if TYPE_CHECKING:
    from tui.tools.mcp.manager import Servers

# At the console a late server just joins a later step; a headless run has no second chance.
SERVER_WAIT_S = {True: 3, False: 120}
_ORDER = ("built-in", "custom", "mcp")


class Registry:
    """The runtime's `ToolSource` and its `Service`. `library` is its `Instructions`."""

    def __init__(self, store: ConfigStore, sandbox: Sandbox, bus: Bus) -> None:
        self._store, self._sandbox, self._bus = store, sandbox, bus
        self._own: tuple[Tool, ...] = ()
        self._parts: tuple[Tool, ...] = ()
        self._tools: tuple[Tool, ...] = ()
        self._web = web_tools(store)
        self._waited = False
        self._may_offer_import = True  # at the start, and until the project is trusted
        self._role = MAIN
        self._watcher = ConfigWatcher(store, bus.emit)
        self._servers: Servers | None = None
        self._has_servers = anyio.Event()
        self.library = Library(store, bus)
        self.shell = Shell(store, sandbox, bus.emit)
        bus.subscribe(self._follow)

    @property
    def servers(self) -> "Servers":
        """Made on first use, so that a session with no MCP server never imports that code."""
        if not self._servers:
            from tui.tools.mcp.manager import Servers

            self._servers = Servers(self._store, self._sandbox, self._bus, self._watcher)
            self._servers.role, self.library.servers = self._role, self._servers.prompts
            self._has_servers.set()
        return self._servers

    @property
    def user_shell(self) -> Tool:
        return self.shell.user_shell

    def tools(self) -> Sequence[Tool]:
        served = self._servers.tools() if self._servers else ()
        shell = self.shell.tools()
        # A custom tool may be named apply_patch, and then takes the built-in one's place.
        files = (t for t in FILE_TOOLS if not t.replaces or all(t.name != s.name for s in shell))
        parts = (*files, *SEARCH_TOOLS, *shell, *self._own, *served)
        if parts != self._parts:
            self._parts = parts
            self._tools = tuple(sorted(parts, key=lambda tool: _ORDER.index(tool.source)))
        return self._tools

    @staticmethod
    def install_steps(config: Config) -> str:
        if not config.mcp_server:
            return ""
        from tui.tools.mcp.setup.plan import install_steps

        return install_steps(config)

    def use_role(self, name: str) -> None:
        self._role = name
        self._follow_servers()

    async def ready(self) -> None:
        if not self._waited and self._servers:
            self._waited = True
            await self._servers.ready(SERVER_WAIT_S[self._bus.attended])

    async def reload(self) -> None:
        may_offer, self._may_offer_import = self._may_offer_import, self._store.awaits_trust
        is_due = may_offer and not (self._own and self._store.awaits_trust)
        if is_due and (files := await to_thread.run_sync(unoffered_files, self._store)):
            importer = await to_thread.run_sync(import_module, "tui.tools.importing.plan")
            await importer.offer_import(self._store, self._bus, files)
        if self._store.config.mcp_server:
            await to_thread.run_sync(import_module, "tui.tools.mcp.manager")
        self._follow_servers()
        await self.library.reload()
        skill = (skill_tool(skills),) if (skills := self.library.model_skills) else ()
        self._own = (delegate_tool(self.library.roles.values()), TODO, ASK_USER, *skill, *self._web)

    async def reset(self) -> None:
        self.library.forget_folder_instructions()
        await self.library.reload_instructions()  # /init may have written them
        await self.shell.forget()

    async def run(self) -> None:
        async with anyio.create_task_group() as hosts:
            hosts.start_soon(self.shell.run)
            hosts.start_soon(self._watcher.run)
            await self._has_servers.wait()
            hosts.start_soon(self.servers.run)

    def _follow(self, event: Event) -> None:
        if isinstance(event, ConfigChanged):
            self._follow_servers()

    def _follow_servers(self) -> None:
        if self._servers or self._store.config.mcp_server:
            self.servers.role = self._role
            self.servers.follow()
