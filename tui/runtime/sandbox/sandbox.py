"""Starts every process that koda runs for the agent, and holds it to its policy."""

import socket
from collections.abc import AsyncIterator, Callable, Collection, Iterable
from contextlib import AsyncExitStack, asynccontextmanager, closing
from dataclasses import dataclass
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
from tui.runtime.sandbox.guard import Guard
from tui.runtime.sandbox.guards import Guards, take_word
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


@dataclass(frozen=True)
class _Parts:
    """They share a scratch folder, and so a lifetime."""

    server: ForkServer
    planner: Planner
    guards: Guards

    def close(self) -> None:
        self.server.close()
        self.planner.close()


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
        self._parts: _Parts | None = None
        self._jobs: set[Network] = set()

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
        if self._parts:
            await to_thread.run_sync(self._parts.guards.vouch, paths)

    async def untold(self) -> str:
        """Once: what was taken back with no one there to hear of it, as when koda was ending."""
        return await to_thread.run_sync(take_word, self._workspace)

    async def reset(self) -> None:
        """A new conversation gets a new temporary folder."""
        if self._parts:
            old = self._parts.planner.tmp
            await to_thread.run_sync(self._parts.planner.new_tmp)
            await to_thread.run_sync(remove_tree, old)

    async def aclose(self) -> None:
        parts, self._parts = self._parts, None
        if parts:
            with anyio.CancelScope(shield=True):
                await to_thread.run_sync(parts.close)

    async def _probe(self, tier: Tier) -> str:
        try:
            with anyio.fail_after(PROBE_PATIENCE_S):
                async with self._spawn(_PROBE, tier) as process:
                    output = b"".join([data async for data in process.stdout])
                    failed = await process.wait()
        except (KodaError, OSError) as error:
            return explain(error).removeprefix(COULD_NOT_START)
        return (output.decode(errors="replace").strip() or f"status {failed}") if failed else ""

    async def _started(self) -> _Parts:
        def start() -> _Parts:
            scratch = new_scratch()
            server, planner = ForkServer(scratch), Planner(self._workspace.root, scratch)
            return _Parts(server, planner, Guards(scratch, partial(self._repositories, planner)))

        async with self._starting:
            if not (self._parts and self._parts.server.is_running):
                await self.aclose()
                self._parts = await to_thread.run_sync(start)
            return self._parts

    def _repositories(self, planner: Planner, root: str) -> list[str]:
        return planner.survey(root, self.tier).current().repositories

    def _prepare(self, parts: _Parts, launch: Launch, tier: Tier) -> tuple[Layout, Guard | None]:
        if launch.policy is None:
            is_server = launch.workspace == "absent"
            return Layout(parts.planner.tmp if is_server else str(self._workspace.root)), None
        layout = parts.planner.plan(launch, launch.policy, tier)
        if launch.workspace != "writable":
            return layout, None
        writable = [root for root in layout.surveyed if layout.view.at(root) == "write"]
        guard = Guard(
            self._workspace,
            partial(self._repositories, parts.planner),
            writable=writable,
            repositories=layout.repositories,
            steering=layout.steering,
            held=layout.held(tier),
            background=launch.background,
        )
        parts.guards.add(guard)
        return layout, guard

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
            pins=list(layout.view.pins - layout.view.layers.keys()),
            stand_ins=layout.stand_ins,
            tmp=layout.tmp,
            seeds=layout.seeds,
            read_only_env=layout.read_only_env,
            proxy_port=port,
            scratch=layout.scratch,
        )

    @asynccontextmanager
    async def _spawn(self, launch: Launch, tier: Tier) -> AsyncIterator[Running]:
        parts = await self._started()
        server, planner, guards = parts.server, parts.planner, parts.guards
        layout, guard = await to_thread.run_sync(self._prepare, parts, launch, tier)
        isolated = tier == Tier.NAMESPACES
        async with AsyncExitStack() as cleanup:
            if guard:
                cleanup.callback(guards.discard, guard)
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
            process = Running(
                launch, self._workspace, keeper, pipes, network, explainer, guards, guard
            )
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
