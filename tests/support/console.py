"""Drives the real console on the real runtime, by keys. Only the model is scripted."""

import asyncio
import contextvars
import os
import time
from contextlib import asynccontextmanager

import pytest
from textual import events as ui
from textual._context import active_app, active_message_pump
from textual.keys import _character_to_key, key_to_character

from tests.support.harness import Parts
from tests.support.snapshots import assert_screen, screen_text
from tui.app import KodaApp, build
from tui.runtime.protocol import events
from tui.runtime.protocol.options import Options
from tui.runtime.sandbox.launch import Tier
from tui.screens.chat import approval_keys
from tui.terminal.key_parser import Keystrokes
from tui.widgets.strips.status import StatusBar

PATIENCE_S = float(os.environ.get("KODA_TEST_PATIENCE", 40))
_SHOW_STATUS = StatusBar.show


class Console(Parts):
    def __init__(self, options, typed="", factory=build):
        self.events = []
        self._seen = 0

        def listened_to(options, **others):
            koda = factory(options, **others)
            koda.subscribe(self.events.append)
            return koda

        self.app = KodaApp(options, typed, listened_to)
        self.pilot = None

    @asynccontextmanager
    async def running(self, size):
        async with self.app.run_test(size=size) as self.pilot:
            yield self

    @property
    def chat(self):
        return self.app.chat

    @property
    def koda(self):
        return self.chat.koda

    @property
    def text(self):
        with self.app._context():
            return screen_text(self.app)

    @property
    def draft(self):
        return self.chat.composer.text

    def all(self, kind):
        return [event for event in self.events if isinstance(event, kind)]

    async def until(self, holds, what="the condition"):
        deadline = time.monotonic() + PATIENCE_S
        while not (found := holds()):
            assert not self.app.failure, f"koda stopped: {self.app.failure!r}"
            assert time.monotonic() < deadline, f"Waited in vain for {what}:\n{self.text}"
            await asyncio.sleep(0.01)
        return found

    async def see(self, text):
        await self.until(lambda: text in self.text, repr(text))

    async def gone(self, text):
        await self.until(lambda: text not in self.text, f"{text!r} to go")

    async def wait_for(self, kind, where=lambda event: True):
        """The next such event that no earlier wait has passed."""

        def arrived():
            for index in range(self._seen, len(self.events)):
                if isinstance(event := self.events[index], kind) and where(event):
                    self._seen = index + 1
                    return event
            return None

        return await self.until(arrived, kind.__name__)

    async def _post(self, *messages):
        """All at once, as a quick typist's keys arrive; returns when they have been handled."""
        handled = asyncio.Event()
        for message in messages:
            self.app.post_message(message)
        self.app.call_later(handled.set)
        await self.until(lambda: handled.is_set() or not self.app.is_running)
        await self.until(lambda: not (self.app.keyboard.typeahead.holding and self.app.is_running))
        if self.app.is_running:
            await self.pilot._wait_for_screen()

    def _key(self, key):
        if len(key) == 1:
            return ui.Key(key if key.isalnum() else _character_to_key(key), key)
        return ui.Key(key, key_to_character(key))

    async def press(self, *keys):
        for key in keys:
            await self._post(self._key(key))

    async def type(self, text):
        await self._post(*(self._key("enter" if key == "\r" else key) for key in text))

    async def paste(self, text):
        await self._post(ui.Paste(text))

    async def send_bytes(self, data, skip=()):
        """As the terminal sends them, through the key parser. `skip` names actions to leave out."""
        parser = Keystrokes(self.app.binds, self.app.notify)
        messages = [*parser.feed(data), *parser.pause()]
        action = self.chat.keys.action
        await self._post(*(m for m in messages if action(getattr(m, "key", "")) not in skip))

    async def submit(self, text):
        await self.type(text + "\r")

    async def turn(self, text="Go."):
        """Send a prompt, and wait until koda is idle again."""
        self._seen = len(self.events)
        await self.submit(text)
        await self.finished()

    async def finished(self):
        await self.wait_for(events.TurnFinished)
        await self.until(lambda: not self.chat.busy)

    async def armed(self):
        """Wait until a question is on screen and takes answers."""
        await self.until(lambda: self.chat.asker and self.chat.asker.choices.armed, "a question")

    async def answer(self, key):
        await self.armed()
        asking = self.chat.asker
        await self.press(key)
        await self.until(lambda: self.chat.asker is not asking or asking.choices.opened)

    async def resize(self, width, height):
        await self.pilot.resize_terminal(width, height)

    async def matches(self, snapshot, name=None):
        with self.app._context():
            await self.pilot.pause()
            self.chat.activity.redraw()
            self.app.screen.refresh()  # reading `text` caches a dialog without what is behind it
            await assert_screen(self.pilot, snapshot, name)

    def steady(self, monkeypatch):
        """For a snapshot: the same sandbox tier in the status bar, whatever this machine has."""

        def fixed(bar, status, around):
            shown = status.__dict__ | {"sandbox": Tier.NAMESPACES, "tokens": status.tokens and 2400}
            shown["window"] = status.window or bar.screen.koda.config.context_window
            _SHOW_STATUS(bar, events.StatusChanged(**shown), around)

        monkeypatch.setattr(StatusBar, "show", fixed)


@pytest.fixture
async def console(project, model, monkeypatch):
    """Opens the console in `project`, with `config` as its trusted koda.toml.

    The status bar's sandbox tier and token count, and the turn's clock, are held still so that
    snapshots are the same on every machine.
    """
    monkeypatch.setattr(approval_keys, "PAUSE_S", 0.05)
    monkeypatch.setattr("tui.widgets.strips.activity.clock", lambda: 0.0)
    for name in ("NO_COLOR", "COLORFGBG"):
        monkeypatch.delenv(name, raising=False)
    done, tasks = asyncio.Event(), []

    async def start(config=None, *, size=(100, 30), typed="", factory=build, wait=True, **options):
        if config is not None:
            (project / "koda.toml").write_text(config)
        scripted = {"folder": project, "base_url": model.url, "model": "scripted", "trust": True}
        opened = Console(Options(**scripted | options), typed, factory)
        opened.steady(monkeypatch)

        async def run():
            async with opened.running(size):
                await done.wait()

        # In a task of its own, since the app must be left in the context that it was entered in.
        tasks.append(task := asyncio.create_task(run(), context=contextvars.copy_context()))
        await opened.until(lambda: opened.pilot or (task.done() and task.result()))
        active_app.set(opened.app)  # so that the test can call the app and the pilot directly
        active_message_pump.set(opened.app)
        if wait:
            await opened.until(lambda: opened.chat.status, "koda to start")
            await opened.gone("Starting…")
        return opened

    yield start
    done.set()
    for task in tasks:
        await task
