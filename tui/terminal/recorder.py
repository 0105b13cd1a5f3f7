"""`--record`: what the console draws, as asciicast v2. Input never reaches this module."""

import fcntl
import json
import os
import re
import shutil
import stat
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from tui.runtime.util.errors import ConfigError
from tui.runtime.workspace.workspace import shorten_home

MAX_HEADER_BYTES = 2**16
# Played back, these would act on the viewer's terminal rather than draw on it.
_NOT_DRAWING = re.compile(
    r"\x1bPtmux;(?:[^\x1b]|\x1b\x1b)*\x1b\\"  # passed through tmux
    r"|\x1b\](?!8;)[^\x07\x1b]*(?:\x07|\x1b\\)"  # the clipboard and notifications, but not links
    r"|\x1b\[\?\d+\$p|\x1b\[2[23];2t"  # queries, and saving the title
    r"|\x1b\[\?(?:100[0-6]|101[56]|2004|2048)[hl]|\x1b\[[<>]\d*u"  # mouse and keyboard modes
)


class Recorder:
    """Each write appends whole lines, so the file plays however koda ends.

    `write` blocks: it is for the terminal's writer thread. That is also where `on_stop` hears why
    the recording could not go on.
    """

    def __init__(self, path: Path, on_stop: Callable[[str], None]) -> None:
        self._name = shorten_home(path)
        self.outcome = f"Recorded to {self._name}"
        self._on_stop = on_stop
        self._began = time.monotonic()
        self._size = shutil.get_terminal_size()
        self._opening = "\x1b[?1049h"  # the terminal may be on its alternate screen already
        self._length = 0
        self._file: int | None = None
        header = {
            "version": 2,
            "width": self._size.columns,
            "height": self._size.lines,
            "timestamp": int(time.time()),
            "env": {"TERM": os.environ.get("TERM", "")},
        }
        try:
            self._file = os.open(path, os.O_RDWR | os.O_CREAT | os.O_NOCTTY, 0o600)
            _claim(self._file)
            self._append(self._file, header)
        except OSError as error:
            self.close()
            raise ConfigError(
                f"Can't record to {self._name}: {error.strerror}. Give --record another file."
            ) from None

    def write(self, text: str) -> None:
        if self._file is None or not (drawn := _NOT_DRAWING.sub("", text)):
            return
        if self._opening not in drawn:
            drawn = self._opening + drawn
        self._opening = ""
        now = round(time.monotonic() - self._began, 3)
        try:
            # A resize is always followed by a repaint, so this finds each one in its place.
            if (size := shutil.get_terminal_size()) != self._size:
                self._size = size
                self._append(self._file, [now, "r", f"{size.columns}x{size.lines}"])
            # A cast holds what the terminal gets, after the kernel has added the carriage returns.
            self._append(self._file, [now, "o", drawn.replace("\n", "\r\n")])
        except OSError as error:
            with suppress(OSError):
                os.ftruncate(self._file, self._length)
            self.close()
            self.outcome = (
                f"The recording stopped: {error.strerror}. {self._name} has the first {now:.0f} s."
            )
            self._on_stop(self.outcome)

    def close(self) -> None:
        if self._file is not None:
            file, self._file = self._file, None
            with suppress(OSError):
                os.close(file)

    def _append(self, file: int, entry: object) -> None:
        line = json.dumps(entry, ensure_ascii=False).encode(errors="replace") + b"\n"
        written = 0
        while written < len(line):
            written += os.pwrite(file, line[written:], self._length + written)
        self._length += written


def _claim(file: int) -> None:
    """Empty the file and make it private, unless that would lose anything but an old cast."""
    if not stat.S_ISREG(os.fstat(file).st_mode):
        raise OSError(0, "it is not a regular file")
    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        raise OSError(0, "another koda is recording to it") from None
    if (head := os.read(file, MAX_HEADER_BYTES)) and not _is_cast(head):
        raise OSError(0, "it exists and is not a cast")
    os.fchmod(file, 0o600)
    os.ftruncate(file, 0)


def _is_cast(head: bytes) -> bool:
    with suppress(ValueError, RecursionError):
        match json.loads(head.partition(b"\n")[0]):
            case {"version": 2, "width": int(), "height": int()} | {"version": 3, "term": dict()}:
                return True
    return False
