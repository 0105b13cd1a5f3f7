"""Wires the terminal, the chat screen and the runtime together."""

from __future__ import annotations

import asyncio
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from textual import events as ui
from textual.notifications import SeverityLevel

from tui.runtime.protocol.options import Options
from tui.runtime.util.errors import KodaError
from tui.screens.chat.keymap import Keyboard
from tui.screens.chat.screen import ChatScreen
from tui.screens.chat.tabs import FIRST_TAB, Tabs
from tui.terminal.driver import TerminalDriver
from tui.terminal.recorder import Recorder
from tui.terminal.textual_internals import BaseApp, paint_now
from tui.widgets import themes
from tui.widgets.composer.menu import Menu
from tui.widgets.keys import is_modifier
from tui.widgets.strips.hints import Hints
from tui.widgets.strips.tabs import TabRow

if TYPE_CHECKING:
    from tui.api import Koda


def build(options: Options, original: Koda | None = None) -> Koda:
    from tui.api import Koda

    return Koda(options, original=original)


class KodaApp(BaseApp, inherit_bindings=False):
    """Draws its first frame before the runtime is imported. `factory` is called in a thread."""

    TITLE = "koda"
    CSS_PATH = Path(__file__).parent / "screens/chat/screen.tcss"
    ENABLE_COMMAND_PALETTE = False
    DEFAULT_MODE = FIRST_TAB

    def __init__(
        self, options: Options, typed: str = "", factory: Callable[..., Koda] = build
    ) -> None:
        super().__init__(driver_class=TerminalDriver)
        self.animation_level = "none"
        themes.install(self)
        stopped = partial(self.notify, severity="error")
        self.recorder = Recorder(options.record, stopped) if options.record else None
        self.tabs = Tabs(self, options, typed, factory)
        self.keyboard = Keyboard(self, self.tabs)

    @property
    def chat(self) -> ChatScreen:
        """The session that is shown."""
        return self.tabs.current

    def binds(self, key: str) -> bool:
        return self.tabs.keys.binds(key)

    def on_mount(self) -> None:
        self.app_resume_signal.subscribe(self, self._resume)

    def _resume(self, _: object) -> None:
        """Textual does not repaint after `fg` unless the terminal's size has changed."""
        self.screen.refresh(layout=True)
        self.tabs.show_title(again=True)
        self.chat.look_up_branch()

    def post_display_hook(self) -> None:
        # `call_after_refresh` would idle for a frame or two after this one.
        if not self.is_batching and self.chat.is_mounted:
            self.tabs.start()

    async def on_unmount(self) -> None:
        await self.tabs.close_all()

    def on_app_focus(self) -> None:
        self.chat.look_up_branch()

    def on_resize(self) -> None:
        if self.chat.asker:  # It may be on a dialog, so the chat screen can't do this.
            self.call_next(self.chat.asker.show)

    async def on_menu_clicked(self, _: Menu.Clicked) -> None:
        if chosen := self.chat.composer.menu.current:
            await self.keyboard.perform("send" if chosen.label.startswith("/") else "browse")

    def on_tab_row_clicked(self, message: TabRow.Clicked) -> None:
        self.tabs.go(f"tab_{message.number}")

    def farewell(self) -> list[str]:
        return self.tabs.farewell()

    async def on_event(self, event: ui.Event) -> None:
        if not isinstance(event, ui.Key | ui.Paste) or event.is_forwarded:
            return await super().on_event(event)
        if isinstance(event, ui.Key) and is_modifier(event.key):
            return None
        self.app_focus = True
        try:
            await self.keyboard.put(event)
        except KodaError as refusal:
            self.notify(str(refusal), severity="warning")
        if not self.has_messages_waiting:
            self.chat.composer.draw_changes()
            paint_now(self.chat.composer)
        return None

    def notify(self, message: str, *, severity: SeverityLevel = "information", **_: Any) -> None:
        """Show literal text in the hint row. Textual's toast could cover a question."""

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
