"""Answers the monitor when a command that can change things opens a secret file."""

import socket
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import anyio
from anyio import to_thread
from anyio.abc import TaskGroup

from tui.runtime.sandbox.helper.wire import within
from tui.runtime.sandbox.launch import Denial, Launch
from tui.runtime.sandbox.view.denials import FORBIDDEN, SECRET
from tui.runtime.sandbox.view.layout import Layout
from tui.runtime.workspace.secret_files import remember_values


def _undecided(layout: Layout) -> list[Path]:
    masks = {mask for mask, kind in layout.view.layers.items() if kind == "mask"}
    masks -= {*layout.forbidden, *layout.unmasked, *layout.stand_ins}
    return [Path(mask) for mask in sorted(masks) if within(mask, layout.top)]


async def ask_in_advance(launch: Launch, layout: Layout) -> Launch:
    """Seatbelt cannot pause an open, so the files that programs load unbidden are asked first."""
    policy, ask, secrets = launch.policy, launch.ask_secret, _undecided(layout)
    for path in secrets:
        is_loaded = ".env" in path.name.lower() or path.name in " ".join(launch.argv)
        if policy and ask and is_loaded and await ask(path, [p for p in secrets if p != path]):
            policy = replace(policy, paths=(*policy.paths, path))
    return replace(launch, policy=policy)


class SecretOpens:
    def __init__(
        self, launch: Launch, layout: Layout, tasks: TaskGroup, deny: Callable[[Denial], None]
    ) -> None:
        self._ask, self._layout, self._tasks, self._deny = launch.ask_secret, layout, tasks, deny
        self._answers: dict[str, bool] = {}
        self._one_at_a_time = anyio.Lock()
        self._waiting: set[anyio.CancelScope] = set()

    def answer(self, path: str, reply: socket.socket) -> None:
        """The command waits in `open` until `reply` is written to or closed."""
        self._waiting.add(scope := anyio.CancelScope())
        self._tasks.start_soon(self._reply, path, reply, scope)

    def close(self) -> None:
        """The command has ended, so a question that is still open is withdrawn."""
        for scope in self._waiting:
            scope.cancel()

    async def _reply(self, path: str, reply: socket.socket, scope: anyio.CancelScope) -> None:
        with reply, scope, suppress(OSError):
            async with self._one_at_a_time:
                if path not in self._answers:
                    self._answers[path] = await self._decide(path)
            reply.send(b"y" if self._answers[path] else b"n")
        self._waiting.discard(scope)

    async def _decide(self, path: str) -> bool:
        layout = self._layout
        if path in layout.forbidden:
            self._deny(Denial(None, path, FORBIDDEN))
            return False
        others = [other for other in _undecided(layout) if other != Path(path)]
        if not (self._ask and await self._ask(Path(path), others)):
            self._deny(Denial("paths", path, SECRET))
            return False
        await to_thread.run_sync(remember_values, Path(path))
        layout.unmasked.add(path)
        return True
