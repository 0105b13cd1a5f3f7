"""A running launch, as koda sees it."""

import os
from collections.abc import Callable
from contextlib import suppress

import anyio
from anyio import to_thread

from tui.runtime.errors import KodaError
from tui.runtime.sandbox.channel import Channel, Input, Output
from tui.runtime.sandbox.denials import Explainer
from tui.runtime.sandbox.guard import Change, Guard
from tui.runtime.sandbox.guards import Guards, leave_word
from tui.runtime.sandbox.helper.wire import Layers
from tui.runtime.sandbox.launch import Launch, Report
from tui.runtime.sandbox.network import MOST_DENIALS, Network
from tui.runtime.workspace import Workspace

KILLED = 137
STOP_PATIENCE_S = 10  # a process stuck in the kernel can outlast SIGKILL


class Pipes:
    def __init__(self, separate: bool) -> None:
        reading, writing = os.pipe() if separate else (os.open(os.devnull, os.O_RDONLY), None)
        self.stdin = None if writing is None else Input(writing)
        out, theirs_out = os.pipe()
        err, theirs_err = os.pipe() if separate else (None, os.dup(theirs_out))
        self.stdout, self.stderr = Output(out), None if err is None else Output(err)
        self.theirs = [reading, theirs_out, theirs_err]

    def release_theirs(self) -> None:
        while self.theirs:
            os.close(self.theirs.pop())

    def close(self) -> None:
        self.release_theirs()
        for pipe in filter(None, (self.stdin, self.stdout, self.stderr)):
            pipe.close()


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
        keeper: Channel,
        pipes: Pipes,
        network: Network,
        explainer: Explainer | None,
        guards: Guards,
        guard: Guard | None,
    ) -> None:
        self.stdin, self.stdout, self.stderr = pipes.stdin, pipes.stdout, pipes.stderr
        self._launch = launch
        self._workspace = workspace
        self._keeper = keeper
        self._network = network
        self._explainer = explainer
        self._guards, self._guard = guards, guard
        self._is_told = False
        self._ended = anyio.Event()
        self._following = anyio.CancelScope(shield=True)
        self._status = KILLED
        self._discarded: list[str] = []
        self._masked: list[str] = []
        self._reverted: list[Change] = []
        self._undecided: list[Change] = []

    async def wait(self) -> int:
        await self._ended.wait()
        return self._status

    async def stop(self) -> None:
        self._keeper.hang_up()
        with anyio.move_on_after(STOP_PATIENCE_S, shield=True):
            await self._ended.wait()

    async def report(self, output: str) -> Report:
        await self._offer_git_changes()
        self._is_told = self._ended.is_set()
        denials, masked = list(self._network.denials), list(self._masked)
        if self._explainer and output:
            more, secrets = await to_thread.run_sync(self._explainer.explain, output)
            denials, masked = denials + more, masked + secrets
        show = self._workspace.show
        return Report(
            denials=tuple(denials[:MOST_DENIALS]),
            discarded=tuple(self._discarded),
            masked=tuple(show(self._workspace.root / path) for path in sorted(set(masked))),
            reverted=tuple(show(change.path) for change in self._reverted),
        )

    async def follow(self) -> None:
        """Serve the keeper until the end, then take back what the command should not have done."""
        with self._following:
            with suppress(EOFError):
                while (received := await self._keeper.receive())[0][0] != "ended":
                    await self._network.handle(*received)
                _, self._status, self._discarded, self._masked = received[0]
            self._network.leave_jobs()
            if self._guard:
                config, self._undecided = await to_thread.run_sync(self._guards.revert, self._guard)
                self._reverted = config + self._undecided
            self._ended.set()

    async def finish(self) -> None:
        await self.stop()
        self._following.cancel()
        if self._reverted and not self._is_told:
            with anyio.CancelScope(shield=True):
                await to_thread.run_sync(leave_word, self._workspace, self._reverted)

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
                    await self._keeper.send(("cover", layers))

    async def _offer_git_changes(self) -> None:
        """They were reverted first, so that they stay so whatever happens to the question."""
        changes, self._undecided = self._undecided, []
        keep = self._launch.keep_git_change
        if changes and keep and self._guard:
            diff = await to_thread.run_sync(self._guard.diff, changes)
            if diff and await keep(diff):
                await to_thread.run_sync(self._guards.restore, self._guard, changes)
                self._reverted = self._reverted[: -len(changes)]
