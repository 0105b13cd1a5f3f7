"""Gives the rows' style names their colours, from the app's theme."""

from collections.abc import Mapping, Sequence

from rich.segment import Segment
from rich.style import Style
from textual.color import Color
from textual.filter import LineFilter
from textual.strip import Strip

from tui.widgets.transcript.rows import Row, Span

ROLES = ("primary", "accent", "success", "warning", "error")


class Palette:
    def __init__(
        self, variables: Mapping[str, str], background: Color, filters: Sequence[LineFilter]
    ) -> None:
        self._background, self._filters = background, filters
        foreground = background + Color.parse(variables["foreground"])
        # The theme's `text-` shades are the ones that are legible on its background.
        ink = {role: Color.parse(variables[f"text-{role}"]) for role in ROLES}
        # A theme that uses the terminal's own colours gives nothing to blend with.
        blends = background.ansi is None

        def tint(color: Color, share: float) -> Style:
            return Style(bgcolor=background.blend(color, share).rich_color) if blends else Style()

        def faded(share: float) -> Style:
            color = background.blend(foreground, share).rich_color
            return Style(color=color) if blends else Style(dim=True)

        named = {role: Style(color=color.rich_color) for role, color in ink.items()}
        self._named = named | {
            "bold": Style(bold=True),
            "italic": Style(italic=True),
            "underline": Style(underline=True),
            "strike": Style(strike=True),
            "muted": faded(0.64),
            "faint": faded(0.3),
            "prompt": tint(Color.parse(variables["primary"]), 0.14),
            "code": tint(foreground, 0.06),
            "added": tint(Color.parse(variables["success"]), 0.16),
            "removed": tint(Color.parse(variables["error"]), 0.16),
            "added-word": tint(Color.parse(variables["success"]), 0.38) + Style(bold=True),
            "removed-word": tint(Color.parse(variables["error"]), 0.38) + Style(bold=True),
            "keyword": named["primary"],
            "name": named["accent"],
            "number": named["warning"],
            "string": named["success"],
            "comment": faded(0.58) + Style(italic=True),
            "match": tint(Color.parse(variables["warning"]), 0.25) + Style(underline=True),
            "current": named["warning"] + Style(reverse=True, bold=True),
            "selected": named["primary"] + Style(reverse=True),
        }
        self._base = Style(color=foreground.rich_color, bgcolor=background.rich_color)
        self._styles: dict[str, Style] = {}

    def style(self, names: str) -> Style:
        if (style := self._styles.get(names)) is None:
            known = (self._named[name] for name in names.split() if name in self._named)
            sample = [Segment(" ", Style.chain(self._base, *known))]
            for line_filter in self._filters:  # once for each style, not for each row
                sample = line_filter.apply(sample, self._background)
            style = self._styles[names] = sample[0].style or Style()
        return style

    def paint(self, margin: Span, row: Row, width: int, outer_width: int) -> Strip:
        """The row is filled to `width`, and blank from there to `outer_width`."""
        style = self.style
        segments = [Segment(text, style(names)) for text, names in (margin, *row.lead)]
        segments += [Segment(text, style(f"{row.fill} {names}")) for text, names in row.body]
        segments = Segment.adjust_line_length(segments, width, style(row.fill))
        segments.append(Segment(" " * (outer_width - width), style("")))
        return Strip(Segment.simplify(segments), outer_width)
