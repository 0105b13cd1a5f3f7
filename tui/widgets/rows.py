"""The base of every strip of the console that draws a few rows of its own text."""

from collections.abc import Iterator

from rich.cells import split_graphemes
from textual import events
from textual.content import Content
from textual.widget import Widget

from tui.early import SHORT_SCREEN as SHORT_SCREEN

MUTED = "$text-muted"


def wrap(line: str, width: int) -> Iterator[tuple[int, int]]:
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
        for start, end in wrap(line, width)
    ]


def spread(left: Content, right: Content, width: int) -> Content:
    """One row with `right` against the edge; `left` gives way."""
    room = max(width - right.cell_length - 1, 1) if right else width
    return left.truncate(room, ellipsis=True, pad=True) + " " * bool(right) + right


def window(count: int, shown: int, current: int) -> range:
    """Which of `count` rows to show so that `current` is among them."""
    first = max(0, min(current - shown // 2, count - shown))
    return range(first, min(first + shown, count))


class Rows(Widget):
    """Costs a layout pass only when the number of rows changes, and is hidden with none."""

    ALLOW_SELECT = False
    DEFAULT_CSS = """
    Rows { display: none; box-sizing: content-box; text-wrap: nowrap; text-overflow: ellipsis; }
    """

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
        if len(self.rows) != len(before) or not all(map(Content.is_same, self.rows, before)):
            self.refresh()

    def set_aside(self, aside: bool) -> None:
        """Give up its rows for a while, to something that needs them more."""
        self._aside = aside
        self._show()

    def _show(self) -> None:
        self.display = bool(self.rows) and not self._aside

    def render(self) -> Content:
        return Content("\n").join(self.rows)

    def on_mount(self) -> None:
        self.redraw()

    def on_resize(self, _: events.Resize) -> None:
        self.redraw()
