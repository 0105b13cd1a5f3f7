"""/diff: all that the agent has changed, a file at a time."""

from collections.abc import Iterator

from anyio import to_thread
from textual.app import ComposeResult
from textual.binding import Binding

from tui.api import Koda
from tui.runtime.util.errors import KodaError, explain
from tui.screens.dialogs.picker import Item
from tui.screens.dialogs.table import REST, Table, cell
from tui.widgets.transcript.blocks import Block
from tui.widgets.transcript.diff import FileDiff, parse_diff
from tui.widgets.transcript.pane import BlockPane
from tui.widgets.transcript.rows import Row, count, wrap

MAX_LINES = 5_000  # of one file's diff


class _File(Block):
    text = ""

    def __init__(self, diff: FileDiff) -> None:
        self.diff, self.spaced = diff, False
        signs = [line.sign for line in diff.lines]
        self.added, self.removed = signs.count("+"), signs.count("-")

    @property
    def effort(self) -> int:
        return sum(len(line.text) for line in self.diff.lines[:MAX_LINES])

    def guess_height(self) -> int:
        return min(len(self.diff.lines), MAX_LINES)

    def lay_out(self, width: int) -> list[Row]:
        rows = self.diff.rows(width, limit=MAX_LINES)
        if (hidden := len(self.diff.lines) - MAX_LINES) > 0:
            more = f"{count(hidden, 'more line')}. Ctrl+Y copies the whole diff."
            rows += wrap([(more, "muted italic")], width)
        return rows


def _files(diff: str) -> list[_File]:
    return [_File(file) for file in parse_diff(diff) if file.path]


class ChangesScreen(Table[int]):
    DEFAULT_CSS = """
    ChangesScreen Listing { height: auto; max-height: 25%; }
    ChangesScreen BlockPane { height: 1fr; padding-left: 1; border-top: solid $border-blurred; }
    """
    BINDINGS = [
        Binding("ctrl+y", "copy", show=False),
    ]

    def __init__(self, koda: Koda) -> None:
        super().__init__("Changes", [("PgUp PgDn", "scroll"), ("Ctrl+Y", "copy the whole diff")])
        self._koda = koda
        self._text = ""
        self._files: list[_File] = []
        self._shown: list[Block] = []
        self._code = BlockPane([])
        self._code.can_focus = self._code.display = False
        self.empty = "Comparing…"
        self.search.placeholder = "Type to find a file"

    def body(self) -> ComposeResult:
        yield from super().body()
        yield self._code

    def on_mount(self) -> None:
        self.run_worker(self._load())

    async def _load(self) -> None:
        try:
            self._text = await self._koda.diff()
            self._files = await to_thread.run_sync(_files, self._text)
            self.empty = "The agent has changed no file, or all of it has been undone."
        except (KodaError, OSError) as error:
            self.empty = f"Can't compare the files. {explain(error)}"
        if files := self._files:
            added, removed = sum(f.added for f in files), sum(f.removed for f in files)
            named = count(len({file.diff.path for file in files}), "file")
            self.set_title(f"Changes: {named}, +{added:,} -{removed:,}")
        self.redraw()

    def headings(self) -> dict[str, int]:
        number = -7 if self.room >= 50 else 0
        return {"File": REST, "Added": number, "Removed": number}

    def rows(self) -> Iterator[Item[int]]:
        widths = self.widths
        for index, file in enumerate(self._files):
            path = file.diff.path
            cells = (
                cell(path if len(path) <= widths[0] else f"…{path[1 - widths[0] :]}"),
                cell(f"+{file.added:,}", "$text-success"),
                cell(f"-{file.removed:,}", "$text-error"),
            )
            yield Item(index, cells=cells, keywords=path)

    def _show_current(self) -> None:
        super()._show_current()
        shown: list[Block] = [self._files[self.current.value]] if self.current else []
        if shown != self._shown:
            self._shown, self._code.display = shown, bool(shown)
            self._code.replace(shown)
            self._code.draw()

    def choose(self, item: Item[int]) -> None:
        self.action_page(1)

    def action_page(self, direction: int) -> None:
        (self._code.action_page_down if direction > 0 else self._code.action_page_up)()

    def action_scroll_detail(self, rows: int) -> None:
        self._code.scroll_rows(rows)

    def action_copy(self) -> None:
        if self._text:
            self.app.copy_to_clipboard(self._text)
