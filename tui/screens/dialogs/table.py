"""A picker whose rows are columns, laid out again for each width."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TypeVar

from textual.app import ComposeResult
from textual.content import Content
from textual.widgets import Static

from tui.runtime.util.text import one_line, visible
from tui.screens.dialogs.picker import Item, Picker
from tui.widgets.strip import MUTED, wrapped
from tui.widgets.strips.hints import Hint

T = TypeVar("T")
GAP = 2
REST = 1 << 30  # as a width: all that the other columns leave
MAX_FACT_CHARS = 20_000


def cell(text: str, style: str = "") -> Content:
    return Content.styled(one_line(text, 400), style)


def columns(cells: Iterable[Content], widths: Iterable[int]) -> Content:
    """A negative width aligns to the right, and 0 leaves the column out."""
    return Content(" " * GAP).join(
        text.pad_left(max(-width - text.cell_length, 0)).truncate(
            abs(width), ellipsis=True, pad=True
        )
        for text, width in zip(cells, widths, strict=True)
        if width
    )


def rest_of(width: int, others: Iterable[int]) -> int:
    """The width that these columns leave for one more."""
    return max(width - sum(abs(other) + GAP for other in others if other), 4)


def paragraph(text: str, width: int, style: str = "") -> list[Content]:
    if (extra := len(text) - MAX_FACT_CHARS) > 0:
        text = f"{text[:MAX_FACT_CHARS]}… and {extra:,} more characters"
    return wrapped(visible(text), max(width, 4), style)


def facts(pairs: Sequence[tuple[str, str]], width: int) -> list[Content]:
    """Names in a column, each with its value wrapped beside it."""
    column = max((len(name) for name, _ in pairs), default=0) + GAP
    return [
        Content.styled(("" if number else name).ljust(column), MUTED) + row
        for name, value in pairs
        for number, row in enumerate(paragraph(value, width - column))
    ]


def lines(rows: Iterable[Content]) -> Content:
    return Content("\n").join(rows)


class Table(Picker[T]):
    """Implement `headings` and `rows`, and call `redraw` when they may have changed."""

    DEFAULT_CSS = Path(__file__).with_suffix(".tcss").read_text(encoding="utf-8")

    def __init__(self, title: str, hints: Sequence[Hint], start: T | None = None) -> None:
        super().__init__(title, heading=" ", start=start)
        self.hints = hints
        self.empty = ""
        self._note = Static(id="note")

    def headings(self) -> dict[str, int]:
        """Each column's, with its width as `columns` takes it. One of them is `REST`."""
        raise NotImplementedError

    def rows(self) -> Iterable[Item[T]]:
        raise NotImplementedError

    @property
    def widths(self) -> list[int]:
        widths = self.headings().values()
        rest = rest_of(self.room, (width for width in widths if width != REST))
        return [rest if width == REST else width for width in widths]

    def row(self, item: Item[T]) -> Content:
        return columns(item.cells, self.widths) if item.cells else super().row(item)

    def note(self) -> Sequence[Content]:
        """What holds for the whole list. It stands last, above the key hints."""
        return ()

    def body(self) -> ComposeResult:
        yield from super().body()
        yield self._note

    def redraw(self) -> None:
        items, note = list(self.rows()), self.note()
        self._heading.update(columns(map(Content, self.headings()), self.widths) if items else "")
        self._note.update(lines(note))
        self._note.set_class(not note, "-empty")
        self.set_hints([("↑↓", "move"), *self.hints] if items else [])
        self.set_items(items, self.empty)

    def on_mount(self) -> None:
        self.redraw()

    def on_resize(self) -> None:
        self.redraw()
