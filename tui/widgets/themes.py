"""koda's two themes. Textual's own can be chosen as well."""

import os
import re
from contextlib import suppress
from typing import Any

from rich.segment import Segment
from rich.style import Style
from textual.app import App
from textual.color import Color
from textual.filter import LineFilter
from textual.theme import Theme

from tui.runtime.util.dirs import config_dir
from tui.terminal.textual_internals import set_colour_filter

_PEEK_CHARS = 1 << 16


def _theme(name: str, *, dark: bool, muted: str, line: str, **colours: str) -> Theme:
    primary, background = colours["primary"], colours["background"]
    variables = {
        "text": colours["foreground"],
        "text-muted": muted,
        "border": primary,
        "border-blurred": line,
        "scrollbar": line,
        "scrollbar-hover": muted,
        "scrollbar-active": primary,
        "scrollbar-background": background,
        "scrollbar-background-hover": background,
        "scrollbar-background-active": background,
        "block-cursor-background": primary,
        "block-cursor-foreground": background,
        "block-cursor-text-style": "none",
        "input-selection-background": f"{primary} 35%",
    }
    # The colours are chosen to be read as they are; Textual would wash them out.
    for role in ("primary", "secondary", "accent", "success", "warning", "error"):
        variables[f"text-{role}"] = colours[role]
    return Theme(name, dark=dark, variables=variables, **colours)  # type: ignore[arg-type]


DARK = _theme(
    "koda-dark",
    dark=True,
    background="#14171c",
    surface="#1c2027",
    panel="#262c35",
    foreground="#d9dee6",
    muted="#8b94a3",
    line="#3b4350",
    primary="#6cb2f5",
    secondary="#5ccfc0",
    accent="#c49bf2",
    success="#84cf8b",
    warning="#e9b963",
    error="#f2807c",
)
LIGHT = _theme(
    "koda-light",
    dark=False,
    background="#fcfbf9",
    surface="#f1f0ec",
    panel="#e5e4df",
    foreground="#23282f",
    muted="#636b77",
    line="#c3c6cb",
    primary="#1763b8",
    secondary="#0b756b",
    accent="#7a41c2",
    success="#24742f",
    warning="#935d00",
    error="#bf2f2b",
)


def theme_name(chosen: str | None) -> str:
    """If none is chosen, follow the background colour that the terminal reports."""
    if not chosen:
        chosen = "light" if os.environ.get("COLORFGBG", "").endswith((";7", ";15")) else "dark"
    return {"dark": DARK.name, "light": LIGHT.name}.get(chosen, chosen)


def _saved_theme() -> str:
    """Read only the theme, since the first frame comes before the configuration is loaded."""
    path, text = config_dir() / "koda.toml", ""
    with suppress(OSError, ValueError):
        if path.is_file():
            with path.open(encoding="utf-8-sig") as file:
                text = file.read(_PEEK_CHARS)
    chosen = re.search(r"""^theme *= *["'](.*?)["']""", text, re.MULTILINE)
    return theme_name(chosen[1].strip().lower() if chosen else None)


class _NoColour(LineFilter):
    """Textual answers NO_COLOR with greys. This sends no colour, and marks with reverse video."""

    def __init__(self, app: App[Any]) -> None:
        super().__init__()
        self._app = app

    def apply(self, segments: list[Segment], background: Color) -> list[Segment]:
        page = 0.1 if self._app.current_theme.dark else 0.97

        def plain(style: Style) -> Style:
            fill = Color.from_rich_color(style.bgcolor).brightness if style.bgcolor else page
            return style.without_color + (Style(reverse=True) if abs(fill - page) > 0.13 else None)

        return [Segment(text, style and plain(style)) for text, style, _ in segments]


def install(app: App[Any]) -> None:
    app.register_theme(DARK)
    app.register_theme(LIGHT)
    saved = _saved_theme()
    # Setting the theme in the usual way would parse every stylesheet twice before the first frame.
    app.set_reactive(App.theme, saved if saved in app.available_themes else theme_name(None))
    app.stylesheet.set_variables(app.get_css_variables())
    app.no_color = bool(os.environ.get("NO_COLOR"))
    set_colour_filter(app, _NoColour(app) if app.no_color else None)
