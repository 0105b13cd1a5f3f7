"""Textual's terminal driver, with koda's key parser. It exits when the terminal goes away."""

import os
import re
import select
from contextlib import suppress
from functools import partial
from typing import IO, Any, Protocol, cast

from textual import constants, events
from textual.message import Message

from tui.runtime.util.text import one_line
from tui.terminal.early_input import ALTERNATE_SCREEN, ESCAPE_WAIT_S, LINE
from tui.terminal.key_parser import Keystrokes
from tui.terminal.recorder import Recorder
from tui.terminal.textual_internals import BaseDriver

_IDLE_POLL_S = 0.1
_SAVE_TITLE, _RESTORE_TITLE = "\x1b[22;2t", "\x1b[23;2t"
_KITTY_FLAGS = re.compile(r"\x1b\[>(\d+)u")
_REPORT_ALTERNATE_KEYS = 4


def window_title(title: str) -> str:
    """The escape sequence that sets the terminal's title."""
    return f"\x1b]2;{one_line(title, 100)}\x1b\\"


class _Output:
    """Ignores write errors. One would end Textual's writer thread, and the app would hang."""

    def __init__(self, recorder: Recorder | None) -> None:
        self._recorder = recorder
        self._pending: list[str] = []
        self.write = self._pending.append

    def flush(self) -> None:
        text = "".join(self._pending)
        self._pending.clear()
        data = text.encode(errors="replace")
        with suppress(OSError):
            while data:
                # stdout rather than Textual's stderr, so that `koda 2>log` still has a screen.
                data = data[os.write(1, data) :]
        if self._recorder:
            self._recorder.write(text)


class Host(Protocol):
    """What the driver needs from its app."""

    recorder: Recorder | None

    def binds(self, key: str) -> bool: ...


class TerminalDriver(BaseDriver):
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._host = cast(Host, self.app)
        self.write_to(cast(IO[str], _Output(self._host.recorder)))
        if "ESCDELAY" not in os.environ:  # Textual's setting for it, in milliseconds
            constants.ESCAPE_DELAY = ESCAPE_WAIT_S  # type: ignore[misc]
        self._typed_early = b""
        self._taking_over = False

    def start_application_mode(self) -> None:
        modes = LINE.modes_before
        self._typed_early, self._taking_over = LINE.hand_over(), modes is not None
        try:
            super().start_application_mode()  # type: ignore[no-untyped-call]
        finally:
            self.attrs_before, self._taking_over = modes or self.attrs_before, False
        self.write(_SAVE_TITLE)

    def stop_application_mode(self) -> None:
        # The empty title is for terminals that keep no saved title.
        self.write(window_title("") + _RESTORE_TITLE)
        super().stop_application_mode()

    def write(self, data: str) -> None:
        if flags := _KITTY_FLAGS.fullmatch(data):
            # The terminal then also says which Latin key a shortcut on another layout is on.
            data = f"\x1b[>{int(flags[1]) | _REPORT_ALTERNATE_KEYS}u"
        # Entering the alternate screen again would blank the early line, and lose the shell's
        # cursor position.
        if not (self._taking_over and data == ALTERNATE_SCREEN):
            super().write(data)

    def run_input_thread(self) -> None:
        keystrokes = Keystrokes(self._host.binds, partial(self.app.notify, severity="warning"))
        wait = _IDLE_POLL_S
        while not self.exit_event.is_set():
            if not (self._typed_early or select.select([self.fileno], [], [], wait)[0]):
                messages, wait = keystrokes.pause(), _IDLE_POLL_S
            elif data := self._read():
                messages, wait = list(keystrokes.feed(data)), constants.ESCAPE_DELAY
            else:
                self.exit_app()
                return
            for message in messages:
                self.process_message(message)

    def _read(self) -> bytes:
        if self._typed_early:
            data, self._typed_early = self._typed_early, b""
            return data
        try:
            return os.read(self.fileno, 1 << 16)
        except OSError:
            return b""

    def process_message(self, message: Message) -> None:
        if isinstance(message, events.AppFocus):
            self.enable_mouse()  # A terminal that has just attached to tmux has the mouse off.
        super().process_message(message)
