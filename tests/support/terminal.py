"""Runs the installed `koda` in a real pseudo-terminal, and reads its screen with pyte."""

import fcntl
import os
import re
import select
import subprocess
import sys
import termios
import time
from contextlib import suppress
from pathlib import Path

import pyte

KODA = str(Path(sys.executable).with_name("koda"))
PATIENCE_S = 60
# The Kitty keyboard protocol and mode queries, which pyte would print.
_UNKNOWN_TO_PYTE = re.compile(rb"\x1b\[[<>]\d*u|\x1b\[\?\d+\$p")
_UNFINISHED = re.compile(rb"\x1b(\[[0-?]*\$?)?\Z")


class Terminal:
    """A terminal with no Kitty protocol, so Esc is a bare byte."""

    def __init__(self, argv, cwd, env=None, size=(100, 30)):
        self.output = b""  # every byte so far
        self.read_at = 0.0  # when the latest of them came
        self._unfed = b""
        self._screen = pyte.Screen(*size)
        self._stream = pyte.ByteStream(self._screen)
        self._fd, self._child_end = os.openpty()
        termios.tcsetwinsize(self._fd, size[::-1])
        self._modes_before = termios.tcgetattr(self._child_end)
        inherited = {k: v for k, v in os.environ.items() if k not in _DESCRIBE_A_TERMINAL}
        self.process = subprocess.Popen(
            argv,
            cwd=cwd,
            env=inherited | {"TERM": "xterm-256color"} | (env or {}),
            stdin=self._child_end,
            stdout=self._child_end,
            stderr=self._child_end,
            start_new_session=True,
            preexec_fn=lambda: fcntl.ioctl(0, termios.TIOCSCTTY, 0),
        )
        os.set_blocking(self._fd, False)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait()
        self.hang_up()

    @property
    def text(self):
        return "\n".join(line.rstrip() for line in self._screen.display)

    @property
    def is_restored(self):
        """In the modes that it began with, off the alternate screen, with a cursor and no mouse."""
        undone = all(
            self.output.rfind(b"\x1b[?%dl" % mode) >= self.output.rfind(b"\x1b[?%dh" % mode)
            for mode in (1049, 1000, 2004)
        )
        modes = termios.tcgetattr(self._child_end)
        return undone and not self._screen.cursor.hidden and modes == self._modes_before

    def type(self, keys):
        data = keys.encode() if isinstance(keys, str) else keys
        while data:
            with suppress(BlockingIOError):
                data = data[os.write(self._fd, data) :]
            self._read(0.01 if data else 0)

    def paste(self, text):
        self.type("\x1b[200~" + text.replace("\n", "\r") + "\x1b[201~")

    def resize(self, columns, rows):
        self._screen.resize(rows, columns)
        termios.tcsetwinsize(self._fd, (rows, columns))

    def hang_up(self):
        """As closing the window does."""
        if self._fd is not None:
            os.close(self._child_end)
            os.close(self._fd)
            self._fd = None

    def until(self, holds, what="the condition"):
        deadline = time.monotonic() + PATIENCE_S
        while not holds():
            assert time.monotonic() < deadline, f"Waited in vain for {what}:\n{self.text}"
            self._read(0.02)

    def see(self, text):
        self.until(lambda: text in self.text, repr(text))

    def gone(self, text):
        self.until(lambda: text not in self.text, f"{text!r} to go")

    def exit_status(self):
        self.until(lambda: self.process.poll() is not None, "the program to end")
        while self._read(0):
            pass
        return self.process.returncode

    def _read(self, wait):
        if not select.select([] if self._fd is None else [self._fd], [], [], wait)[0]:
            return False
        data = os.read(self._fd, 1 << 16)
        self.output, self.read_at = self.output + data, time.perf_counter()
        data = self._unfed + data
        cut = match.start() if (match := _UNFINISHED.search(data)) else len(data)
        self._stream.feed(_UNKNOWN_TO_PYTE.sub(b"", data[:cut]))
        self._unfed = data[cut:]
        return True


_DESCRIBE_A_TERMINAL = (
    *("COLUMNS", "LINES", "NO_COLOR", "COLORFGBG", "VISUAL", "EDITOR"),
    *("TMUX", "DISPLAY", "WAYLAND_DISPLAY", "KITTY_WINDOW_ID", "VTE_VERSION"),
)
