"""Starts a monitor for a launch. It is all that finding the tier needs, so it imports little."""

import _thread
import os
import socket
import threading
import time
from collections.abc import AsyncIterator, Callable, Collection
from contextlib import ExitStack, asynccontextmanager, closing, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

import anyio
from anyio import to_thread

from tui.runtime.protocol.policy import Policy
from tui.runtime.sandbox import seatbelt
from tui.runtime.sandbox.channel import COULD_NOT_START, Channel, ForkServer, Pipes
from tui.runtime.sandbox.helper import wire
from tui.runtime.sandbox.launch import Launch, Tier
from tui.runtime.sandbox.standby import Standby, stamps_of
from tui.runtime.sandbox.view import environment, task_copy
from tui.runtime.sandbox.view.layout import Layout
from tui.runtime.sandbox.view.planner import Planner, new_scratch
from tui.runtime.sandbox.view.tmp import SharedTmp
from tui.runtime.util import dirs
from tui.runtime.util.errors import KodaError, explain
from tui.runtime.workspace.workspace import Workspace

PROXY_PORT = 61080  # inside a network namespace; above the ports that Linux hands out by itself
PROBE_PATIENCE_S = 20
STANDBY_DELAY_S = 0.005  # The last command's result is delivered first.
_SYSTEM_PATH = "/usr/bin:/bin:/run/current-system/sw/bin"
# Changing a mode goes through the Landlock tier's supervisor, so this tries every part.
_PROBE = Launch(
    ["/bin/sh", "-c", "chmod 700 ."], "probe", Policy(), "absent", {"PATH": _SYSTEM_PATH}
)


def _supervised(tier: Tier, layout: Layout) -> wire.Supervised:
    """The least that will do, because each call that is held back costs time."""
    masks = [path for path, kind in layout.view.layers.items() if kind == "mask"]
    if tier == Tier.NAMESPACES:
        refused = layout.refuses_secrets and set(masks) - layout.stand_ins.keys()
        return "opens" if refused or layout.forbidden else "ports"
    if tier != Tier.LANDLOCK:
        return "nothing"
    if "/tmp" in layout.redirects:
        return "paths"
    return "files" if masks or layout.stand_ins else "changes"


def _is_usual(launch: Launch, tier: Tier) -> bool:
    """Whether the next launch is likely to need the same sandbox."""
    is_command = launch.workspace != "absent" and not launch.writes_git
    return is_command and tier in (Tier.NAMESPACES, Tier.LANDLOCK)


