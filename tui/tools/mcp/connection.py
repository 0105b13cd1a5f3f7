"""One server under one grant: approved, installed, started, and kept for the session."""

import importlib
from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Literal

import anyio
from anyio import to_thread

from tui.runtime.config.models import Grant, McpServer
from tui.runtime.config.store import ConfigStore
from tui.runtime.protocol.events import Emit, Noticed
from tui.runtime.protocol.messages import Json
from tui.runtime.protocol.questions import NO, YES, Ask, Choice, Question, confirm
from tui.runtime.protocol.results import GrantLine, ToolResult
from tui.runtime.protocol.tool import CallContext, ToolError
from tui.runtime.sandbox.launch import Denial, Launch, Process, Tier
from tui.runtime.util import network_log, secrets
from tui.runtime.util.errors import KodaError, explain
from tui.runtime.util.text import one_line
from tui.tools.mcp import manifest, pins
from tui.tools.mcp.pins import ToolListing
from tui.tools.mcp.setup.install import run_install
from tui.tools.mcp.setup.plan import OWN_COMMAND, StartPlan, make_plan
from tui.tools.mcp.stderr_buffer import StderrBuffer

if TYPE_CHECKING:
    from tui.runtime.sandbox.sandbox import Sandbox
    from tui.tools.mcp.client import McpClient

# "ended": it ran and stopped, and the next call starts it again.
State = Literal["starting", "installing", "running", "ended", "failed", "declined"]
MAX_DENIALS = 10
RELIST_PAUSE_S = 0.5  # so that a server can't keep koda listing


@dataclass(frozen=True)
class Host:
    """What a connection needs of the koda that it runs in."""

    store: ConfigStore
    sandbox: "Sandbox"
    emit: Emit
    ask: Ask
    changed: Callable[[], None] = lambda: None


