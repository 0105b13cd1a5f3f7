"""An input line for the moment in which the console is still being imported.

It only previews. Every byte is kept and goes through the console's own parser afterwards, so each
key ends up doing what it always does. This module must stay quick to import.
"""

import os
import re
import select
import signal
import termios
import threading
import tty
from contextlib import suppress
from unicodedata import category, east_asian_width

ESCAPE_WAIT_S = 0.03  # for the rest of a sequence
SHORT_SCREEN = 16  # with fewer rows, the console drops all that it can do without
MAX_BYTES = 1 << 16  # more than this waits in the terminal until the console reads it
ALTERNATE_SCREEN = "\x1b[?1049h"

_ENTER = f"{ALTERNATE_SCREEN}\x1b[?2004h\x1b[?7l"  # with bracketed paste, and no wrapping
_LEAVE = "\x1b[?7h\x1b[?2004l\x1b[?1049l"
_ESCAPE_KEY = b"\x1b[27u"  # unlike a bare Esc, it can't be mistaken for Alt with the next key
_FATAL = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT)
_KEY = re.compile(
    r"\x1b\[200~(?P<paste>.*?)(?:\x1b\[201~|\Z)"
    r"|\x1b\[(?:<\d+;NaN;NaN[Mm]|[0-?]*[ -/]*[@-~]?)"  # a special key, or a report
    r"|\x1b\]\d[^\x07\x1b]*(?:\x07|\x1b\\)?"  # an answer to another program's query
    r"|\x1bO.|\x1b[^\x1b]|.",
    re.DOTALL,
)


def preview(typed: str) -> tuple[list[str], str]:
    """The prompts that were entered, and the draft. Raises KeyboardInterrupt if the keys quit."""
    entered: list[str] = []
    draft: list[str] = []
    for match in _KEY.finditer(typed):
        key, paste = match[0], match["paste"]
        if paste is not None:
            draft += paste if paste.isprintable() else ["[Paste]"]
        elif key == "\r":
            entered += filter(None, ["".join(draft).strip()])
            draft = []
        elif key in ("\n", "\x1b\r"):
            draft.append("↵")
        elif key in ("\x7f", "\b"):
            del draft[-1:]
        elif key == "\x03" and not draft:
            raise KeyboardInterrupt
        elif key in ("\x03", "\x15"):
            draft = []
        elif key.isprintable():
            draft.append(key)
    return entered, "".join(draft)


def _end_of(text: str, width: int) -> str:
    for start in reversed(range(len(text))):
        if category(text[start]) not in ("Mn", "Me"):
            width -= 2 if east_asian_width(text[start]) in ("W", "F") else 1
        if width < 0:
            return text[start + 1 :]
    return text


def _frame(entered: list[str], draft: str, columns: int, rows: int) -> str:
    """The composer's shape and place, above its rows of hints and status."""
    rule = "─" * (columns - 2)
    box = [f"╭{rule}╮", f"│{' ' * (columns - 2)}│", f"╰{rule}╯"] if rows >= SHORT_SCREEN else [""]
    lines = [*(f"  ↳ queued {_end_of(text, columns - 13)}" for text in entered[-3:]), *box]
    above = "".join(
        f"\x1b[{row};1H\x1b[2K{line}" for row, line in enumerate(lines, rows - 1 - len(lines))
    )
    row, column = (rows - 3, 3) if rows >= SHORT_SCREEN else (rows - 2, 1)
    return f"\x1b[2m{above}\x1b[m\x1b[{row};{column}H› {_end_of(draft, columns - 2 * column - 1)}"


def _write(text: str) -> None:
    data = text.encode(errors="replace")
    with suppress(OSError):
        while data:
            data = data[os.write(1, data) :]


class EarlyLine:
    def __init__(self) -> None:
        self.modes_before: list[int | list[bytes | int]] | None = None
        self._typed = b""
        self._reader: threading.Thread | None = None

    def open(self) -> None:
        for number in _FATAL:
            signal.signal(number, self._end)
        self.modes_before, raw = termios.tcgetattr(0), termios.tcgetattr(0)
        translated = raw[tty.IFLAG] & termios.ICRNL
        raw[tty.IFLAG] &= ~(termios.IXON | termios.ICRNL | termios.INLCR | termios.IGNCR)
        raw[tty.LFLAG] &= ~(termios.ECHO | termios.ICANON | termios.IEXTEN | termios.ISIG)
        raw[tty.CC][termios.VMIN], raw[tty.CC][termios.VTIME] = 1, 0
        waiting = self._whole_lines() if translated else b""
        termios.tcsetattr(0, termios.TCSANOW, raw)
        self._typed = waiting.replace(b"\n", b"\r")  # Enter, as it was pressed
        _write(_ENTER)
        self._stopping, self._stop = os.pipe()
        reader = threading.Thread(target=self._read, name="early-input", daemon=True)
        reader.start()
        self._reader = reader

    def _end(self, number: int, _: object) -> None:
        """Not by an exception, which Python may drop or wrap if it is raised inside an import."""
        try:
            self.close()
        finally:
            os._exit(128 + number)

    @staticmethod
    def _whole_lines() -> bytes:
        lines = b""
        while len(lines) < MAX_BYTES and select.select([0], [], [], 0)[0]:
            if not (line := os.read(0, MAX_BYTES)):
                break
            lines += line
        return lines

    def _read(self) -> None:
        try:
            while len(self._typed) < MAX_BYTES:
                # A character that has only partly arrived is not shown yet.
                shown = preview(self._typed.decode(errors="ignore"))
                _write(_frame(*shown, *os.get_terminal_size(1)))
                wait = ESCAPE_WAIT_S if self._typed.endswith(b"\x1b") else None
                ready = select.select([0, self._stopping], [], [], wait)[0]
                if not ready:
                    self._typed = self._typed[:-1] + _ESCAPE_KEY
                elif self._stopping in ready or not (data := os.read(0, MAX_BYTES)):
                    return
                else:
                    self._typed += data
        except KeyboardInterrupt:
            os.kill(os.getpid(), signal.SIGINT)
        except OSError:
            pass  # the terminal has gone, which the console will find too

    def hand_over(self) -> bytes:
        """Stop, and give up the bytes read so far. The terminal is then the caller's to restore."""
        if self._reader:
            os.close(self._stop)
            self._reader.join()
            os.close(self._stopping)
        typed, self._typed, self._reader, self.modes_before = self._typed, b"", None, None
        return typed

    def close(self) -> None:
        """Restore the terminal, unless the console has taken it over."""
        if modes := self.modes_before:
            self.hand_over()
            _write(_LEAVE)
            with suppress(termios.error):
                # What was typed for koda must not reach the shell.
                termios.tcflush(0, termios.TCIFLUSH)
                termios.tcsetattr(0, termios.TCSANOW, modes)


LINE = EarlyLine()  # there is one terminal
