"""Starts every process that koda runs for the agent, and holds it to its policy."""

import socket
from collections.abc import AsyncIterator, Callable, Collection, Iterable
from contextlib import AsyncExitStack, asynccontextmanager, closing
from functools import partial
from pathlib import Path

import anyio
from anyio import to_thread
from anyio.abc import TaskGroup

from tui.runtime import ledger
from tui.runtime.errors import KodaError, explain
from tui.runtime.sandbox import environment, proxy, seatbelt, tiers
from tui.runtime.sandbox.channel import COULD_NOT_START, ForkServer
from tui.runtime.sandbox.denials import Explainer
from tui.runtime.sandbox.guard import Guard, Vouched, read_entry
from tui.runtime.sandbox.helper import wire
from tui.runtime.sandbox.helper.keeper import remove_tree
from tui.runtime.sandbox.launch import Launch, Process, Tier
from tui.runtime.sandbox.layout import Layout, Planner, new_scratch
from tui.runtime.sandbox.network import Network
from tui.runtime.sandbox.policy import Policy
from tui.runtime.sandbox.process import Pipes, Running
from tui.runtime.workspace import Workspace

PROXY_PORT = 61080  # inside a network namespace; above the ports that Linux hands out by itself
PROBE_PATIENCE_S = 20
COVER_AGAIN_EVERY_S = 0.25
COVER_AGAIN_WITHOUT_INOTIFY_EVERY_S = 5
_SYSTEM_PATH = "/usr/bin:/bin:/run/current-system/sw/bin"
# Changing a mode goes through the Landlock tier's supervisor, so this tries every part.
_PROBE = Launch(
    ["/bin/sh", "-c", "chmod 700 ."], "probe", Policy(), "absent", {"PATH": _SYSTEM_PATH}
)


