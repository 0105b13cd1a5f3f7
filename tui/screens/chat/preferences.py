"""Keeps the console in step with `theme`, `[keys]` and `notify` in the configuration."""

from __future__ import annotations

import time
from typing import TYPE_CHECKING

from tui.runtime.protocol import events
from tui.screens.chat.screen import ChatScreen
from tui.terminal.textual_internals import write_to_terminal
from tui.widgets.composer.vim import Vim
from tui.widgets.keys import pane_bindings
from tui.widgets.themes import theme_name

if TYPE_CHECKING:
    from tui.api import Config

LONG_TURN_S = 15  # After this long the user may have left, even if the terminal still has focus.


class Preferences:
    def __init__(self, chat: ChatScreen) -> None:
        self._chat = chat
        self._config: Config | None = None
        self._turn_began = time.monotonic()

    def apply(self, event: events.Event) -> None:
        # This waits for the first status, since opening the session would clear any warning.
        if self._chat.status and (config := self._chat.koda.config) is not self._config:
            before, self._config = self._config, config
            if before is None or config.theme != before.theme:
                self._set_theme(config.theme)
            if config.vim != bool(self._chat.composer.vim):
                self._chat.composer.vim = Vim() if config.vim else None
            if config.keys != (before.keys if before else {}):
                self._set_keys(config.keys)
        match event:
            case events.PromptSubmitted():
                self._turn_began = time.monotonic()
            case events.QuestionAsked() if self._config:
                self._alert(event.question.title)
            case events.TurnFinished() if event.outcome != "interrupted":
                if (
                    not self._chat.app.app_focus
                    or time.monotonic() - self._turn_began > LONG_TURN_S
                ):
                    self._alert("The turn has failed" if event.outcome == "failed" else "Done")

    def _set_theme(self, chosen: str | None) -> None:
        app = self._chat.app
        if theme_name(chosen) in app.available_themes:
            app.theme = theme_name(chosen)
        else:
            self._chat.notice(
                f"koda.toml: there is no theme {chosen!r}. /theme lists them.", "warning"
            )

    def _set_keys(self, table: dict[str, str]) -> None:
        chat = self._chat
        for fault in chat.keys.bind(table, pane_bindings()):
            chat.notice(f"koda.toml: {fault}", "warning")
        chat.app.set_keymap(chat.keys.keymap)
        chat.show_hints()
        label = chat.keys.label
        chat.transcript.name_keys(plan=label("plan"), interrupt=label("interrupt"))

    def _alert(self, message: str) -> None:
        from tui.widgets.desktop import notification

        app, how = self._chat.app, self._chat.koda.config.notify
        if how == "bell":
            app.bell()
        elif how == "desktop":
            tab = self._chat.tab_label
            write_to_terminal(app, notification(f"{tab}: {message}" if tab else message))
