"""A running launch, as koda sees it."""

import os
from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from functools import partial

import anyio
from anyio import to_thread
from anyio.abc import TaskGroup

from tui.runtime.sandbox.channel import Channel, Pipes
from tui.runtime.sandbox.git_relay import relaying
from tui.runtime.sandbox.helper.wire import Layers
from tui.runtime.sandbox.launch import Launch, Report, Tier
from tui.runtime.sandbox.launcher import Launcher
from tui.runtime.sandbox.network import proxy
from tui.runtime.sandbox.network.connections import MAX_DENIALS, Network
from tui.runtime.sandbox.protected import unreported
from tui.runtime.sandbox.protected.baseline import Baseline, Change, Outcome
from tui.runtime.sandbox.protected.revert import Reverter
from tui.runtime.sandbox.secret_opens import SecretOpens, ask_in_advance
from tui.runtime.sandbox.standby import Standby
from tui.runtime.sandbox.view import task_copy
from tui.runtime.sandbox.view.denials import Explainer
from tui.runtime.sandbox.view.layout import Layout
from tui.runtime.util.errors import KodaError
from tui.runtime.workspace.workspace import Workspace

KILLED = 137
STOP_PATIENCE_S = 10  # a process stuck in the kernel can outlast SIGKILL
COVER_AGAIN_EVERY_S = 0.25
COVER_AGAIN_WITHOUT_INOTIFY_EVERY_S = 5


class Launches:
    """Attends to the launches of one launcher, which share background jobs and baselines."""

    def __init__(
        self, launcher: Launcher, workspace: Workspace, resolver: proxy.Resolver | None
    ) -> None:
        self.reverter = Reverter(launcher.scratch)
        self._launcher = launcher
        self._workspace = workspace
        self._resolver = resolver or proxy.resolve
        self._jobs: set[Network] = set()

    @asynccontextmanager
    async def run(self, launch: Launch, tier: Tier) -> AsyncIterator["Running"]:
        if tier == Tier.SEATBELT and launch.ask_secret:
            layout = await to_thread.run_sync(self._launcher.planner.plan, launch, tier)
            launch = await ask_in_advance(launch, layout)
        layout, built, baseline = await to_thread.run_sync(self._prepare, launch, tier)
        async with AsyncExitStack() as cleanup:
            cleanup.callback(self._launcher.stand_by, launch, tier)
            if built:
                cleanup.callback(built.close)
            if baseline:
                cleanup.callback(self.reverter.discard, baseline)
            relay = relaying(launch, layout, self._workspace, self._launcher.scratch)
            await cleanup.enter_async_context(relay)
            starting = self._launcher.start(launch, tier, layout, built)
            monitor, pipes, proxies = await cleanup.enter_async_context(starting)
            tasks = await cleanup.enter_async_context(_attendants())
            network = Network(
                launch, tier, monitor, tasks, self._jobs, self._resolver, self._workspace.top
            )
            secrets = SecretOpens(launch, layout, tasks, network.deny)
            needs_tmp = self._launcher.planner.needs_tmp
            explainer = Explainer(self._workspace, launch, tier, layout, needs_tmp)
            process = Running(
                launch,
                self._workspace,
                layout,
                monitor,
                pipes,
                network,
                secrets,
                explainer,
                self.reverter,
                baseline,
            )
            tasks.start_soon(process.follow)
            cleanup.push_async_callback(process.finish)
            for listener in proxies:
                network.serve_proxy(listener)
            if tier == Tier.NAMESPACES and layout.searched:
                is_cheap = all(index.is_cheap for index in layout.searched.values())
                pause = COVER_AGAIN_EVERY_S if is_cheap else COVER_AGAIN_WITHOUT_INOTIFY_EVERY_S
                covers = partial(self._launcher.planner.late_covers, layout, launch)
                tasks.start_soon(process.keep_covered, covers, pause)
            yield process

    def _prepare(
        self, launch: Launch, tier: Tier
    ) -> tuple[Layout, Standby | None, Baseline | None]:
        layout, built = self._launcher.build(launch, tier)
        if launch.policy is None or launch.workspace != "writable":
            return layout, built, None
        baseline = Baseline(
            self._workspace,
            writable=layout.writable_roots(),
            repositories=layout.repositories,
            git_controls=layout.git_controls,
            held=layout.held(),
            background=launch.background,
        )
        self.reverter.add(baseline)
        return layout, built, baseline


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


