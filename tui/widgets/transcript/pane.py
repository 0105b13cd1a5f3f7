"""Draws blocks with Textual: scrolling, the mouse selection, and no needless repaint."""

import asyncio
import re
import time
from functools import partial
from typing import Any

from textual import events
from textual.cache import LRUCache
from textual.geometry import Offset, Region, Size
from textual.scroll_view import ScrollView
from textual.scrollbar import ScrollBar
from textual.selection import Selection
from textual.strip import Strip

from tui.widgets.strip import in_hidden_tab
from tui.widgets.transcript.blocks import Block
from tui.widgets.transcript.palette import Palette
from tui.widgets.transcript.rows import BLANK, Row, Span, plain, restyle
from tui.widgets.transcript.viewport import START, Place, Viewport

Line = tuple[Span, Row]  # the margin, and the row beside it

CACHED_STRIPS = 256
MAX_REST_S = 0.5
# Textual's selection holds a y for each end. Ours names a place, which scrolling can't move.
_ROWS_PER_BLOCK = 1 << 32


def _y(place: Place) -> int:
    return place.block * _ROWS_PER_BLOCK + place.row


def _place(y: int) -> Place:
    return Place(*divmod(y, _ROWS_PER_BLOCK))


class BlockPane(ScrollView, can_focus=True, inherit_bindings=False):
    DEFAULT_CSS = """
    BlockPane {
        overflow: hidden scroll;
        scrollbar-size-vertical: 1;
        scrollbar-background: transparent;
        scrollbar-background-hover: transparent;
        scrollbar-background-active: transparent;
        scrollbar-color: $foreground 14%;
    }
    BlockPane:focus { scrollbar-color: $primary; }
    """
    ALLOW_MAXIMIZE = False
    MARGIN: Span = ("", "")
    FOLLOWS = False

    def __init__(self, blocks: list[Block]) -> None:
        super().__init__()
        self._palette: Palette | None = None
        self._strips: LRUCache[Line, Strip] = LRUCache(CACHED_STRIPS)
        self._frame: list[tuple[Place, Row]] = []
        self._lines: list[Line] = []
        self._drawn_size = Size()
        self._thumb: tuple[int, ...] = ()
        self._laying_out = False
        self.viewport = Viewport(blocks)
        self.viewport.following = self.FOLLOWS

    def replace(self, blocks: list[Block]) -> None:
        self.viewport = Viewport(blocks)
        self.viewport.following = self.FOLLOWS
        self._frame = []
        self.drop_selection()

    def row_width(self, content_width: int) -> int:
        """Less the margin, the scrollbar, and a gap before it."""
        return max(content_width - len(self.MARGIN[0]) - 2, 4)

    def decorate(self, frame: list[tuple[Place, Row]]) -> list[Line]:
        return [(self.MARGIN, row) for _, row in frame]

    # Drawing

    def draw(self) -> None:
        """Brings the screen up to date, repainting only the rows that differ."""
        if not self.is_attached or not (size := self.size):
            self._drawn_size = Size()  # so that it is drawn when it is shown again
            return
        if in_hidden_tab(self):
            return
        viewport, width = self.viewport, self.row_width(size.width)
        if size.width != self._drawn_size.width:
            self._strips.clear()
            self._lines = []
            self.drop_selection()
        viewport.width, viewport.height, self._drawn_size = width, size.height, size
        self._frame = viewport.frame(follows=self.FOLLOWS)
        lines = self.decorate(self._frame)
        if selection := self.text_selection:
            for y, ((place, _), (margin, row)) in enumerate(zip(self._frame, lines, strict=True)):
                if span := self._selected(selection, place, row):
                    lines[y] = margin, row._replace(body=restyle(row.body, *span, "selected"))
        lines += [(self.MARGIN, BLANK)] * (size.height - len(lines))
        old, self._lines = self._lines, lines
        if changed := [y for y, line in enumerate(lines) if y >= len(old) or line != old[y]]:
            self.refresh(Region(0, changed[0], size.width - 1, changed[-1] - changed[0] + 1))
        self._place_scrollbar()
        if not self._laying_out and (block := self.unready):
            self._laying_out = True
            self.run_worker(partial(self._lay_out_in_thread, block))  # type: ignore[arg-type]

    @property
    def unready(self) -> Block | None:
        """The first block in view whose rows are old ones, or stand-ins."""
        viewport = self.viewport
        ends = (self._frame[0][0].block, self._frame[-1][0].block + 1) if self._frame else (0, 0)
        in_view = viewport.blocks[slice(*ends)]
        return next((block for block in in_view if not block.is_ready(viewport.width)), None)

    async def _lay_out_in_thread(self, block: Block) -> None:
        began, width = time.monotonic(), self.viewport.width
        try:
            await block.lay_out_in_thread(width)
            self.draw()
            self.laid_out()
            if not block.is_ready(width):  # it is still growing, and must not take a whole core
                await asyncio.sleep(min(time.monotonic() - began, MAX_REST_S))
        finally:
            self._laying_out = False
        self.draw()

    def laid_out(self) -> None:
        """A large block has its rows now."""

    def _place_scrollbar(self) -> None:
        """Sets the reactives quietly: a new `virtual_size` would lay out the whole screen."""
        viewport = self.viewport
        total, height = viewport.total, viewport.height
        offset = max(total - height, 0) if viewport.following else viewport.offset
        self.set_reactive(ScrollView.virtual_size, Size(viewport.width, total))
        # Dragging past the edge scrolls by fractions of a row, which must add up.
        self.set_reactive(ScrollView.scroll_y, offset + self.scroll_y % 1)
        self.set_reactive(ScrollView.scroll_target_y, offset)
        bar = self.vertical_scrollbar
        bar.set_reactive(ScrollBar.window_virtual_size, total)
        bar.set_reactive(ScrollBar.window_size, height)
        bar.set_reactive(ScrollBar.position, offset)
        # In eighths of a row, as it is drawn. At the end of a long stream it seldom changes.
        eighths = 8 * height * height // max(total, height)
        thumb = (height, eighths) if viewport.following else (height, total, offset)
        if thumb != self._thumb:
            self._thumb = thumb
            bar.refresh()

    def _strip(self, line: Line) -> Strip:
        if (strip := self._strips.get(line)) is None:
            if self._palette is None:
                background, filters = self.background_colors[1], self.get_line_filters()
                self._palette = Palette(self.app.theme_variables, background, filters)
            filled = self.viewport.width + len(self.MARGIN[0])
            strip = self._palette.paint(*line, filled, max(self._drawn_size.width, filled))
            self._strips[line] = strip
        return strip

    def render_lines(self, crop: Region) -> list[Strip]:
        if self.size != self._drawn_size:
            self.draw()
        if self.styles.gutter.totals != (0, 0):
            return super().render_lines(crop)
        # Textual would build every strip anew, and so lose its cached escape sequences.
        return [
            self._strip(line).crop(crop.x, crop.right) for line in self._lines[crop.y : crop.bottom]
        ]

    def render_line(self, y: int) -> Strip:
        """Textual calls this to learn what text is under the mouse."""
        if y >= len(self._lines):
            return Strip.blank(self.size.width, self.rich_style)
        margin, row = line = self._lines[y]
        place = self._frame[y][0] if y < len(self._frame) else Place(len(self.viewport.blocks), 0)
        return self._strip(line).apply_offsets(-len(plain((margin, *row.lead))), _y(place))

    def notify_style_update(self) -> None:
        super().notify_style_update()
        self._palette = None
        self._strips.clear()

    def on_resize(self) -> None:
        self.draw()

    # Scrolling

    def scroll_rows(self, distance: int) -> None:
        if self.viewport.blocks:
            self.viewport.hold(self.viewport.moved(self._top, distance))
        self.draw()

    @property
    def _top(self) -> Place:
        """Blocks may have gone since the last frame."""
        return min(self.viewport.top, Place(len(self.viewport.blocks), 0))

    def scroll_to(self, x: float | None = None, y: float | None = None, **options: Any) -> None:
        """Never animated: the row numbers change as heights become known on the way."""
        super().scroll_to(x, y, animate=False)

    def watch_scroll_y(self, old_value: float, new_value: float) -> None:
        """The wheel, the scrollbar and a drag past the edge all arrive here."""
        distance = int(new_value) - int(old_value)
        if abs(distance) <= 2 * self.viewport.height:
            if distance and self.size == self._drawn_size:
                self.scroll_rows(distance)
        elif new_value >= self.max_scroll_y:
            self.action_scroll_end()
        else:
            self.viewport.hold(self.viewport.place_at(int(new_value)))
            self.draw()

    def action_scroll_up(self) -> None:
        self.scroll_rows(-1)

    def action_scroll_down(self) -> None:
        self.scroll_rows(1)

    def action_page_up(self) -> None:
        self.scroll_rows(-max(self.viewport.height - 2, 1))

    def action_page_down(self) -> None:
        self.scroll_rows(max(self.viewport.height - 2, 1))

    def action_scroll_home(self) -> None:
        self.viewport.hold(START)
        self.draw()

    def action_scroll_end(self) -> None:
        self.viewport.follow()
        self.draw()

    # Selecting

    def _selected(self, selection: Selection, place: Place, row: Row) -> tuple[int, int] | None:
        """The selected characters of the row's body."""
        start, end = self._bounds(selection)
        y = _y(place)
        if not start.y <= y <= end.y:
            return None
        first = max(start.x, 0) if y == start.y else 0
        return first, max(end.x, 0) if y == end.y else len(row.text)

    def _bounds(self, selection: Selection) -> tuple[Offset, Offset]:
        """A drag that leaves the pane stops at its edge, and does not take the whole history."""
        first, last = (self._frame[0][0], self._frame[-1][0]) if self._frame else (START, START)
        start, end = selection
        return (
            Offset(0, _y(first)) if start is None else start,
            Offset(0, _y(last) + 1) if end is None else end,
        )

    def get_selection(self, selection: Selection) -> tuple[str, str]:
        parts: list[str] = []
        start, end = (_place(bound.y) for bound in self._bounds(selection))
        for index in range(start.block, min(end.block + 1, len(self.viewport.blocks))):
            self.viewport.rows(index, however_slow=True)  # stand-ins have no text to copy
        for place, row in self.viewport.walk(start):
            if (span := self._selected(selection, place, row)) is None:
                break
            marker = row.joint[1:] if span[0] == 0 else ""
            parts.append((row.joint if parts else marker) + row.source(*span))
        return "".join(parts).strip("\n"), "\n"

    def selection_updated(self, selection: Selection | None) -> None:
        self.draw()

    def drop_selection(self) -> None:
        if self.is_attached and self.text_selection:
            self.screen.clear_selection()

    def clicked(self, place: Place) -> None:
        pass

    def on_click(self, event: events.Click) -> None:
        """Two clicks select a word and three a row, where Textual would select everything."""
        event.prevent_default()
        widget, offset = self.screen.get_widget_and_offset_at(*event.screen_offset)
        if widget is not self or offset is None:
            return
        place = _place(offset.y)
        if (row := dict(self._frame).get(place)) is None:
            return
        if event.chain == 1 and not self.text_selection:
            self.clicked(place)
        for word in re.finditer(r"\S+" if event.chain == 2 else ".+", row.text):
            if event.chain > 1 and word.start() <= offset.x < word.end():
                ends = (Offset(x, offset.y) for x in word.span())
                self.screen.selections = {self: Selection(*ends)}
                self.screen.post_message(events.TextSelected())
