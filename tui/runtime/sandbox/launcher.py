"""Starts a keeper for a launch. It is all that finding the tier needs, so it imports little."""

import socket
from collections.abc import AsyncIterator, Callable, Collection
from contextlib import ExitStack, asynccontextmanager, closing

import anyio
from anyio import to_thread

from tui.runtime.protocol.policy import Policy
from tui.runtime.sandbox.channel import COULD_NOT_START, Channel, ForkServer, Pipes
from tui.runtime.sandbox.helper import wire
from tui.runtime.sandbox.launch import Launch, Tier
from tui.runtime.sandbox.view import environment
from tui.runtime.sandbox.view.layout import Layout
from tui.runtime.sandbox.view.planner import Planner, new_scratch
from tui.runtime.sandbox.view.tmp import SharedTmp
from tui.runtime.util.errors import KodaError, explain
from tui.runtime.workspace.workspace import Workspace

PROXY_PORT = 61080  # inside a network namespace; above the ports that Linux hands out by itself
PROBE_PATIENCE_S = 20
_SYSTEM_PATH = "/usr/bin:/bin:/run/current-system/sw/bin"
# Changing a mode goes through the Landlock tier's supervisor, so this tries every part.
_PROBE = Launch(
    ["/bin/sh", "-c", "chmod 700 ."], "probe", Policy(), "absent", {"PATH": _SYSTEM_PATH}
)


def _supervised(launch: Launch, tier: Tier, layout: Layout) -> wire.Supervised:
    """As little as will do, since each call that is held back costs time."""
    if tier != Tier.LANDLOCK:
        return "ports" if tier == Tier.NAMESPACES else "nothing"
    if layout.stand_ins or "mask" in layout.view.layers.values():
        return "files"
    return "writes" if launch.workspace == "throwaway" else "metadata"


class Launcher:
    """The fork server and the planner share a scratch folder, and so a lifetime."""

    def __init__(
        self, workspace: Workspace, tmp: SharedTmp, withheld: Callable[[], Collection[str]]
    ) -> None:
        """Blocking."""
        self.scratch = new_scratch()
        self.server = ForkServer(self.scratch, tmp.base)
        self.planner = Planner(workspace.root, self.scratch, tmp)
        self._withheld = withheld

    @asynccontextmanager
    async def start(
        self, launch: Launch, tier: Tier, layout: Layout
    ) -> AsyncIterator[tuple[Channel, Pipes, list[socket.socket]]]:
        """Yields the keeper, the command's pipes, and the proxy's listener if there is one."""
        with ExitStack() as cleanup:
            pipes = cleanup.enter_context(closing(Pipes(launch.pipes)))
            proxies = []
            if tier in (Tier.LANDLOCK, Tier.SEATBELT):
                proxies.append(cleanup.enter_context(socket.create_server(("127.0.0.1", 0))))
            port = proxies[0].getsockname()[1] if proxies else PROXY_PORT
            spec = self._spec(launch, tier, layout, port)
            where = wire.IN_NAMESPACES if tier == Tier.NAMESPACES else wire.ON_HOST
            keeper = cleanup.enter_context(closing(self.server.fork(where, pipes.theirs)))
            pipes.release_theirs()
            proxies += map(cleanup.enter_context, await keeper.start(spec))
            yield keeper, pipes, proxies

    async def probe(self, tier: Tier) -> str:
        """Why this tier doesn't work here; empty if it does."""
        try:
            layout = await to_thread.run_sync(self.planner.plan, _PROBE, tier)
            with anyio.fail_after(PROBE_PATIENCE_S):
                async with self.start(_PROBE, tier, layout) as (keeper, pipes, _):
                    output = b"".join([data async for data in pipes.stdout])
                    while (event := (await keeper.receive())[0])[0] != "ended":
                        pass
        except EOFError:
            return "the launcher gave no answer"
        except (KodaError, OSError) as error:
            return explain(error).removeprefix(COULD_NOT_START)
        return (output.decode(errors="replace").strip() or f"status {event[1]}") if event[1] else ""

    def _spec(self, launch: Launch, tier: Tier, layout: Layout, port: int) -> wire.Spec:
        env = environment.inherited(launch, self._withheld()) | layout.env
        argv = list(launch.argv)
        if tier != Tier.NONE:
            env |= environment.through_proxy(port)
        if tier == Tier.SEATBELT:
            from tui.runtime.sandbox import seatbelt

            argv = seatbelt.wrap(argv, layout.view.layers, launch.policy or Policy(), [port])
        return wire.Spec(
            argv=argv,
            env=env | {"PWD": layout.cwd} | dict(launch.env),
            cwd=layout.cwd,
            tier=tier.value,
            supervised=_supervised(launch, tier, layout),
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
