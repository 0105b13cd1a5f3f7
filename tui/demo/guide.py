"""Uses the console as a person would: by its keys, going on when the screen is ready."""

import time
from collections.abc import Callable

import anyio
from textual import events as ui
from textual.keys import key_to_character

from tui.app import KodaApp
from tui.demo.banner import Banner
from tui.demo.model import Script, ScriptedModel
from tui.runtime.protocol import events
from tui.runtime.util.errors import KodaError
from tui.screens.chat.screen import ChatScreen
from tui.terminal.key_parser import keys_of
from tui.terminal.textual_internals import screen_lines

PATIENCE_S = 60
LOOK_EVERY_S = 0.02
KEY_S = (0.02, 0.035, 0.025, 0.045, 0.02)  # an uneven beat, the same in every recording
PRESS_S = 0.3


class Guide:
    def __init__(self, app: KodaApp, speed: float) -> None:
        self.model = ScriptedModel(speed)
        self._app = app
        self._speed = speed
        self._caption = ""
        self._turn_is_over = False
        self._fault = ""

    @property
    def chat(self) -> ChatScreen:
        return self._app.chat

    @property
    def has_sandbox(self) -> bool:
        return self.chat.koda.status.sandbox != "none"

    def shows(self, text: str) -> bool:
        return any(text in line for line in screen_lines(self._app.screen))

    def apply(self, event: events.Event) -> None:
        match event:
            case events.TurnFinished():
                self._turn_is_over = True
            case events.Noticed(text, "error"):
                self._fault = text

    def caption(self, text: str) -> None:
        self._caption = text
        self.show_banner()

    def show_banner(self) -> None:
        """Call it again whenever another screen comes to the top."""
        screen = self._app.screen
        if not (banners := screen.query_children(Banner)):
            screen.mount(Banner(self._caption))
        for banner in banners:
            banner.caption = self._caption
            banner.redraw()

    # Keys

    async def type(self, text: str) -> None:
        for index, character in enumerate(text):
            for key in keys_of(character):
                self._app.post_message(key)
            await anyio.sleep(KEY_S[index % len(KEY_S)] / self._speed)

    async def press(self, *keys: str) -> None:
        for key in keys:
            await self.hold(PRESS_S)
            self._app.post_message(ui.Key(key, key_to_character(key)))
        await self.hold(0)

    async def enter(self, text: str) -> None:
        await self.type(text)
        await self.press("enter")

    async def prompt(self, text: str, script: Script) -> None:
        self.model.scripts[text], self._turn_is_over = script, False
        await self.enter(text)

    async def close_screen(self) -> None:
        await self.press("escape")
        await self.until(lambda: self.chat.is_active, "the conversation")

    async def start_afresh(self) -> None:
        self.caption("On to the next tour.")
        if not self.chat.is_active:
            await self.close_screen()
        if self.chat.mode == "plan":
            await self.press("shift+tab")
        await self.enter("/new")
        await self.until(lambda: not self.chat.koda.prompts(), "a new conversation")

    async def answer(self, key: str) -> None:
        """Answer the open question, once it takes answers."""
        asker = self.chat.asker
        assert asker
        await self.until(lambda: asker.choices.armed, "the question to take an answer")
        await self.press(key)
        await self.until(lambda: self.chat.asker is not asker, "the question to close")

    # Waits

    async def hold(self, seconds: float) -> None:
        """Time for the viewer, counted from when all that came before has been drawn."""
        drawn = anyio.Event()
        self._app.call_after_refresh(drawn.set)
        await drawn.wait()
        await anyio.sleep(seconds / self._speed)

    async def question(self) -> None:
        await self.until(lambda: self.chat.asker, "a question")

    async def finished(self) -> None:
        await self.until(lambda: self._turn_is_over and not self.chat.busy, "the turn to end")

    async def see(self, text: str) -> None:
        await self.until(lambda: self.shows(text), f"{text!r} to show")

    async def until(self, holds: Callable[[], object], what: str) -> None:
        deadline = time.monotonic() + PATIENCE_S
        while not (self._fault or holds()):
            if time.monotonic() > deadline:
                self._fault = f"It waited {PATIENCE_S} s for {what}."
            await anyio.sleep(LOOK_EVERY_S)
        if self._fault:
            raise KodaError(f"The tour stopped. {self._fault}\n`koda doctor` may tell why.")
