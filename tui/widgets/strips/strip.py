"""The base of every strip of the console that draws a few rows of its own text."""

from collections.abc import Iterator

from rich.cells import split_graphemes
from textual import events
from textual.content import Content
from textual.geometry import Region
from textual.strip import Strip
from textual.widget import Widget

from tui.terminal.textual_internals import strip_of

MUTED = "$text-muted"


def row_spans(line: str, width: int) -> Iterator[tuple[int, int]]:
    """The span of each row. Breaks after a space where it can, and drops no character."""
    start = space = used = since_space = 0
    for begin, end, cells in split_graphemes(line)[0]:
        while used + cells > width and begin > start:
            cut, used = (space, since_space) if space > start else (begin, 0)
            yield start, cut
            start, since_space = cut, used
        used, since_space = used + cells, since_space + cells
        if line[begin] == " ":
            space, since_space = end, 0
    yield start, len(line)


def wrapped(text: str, width: int, style: str = "") -> list[Content]:
    return [
        Content.styled(line[start:end], style)
        for line in text.expandtabs(4).split("\n")
        for start, end in row_spans(line, width)
    ]


def spread(left: Content, right: Content, width: int) -> Content:
    """One row with `right` against the edge; `left` gives way."""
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


class Rows(Widget):
    """Repaints the rows that change, lays out when their number does, and is hidden with none."""

    ALLOW_SELECT = False
    DEFAULT_CSS = "Rows { display: none; box-sizing: content-box; }"

    def __init__(self) -> None:
        super().__init__()
        self.rows: list[Content] = []
        self._aside = False

    def draw(self, width: int) -> list[Content]:
        raise NotImplementedError

    def redraw(self) -> None:
        if not self.is_attached:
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
        """Give up its rows for a while, to something that needs them more."""
        self._aside = aside
        self._show()

    def _show(self) -> None:
        if self.display != (shown := bool(self.rows) and not self._aside):
            self.display = shown  # which lays the screen out, changed or not

    def render_line(self, y: int) -> Strip:
        return strip_of(self.rows[y] if y < len(self.rows) else Content(), self, self.size.width)

    def on_mount(self) -> None:
        self.redraw()

    def on_resize(self, _: events.Resize) -> None:
        self.redraw()
