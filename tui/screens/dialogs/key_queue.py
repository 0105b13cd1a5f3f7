"""Lets each key take effect before the next is routed.

A dialog gets its keys through Textual's queues, one for each widget. Left alone, the keys after
an Enter reach the search line before the Enter has opened or closed anything.
"""

from __future__ import annotations

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable, Sequence
from typing import Any

from textual import events
from textual.app import App
from textual.message_pump import MessagePump

from tui.runtime.util.errors import KodaError
from tui.terminal.textual_internals import task_of

Input = events.Key | events.Paste
PATIENCE_S = 2.0  # for a list that is loading, or a form that is being checked
# One key crosses the queues three times: as itself, as its action, and as the action's result.
_LAPS = 3


def _is_enter(event: Input) -> bool:
    return isinstance(event, events.Key) and event.key == "enter"


def _in_a_dialog(app: App[Any]) -> bool:
    return len(app.screen_stack) > 1


class TypeAhead:
    def __init__(self, app: App[Any], take: Callable[[Input], Awaitable[bool]]) -> None:
        """`take` returns False for a key that is left to Textual."""
        self._app, self._take = app, take
        self._keys: deque[Input] = deque()
        self.holding = False

    async def put(self, event: Input) -> None:
        self._keys.append(event)
        if not self.holding:
            await self._route()

    def put_first(self, inputs: Sequence[Input]) -> None:
        """Route these next, ahead of the keys that wait. For use inside `take`."""
        self._keys.extendleft(reversed(inputs))

    async def _route(self) -> None:
        app = self._app
        while self._keys:
            event, taken = self._keys.popleft(), True
            screen = app.screen
            submits = _is_enter(event) and _in_a_dialog(app)
            try:
                taken = await self._take(event)
            except KodaError as refusal:
                app.notify(str(refusal), severity="warning")
            if not taken:
                await App.on_event(app, event)
            if not taken or _in_a_dialog(app) or app.screen is not screen:
                self.holding = True
                app.run_worker(self._settle(app, submits=submits))
                return
        self.holding = False

    async def _settle(self, app: App[Any], *, submits: bool) -> None:
        await _pass_the_queues(app)
        if self._keys and _in_a_dialog(app) and (submits or _is_enter(self._keys[0])):
            work = [task for w in app.workers if w.node is app.screen and (task := task_of(w))]
            if work:
                await asyncio.wait(work, timeout=PATIENCE_S)
                await _pass_the_queues(app)
        app.call_later(self._route)


async def _pass_the_queues(app: App[Any]) -> None:
    laps, before = 0, None
    while laps < _LAPS and app.screen_stack:
        target = app.screen.focused or app.screen
        laps, before = laps + 1 if target is before else 1, target
        # The screens below hear the result of a dialog that closes.
        for pump in (*target.ancestors_with_self, *app.screen_stack[1:-1]):
            await _pass(pump)


async def _pass(pump: MessagePump) -> None:
    """Wait until it has handled all that was sent to it, or has ended."""
    passed = asyncio.get_running_loop().create_future()
    if (task := task_of(pump)) and pump.call_later(passed.set_result, None):
        await asyncio.wait((passed, task), return_when=asyncio.FIRST_COMPLETED)