class Launcher:
    """The fork server and the planner share a scratch folder, and so a lifetime."""

    def __init__(
        self, workspace: Workspace, tmp: SharedTmp, withheld: Callable[[], Collection[str]]
    ) -> None:
        """Blocking."""
        self.scratch = new_scratch()
        self.server = ForkServer(self.scratch, tmp.base)
        self.planner = Planner(workspace, self.scratch, tmp)
        self._workspace, self._withheld = workspace, withheld
        self._standbys: dict[str, Standby] = {}  # one for read calls and one for write calls
        self._standing_by = threading.Lock()
        self._is_open = True

    def build(self, launch: Launch, tier: Tier) -> tuple[Layout, Standby | None]:
        """The layout, and the sandbox that stands by if it has the same one. Blocking."""
        with self._standing_by:
            standby = (
                self._standbys.pop(launch.workspace, None) if _is_usual(launch, tier) else None
            )
        if standby:
            with ExitStack() as unused:
                unused.callback(standby.close)
                layout = self.planner.plan(launch, tier, standby.token)
                if standby.fits(self._spec(launch, tier, layout, 0)):
                    unused.pop_all()
                    return layout, standby
        return self.planner.plan(launch, tier), None

    def stand_by(self, launch: Launch, tier: Tier) -> None:
        """Builds, in the background, a sandbox for the next launch that is like this one."""

        def work() -> None:
            time.sleep(STANDBY_DELAY_S)
            with suppress(KodaError, OSError), self._standing_by:
                if self._is_open and launch.workspace not in self._standbys:
                    layout = self.planner.plan(launch, tier)
                    if not layout.seeds:  # Those are copies, which would go stale.
                        self._standbys[launch.workspace] = self._fork(launch, tier, layout, True)

        if _is_usual(launch, tier) and not self._workspace.linked:
            _thread.start_new_thread(work, ())  # `Thread.start` would block until the thread runs.

    def close(self) -> None:
        """Blocking."""
        with self._standing_by:
            self._is_open = False
            while self._standbys:
                self._standbys.popitem()[1].close()
        self.server.close()

    def _fork(self, launch: Launch, tier: Tier, layout: Layout, is_early: bool = False) -> Standby:
        with ExitStack() as on_failure:
            proxy = None
            if tier in (Tier.LANDLOCK, Tier.SEATBELT):
                proxy = on_failure.enter_context(socket.create_server(("127.0.0.1", 0)))
            spec = self._spec(launch, tier, layout, proxy.getsockname()[1] if proxy else PROXY_PORT)
            stamps = stamps_of(spec) if is_early else []
            standby = Standby(layout.token, spec, stamps, self.server.fork(spec), proxy)
            on_failure.pop_all()
        return standby

    @asynccontextmanager
    async def start(
        self, launch: Launch, tier: Tier, layout: Layout, built: Standby | None = None
    ) -> AsyncIterator[tuple[Channel, Pipes, list[socket.socket]]]:
        """Yields the monitor, the command's pipes, and the proxy's listener if there is one."""
        with ExitStack() as cleanup:
            if built is None:
                built = await to_thread.run_sync(self._fork, launch, tier, layout)
            cleanup.callback(built.close)
            pipes = cleanup.enter_context(closing(Pipes(launch.pipes)))
            argv, env = self._command(launch, tier, layout, built.spec["proxy_port"])
            inside = await built.monitor.start(argv, env, pipes.theirs)
            pipes.release_theirs()
            proxies = [*filter(None, [built.proxy]), *map(cleanup.enter_context, inside)]
            yield built.monitor, pipes, proxies

    async def probe(self, tier: Tier) -> str:
        """Why this tier does not work here, or nothing if it does."""
        return await self._try(_PROBE, tier, partial(self.planner.plan, _PROBE, tier))

    async def can_overlay(self, folder: Path) -> bool:
        """Whether an overlay in this empty folder takes writes."""
        lower, upper = f"{folder}/lower", f"{folder}/upper"
        launch = replace(_PROBE, argv=["/bin/sh", "-c", ': > "$0/file"', lower])

        def plan() -> Layout:
            layout = self.planner.plan(launch, Tier.NAMESPACES)
            layout.view.layers[str(dirs.private(Path(lower)))] = "write"
            layout.private[lower] = [str(dirs.private(Path(upper))), lower]
            return layout

        return not await self._try(replace(launch, workspace="writable"), Tier.NAMESPACES, plan)

    async def _try(self, launch: Launch, tier: Tier, plan: Callable[[], Layout]) -> str:
        try:
            layout = await to_thread.run_sync(plan)
            with anyio.fail_after(PROBE_PATIENCE_S):
                async with self.start(launch, tier, layout) as (monitor, pipes, _):
                    output = b"".join([data async for data in pipes.stdout])
                    while (event := (await monitor.receive())[0])[0] != "ended":
                        pass
        except EOFError:
            return "the launcher gave no answer"
        except (KodaError, OSError) as error:
            return explain(error).removeprefix(COULD_NOT_START)
        return (output.decode(errors="replace").strip() or f"status {event[1]}") if event[1] else ""

    def _command(
        self, launch: Launch, tier: Tier, layout: Layout, port: int
    ) -> tuple[list[str], dict[str, str]]:
        env = environment.inherited(launch, self._withheld())
        env = task_copy.environment(env, layout, self._workspace) | layout.env
        argv, policy = list(launch.argv), launch.policy or Policy()
        online = bool(policy.network_hosts or launch.ask_host)
        if tier != Tier.NONE:
            env |= environment.through_proxy(port) | ({} if online else environment.OFFLINE)
        if tier == Tier.SEATBELT:
            argv = seatbelt.wrap(argv, layout.view.layers, policy, [port], online=online)
            env["PATH"] = f"{self.planner.programs}:{env.get('PATH', os.defpath)}"
        is_aliased = layout.alias and wire.within(layout.cwd, layout.top)
        inside = layout.alias + layout.cwd[len(layout.top) :] if is_aliased else layout.cwd
        return argv, env | {"PWD": inside} | dict(launch.env)

    def _spec(self, launch: Launch, tier: Tier, layout: Layout, port: int) -> wire.Spec:
        return wire.Spec(
            cwd=layout.cwd,
            tier=tier.value,
            supervised=_supervised(tier, layout),
            layers=dict(sorted(layout.view.layers.items())),
            links=layout.view.loose_links(),
            pins=sorted(layout.view.pins - layout.view.layers.keys()),
            stand_ins=layout.stand_ins,
            top=layout.top,
            alias=layout.alias,
            private=layout.private,
            work_suffix=f".work-{layout.token}" if launch.workspace == "writable" else "",
            redirects=layout.redirects,
            refuses_secrets=layout.refuses_secrets,
            forbidden=sorted(layout.forbidden),
            seeds=layout.seeds,
            read_only_env=layout.read_only_env,
            proxy_port=port,
            scratch=layout.scratch,
        )
