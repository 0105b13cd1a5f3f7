"""/log: the network log of every connection out of koda or a sandbox."""

import time
from collections.abc import Iterator
from functools import lru_cache
from itertools import islice

from anyio import to_thread
from textual.binding import Binding
from textual.content import Content

from tui.runtime.util import network_log
from tui.runtime.util.errors import explain
from tui.runtime.util.naming import counted
from tui.runtime.util.network_log import LogEntry
from tui.screens.dialogs.picker import Item
from tui.screens.dialogs.table import REST, Table, cell, columns, lines, paragraph
from tui.widgets.strip import MUTED

FIRST_BATCH = 500  # shown while the older entries are read
_UNWATCHED = "*"
_WIDE = 88


@lru_cache(maxsize=1)
def _minute(number: int) -> str:
    return time.strftime("%Y-%m-%d %H:%M", time.localtime(number * 60))


def _when(entry: LogEntry) -> str:
    minute, second = divmod(int(entry.time), 60)
    return f"{_minute(minute)}:{second:02}"


def _verdict(entry: LogEntry) -> tuple[str, str]:
    if not entry.allowed:
        return "⊘ refused", "bold $text-error"
    return ("! unwatched", "$text-warning") if entry.target == _UNWATCHED else ("allowed", MUTED)


def _read() -> Iterator[Item[LogEntry]]:
    for entry in network_log.read(newest_first=True):
        words = f"{_when(entry)} {_verdict(entry)[0]} {entry.origin} {entry.target} {entry.note}"
        yield Item(entry, keywords=words)


class LogScreen(Table[LogEntry]):
    DEFAULT_CSS = "LogScreen #detail { height: 4; } LogScreen.-short #detail { max-height: 2; }"
    BINDINGS = [
        Binding("tab", "only_refused", show=False),
        Binding("ctrl+r", "reload", show=False),
    ]

    def __init__(self) -> None:
        super().__init__("Connections", [])
        self._all: list[Item[LogEntry]] = []
        self._refused: list[Item[LogEntry]] = []
        self._reading = self._only_refused = False

    def on_mount(self) -> None:
        self.action_reload()

    def action_reload(self) -> None:
        self._reading = True
        self._show([], "Reading the log…")
        self.run_worker(self._load(), exclusive=True)

    def action_only_refused(self) -> None:
        self._only_refused = not self._only_refused
        self.redraw()

    async def _load(self) -> None:
        entries = _read()
        try:
            first = await to_thread.run_sync(lambda: list(islice(entries, FIRST_BATCH)))
            self._show(first, "Reading the log…")
            every = await to_thread.run_sync(lambda: [*first, *entries])
            empty = "None was refused." if every else "No connection has been made."
        except OSError as error:
            every, empty = [], f"Can't read the log. {explain(error)}"
        self._reading = False
        self._show(every, empty)

    def _show(self, items: list[Item[LogEntry]], empty: str) -> None:
        self._all, self.empty = items, empty
        self._refused = [item for item in items if not item.value.allowed]
        self.redraw()

    def headings(self) -> dict[str, int]:
        if self.room < 64:
            return {"Time": 0, "Result": 9, "Origin": 0, "Target": REST}
        return {
            "Time": 19 if self.room >= _WIDE else 14,
            "Result": 11,
            "Origin": 16,
            "Target": REST,
        }

    def rows(self) -> list[Item[LogEntry]]:
        return self._refused if self._only_refused else self._all

    def row(self, item: Item[LogEntry]) -> Content:
        """Its cells are made here, as the log may hold hundreds of thousands."""
        entry, widths = item.value, self.widths
        target = cell(entry.target, "" if entry.allowed else "$text-error")
        if self.room >= _WIDE:
            target += Content("  ") + cell(entry.note, MUTED)
        when = cell(_when(entry)[-widths[0] :], MUTED)
        return columns((when, cell(*_verdict(entry)), cell(entry.origin), target), widths)

    def detail(self, item: Item[LogEntry]) -> Content:
        entry = item.value
        target = "anywhere: it ran with no sandbox" if entry.target == _UNWATCHED else entry.target
        rows = paragraph(f"{_when(entry)}  {entry.origin} → {target}", self.room)
        return lines(rows + paragraph(entry.note, self.room, MUTED))

    def choose(self, item: Item[LogEntry]) -> None:
        """There is nothing to do with one."""

    def _fill(self, keep: LogEntry | None = None) -> None:
        super()._fill(keep)
        found, total = len(self._listed), len(self._all)
        if self._reading or not total:
            self.set_title("Connections: reading the rest…" if total else "Connections")
        else:
            part = f"{found:,} of " if found < total else ""
            self.set_title(f"{part}{counted(total, 'connection')}, {len(self._refused):,} refused")
        tab = "show all" if self._only_refused else "refused only"
        self.set_hints([("↑↓", "move"), ("Tab", tab), ("Ctrl+R", "read again")])
