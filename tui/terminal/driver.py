"""Textual's terminal driver, with a prompt Esc and an end when the terminal goes away."""

import os
import select
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, Any, cast

from textual import constants, events
from textual.drivers.linux_driver import LinuxDriver
from textual.message import Message

from tui.terminal.early_input import ALTERNATE_SCREEN, ESCAPE_WAIT_S, LINE
from tui.terminal.key_parser import Keystrokes

if TYPE_CHECKING:
    from tui.terminal.recorder import Recorder

_IDLE_POLL_S = 0.1


class _Output:
    """Textual's writer thread dies of a closed terminal, and the app then hangs on its queue."""

    def __init__(self, recorder: "Recorder | None") -> None:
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


class TerminalDriver(LinuxDriver):
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._file = cast(Any, _Output(getattr(self._app, "recorder", None)))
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

    def write(self, data: str) -> None:
        # Entering it again would blank the early line, and lose the shell's cursor position.
        if not (self._taking_over and data == ALTERNATE_SCREEN):
            super().write(data)

    def run_input_thread(self) -> None:
        app = cast(Any, self._app)
        keystrokes = Keystrokes(app.binds, partial(app.notify, severity="warning"))
        wait = _IDLE_POLL_S
        while not self.exit_event.is_set():
            if not (self._typed_early or select.select([self.fileno], [], [], wait)[0]):
                messages, wait = keystrokes.pause(), _IDLE_POLL_S
            elif data := self._read():
                messages, wait = keystrokes.feed(data), constants.ESCAPE_DELAY
            else:
                self._loop.call_soon_threadsafe(self._app.exit)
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
            self._enable_mouse_support()  # a terminal that has just attached to tmux has it off
        super().process_message(message)
