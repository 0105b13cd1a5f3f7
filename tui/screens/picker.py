"""A list that narrows as the user types, with the detail of the highlighted item below it."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Generic, TypeVar

from textual.app import ComposeResult
from textual.binding import Binding
from textual.containers import VerticalScroll
from textual.content import Content
from textual.widgets import Input, OptionList, Static
from textual.widgets.option_list import Option

from tui.runtime.text import one_line, visible
from tui.screens.dialog import MOVES, Dialog, search_line
from tui.widgets.hints import Hint
from tui.widgets.rows import MUTED, wrapped

T = TypeVar("T")
MAX_LISTED = 300  # the search reaches the rest
MAX_LABEL_COLUMN = 44
FRAME = 7  # the border, two paddings and the scrollbar


@dataclass(frozen=True)
class Item(Generic[T]):
    """A `str` is shown literally. Whoever builds a `Content` makes its text `visible`."""

    value: T
    label: str | Content
    note: str | Content = ""  # a second column
    detail: str | Content = ""
    keywords: str = ""  # searched, like the label and the note, but not shown


def _cell(text: str | Content, style: str = "") -> Content:
    return Content.styled(one_line(text), style) if isinstance(text, str) else text


class Picker(Dialog[T]):
    """Enter dismisses with the item's value, unless `choose` is overridden."""

    DEFAULT_CSS = Path(__file__).with_suffix(".tcss").read_text(encoding="utf-8")
    BINDINGS = [
        *MOVES,
        Binding("pageup", "move(-10)", show=False),
        Binding("pagedown", "move(10)", show=False),
        Binding("shift+up", "scroll_detail(-3)", show=False),
        Binding("shift+down", "scroll_detail(3)", show=False),
    ]

    def __init__(
        self,
        title: str,
        items: Iterable[Item[T]] = (),
        hints: Sequence[Hint] = (("Enter", "choose"),),
        *,
        heading: str | Content = "",
        empty: str = "Nothing here yet.",
        start: T | None = None,
        small: bool = False,
    ) -> None:
        super().__init__(title, [("↑↓", "move"), *hints], small=small)
        self._items, self._listed = list(items), list[Item[T]]()
        self._empty, self._start = empty, start
        self.search = search_line()
        self._heading = Static(heading, id="heading", markup=False)
        self._list = OptionList(id="items")
        self._list.can_focus = False
        self._detail = Static()
        self._pane = VerticalScroll(self._detail, id="detail", can_focus=False)
        if not heading:
            self._heading.styles.margin = 0

    def body(self) -> ComposeResult:
        yield from (self.search, self._heading, self._list, self._pane)

    def on_mount(self) -> None:
        self.set_focus(self.search)
        self._fill(self._start)

    @property
    def current(self) -> Item[T] | None:
        index = self._list.highlighted
        return self._listed[index] if index is not None and index < len(self._listed) else None

    def set_items(self, items: Iterable[Item[T]], empty: str | None = None) -> None:
        """Keeps the search, and the highlight if its value is still there."""
        self._items, self._empty = list(items), empty or self._empty
        if self._list.is_attached:
            self._fill(self.current.value if self.current else self._start)

    def detail(self, item: Item[T]) -> str | Content:
        """Override this for a detail that is too costly to build for every item."""
        return item.detail

    def highlight(self, item: Item[T]) -> None:
        """Called as the highlight moves."""

    def choose(self, item: Item[T]) -> None:
        self.dismiss(item.value)

    def _fill(self, keep: T | None = None) -> None:
        words = self.search.value.casefold().split()

        def holds(text: str) -> bool:
            return all(word in text.casefold() for word in words)

        found = [item for item in self._items if holds(f"{item.label} {item.note} {item.keywords}")]
        found.sort(key=lambda item: not holds(str(item.label)))
        self._listed = found[:MAX_LISTED]
        labels = [_cell(item.label) for item in self._listed]
        column = min(max((label.cell_length for label in labels), default=0), MAX_LABEL_COLUMN)
        options = [
            Option(label.truncate(column, ellipsis=True, pad=True) + "  " + _cell(item.note, MUTED))
            if item.note
            else Option(label)
            for label, item in zip(labels, self._listed, strict=True)
        ]
        if not found:
            nothing = "Nothing matches." if self._items else self._empty
            rows = wrapped(visible(nothing), max(self.app.size.width - FRAME, 12))
            options += [Option(row, disabled=True) for row in rows]
        elif unlisted := len(found) - len(options):
            options.append(Option(Content(f"{unlisted:,} more: type to narrow"), disabled=True))
        self._list.set_options(options)
        if found:
            kept = (index for index, item in enumerate(self._listed) if item.value == keep)
            self._list.highlighted = next(kept, 0)
        self._show_detail()

    def _show_detail(self) -> None:
        detail = self.detail(self.current) if self.current else ""
        self._pane.display = bool(detail)
        self._detail.update(Content(visible(detail)) if isinstance(detail, str) else detail)

    def action_move(self, step: int) -> None:
        if count := len(self._listed):
            index = (self._list.highlighted or 0) + step
            self._list.highlighted = (
                index % count if abs(step) == 1 else max(0, min(index, count - 1))
            )

    def action_scroll_detail(self, rows: int) -> None:
        self._pane.scroll_relative(y=rows, animate=False)

    def on_input_changed(self, event: Input.Changed) -> None:
        if event.input is self.search:
            self._fill()

    def on_input_submitted(self, event: Input.Submitted) -> None:
        if event.input is self.search and self.current:
            self.choose(self.current)

    def on_option_list_option_highlighted(self) -> None:
        self._show_detail()
        if self.current:
            self.highlight(self.current)

    def on_option_list_option_selected(self) -> None:
        if self.current:
            self.choose(self.current)
