"""Gets a small change to the terminal sooner, and with less work, than Textual does."""

from collections.abc import Iterator

from textual._compositor import Compositor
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


class FrugalCompositor(Compositor):
    """Textual's own renders all of every widget, and all that lies behind, for any change."""

    def _get_renders(
        self, crop: Region | None = None
    ) -> Iterator[tuple[Region, Region, list[Strip]]]:
        crop = crop or self.size.region
        rows = Region(0, crop.y, self.size.width, crop.height)
        for widget, (region, clip) in list(self.visible_widgets.items()):  # front to back
            shown = region.intersection(clip).intersection(rows)
            if shown and shown.overlaps(crop):
                yield region, shown, widget.render_lines(shown.translate(-region.offset))
                if shown.contains_region(crop):
                    return
