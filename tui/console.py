"""The console as a process: its signals, its exit status, and what it prints on leaving."""

from __future__ import annotations

import asyncio
import gc
import signal
import sys
import time
import traceback
from collections.abc import Callable
from contextlib import closing, suppress
from typing import TYPE_CHECKING

from tui.app import KodaApp, build
from tui.runtime.protocol.options import Options
from tui.runtime.util.dirs import private, state_dir
from tui.runtime.util.errors import KodaError, explain
from tui.runtime.util.text import one_line, visible
from tui.terminal.early_input import LINE

if TYPE_CHECKING:
    from tui.api import Koda


def run_console(options: Options, app_class: Callable[..., KodaApp] = KodaApp) -> int:
    """The exit status."""
    app = app_class(options, "", _build_and_settle)
    signals: list[int] = []

    def end(number: int) -> None:
        if not app.is_running and number != signal.SIGHUP:  # a second signal, during clean-up
            LINE.close()
            signal.signal(number, signal.SIG_DFL)
            signal.raise_signal(number)
        elif not (number == signal.SIGINT and app.keyboard.in_editor):
            signals.append(number)
            app.exit()

    async def run() -> None:
        for number in (signal.SIGTERM, signal.SIGHUP, signal.SIGINT):
            asyncio.get_running_loop().add_signal_handler(number, end, number)
        await app.run_async()

    with closing(LINE):
        asyncio.run(run())
    status, lines = 128 + signals[0] if signals else 0, []
    if isinstance(app.failure, KodaError):
        status, lines = 2, [f"koda: {app.failure}"]
    elif app.failure:
        status, lines = 1, [_crash_line(app.failure)]
    lines += app.farewell()
    if app.recorder:
        app.recorder.close()
        lines.append(app.recorder.outcome)
    with suppress(OSError):  # the terminal may be gone
        sys.stderr.write("".join(f"{visible(line)}\n" for line in lines))
    return status


def _build_and_settle(options: Options, original: Koda | None = None) -> Koda:
    koda = build(options, original)
    if not gc.get_freeze_count():  # Only once, or a closed tab could never be freed.
        gc.freeze()  # Later collections skip the imported modules, so they can't delay a key.
        gc.set_threshold(50_000)
    return koda


def _crash_line(error: BaseException) -> str:
    from tui.runtime.util.secrets import redact

    line = f"koda stopped on an internal error: {one_line(redact(explain(error)))}"
    try:
        path = private(state_dir()) / time.strftime("crash-%Y%m%d-%H%M%S.txt")
        path.write_text(redact("".join(traceback.format_exception(error))), errors="replace")
    except OSError as failure:
        return f"{line}\nIts trace could not be saved. {explain(failure)}"
    return f"{line}\nThe trace is in {path}"
