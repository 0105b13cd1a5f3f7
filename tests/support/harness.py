"""Drives the real runtime, tools and sandbox. Only the model is scripted."""

import asyncio
from contextlib import suppress

import anyio

from tests.support.model import call, say
from tui.api import Koda
from tui.runtime.protocol import commands, events
from tui.runtime.protocol.questions import Answer

PATIENCE_S = 60


async def until(condition, within_s=PATIENCE_S):
    with anyio.fail_after(within_s):
        while not condition():
            await anyio.sleep(0.02)


class Parts:
    """What lies behind `self.koda`'s API, for the tests of those parts."""

    runtime = property(lambda self: self.koda._runtime)
    store = property(lambda self: self.koda._store)
    toolbox = property(lambda self: self.koda._toolbox)
    sandbox = property(lambda self: self.koda._sandbox)
    emit = property(lambda self: self.koda._bus.emit)


class Driver(Parts):
    def __init__(self, koda: Koda, model):
        self.koda = koda
        self.model = model
        self.send = koda.send
        self.events = []
        self.patience = PATIENCE_S
        self._seen = 0
        self._answers = None
        self._changed = asyncio.Event()
        self._scope = anyio.CancelScope()
        koda.subscribe(self._hear)
        self.task = asyncio.create_task(self._run())

    async def _run(self):
        try:
            with self._scope:
                await self.koda.run()
        finally:
            self._changed.set()

    def _hear(self, event):
        self.events.append(event)
        self._changed.set()
        if isinstance(event, events.QuestionAsked) and self._answers is not None:
            key = self._answers.pop(0) if self._answers else None
            self._unexpected += [event.question] if key is None else []
            answer = Answer(key) if isinstance(key, str) else key
            self.send(commands.AnswerQuestion(event.id, answer))

    def all(self, kind):
        return [event for event in self.events if isinstance(event, kind)]

    @property
    def questions(self):
        return [event.question for event in self.all(events.QuestionAsked)]

    @property
    def notices(self):
        return "\n".join(event.text for event in self.all(events.Noticed))

    async def wait_for(self, kind, where=lambda event: True):
        """The next such event that no earlier wait has passed."""
        with anyio.fail_after(self.patience):
            while True:
                for index in range(self._seen, len(self.events)):
                    if isinstance(event := self.events[index], kind) and where(event):
                        self._seen = index + 1
                        return event
                if self.task.done():
                    self.task.result()
                    raise AssertionError("koda has stopped")
                self._changed.clear()
                await self._changed.wait()

    async def do(self, command, answers=""):
        """Send a command that does work, answer its questions in order, and wait for its end."""
        self._answers, self._unexpected = list(answers), []
        self._seen = start = len(self.events)
        self.send(command)
        await self.wait_for(events.StatusChanged, lambda status: status.busy)
        await self.wait_for(events.StatusChanged, lambda status: not status.busy)
        unused, self._answers = self._answers, None
        assert not self._unexpected, f"asked unexpectedly: {self._unexpected}"
        assert not unused, f"never asked for these answers: {unused}"
        return self.events[start:]

    async def prompt(self, text="Go.", answers=""):
        """A whole turn. Fails unless it asks exactly as many questions as there are answers."""
        happened = await self.do(commands.Prompt(text), answers)
        return next(e for e in happened if isinstance(e, events.TurnFinished))

    async def call(self, tool, /, answers="", **arguments):
        """The model makes one call. Returns its CallFinished or CallRefused."""
        self.model.script(call(tool, **arguments), say("Done."))
        happened = await self.do(commands.Prompt("Go."), answers)
        endings = (events.CallFinished, events.CallRefused)
        return next(e for e in happened if isinstance(e, endings) and e.agent == "main")

    async def stop(self):
        self._scope.cancel()
        if not self.task.done():
            await self.task
        with suppress(Exception):  # a failed start has been raised to the test already
            self.task.result()
