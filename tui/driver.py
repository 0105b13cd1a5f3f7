"""Textual's terminal driver, with a prompt Esc and an end when the terminal goes away."""

import codecs
import os
import re
import select
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, cast

from textual import constants, events
from textual._xterm_parser import XTermParser
from textual.drivers.linux_driver import LinuxDriver
from textual.message import Message

from tui.casts.recorder import Recorder
from tui.early import ALTERNATE_SCREEN, ESCAPE_WAIT_S, LINE

_IDLE_POLL_S = 0.1
# Late answers to another program's colour query, and broken mouse reports, would be typed.
_NOISE = re.compile(r"\x1b\]\d+;[^\x07\x1b]*(?:\x07|\x1b\\)|\x1b\[<\d+;NaN;NaN[Mm]")
# Esc, then a character that starts no escape sequence; and two more if a word is under way.
_ALT = re.compile(r"\x1b(?=([^\[\]O\x00-\x1f\x7f]|O(?=[^A-FHMP-Sa-d]))([^\x00-\x1f\x7f]{2})?)")
_ESCAPE = "\x1b[27u"  # in the Kitty protocol, where it can't be part of another key
_PASTE_BEGINS, _PASTE_ENDS = "\x1b[200~", "\x1b[201~"


class _Output:
    """Textual's writer thread dies of a closed terminal, and the app then hangs on its queue."""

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


class TerminalDriver(LinuxDriver):
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._file = cast(Any, _Output(getattr(self._app, "recorder", None)))
        if "ESCDELAY" not in os.environ:  # Textual's setting for it, in milliseconds
            constants.ESCAPE_DELAY = ESCAPE_WAIT_S  # type: ignore[misc]
        self._typed_early = b""
        self._taking_over = False
        self._paste: list[str] | None = None  # what has come of one that is under way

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
        parser = XTermParser()
        decode = codecs.getincrementaldecoder("utf-8")("replace").decode
        wait = _IDLE_POLL_S
        while not self.exit_event.is_set():
            if not (self._typed_early or select.select([self.fileno], [], [], wait)[0]):
                messages, wait = parser.tick(), _IDLE_POLL_S
            elif data := self._read():
                messages, wait = self._parse(parser, decode(data)), constants.ESCAPE_DELAY
            else:
                self._loop.call_soon_threadsafe(self._app.exit)
                return
            for message in messages:
                self.process_message(message)

    def _parse(self, parser: XTermParser, text: str) -> Iterator[Message]:
        """Pastes go round Textual's parser, which types any escape code in one as keys."""
        while text:
            if self._paste is None:
                keys, begins, text = text.partition(_PASTE_BEGINS)
                # Alt+Enter, which is also what terminals are commonly set to send for Shift+Enter.
                keys = _ALT.sub(self._esc_or_alt, _NOISE.sub("", keys).replace("\x1b\r", "\n"))
                yield from parser.feed(keys) if keys else ()
                self._paste = [""] if begins else None
                continue
            pasted, ends, text = (self._paste.pop() + text).partition(_PASTE_ENDS)
            # The tail is read again, as it may be the start of the end mark.
            self._paste += [pasted[: -len(_PASTE_ENDS)], pasted[-len(_PASTE_ENDS) :]]
            if ends:
                yield events.Paste("".join(self._paste))
                self._paste = None

    def _esc_or_alt(self, match: re.Match[str]) -> str:
        """Esc and the text typed right after it arrive as Alt and a key, above all in tmux."""
        key = f"alt+{'shift+' * match[1].isupper()}{match[1].lower()}"
        return match[0] if not match[2] and cast(Any, self._app).binds(key) else _ESCAPE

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