def _identities(layers: Layers) -> set[tuple[str, int, int]]:
    found = set()
    for path in layers:
        with suppress(OSError):
            facts = os.lstat(path)
            is_folder = os.path.isdir(path)
            found.add((path, facts.st_ino, 0 if is_folder else facts.st_ctime_ns))
    return found


class Running:
    def __init__(
        self,
        launch: Launch,
        workspace: Workspace,
        layout: Layout,
        monitor: Channel,
        pipes: Pipes,
        network: Network,
        secrets: SecretOpens,
        explainer: Explainer,
        reverter: Reverter,
        baseline: Baseline | None,
    ) -> None:
        self.stdin, self.stdout, self.stderr = pipes.stdin, pipes.stdout, pipes.stderr
        self._launch = launch
        self._workspace = workspace
        self._layout = layout
        self._monitor = monitor
        self._secrets = secrets
        self._network = network
        self._explainer = explainer
        self._reverter, self._baseline = reverter, baseline
        self._is_told = False
        self._ended = anyio.Event()
        self._following = anyio.CancelScope(shield=True)
        self._status = KILLED
        self._discarded: list[str] = []
        self._masked: list[str] = []
        self._outcome = Outcome([], [], [])
        self._undecided: list[Change] = []

    async def wait(self) -> int:
        await self._ended.wait()
        return self._status

    async def stop(self) -> None:
        self._monitor.hang_up()
        with anyio.move_on_after(STOP_PATIENCE_S, shield=True):
            await self._ended.wait()

    async def report(self, output: str) -> Report:
        await self._offer_git_changes()
        self._is_told = self._ended.is_set()
        denials, masked = list(self._network.denials), list(self._masked)
        if self._launch.policy is not None:
            more, secrets = await to_thread.run_sync(
                self._explainer.explain, output, self._ended.is_set() and self._status != 0
            )
            denials, masked = denials + more, masked + secrets
        show = self._workspace.show
        return Report(
            denials=tuple(denials[:MAX_DENIALS]),
            discarded=tuple(show(self._workspace.top / name) for name in self._discarded),
            masked=tuple(show(self._workspace.root / path) for path in sorted(set(masked))),
            reverted=tuple(show(change.path) for change in self._outcome.reverted),
            unreviewed=tuple(show(change.path) for change in self._outcome.unreviewed),
        )

    async def follow(self) -> None:
        """Serve the monitor until the end, then revert what the command should not have done."""
        with self._following:
            with suppress(EOFError):
                while (received := await self._monitor.receive())[0][0] != "ended":
                    if received[0][0] == "secret":
                        self._secrets.answer(received[0][1], received[1][0])
                    else:
                        await self._network.handle(*received)
                _, self._status, self._discarded, self._masked = received[0]
            self._network.leave_jobs()
            self._secrets.close()
            if self._launch.workspace == "writable" and self._launch.policy is not None:
                await to_thread.run_sync(self._clean_up)
            self._ended.set()

    def _clean_up(self) -> None:
        task_copy.merge_changes(self._layout)
        if self._baseline:
            self._outcome = self._reverter.revert(self._baseline)
            self._undecided = self._outcome.git

    async def finish(self) -> None:
        await self.stop()
        self._following.cancel()
        paths = [change.path for change in self._outcome.reverted]
        if paths and not self._is_told:
            with anyio.CancelScope(shield=True):
                await to_thread.run_sync(unreported.leave, self._workspace, paths)

    async def keep_covered(self, covers: Callable[[], Layers], every_s: float) -> None:
        """A mount over a file is lost when the host replaces the file, so put it back."""
        known: set[tuple[str, int, int]] = set()

        def uncovered() -> Layers:
            nonlocal known
            before, known = known, _identities(layers := covers())
            return {path: layers[path] for path, _, _ in known - before}

        while True:
            await anyio.sleep(every_s)
            with suppress(KodaError):
                if layers := await to_thread.run_sync(uncovered):
                    await self._monitor.send(("cover", layers))

    async def _offer_git_changes(self) -> None:
        """Asks whether to keep them. They are reverted first, in case no answer ever comes."""
        changes, self._undecided = self._undecided, []
        keep = self._launch.keep_git_change
        if changes and keep and self._baseline:
            diff = await to_thread.run_sync(self._baseline.diff, changes)
            if diff and await keep(diff):
                await to_thread.run_sync(self._reverter.restore, self._baseline, changes)
                self._outcome.git.clear()
