"""Gets a small change to the terminal sooner, and with less work, than Textual does."""

from collections.abc import Callable
from typing import Any

from textual._compositor import Compositor
from textual.content import Content
from textual.geometry import Region
from textual.strip import Strip
from textual.widget import Widget


def paint_now(widget: Widget) -> None:
    """Ahead of Textual's frame timer, which would hold a change for up to 16 ms."""
    if widget.is_attached and widget._repaint_required and not widget._layout_required:
        screen = widget.screen
        if screen.is_active and not screen._layout_required:
            widget._repaint_required = False
            screen._dirty_widgets.add(widget)
            screen._on_timer_update()


def strip_of(row: Content, widget: Widget, width: int) -> Strip:
    """One row as the widget shows it. Textual's way wraps, aligns and marks it for selecting."""
    fitted = row.truncate(width, ellipsis=True)
    return Strip(fitted.render_segments(widget.visual_style), fitted.cell_length)


class FrugalCompositor(Compositor):
    """Textual's own renders all of every widget, and all that lies behind, for any change."""

    def _render_chops(self, crop: Region, is_rendered_line: Callable[[int], bool]) -> Any:
        """For each row of the screen, the strip that starts at each edge of a widget."""
        chops = [dict[int, Strip | None].fromkeys(edges[:-1]) for edges in self.cuts]
        wanted = list(filter(is_rendered_line, crop.line_range))
        for widget, (region, clip) in list(self.visible_widgets.items()):  # front to back
            left, top, right, bottom = region.intersection(clip).corners
            start, end = max(left, crop.x), min(right, crop.right)
            bare = [
                y
                for y in wanted
                if top <= y < bottom
                and any(
                    strip is None and x < end and after > start
                    for (x, strip), after in zip(chops[y].items(), self.cuts[y][1:], strict=True)
                )
            ]
            if not bare or start >= end:
                continue
            shown = Region.from_corners(left, bare[0], right, bare[-1] + 1)
            strips = widget.render_lines(shown.translate(-region.offset))
            for y, strip in zip(shown.line_range, strips, strict=False):
                edges = [x for x in self.cuts[y] if left <= x <= right]
                parts = strip.divide([x - left for x in edges[1:]])
                for x, part in zip(edges[:-1], parts, strict=False):
                    if chops[y][x] is None:
                        chops[y][x] = part
        return chops
