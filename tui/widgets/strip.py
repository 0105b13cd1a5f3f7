"""The base of every strip of the console that draws a few rows of its own text."""

from collections.abc import Sequence
from typing import Protocol

from textual import events
from textual.content import Content
from textual.geometry import Region
from textual.strip import Strip
from textual.widget import Widget

from tui.widgets.wrapping import row_breaks

MUTED = "$text-muted"


def wrapped(text: str, width: int, style: str = "") -> list[Content]:
    return [
        Content.styled(line[start:end], style)
        for line in text.expandtabs(4).split("\n")
        for start, end in row_breaks(line, width)
    ]


def spread(left: Content, right: Content, width: int) -> Content:
    """One row with `right` against the edge. `left` is cut if both do not fit."""
    room = max(width - right.cell_length - 1, 1) if right else width
    return left.truncate(room, ellipsis=True, pad=True) + " " * bool(right) + right


def window(count: int, shown: int, current: int) -> range:
    """Which of `count` rows to show so that `current` is among them."""
    first = max(0, min(current - shown // 2, count - shown))
    return range(first, min(first + shown, count))


def clicked_row(widget: Widget, event: events.Click) -> int | None:
    """Which row of its content was clicked, if the button was the main one."""
    area = widget.content_region
    inside = area.contains_point(event.screen_offset)
    return event.screen_y - area.y if inside and event.button <= 1 else None


def strip_of(row: Content, widget: Widget, width: int) -> Strip:
    """Render one row. Textual's own rendering would also wrap it and mark it for selection."""
    fitted = row.truncate(width, ellipsis=True)
    return Strip(fitted.render_segments(widget.visual_style), fitted.cell_length)


def in_hidden_tab(widget: Widget) -> bool:
    """Such a widget skips drawing. Its screen's `catch_up` draws it when the tab is shown."""
    return widget.screen not in widget.app.screen_stack


class Rows(Widget):
    """Repaints only the rows that change, and is hidden while `draw` returns no rows."""

    ALLOW_SELECT = False
    DEFAULT_CSS = "Rows { display: none; box-sizing: content-box; }"

    def __init__(self) -> None:
        super().__init__()
        self.rows: list[Content] = []
        self._aside = False

    def draw(self, width: int) -> list[Content]:
        raise NotImplementedError

    def redraw(self) -> None:
        if not self.is_attached or in_hidden_tab(self):
            return
        # A hidden widget has no size yet. If this guess is wrong, `on_resize` follows.
        width = self.size.width or self.app.size.width - self.styles.gutter.width
        before, self.rows = self.rows, self.draw(max(width, 8))
        if len(self.rows) != len(before):
            self.styles.height = len(self.rows)
            self._show()
            self.refresh()
        elif changed := [y for y, row in enumerate(self.rows) if not row.is_same(before[y])]:
            self.refresh(Region(0, changed[0], width, changed[-1] - changed[0] + 1))

    def set_aside(self, aside: bool) -> None:
        """Hide the strip for a while, to make room for something more urgent."""
        self._aside = aside
        self._show()

    def _show(self) -> None:
        if self.display != (shown := bool(self.rows) and not self._aside):
            self.display = shown  # Setting this lays out the screen, even to the same value.

    def render_line(self, y: int) -> Strip:
        return strip_of(self.rows[y] if y < len(self.rows) else Content(), self, self.size.width)

    def on_mount(self) -> None:
        self.redraw()

    def on_resize(self, _: events.Resize) -> None:
        self.redraw()


class Flexible(Protocol):
    """A strip that can make do with fewer rows than it wants."""

    @property
    def rows_wanted(self) -> int: ...

    def allow(self, rows: int) -> None: ...


def share(rows: int, strips: Sequence[Flexible]) -> None:
    """Give a row to each strip that wants any, and the rest to the earliest strips."""
    wanted = [strip.rows_wanted for strip in strips]
    spare = max(rows - sum(map(bool, wanted)), 0)
    for strip, wants in zip(strips, wanted, strict=True):
        extra = min(max(wants - 1, 0), spare)
        strip.allow(1 + extra)
        spare -= extra


class FlexibleRows(Rows):
    """`draw` keeps to `allowed` rows."""

    allowed = 1

    def allow(self, rows: int) -> None:
        self.allowed = rows
        self.redraw()