class Sandbox:
    def __init__(
        self,
        workspace: Workspace,
        *,
        enabled: bool = True,
        withheld: Callable[[], Collection[str]] = tuple,
        best: Tier | None = None,
        resolver: proxy.Resolver = proxy.resolve,
    ) -> None:
        """`withheld` names variables that no launch inherits. No tier above `best` is tried."""
        self.tier = Tier.NONE
        self.gaps = tiers.gaps(self.tier)
        self.advice = "" if enabled else "The sandbox is off because of --no-sandbox."
        self._workspace = workspace
        self._withheld = withheld
        self._resolver = resolver
        allowed = list(Tier)[list(Tier).index(best or Tier.NAMESPACES) :] if enabled else []
        self._untried = [tier for tier in tiers.candidates() if tier in allowed]
        self._detecting, self._starting = anyio.Lock(), anyio.Lock(fast_acquire=True)
        self._parts: tuple[ForkServer, Planner] | None = None
        self._jobs: set[Network] = set()
        self._vouched: Vouched = {}

    async def detect(self) -> None:
        """By running the launcher: on Ubuntu the first step succeeds and a later one fails."""
        async with self._detecting:
            failures = {}
            for tier in self._untried:
                if failure := await self._probe(tier):
                    failures[tier] = failure
                else:
                    self.tier, self.gaps = tier, tiers.gaps(tier)
                    break
            self._untried = []
            self.advice = self.advice or tiers.advice(failures)

    @asynccontextmanager
    async def spawn(self, launch: Launch) -> AsyncIterator[Process]:
        """Leaving the block ends the process and all that it started."""
        if launch.policy is None:
            ledger.record(launch.origin, "*", note="ran with no sandbox")
        elif self._untried:
            await self.detect()
        if launch.policy is not None and self.tier == Tier.NONE:
            raise KodaError(f"There is no sandbox to run this in. {self.advice}".strip())
        async with self._spawn(
            launch, Tier.NONE if launch.policy is None else self.tier
        ) as process:
            yield process

    async def vouch(self, paths: Iterable[Path]) -> None:
        """The user approved these files as they now are, so no running job's end reverts them."""
        for path in filter(self._workspace.is_protected, paths):
            self._vouched[path] = await to_thread.run_sync(read_entry, path)

    async def reset(self) -> None:
        """A new conversation gets a new temporary folder."""
        if self._parts:
            old = self._parts[1].tmp
            await to_thread.run_sync(self._parts[1].new_tmp)
            await to_thread.run_sync(remove_tree, old)

    async def aclose(self) -> None:
        parts, self._parts = self._parts, None
        with anyio.CancelScope(shield=True):
            for part in parts or ():
                await to_thread.run_sync(part.close)

    async def _probe(self, tier: Tier) -> str:
        try:
            with anyio.fail_after(PROBE_PATIENCE_S):
                async with self._spawn(_PROBE, tier) as process:
                    output = b"".join([data async for data in process.stdout])
                    failed = await process.wait()
        except (KodaError, OSError) as error:
            return explain(error).removeprefix(COULD_NOT_START)
        return (output.decode(errors="replace").strip() or f"status {failed}") if failed else ""

    async def _started(self) -> tuple[ForkServer, Planner]:
        def start() -> tuple[ForkServer, Planner]:
            scratch = new_scratch()
            return ForkServer(scratch), Planner(self._workspace.root, scratch)

        async with self._starting:
            if not (self._parts and self._parts[0].is_running):
                await self.aclose()
                self._parts = await to_thread.run_sync(start)
            return self._parts

    def _prepare(self, planner: Planner, launch: Launch, tier: Tier) -> tuple[Layout, Guard | None]:
        root = str(self._workspace.root)
        if launch.policy is None:
            return Layout(planner.tmp if launch.workspace == "absent" else root), None
        layout = planner.plan(launch, launch.policy, tier)
        if launch.workspace != "writable":
            return layout, None

        def repositories() -> list[str]:
            found = planner.survey(root, tier).current().protected
            return [path for path in found if path.lower().endswith("/.git")] + layout.repositories

        held = {path for path, kind in layout.view.layers.items() if kind == "read"}
        if tier == Tier.LANDLOCK:  # where a writable folder is writable throughout
            held = {path for path in held if not wire.within(path, root)}
        return layout, Guard(self._workspace, repositories, held, self._vouched)

    def _spec(self, launch: Launch, tier: Tier, layout: Layout, port: int) -> wire.Spec:
        env = environment.inherited(launch, self._withheld()) | layout.env
        argv = list(launch.argv)
        if tier != Tier.NONE:
            env |= environment.through_proxy(port)
        if tier == Tier.SEATBELT:
            argv = seatbelt.wrap(argv, layout.view.layers, launch.policy or Policy(), [port])
        return wire.Spec(
            argv=argv,
            env=env | {"PWD": layout.cwd} | dict(launch.env),
            cwd=layout.cwd,
            tier=tier.value,
            layers=layout.view.layers,
            links=layout.view.loose_links(),
            tmp=layout.tmp,
            seeds=layout.seeds,
            read_only_env=layout.read_only_env,
            proxy_port=port,
            scratch=layout.scratch,
        )

    @asynccontextmanager
    async def _spawn(self, launch: Launch, tier: Tier) -> AsyncIterator[Running]:
        server, planner = await self._started()
        layout, guard = await to_thread.run_sync(self._prepare, planner, launch, tier)
        isolated = tier == Tier.NAMESPACES
        async with AsyncExitStack() as cleanup:
            pipes = cleanup.enter_context(closing(Pipes(launch.pipes)))
            proxies = []
            if tier in (Tier.LANDLOCK, Tier.SEATBELT):
                proxies.append(cleanup.enter_context(socket.create_server(("127.0.0.1", 0))))
            port = proxies[0].getsockname()[1] if proxies else PROXY_PORT
            spec = self._spec(launch, tier, layout, port)
            where = wire.IN_NAMESPACES if isolated else wire.ON_HOST
            keeper = cleanup.enter_context(closing(server.fork(where, pipes.theirs)))
            pipes.release_theirs()
            proxies += map(cleanup.enter_context, await keeper.start(spec))
            tasks = await cleanup.enter_async_context(_attendants())
            network = Network(launch, tier, keeper, tasks, self._jobs, self._resolver)
            explainer = None if tier == Tier.NONE else Explainer(self._workspace, launch, layout)
            process = Running(launch, self._workspace, keeper, pipes, network, explainer, guard)
            tasks.start_soon(process.follow)
            cleanup.push_async_callback(process.finish)
            for listener in proxies:
                network.serve_proxy(listener)
            if isolated and layout.surveyed:
                is_cheap = all(planner.survey(root, tier).is_cheap for root in layout.surveyed)
                pause = COVER_AGAIN_EVERY_S if is_cheap else COVER_AGAIN_WITHOUT_INOTIFY_EVERY_S
                covers = partial(planner.late_covers, layout, launch, tier)
                tasks.start_soon(process.keep_covered, covers, pause)
            yield process


@asynccontextmanager
async def _attendants() -> AsyncIterator[TaskGroup]:
    """Tasks that end with the block, whose own error comes out as it was raised."""
    failure: BaseException | None = None
    async with anyio.create_task_group() as tasks:
        try:
            yield tasks
        except Exception as error:
            failure = error
        tasks.cancel_scope.cancel()
    if failure:
        raise failure
