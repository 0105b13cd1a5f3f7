"""A list that narrows as the user types, with the detail of the highlighted item below it."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Generic, TypeVar

from textual.app import ComposeResult
from textual.binding import Binding
from textual.containers import VerticalScroll
from textual.content import Content
from textual.widgets import Input, Static

from tui.runtime.util.text import one_line, visible
from tui.screens.dialogs.dialog import MOVES, Dialog
from tui.widgets.listing import Listing
from tui.widgets.strip import MUTED, wrapped
from tui.widgets.strips.hints import Hint

T = TypeVar("T")
MAX_SEARCH_CHARS = 2_000
MAX_LABEL_COLUMN = 44
FRAME = 7  # the border, two paddings and the scrollbar


class Item(Generic[T]):
    """A `str` is shown literally. Whoever builds a `Content` makes its text `visible`.

    `note` is a second column, and a table has `cells` in place of both. The search covers all of
    these, and `keywords`, which are not shown.
    """

    def __init__(
        self,
        value: T,
        label: str | Content = "",
        note: str | Content = "",
        detail: str | Content = "",
        keywords: str = "",
        cells: Sequence[Content] = (),
    ) -> None:
        self.value, self.detail = value, detail
        self.label, self.note, self.cells = label, note, cells
        self.name = " ".join(map(str, (label, *cells))).casefold()
        self.words = f"{self.name} {note} {keywords}".casefold()


def _matching(items: list[Item[T]], query: str) -> list[Item[T]]:
    """Those that hold every word; first, those whose name does."""
    named = found = items
    for word in query.casefold().split():
        named = [item for item in named if word in item.name]
        found = [item for item in found if word in item.words]
    return list(dict.fromkeys(named + found)) if 0 < len(named) < len(found) else found


def _cell(text: str | Content, style: str = "") -> Content:
    return Content.styled(one_line(text), style) if isinstance(text, str) else text


class Picker(Dialog[T]):
    """Enter dismisses with the item's value, unless `choose` is overridden."""

    DEFAULT_CSS = Path(__file__).with_suffix(".tcss").read_text(encoding="utf-8")
    CLOSES_ON_A_CLICK_OUTSIDE = True
    BINDINGS = [
        *MOVES,
        Binding("pageup", "page(-1)", show=False),
        Binding("pagedown", "page(1)", show=False),
        Binding("ctrl+home", "jump(-1)", show=False),
        Binding("ctrl+end", "jump(1)", show=False),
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
        self._label_column = 0
        self.search = Input(
            placeholder="Type to search", select_on_focus=False, max_length=MAX_SEARCH_CHARS
        )
        self.search.cursor_blink = False
        self._heading = Static(heading, id="heading", markup=False)
        self._list = Listing(lambda index: self.row(self._listed[index]))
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
    def room(self) -> int:
        """The width of a row, on a full screen."""
        return max(self.app.size.width - FRAME, 12)

    @property
    def current(self) -> Item[T] | None:
        return self._listed[self._list.at] if self._listed else None

    def set_items(self, items: Iterable[Item[T]], empty: str | None = None) -> None:
        """Keeps the search, and the highlight if its value is still there."""
        self._items, self._empty = list(items), empty or self._empty
        if self._list.is_attached:
            self._fill(self.current.value if self.current else self._start)

    # For a subclass to override

    def row(self, item: Item[T]) -> Content:
        if not item.note:
            return _cell(item.label)
        label = _cell(item.label).truncate(self._label_column, ellipsis=True, pad=True)
        return label + "  " + _cell(item.note, MUTED)

    def detail(self, item: Item[T]) -> str | Content:
        return item.detail

    def highlight(self, item: Item[T]) -> None:
        """Called as the highlight moves."""

    def choose(self, item: Item[T]) -> None:
        self.dismiss(item.value)

    def _fill(self, keep: T | None = None) -> None:
        self._listed = listed = _matching(self._items, self.search.value)
        widest = max((_cell(item.label).cell_length for item in listed if item.note), default=0)
        self._label_column = min(widest, MAX_LABEL_COLUMN)
        nothing = "Nothing matches." if self._items else self._empty
        self._list.show(len(listed), wrapped(visible(nothing), self.room, MUTED))
        kept = (index for index, item in enumerate(listed) if item.value == keep)
        index = 0 if keep is None else next(kept, 0)
        if keep is None or index != self._list.at:  # else it stays where the wheel has taken it
            self._list.go_to(index)
        self._show_current()

    def _show_current(self) -> None:
        detail = self.detail(self.current) if self.current else ""
        self._pane.display = bool(detail)
        self._detail.update(Content(visible(detail)) if isinstance(detail, str) else detail)
        if self.current:
            self.highlight(self.current)

    def _go_to(self, index: int) -> None:
        before = self.current
        self._list.go_to(index)
        if self.current is not before:
            self._pane.scroll_home(animate=False, immediate=True)
        self._show_current()

    def action_move(self, step: int) -> None:
        self._go_to((self._list.at + step) % max(len(self._listed), 1))

    def action_page(self, direction: int) -> None:
        self._go_to(self._list.at + direction * self._list.size.height)

    def action_jump(self, direction: int) -> None:
        self._go_to(direction * len(self._listed))

    def action_scroll_detail(self, rows: int) -> None:
        self._pane.scroll_relative(y=rows, animate=False)

    def on_input_changed(self, event: Input.Changed) -> None:
        if event.input is self.search:
            self._fill()

    def on_input_submitted(self, event: Input.Submitted) -> None:
        if event.input is self.search and self.current:
            self.choose(self.current)

    def on_listing_clicked(self, event: Listing.Clicked) -> None:
        """Where there is a detail to read, it takes a double click to choose."""
        if self.is_active:
            self.set_focus(self.search)
            self._go_to(event.index)
            if self.current and (event.clicks > 1 or self.has_class("-small")):
                self.choose(self.current)
