"""Every tool of every origin, behind the runtime's `Toolbox` protocol."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import anyio
from anyio import to_thread

from tui.runtime.config.models import Config
from tui.runtime.config.store import ConfigStore
from tui.runtime.protocol.agents import Agent, Role
from tui.runtime.protocol.bus import Bus
from tui.runtime.protocol.events import Noticed
from tui.runtime.protocol.tool import Tool
from tui.runtime.sandbox.sandbox import Sandbox
from tui.tools.agent_tools import ASK_USER, TODO, delegate_tool
from tui.tools.files import FILE_TOOLS
from tui.tools.instructions.library import Library
from tui.tools.instructions.skills import skill_tool
from tui.tools.mcp.manager import Servers
from tui.tools.search import SEARCH_TOOLS
from tui.tools.shell.tools import Shell
from tui.tools.web.tools import web_tools

# At the console a late server just joins a later step; a headless run has no second chance.
SERVER_WAIT_S = {True: 3, False: 120}
_ORDER = ("built-in", "custom", "mcp")


class Registry:
    def __init__(self, store: ConfigStore, sandbox: Sandbox, bus: Bus) -> None:
        self._bus = bus
        self._own: tuple[Tool, ...] = ()
        self._parts: tuple[Tool, ...] = ()
        self._tools: tuple[Tool, ...] = ()
        self._web = web_tools(store)
        self._waited = False
        self._problems_told = 0
        self.library = Library(store)
        self.shell = Shell(store, sandbox, bus.emit)
        self.servers = Servers(store, sandbox, bus.emit, bus.ask)

    @property
    def roles(self) -> Mapping[str, Role]:
        return self.library.roles

    @property
    def user_shell(self) -> Tool:
        return self.shell.user_shell

    def tools(self) -> Sequence[Tool]:
        parts = (*FILE_TOOLS, *SEARCH_TOOLS, *self.shell.tools(), *self._own, *self.servers.tools())
        if parts != self._parts:
            self._parts = parts
            self._tools = tuple(sorted(parts, key=lambda tool: _ORDER.index(tool.source)))
        return self._tools

    def project_prompt(self, offered: Sequence[Tool]) -> str:
        skills = ""
        if any(tool.name == "skill" for tool in offered):
            lines = (f"- {s.name}: {s.description}" for s in self.library.skills.values())
            skills = "\n".join(["Skills. Load one before a task that it fits:", *lines])
        return "\n\n".join(filter(None, (self.library.instructions, skills)))

    async def folder_instructions(self, agent: Agent, path: Path) -> str:
        if not self.library.has_unsent_instructions(agent.id, path):
            return ""
        text = await to_thread.run_sync(self.library.folder_instructions, agent.id, path)
        self._tell_problems()
        return text

    def forget_folder_instructions(self) -> None:
        self.library.forget_folder_instructions()

    def install_steps(self, config: Config) -> str:
        return self.servers.install_steps(config)

    def use_role(self, name: str) -> None:
        self.servers.role = name

    async def ready(self) -> None:
        if not self._waited:
            self._waited = True
            await self.servers.ready(SERVER_WAIT_S[self._bus.attended])

    async def reload(self) -> None:
        await to_thread.run_sync(self.library.load)
        self._problems_told = 0
        skill = (skill_tool(self.library.skills),) if self.library.skills else ()
        self._own = (delegate_tool(self.roles.values()), TODO, ASK_USER, *skill, *self._web)
        self._tell_problems()
        await self.servers.reload()

    async def forget(self) -> None:
        self.forget_folder_instructions()
        await to_thread.run_sync(self.library.load_instructions)  # /init may have written them
        await self.shell.forget()

    async def run(self) -> None:
        """Hosts background jobs and servers, until cancelled."""
        async with anyio.create_task_group() as hosts:
            hosts.start_soon(self.shell.run)
            hosts.start_soon(self.servers.run)

    def _tell_problems(self) -> None:
        for problem in self.library.problems[self._problems_told :]:
            self._bus.emit(Noticed(problem, "warning"))
        self._problems_told = len(self.library.problems)