class Connection:
    def __init__(self, server: McpServer, grant: Grant, host: Host) -> None:
        self.server, self.grant, self._host = server, grant, host
        self.state: State = "starting"
        self.problem = ""
        self.protocol = ""
        self.listing = ToolListing()
        self.tail = StderrBuffer()
        self.pins = manifest.pins_of(host.store, server.name)
        self.settled = anyio.Event()  # it is running, or will not be without a restart
        self._origin = f"mcp:{server.name}"
        self._scope = anyio.CancelScope()
        self._again, self._over = anyio.Event(), anyio.Event()
        self._link: McpClient | None = None
        self._process: Process | None = None
        self._began = 0  # where in the tail this life of it began
        self._denied: set[Denial] = set()
        self._told: set[str] = set()

    @property
    def is_sandboxed(self) -> bool:
        return self.server.sandbox and self.server.url is None

    @property
    def is_stopped(self) -> bool:
        return self._scope.cancel_called

    def stop(self) -> None:
        self._scope.cancel()
        self.settled.set()

    async def run(self, after: "Connection | None" = None) -> None:
        """Until `stop`. `after` is the one that it replaces, which may hold a file or a lock."""
        try:
            with self._scope:
                if after:
                    await after._over.wait()
                while True:
                    await self._live()
                    await self._again.wait()
                    self._again = anyio.Event()
        finally:
            self._over.set()
            self.settled.set()

    async def call(
        self, tool: str, arguments: Json, context: CallContext, check: Callable[[], None]
    ) -> ToolResult:
        """`check` raises if the call is no longer granted."""
        name, notes = self.server.name, []
        for _attempt in range(2):
            if self.state == "ended":
                notes = [f"{name} had stopped and was started again, so it has lost its state."]
                self._become("starting")
                self._again.set()
            await self.settled.wait()
            check()
            if not (link := self._link):
                break
            mark = self.tail.written
            try:
                result = await link.call(tool, arguments, context)
            except ConnectionError as error:
                await link.closed.wait()
                if isinstance(error, ConnectionResetError):
                    continue  # the server has said that it did not take the call
                why = "it was stopped, or its grant changed." if self.is_stopped else self.problem
                raise ToolError(f"{name} gave no answer: {why} It may still have acted.") from None
            denials = await self._denials(result, arguments, self.tail.text(mark))
            notes += [f"Denied by the sandbox: {d.target} {d.reason}." for d in denials]
            return replace(result, notes=tuple(notes), grants=self._lines(denials))
        raise ToolError(f"Not run, as {name} is not running: {self.problem} See /mcp.")

    async def list_once(self, plan: StartPlan) -> ToolListing:
        """Starts what the user has just confirmed, only to learn its tools."""
        try:
            async with self._open(plan):
                return self.listing
        except Exception as error:
            raise KodaError(self._describe(error)) from None

    async def _live(self) -> None:
        self._began, self._denied = self.tail.written, set()
        try:
            plan = await to_thread.run_sync(make_plan, self.server)
            await self._require_sandbox()
            if not await self._is_approved(plan):
                self.listing, self.problem = ToolListing(), "You have not approved its command."
                return self._become("declined")
            async with self._open(plan) as link:
                self._link, self.protocol, self.problem = link, link.protocol, ""
                self._become("running")
                while True:
                    self._report_mismatches(link.left_out)
                    await self._take(await link.changed_tools())
                    self._host.changed()
                    await anyio.sleep(RELIST_PAUSE_S)
        except Exception as error:
            self.problem = self._describe(error)
            had_run = self.state == "running"
            self.listing = self.listing if had_run else ToolListing()
            verb = "has stopped" if had_run else "did not start"
            self._notice(f"{verb}: {self.problem} See /mcp.")
            self._become("ended" if had_run else "failed")
        finally:
            if self._link:
                self._link.closed.set()
            self._link = None

    @asynccontextmanager
    async def _open(self, plan: StartPlan) -> AsyncIterator["McpClient"]:
        server, sandbox = self.server, self._host.sandbox
        await self._require_sandbox()
        if plan.install and not await to_thread.run_sync(plan.install.is_done):
            self._become("installing")
            await run_install(
                plan.install,
                sandbox,
                origin=f"{self._origin}:install",
                confined=server.sandbox,
                output=self.tail.add,
                ask_host=self._ask_for_install_host,
            )
            self._become("starting")
        async with AsyncExitStack() as stack:
            self._process = None
            if server.command:
                launch = await to_thread.run_sync(self._launch, plan, abandon_on_cancel=True)
                self._process = await stack.enter_async_context(sandbox.spawn(launch))
            # The server starts up while the SDK loads.
            client = await to_thread.run_sync(importlib.import_module, "tui.tools.mcp.client")
            link: McpClient = client.McpClient(server, self._host.ask, self.tail)
            await self._take(await stack.enter_async_context(link.open(self._process)))
            yield link

    def _launch(self, plan: StartPlan) -> Launch:
        policy = self.grant.policy
        return Launch(
            plan.argv(policy, with_secrets=True),
            self._origin,
            policy if self.is_sandboxed else None,
            "absent",
            plan.environment(),
            plan.program,
            pipes=True,
        )

    async def _require_sandbox(self) -> None:
        sandbox = self._host.sandbox
        if self.is_sandboxed:
            await sandbox.detect()
            if sandbox.tier is Tier.NONE:
                raise KodaError(
                    "there is no sandbox on this machine (`koda doctor` says why). "
                    "To run it with all your rights, set sandbox = false in its entry"
                )

    async def _is_approved(self, plan: StartPlan) -> bool:
        if await to_thread.run_sync(pins.is_approved, plan.identity):
            return True
        store, name, policy = self._host.store, self.server.name, self.grant.policy
        shown = await to_thread.run_sync(plan.show, policy)
        # The trust prompt has shown both. A user's grant must not pass to a project's server.
        is_projects = store.scope_of("mcp_server", name=name) == "project"
        has_own_grant = store.scope_of("grant", server=name, agent=self.grant.agent) == "project"
        if has_own_grant if is_projects else not store.options.attended:
            self._host.emit(Noticed(f"Starting the MCP server {name}:\n{shown}"))
            if is_projects and not store.options.trust:
                await to_thread.run_sync(pins.approve, plan.identity)
            return True
        if not store.options.attended:
            raise KodaError(
                f"the project defines it, and the grant is yours. Run: koda mcp grant {name}"
            )
        choices = (Choice(YES.key, "Yes, and whenever it is the same"), NO)
        title = f"{'Connect to' if self.server.url else 'Start'} the MCP server {name}?"
        if not await confirm(
            self._host.ask, Question(title, choices, shown, "bash", plan.terms(policy))
        ):
            return False
        await to_thread.run_sync(pins.approve, plan.identity)
        return True

    async def _ask_for_install_host(self, host: str, port: int) -> bool:
        question = Question(
            f"Let the install step of {self.server.name} reach another host?",
            (YES, NO),
            network_log.address(host, port),
            note="You were not shown this one. The step sees none of your files or logins.",
        )
        return await confirm(self._host.ask, question)

    async def _denials(self, result: ToolResult, arguments: Json, stderr: str) -> list[Denial]:
        """The paths that a failed call complains of, and the hosts refused on its account."""
        if not self._process:
            return []
        complaints = f"{result.text}\n{stderr}" if result.is_error else ""
        found = (await self._process.report(complaints)).denials
        named = f"{complaints} {arguments}" if complaints else ""
        # The report keeps every host that was refused since the server started.
        mine = [d for d in found if d not in self._denied or d.target.partition(":")[0] in named]
        self._denied = set(found)
        return mine[:MAX_DENIALS]

    def _lines(self, denials: list[Denial]) -> tuple[GrantLine, ...]:
        name, agent = self.server.name, self.grant.agent
        return tuple(GrantLine("grant", d.field, d.target, name, agent) for d in denials if d.field)

    async def _take(self, listed: dict[str, Json]) -> None:
        is_own = self.server.command == OWN_COMMAND
        self.listing = await to_thread.run_sync(lambda: self.pins.saw(listed, trusted=is_own))

    def _report_mismatches(self, left_out: dict[str, str]) -> None:
        withheld = self.listing.withheld(self.grant.tools)
        doubts = {f"{one_line(t, 64)} ({left_out.get(t, why)})" for t, why in withheld.items()}
        if doubts - self._told:
            listed = one_line(", ".join(sorted(doubts)), 400)
            self._notice(f"has granted tools that are withheld: {listed}. Review them in /mcp.")
        self._told = doubts

    def _describe(self, error: Exception) -> str:
        return self.tail.explained(one_line(secrets.redact(explain(error)), 300), self._began)

    def _notice(self, text: str) -> None:
        self._host.emit(Noticed(f"The MCP server {self.server.name} {text}", "warning"))

    def _become(self, state: State) -> None:
        self.state = state
        if state not in ("starting", "installing"):
            self.settled.set()
        elif self.settled.is_set():
            self.settled = anyio.Event()
        self._host.changed()
