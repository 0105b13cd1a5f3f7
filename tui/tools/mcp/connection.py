"""One server under one grant: approved, installed, started, and kept for the session."""

import importlib
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Literal

import anyio
from anyio import to_thread

from tui.runtime.config.models import Grant, McpServer
from tui.runtime.config.store import ConfigStore
from tui.runtime.permissions.approvals import Declined
from tui.runtime.permissions.broker import permit_server
from tui.runtime.protocol.effects import InstallReachesHost, StartsServer
from tui.runtime.protocol.events import Emit, Noticed
from tui.runtime.protocol.questions import Ask
from tui.runtime.protocol.results import GrantLine, ToolResult
from tui.runtime.protocol.tool import Refusal, ToolError
from tui.runtime.sandbox.launch import Denial, Launch, Process, Tier
from tui.runtime.sandbox.sandbox import Sandbox
from tui.runtime.util import network_log, secrets
from tui.runtime.util.errors import KodaError, explain
from tui.runtime.util.text import one_line
from tui.tools.mcp import manifest, pins, side_copy
from tui.tools.mcp.pins import ToolListing
from tui.tools.mcp.setup.install import run_install
from tui.tools.mcp.setup.plan import OWN_COMMAND, StartPlan, make_plan
from tui.tools.mcp.stderr_buffer import StderrBuffer, advice

if TYPE_CHECKING:
    from tui.tools.mcp.client import McpClient

# "ended": it ran and stopped, and the next call starts it again.
State = Literal["starting", "installing", "running", "ended", "failed", "declined"]
MAX_DENIALS = 10
RELIST_PAUSE_S = 0.5  # so that a server can't keep koda listing


@dataclass(frozen=True)
class Host:
    """What a connection needs of the koda that it runs in."""

    store: ConfigStore
    sandbox: Sandbox
    emit: Emit
    ask: Ask
    changed: Callable[[], None] = lambda: None


