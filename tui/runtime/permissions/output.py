"""A call's output on its way to the screen and to the model: redacted, and within bounds."""

import asyncio
import os
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from anyio import to_thread

from tui.runtime.protocol.results import ToolResult
from tui.runtime.util import dirs
from tui.runtime.util.secrets import Redactor, redact

LIVE_INTERVAL_S = 0.08
LIVE_CHARS = 8_000


class LiveOutput:
    """Passes output on at a bounded rate, and keeps its end in case the call is interrupted."""

    def __init__(self, show: Callable[[str], None]) -> None:
        self._show = show
        self._unshown = ""
        self._timer: asyncio.TimerHandle | None = None
        self._redactor = Redactor()
        self.tail = ""

    def write(self, text: str) -> None:
        text = self._redactor.feed(text)
        self.tail = (self.tail + text)[-LIVE_CHARS:]
        self._unshown = (self._unshown + text)[-LIVE_CHARS:]
        if self._unshown and not self._timer:
            self._timer = asyncio.get_running_loop().call_later(LIVE_INTERVAL_S, self._flush)

    def close(self) -> None:
        if self._timer:
            self._timer.cancel()

    def _flush(self) -> None:
        text, self._unshown, self._timer = self._unshown, "", None
        self._show(text)


def clip(text: str, limit: int) -> str:
    if len(text) <= limit:
        return text
    half = limit // 2
    return (
        f"{text[:half]}\n[{len(text) - 2 * half:,} characters left out]\n{text[len(text) - half :]}"
    )


async def fit(result: ToolResult, budget: int, folder: Path) -> ToolResult:
    """Redact a result and cut it to its head and tail. The whole is saved for `read_file`."""
    text = redact(result.text)
    result = replace(result, redacted=result.redacted or text != result.text)
    if len(text) > budget:
        half = budget // 2
        head = text[: text.rfind("\n", half // 2, half) + 1 or half]
        tail = text[text.find("\n", -half, -half // 2) + 1 or -half :]
        middle = text[len(head) : len(text) - len(tail)]
        count = len(middle.encode(errors="replace")) + result.dropped
        more = ""
        with suppress(OSError):  # on a full disk, the head and tail still serve
            saved = await to_thread.run_sync(_save, text, folder)
            more = (
                f" For more, call read_file with path {saved} and offset {head.count(chr(10)) + 1}."
            )
        text = f"{head}\n[{count:,} bytes dropped here.{more}]\n{tail}"
    notes, outcome = tuple(map(redact, result.notes)), redact(result.outcome)
    return replace(result, text=text, diff=redact(result.diff), notes=notes, outcome=outcome)


def _save(text: str, folder: Path) -> Path:
    path = dirs.private(folder) / f"{os.urandom(4).hex()}.txt"
    path.write_text(text, encoding="utf-8", errors="replace")
    return path
