"""Starts every process that koda runs for the agent, and holds it to its policy."""

import os
from collections.abc import AsyncIterator, Awaitable, Callable, Collection, Iterable
from contextlib import asynccontextmanager
from pathlib import Path
from typing import TYPE_CHECKING

import anyio
from anyio import to_thread

from tui.runtime.sandbox import tiers
from tui.runtime.sandbox.helper.folders import remove_tree
from tui.runtime.sandbox.launch import Launch, Process, Tier
from tui.runtime.sandbox.launcher import Launcher
from tui.runtime.sandbox.protected import unreported
from tui.runtime.sandbox.view import environment
from tui.runtime.sandbox.view.tmp import SharedTmp
from tui.runtime.util import network_log
from tui.runtime.util.errors import KodaError, explain
from tui.runtime.util.naming import some
from tui.runtime.workspace.workspace import Workspace

if TYPE_CHECKING:
    from tui.runtime.sandbox.network.proxy import Resolver
    from tui.runtime.sandbox.process import Launches


class Sandbox:
    def __init__(
        self,
        workspace: Workspace,
        *,
        enabled: bool = True,
        withheld: Callable[[], Collection[str]] = tuple,
        best: Tier | None = None,
        resolver: "Resolver | None" = None,
    ) -> None:
        """`withheld` names variables that no launch inherits. No tier above `best` is tried."""
        self.tier = Tier.NONE
        self.gaps = tiers.gaps(self.tier)
        self.advice = "" if enabled else "The sandbox is off because of --no-sandbox."
        self.tmp = SharedTmp(workspace)
        self._workspace = workspace
        self._withheld = withheld
        self._resolver = resolver
        self.before_unconfined: Callable[[], Awaitable[None]] | None = None
        allowed = list(Tier)[list(Tier).index(best or Tier.NAMESPACES) :] if enabled else []
        self._untried = [tier for tier in tiers.candidates() if tier in allowed]
        self._detecting, self._starting = anyio.Lock(), anyio.Lock(fast_acquire=True)
        self._launcher: Launcher | None = None
        self._launches: Launches | None = None

    @property
    def summary(self) -> str:
        """For the model: how commands behave on the tier in force."""
        names = environment.withheld_credentials() if self.tier != Tier.NONE else []
        withheld = f" They do not get the credentials in {some(names)}." if names else ""
        return tiers.SUMMARIES[self.tier] + withheld

    async def detect(self) -> None:
        """Finds the tier by starting a whole sandbox, since on Ubuntu only a late step fails."""
        async with self._detecting:
            failures = {}
            for tier in self._untried:
                if failure := await self._probe(tier):
                    failures[tier] = failure
                else:
                    self.tier, self.gaps = tier, tiers.gaps(tier)
                    self.tmp.replaces_tmp = tier != Tier.SEATBELT
                    break
            self._untried = []
            self.advice = self.advice or tiers.advice(failures)

    @asynccontextmanager
    async def spawn(self, launch: Launch) -> AsyncIterator[Process]:
        """Leaving the block ends the process and all that it started."""
        if launch.policy is None:
            if self.before_unconfined:
                await self.before_unconfined()
            network_log.record(launch.origin, "*", note="ran with no sandbox")
        elif self._untried:
            await self.detect()
        if launch.policy is not None and self.tier == Tier.NONE:
            raise KodaError(f"There is no sandbox to run this in. {self.advice}".strip())
        tier = Tier.NONE if launch.policy is None else self.tier
        async with (await self._attending()).run(launch, tier) as process:
            yield process

    async def can_copy_on_write(self, shelf: Path) -> bool:
        """Whether a task's copy below this existing folder may have `Workspace.linked` folders."""
        await self.detect()
        if self.tier != Tier.NAMESPACES:
            return False
        async with self._starting:
            launcher = await self._running_launcher()
        folder = await anyio.Path(shelf).resolve() / f".probe-{os.urandom(4).hex()}"
        try:
            return await launcher.can_overlay(Path(folder))
        finally:
            with anyio.CancelScope(shield=True):
                await to_thread.run_sync(remove_tree, str(folder))

    async def accept_changes(self, paths: Iterable[Path]) -> None:
        """The user approved these files as they now are, so no running job's end reverts them."""
        if self._launches:
            await to_thread.run_sync(self._launches.reverter.accept_changes, paths)

    async def unreported_reverts(self) -> str:
        """Names the protected files that were reverted during shutdown, and then forgets them."""
        return await to_thread.run_sync(unreported.take, self._workspace)

    async def reset(self) -> None:
        """A new conversation gets a new temporary folder."""
        await to_thread.run_sync(self.tmp.renew)

    async def aclose(self) -> None:
        launcher, self._launcher, self._launches = self._launcher, None, None
        with anyio.CancelScope(shield=True):
            if launcher:
                await to_thread.run_sync(launcher.close)
            await to_thread.run_sync(self.tmp.remove)

    async def _probe(self, tier: Tier) -> str:
        try:
            async with self._starting:
                launcher = await self._running_launcher()
        except OSError as error:
            return explain(error)
        return await launcher.probe(tier)

    async def _running_launcher(self) -> Launcher:
        if not (self._launcher and self._launcher.server.is_running):
            if self._launcher:
                await to_thread.run_sync(self._launcher.close)
            self._launches = None
            self._launcher = await to_thread.run_sync(
                Launcher, self._workspace, self.tmp, self._withheld
            )
        return self._launcher

    async def _attending(self) -> "Launches":
        def attend(launcher: Launcher) -> "Launches":
            from tui.runtime.sandbox.process import Launches  # a first reply needs none of it

            return Launches(launcher, self._workspace, self._resolver)

        async with self._starting:
            launcher = await self._running_launcher()
            self._launches = self._launches or await to_thread.run_sync(attend, launcher)
            return self._launches