class Connection:
    def __init__(self, server: McpServer, grant: Grant, host: Host) -> None:
        self.server, self.grant, self._host = server, grant, host
        self.policy = side_copy.policy_in(host.store.workspace, grant.policy)
        self.state: State = "starting"
        self.problem = ""
        self.protocol = ""
        self.listing = ToolListing()
        self.tail = StderrBuffer()
        self.pins = manifest.pins_of(host.store, server.name)
        self.settled = anyio.Event()  # it is running, or will not be without a restart
        self._origin = f"mcp:{server.name}"
        self._scope = anyio.CancelScope()
        self._again, self.over = anyio.Event(), anyio.Event()
        self._link: McpClient | None = None
        self._process: Process | None = None
        self._began = 0  # where in the buffer the output of the present process begins
        self._denied: set[Denial] = set()
        self._told: set[str] = set()
        self._tools_only = not (grant.prompts or grant.resources)

    def make_plan(self) -> StartPlan:
        """In a task, the plan names the task's copy. This reads the disk."""
        side_copy.check_apart(self._host.store.workspace, self.server, self.grant.policy)
        return make_plan(side_copy.server_in(self._host.store.workspace, self.server))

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
        """Runs until `stop`. It first waits for `after` to end, which may hold a file or a lock."""
        try:
            with self._scope:
                if after:
                    await after.over.wait()
                while True:
                    await self._live()
                    await self._again.wait()
                    self._again = anyio.Event()
        finally:
            self.over.set()
            self.settled.set()

    async def request(
        self,
        send: Callable[["McpClient"], Awaitable[ToolResult]],
        arguments: object,
        check: Callable[[], None],
    ) -> ToolResult:
        """Sends a call, or fetches a prompt or resource. `check` raises if the grant has ended."""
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
                result = await send(link)
            except ConnectionError as error:
                await link.closed.wait()
                if isinstance(error, ConnectionResetError):
                    continue  # the server has said that it did not take the call
                why = "it was stopped, or its grant changed." if self.is_stopped else self.problem
                raise ToolError(f"{name} gave no answer: {why} It may still have acted.") from None
            result = await self._explained(result, arguments, self.tail.text(mark))
            return replace(result, notes=(*notes, *result.notes))
        raise ToolError(f"Not run, as {name} is not running: {self.problem} See /mcp.")

    async def list_once(self, plan: StartPlan) -> ToolListing:
        """Starts what the user has just confirmed, only to learn what it offers."""
        self._tools_only = False
        try:
            async with self._open(plan):
                return self.listing
        except Exception as error:
            raise KodaError(await self._describe(error)) from None

    async def _live(self) -> None:
        self._began, self._denied, self._process = self.tail.written, set(), None
        try:
            plan = await to_thread.run_sync(self.make_plan)
            await self._require_sandbox()
            await self._permit(plan)
            async with self._open(plan) as link:
                self._link, self.protocol, self.problem = link, link.protocol, ""
                self._become("running")
                while True:
                    self._report_mismatches(link.left_out)
                    await self._take(await link.changed_listing())
                    self._host.changed()
                    await anyio.sleep(RELIST_PAUSE_S)
        except Exception as error:
            if isinstance(error, Declined):
                self.listing, self.problem = ToolListing(), "You have not approved its command."
                return self._become("declined")
            self.problem = await self._describe(error)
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
            if server.command:
                launch = await to_thread.run_sync(self._launch, plan, abandon_on_cancel=True)
                self._process = await stack.enter_async_context(sandbox.spawn(launch))
            # The server starts up while the SDK loads.
            client = await to_thread.run_sync(importlib.import_module, "tui.tools.mcp.client")
            link: McpClient = client.McpClient(
                server, self._host.ask, self.tail, tools_only=self._tools_only
            )
            await self._take(await stack.enter_async_context(link.open(self._process)))
            yield link

    def _launch(self, plan: StartPlan) -> Launch:
        policy = self.policy
        return Launch(
            plan.argv(policy, with_secrets=True),
            self._origin,
            policy if self.is_sandboxed else None,
            "absent",
            plan.environment(policy),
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

    async def _permit(self, plan: StartPlan) -> None:
        """Raises Refusal. A task needs no second approval for what is approved in the original."""

        def effect() -> tuple[StartsServer, str]:
            identity = (plan if plan.server == self.server else make_plan(self.server)).identity
            shown, terms = plan.show(self.policy), plan.terms(self.policy)
            name, is_remote, known = (
                self.server.name,
                bool(self.server.url),
                pins.is_approved(identity),
            )
            return StartsServer(name, self.grant.agent, shown, terms, is_remote, known), identity

        starts, identity = await to_thread.run_sync(effect)
        store, emit = self._host.store, self._host.emit
        is_approved = await permit_server(starts, store, emit, self._host.ask)
        if not is_approved and not starts.known:
            emit(Noticed(f"Starting the MCP server {starts.name}:\n{starts.commands}"))
            # The trust prompt showed a project's server, but --trust holds for one run only.
            is_projects = store.scope_of("mcp_server", name=starts.name) == "project"
            is_approved = is_projects and not store.options.trust
        if is_approved:
            await to_thread.run_sync(pins.approve, identity)

    async def _ask_for_install_host(self, host: str, port: int) -> bool:
        effect = InstallReachesHost(self.server.name, network_log.address(host, port))
        try:
            return await permit_server(effect, self._host.store, self._host.emit, self._host.ask)
        except Refusal:
            return False

    async def _explained(self, result: ToolResult, arguments: object, stderr: str) -> ToolResult:
        """Adds the paths that a failed call complains of, and the hosts refused on its account."""
        if not self._process:
            return result
        complaints = f"{result.text}\n{stderr}" if result.is_error else ""
        found = (await self._process.report(complaints)).denials
        text = f"{result.text} {complaints} {arguments}"
        named = [denial for denial in found if denial.target.partition(":")[0] in text]
        # The report keeps every host that was refused since the server started.
        new = [d for d in found if d not in self._denied or (result.is_error and d in named)]
        self._denied = set(found)
        # A call that worked did not need a host that it never names, such as one for updates.
        needed = [d for d in new[:MAX_DENIALS] if d.field and (result.is_error or d in named)]
        notes = [f"Denied by the sandbox: {d.target} {d.reason}." for d in new[:MAX_DENIALS]]
        notes += filter(None, [advice(complaints, self.server.name)])
        return replace(result, notes=tuple(notes), grants=tuple(map(self._grant_line, needed)))

    def _grant_line(self, denial: Denial) -> GrantLine:
        assert denial.field
        target = side_copy.as_original(self._host.store.workspace, denial.target)
        return GrantLine("grant", denial.field, target, self.server.name, self.grant.agent)

    async def _take(self, listed: ToolListing) -> None:
        is_own = self.server.command == OWN_COMMAND
        save = partial(self.pins.saw, listed, trusted=is_own, tools_only=self._tools_only)
        self.listing = await to_thread.run_sync(save)

    def _report_mismatches(self, left_out: dict[str, str]) -> None:
        withheld = self.listing.withheld(self.grant.tools)
        reasons = {f"{one_line(t, 64)} ({left_out.get(t, why)})" for t, why in withheld.items()}
        if reasons - self._told:
            listed = one_line(", ".join(sorted(reasons)), 400)
            self._notice(f"has granted tools that are withheld: {listed}. Review them in /mcp.")
        self._told = reasons

    async def _describe(self, error: Exception) -> str:
        """The failure, the server's last output, and what the sandbox has denied it."""
        said = [self.tail.explained(one_line(secrets.redact(explain(error)), 300), self._began)]
        if self._process and self.is_sandboxed:
            stderr = self.tail.text(self._began)
            denials = dict.fromkeys((await self._process.report(stderr)).denials)
            for denial in list(denials)[:3]:
                said.append(f"Denied by the sandbox: {one_line(denial.target)} {denial.reason}.")
                said += [f"To grant it: {self._grant_line(denial)}."] if denial.field else []
            said.append(await to_thread.run_sync(advice, stderr, self.server.name))
        return " ".join(said).strip()

    def _notice(self, text: str) -> None:
        self._host.emit(Noticed(f"The MCP server {self.server.name} {text}", "warning"))

    def _become(self, state: State) -> None:
        self.state = state
        if state not in ("starting", "installing"):
            self.settled.set()
        elif self.settled.is_set():
            self.settled = anyio.Event()
        self._host.changed()
