"""Wires the terminal, the chat screen and the runtime together."""

from __future__ import annotations

import asyncio
from collections.abc import Callable
from functools import partial
from importlib import import_module
from typing import TYPE_CHECKING, Any

from textual import events as ui
from textual.app import App
from textual.notifications import SeverityLevel

from tui.runtime.protocol import events
from tui.runtime.protocol.options import Options
from tui.runtime.util.errors import KodaError, first_of
from tui.screens.chat.preferences import Preferences
from tui.screens.chat.screen import ChatScreen
from tui.screens.dialogs.base import BaseScreen
from tui.terminal.driver import TerminalDriver
from tui.terminal.recorder import Recorder
from tui.terminal.textual_internals import paint_now
from tui.widgets import themes
from tui.widgets.keys import is_modifier
from tui.widgets.strips.hints import Hints

if TYPE_CHECKING:
    from anyio import CancelScope

    from tui.api import Koda


def build(options: Options) -> Koda:
    from tui.api import Koda

    return Koda(options)


class KodaApp(App[None], inherit_bindings=False):
    """Draws its first frame before the runtime is imported. `factory` is called in a thread."""

    TITLE = "koda"
    CSS_PATH = "screens/chat/screen.tcss"
    ENABLE_COMMAND_PALETTE = False

    def __init__(
        self, options: Options, typed: str = "", factory: Callable[[Options], Koda] = build
    ) -> None:
        super().__init__(driver_class=TerminalDriver)
        self.animation_level = "none"
        themes.install(self)
        self.chat = ChatScreen(typed)
        self.failure: BaseException | None = None
        stopped = partial(self.notify, severity="error")
        self.recorder = Recorder(options.record, stopped) if options.record else None
        self.binds = self.chat.keys.binds  # for the driver
        self._build = lambda: factory(options)
        self._preferences = Preferences(self.chat)
        self._serving: asyncio.Task[None] | None = None
        self._scope: CancelScope | None = None

    def get_default_screen(self) -> ChatScreen:
        return self.chat

    def on_mount(self) -> None:
        # Textual does not repaint after `fg`, where the size is as it was.
        self.app_resume_signal.subscribe(self, lambda _: self.screen.refresh(layout=True))

    def post_display_hook(self) -> None:
        # Not `call_after_refresh`, which would idle for a frame or two after this one.
        if not self._serving and not self._batch_count and self.chat.is_mounted:
            self._start()

    def _start(self) -> None:
        # Not a Textual worker: those are cancelled in a way that cuts short shielded clean-up.
        self._serving = asyncio.create_task(self._serve())
        self.run_worker(self.chat.composer.load_history)  # type: ignore[arg-type]

    async def _serve(self) -> None:
        try:
            koda = self.chat.koda = await asyncio.to_thread(self._build)
            from anyio import CancelScope

            with CancelScope() as self._scope:
                if self.is_running:
                    koda.subscribe(self._hear)
                    # The first request needs it; meanwhile the sandbox's own process starts.
                    asyncio.get_running_loop().run_in_executor(None, import_module, "httpcore2")
                    await koda.run()
        except Exception as error:
            self._handle_exception(error)

    async def on_unmount(self) -> None:
        if self._scope:
            self._scope.cancel()
        if self._serving:
            await self._serving

    def on_resize(self) -> None:
        if self.chat.asker:  # it may be on any screen
            self.call_next(self.chat.asker.show)

    def farewell(self) -> list[str]:
        if self.chat.status and (koda := self.chat.koda).prompts():
            if koda.is_unsaved:
                return ["This conversation could not be saved in full."]
            return [f"To resume this conversation: koda --resume {koda.session_id}"]
        return []

    def _hear(self, event: events.Event) -> None:
        if not self.is_running or self._exit:
            return
        try:
            for screen in self.screen_stack:
                if isinstance(screen, BaseScreen) and screen.is_mounted:
                    screen.apply(event)
            self._preferences.apply(event)
        except Exception as error:  # the screen's, which the runtime must not take for its own
            self._handle_exception(error)

    async def on_event(self, event: ui.Event) -> None:
        if not isinstance(event, ui.Key | ui.Paste) or event.is_forwarded:
            return await super().on_event(event)
        if isinstance(event, ui.Key) and is_modifier(event.key):
            return None
        self.app_focus = True
        try:
            for passed in self.chat.asker.filter_input(event) if self.chat.asker else [event]:
                await self.chat.keyboard.typeahead.put(passed)
        except KodaError as refusal:
            self.notify(str(refusal), severity="warning")
        if not (self.message_queue_size or self._pending_message):  # the last of a burst
            paint_now(self.chat.composer)
        return None

    def notify(self, message: str, *, severity: SeverityLevel = "information", **_: Any) -> None:
        """In the hint row and as literal text: a toast could cover a question."""

        def flash() -> None:
            (self.screen.query(Hints) or [self.chat.hints])[0].flash(message, severity)

        self.call_later(flash)

    def copy_to_clipboard(self, text: str) -> None:
        from tui.widgets.desktop import copy_with_tools

        text = text.encode(errors="replace").decode()
        super().copy_to_clipboard(text)
        if not self.is_headless:
            asyncio.get_running_loop().run_in_executor(None, copy_with_tools, text)
        self.notify(f"Copied {len(text):,} characters.")

    def _handle_exception(self, error: Exception) -> None:
        """Textual's own prints a traceback with local variables, which may hold keys."""
        self.failure = self.failure or first_of(getattr(error, "error", error))
        self._exception = self._exception or error
        self._exception_event.set()
        self.panic()
