"""A list with one row highlighted. Only the rows in view are drawn, so it may be of any length."""

from collections.abc import Callable, Sequence

from textual import events
from textual.content import Content
from textual.geometry import Region, Size
from textual.message import Message
from textual.scroll_view import ScrollView
from textual.strip import Strip

from tui.terminal.textual_internals import refresh_scrollbars
from tui.widgets.strip import clicked_row, strip_of


class Listing(ScrollView, can_focus=False):
    ALLOW_SELECT = False
    DEFAULT_CSS = "Listing { height: auto; overflow-x: hidden; }"

    class Clicked(Message):
        def __init__(self, index: int, clicks: int) -> None:
            super().__init__()
            self.index, self.clicks = index, clicks

    def __init__(self, row: Callable[[int], Content]) -> None:
        super().__init__()
        self.at = 0
        self._row, self._count = row, 0
        self._instead: Sequence[Content] = ()

    def show(self, count: int, instead: Sequence[Content] = ()) -> None:
        """`instead` is shown when there are no rows."""
        self._count, self._instead = count, instead
        self.virtual_size = Size(0, count or len(instead))
        refresh_scrollbars(self)  # Textual refuses to scroll until there is a scrollbar.
        self.refresh()

    def go_to(self, index: int) -> None:
        self.at = max(min(index, self._count - 1), 0)
        self._reveal()
        self.refresh()

    def _reveal(self) -> None:
        if self.size:
            self.scroll_to_region(Region(0, self.at, 1, 1), animate=False, immediate=True)

    def render_line(self, y: int) -> Strip:
        index, width = self.scroll_offset.y + y, self.scrollable_content_region.width
        if index < self._count:
            row = self._row(index)
        else:
            row = self._instead[y] if not self._count and y < len(self._instead) else Content()
        row = row.truncate(width - 2, ellipsis=True, pad=True).pad(1, 1)
        if index == self.at < self._count:
            row = row.stylize_before(
                "bold reverse" if self.app.no_color else "bold on $primary 25%"
            )
        return strip_of(row, self, width)

    def on_resize(self) -> None:
        self._reveal()

    def on_click(self, event: events.Click) -> None:
        if (y := clicked_row(self, event)) is not None and self.scroll_offset.y + y < self._count:
            self.post_message(self.Clicked(self.scroll_offset.y + y, event.chain))
