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
from tui.runtime.util.text import head_and_tail, with_gap

LIVE_INTERVAL_S = 0.08
LIVE_CHARS = 8_000


class LiveOutput:
    """Passes output on at a bounded rate, and keeps its end in case the call is interrupted."""

    def __init__(self, show: Callable[[str], None]) -> None:
        self._show = show
        self._unshown = ""
        self._gather: Callable[[], None] | None = None
        self._timer: asyncio.TimerHandle | None = None
        self._redactor = Redactor()
        self.tail = ""

    def write(self, text: str | Callable[[], None]) -> None:
        """Takes text, or a function that is called before each update to write its new text."""
        if callable(text):
            self._gather = text
        else:
            text = self._redactor.feed(text)
            self.tail = (self.tail + text)[-LIVE_CHARS:]
            self._unshown = (self._unshown + text)[-LIVE_CHARS:]
        self._schedule()

    def _schedule(self) -> None:
        if (self._unshown or self._gather) and not self._timer:
            self._timer = asyncio.get_running_loop().call_later(LIVE_INTERVAL_S, self._flush)

    def close(self) -> None:
        if self._timer:
            self._timer.cancel()

    def _flush(self) -> None:
        if self._gather:
            self._gather()
        text, self._unshown, self._timer = self._unshown, "", None
        self._schedule()
        if text:
            self._show(text)


async def fit(result: ToolResult, budget: int, folder: Path) -> ToolResult:
    """Redact a result and cut it to its head and tail. The whole is saved for `read_file`."""
    text = redact(result.text)
    result = replace(result, redacted=result.redacted or text != result.text)
    if len(text) > budget:
        head, tail, dropped = head_and_tail(text, budget)
        advice, line = "", head.count("\n") + 1
        with suppress(OSError):  # On a full disk, the model still gets the head and tail.
            saved = await to_thread.run_sync(_save, text, folder)
            advice = f"For more, call read_file with path {saved} and offset {line}."
        text = with_gap(head, tail, dropped + result.dropped, advice)
    notes, outcome = tuple(map(redact, result.notes)), redact(result.outcome)
    return replace(result, text=text, diff=redact(result.diff), notes=notes, outcome=outcome)


def _save(text: str, folder: Path) -> Path:
    path = dirs.private(folder) / f"{os.urandom(4).hex()}.txt"
    path.write_text(text, encoding="utf-8", errors="replace")
    return path
