"""/log: every connection out of koda or a sandbox. It draws only the rows in view."""

import time
from collections.abc import Iterator
from functools import lru_cache
from itertools import islice
from pathlib import Path

from anyio import to_thread
from textual import events
from textual.app import ComposeResult
from textual.binding import Binding
from textual.content import Content
from textual.widget import Widget
from textual.widgets import Static

from tui.runtime import ledger
from tui.runtime.errors import explain
from tui.runtime.ledger import Connection
from tui.screens.dialog import MOVES, Dialog, search_line
from tui.screens.table import cell, columns, lines, paragraph, rest_of
from tui.widgets.rows import MUTED, window
from tui.widgets.transcript.rows import count

_HEADINGS = ("Time", "Result", "Origin", "Target")
_UNWATCHED = "*"
FIRST_BATCH = 500  # shown while the older entries are read


@lru_cache(maxsize=1)
def _minute(number: int) -> str:
    return time.strftime("%Y-%m-%d %H:%M", time.localtime(number * 60))


def _when(entry: Connection) -> str:
    minute, second = divmod(int(entry.time), 60)
    return f"{_minute(minute)}:{second:02}"


def _verdict(entry: Connection) -> tuple[str, str]:
    if not entry.allowed:
        return "⊘ refused", "bold $text-error"
    return ("! unwatched", "$text-warning") if entry.target == _UNWATCHED else ("allowed", MUTED)


def _searchable() -> Iterator[tuple[str, Connection]]:
    for entry in ledger.read(newest_first=True):
        words = f"{_when(entry)} {_verdict(entry)[0]} {entry.origin} {entry.target} {entry.note}"
        yield words.casefold(), entry


class _Entries(Widget):
    def __init__(self) -> None:
        super().__init__(id="entries")
        self.entries: list[Connection] = []
        self.at = 0
        self.empty = "Reading the log…"

    def render(self) -> Content:
        width, height = self.size.width - 2, self.size.height
        if not self.entries:
            return lines(row.pad_left(1) for row in paragraph(self.empty, width, MUTED))
        widths = [19 if width >= 88 else 14, 11, 16] if width >= 64 else [0, 9, 0]
        widths.append(rest_of(width, widths))
        rows = [columns((cell(text, MUTED) for text in _HEADINGS), widths).pad(1, 1)]
        marked = "bold reverse" if self.app.no_color else "bold on $primary 25%"
        for index in window(len(self.entries), height - 1, self.at):
            entry = self.entries[index]
            target = cell(entry.target, "" if entry.allowed else "$text-error")
            cells = (
                cell(_when(entry)[-widths[0] :], MUTED),
                cell(*_verdict(entry)),
                cell(entry.origin),
                target + "  " + cell(entry.note, MUTED) if width >= 88 else target,
            )
            row = columns(cells, widths).pad(1, 1)
            rows.append(row.stylize(marked) if index == self.at else row)
        return lines(rows)


class LogScreen(Dialog[None]):
    DEFAULT_CSS = Path(__file__).with_suffix(".tcss").read_text(encoding="utf-8")
    AUTO_FOCUS = "Input"
    BINDINGS = [
        *MOVES,
        Binding("pageup", "page(-1)", show=False),
        Binding("pagedown", "page(1)", show=False),
        Binding("ctrl+home", "jump(-1)", show=False),
        Binding("ctrl+end", "jump(1)", show=False),
        Binding("tab", "only_refused", show=False),
        Binding("ctrl+r", "reload", show=False),
    ]

    def __init__(self) -> None:
        super().__init__("Connections")
        self._all: list[tuple[str, Connection]] = []
        self._refused = 0
        self._only_refused = False
        self._search = search_line()
        self._list = _Entries()
        self._detail = Static(id="detail")

    def body(self) -> ComposeResult:
        yield from (self._search, self._list, self._detail)

    def on_mount(self) -> None:
        self._narrow()
        self.action_reload()

    def on_resize(self) -> None:
        self.action_move(0)

    def on_input_changed(self) -> None:
        self._narrow()

    def on_mouse_scroll_down(self, _: events.MouseScrollDown) -> None:
        self.action_move(3)

    def on_mouse_scroll_up(self, _: events.MouseScrollUp) -> None:
        self.action_move(-3)

    def action_reload(self) -> None:
        self._list.at = 0
        self.run_worker(self._load(), exclusive=True)

    async def _load(self) -> None:
        entries = _searchable()
        try:
            self._all = await to_thread.run_sync(lambda: list(islice(entries, FIRST_BATCH)))
            if len(self._all) == FIRST_BATCH:
                self._list.empty = "No match so far; reading the rest…"
                self._narrow()
                self.set_title("Connections: reading the rest…")
                rest = await to_thread.run_sync(lambda: list(entries))
                self._all += rest
            self._list.empty = "Nothing matches." if self._all else "No connection has been made."
        except OSError as error:
            self._all, self._list.empty = [], f"Can't read the log. {explain(error)}"
        self._refused = sum(not entry.allowed for _, entry in self._all)
        at = self._list.at
        self._narrow()
        self.action_move(at)

    def _narrow(self) -> None:
        found = self._all
        if self._only_refused:
            found = [pair for pair in found if not pair[1].allowed]
        for word in self._search.value.casefold().split():
            found = [pair for pair in found if word in pair[0]]
        self._list.entries, self._list.at = [entry for _, entry in found], 0
        if self._all:
            part = f"{len(found):,} of " if len(found) < len(self._all) else ""
            self.set_title(
                f"{part}{count(len(self._all), 'connection')}, {self._refused:,} refused"
            )
        tab = "show all" if self._only_refused else "refused only"
        self.set_hints([("↑↓", "move"), ("Tab", tab), ("Ctrl+R", "read again")])
        self.action_move(0)

    def action_only_refused(self) -> None:
        self._only_refused = not self._only_refused
        self._narrow()

    def action_page(self, direction: int) -> None:
        self.action_move(direction * max(self._list.size.height - 1, 1))

    def action_jump(self, direction: int) -> None:
        self.action_move(direction * len(self._all))

    def action_move(self, step: int) -> None:
        entries = self._list.entries
        self._list.at = max(min(self._list.at + step, len(entries) - 1), 0)
        self._list.refresh()
        self._detail.set_class(not entries, "-empty")
        if entries:
            entry, width = entries[self._list.at], self.app.size.width - 6
            target = "anywhere: it ran with no sandbox" if entry.target == _UNWATCHED else None
            said = f"{_when(entry)}  {entry.origin} → {target or entry.target}"
            rows = paragraph(said, width) + paragraph(entry.note, width, MUTED)
            self._detail.update(lines(rows), layout=False)
