"""Every use of a private name of Textual's, so that an upgrade has one file to check.

ruff's SLF001 and tests/terminal/test_textual_internals.py keep such names out of other modules.
That test also fails when Textual drops one of the names that are used here.
"""

import asyncio
from collections.abc import Callable
from typing import IO, Any, TypeVar

from textual._compositor import Compositor
from textual._keyboard_protocol import MODIFIER_FUNCTIONAL_KEYS
from textual._xterm_parser import XTermParser
from textual.app import App
from textual.dom import NoScreen
from textual.drivers.linux_driver import LinuxDriver
from textual.filter import LineFilter, Monochrome
from textual.geometry import Region
from textual.keys import _character_to_key
from textual.message_pump import MessagePump
from textual.screen import Screen
from textual.strip import Strip
from textual.widget import Widget
from textual.worker import Worker

from tui.runtime.util.errors import first_of

__all__ = ["MODIFIER_FUNCTIONAL_KEYS", "XTermParser"]

T = TypeVar("T")


class BaseApp(App[None], inherit_bindings=False):
    failure: BaseException | None = None  # the first error that ended the app

    @property
    def is_batching(self) -> bool:
        """Whether Textual is holding back screen updates."""
        return bool(self._batch_count)

    @property
    def is_exiting(self) -> bool:
        return self._exit or not self.is_running

    @property
    def has_messages_waiting(self) -> bool:
        return bool(self.message_queue_size or self._pending_message)

    def _handle_exception(self, error: Exception) -> None:
        """Textual's own handler prints a traceback with local variables, which may hold keys."""
        cause = first_of(getattr(error, "error", error))
        if self.is_exiting and isinstance(cause, NoScreen):
            return  # A worker can still run while the widgets that it uses are being removed.
        self.failure = self.failure or cause
        self._exception = self._exception or error
        self._exception_event.set()
        self.panic()


class BaseDriver(LinuxDriver):
    @property
    def app(self) -> App[Any]:
        return self._app

    def write_to(self, file: IO[str]) -> None:
        self._file = file  # type: ignore[assignment]

    def enable_mouse(self) -> None:
        self._enable_mouse_support()

    def exit_app(self) -> None:
        """Safe to call from the input thread."""
        self._loop.call_soon_threadsafe(self._app.exit)


class LeanScreen(Screen[T]):
    def __init__(self, name: str | None = None, id: str | None = None, classes: str | None = None):  # noqa: A002
        super().__init__(name, id, classes)
        self._compositor = FrugalCompositor()

    def _extend_compose(self, widgets: list[Widget]) -> None:
        """Leaves out Textual's tooltip and toasts, which koda never shows."""


def crash(app: App[Any], error: Exception) -> None:
    """End the app as an error in one of its message handlers would."""
    app._handle_exception(error)


def write_to_terminal(app: App[Any], sequence: str) -> None:
    if app._driver:
        app._driver.write(sequence)
        app._driver.flush()


def set_colour_filter(app: App[Any], line_filter: LineFilter | None) -> None:
    """Take up the current theme, and use `line_filter` in place of Textual's NO_COLOR filter."""
    app._refresh_truecolor_filter(app.ansi_theme)
    app._filters = [each for each in app._filters if not isinstance(each, Monochrome)]
    if line_filter:
        app._filters.append(line_filter)


def key_name(character: str) -> str:
    return _character_to_key(character)


def task_of(owner: MessagePump | Worker[Any]) -> asyncio.Task[Any] | None:
    return owner._task


def screen_lines(screen: Screen[Any]) -> list[str]:
    return [strip.text for strip in screen._compositor.render_strips()]


def refresh_scrollbars(widget: Widget) -> None:
    widget._refresh_scrollbars()


def paint_now(widget: Widget) -> None:
    """Paint a change without waiting up to 16 ms for Textual's frame timer."""
    if widget.is_attached and widget._repaint_required and not widget._layout_required:
        screen = widget.screen
        if screen.is_active and not screen._layout_required:
            widget._repaint_required = False
            screen._dirty_widgets.add(widget)
            screen._on_timer_update()


class FrugalCompositor(Compositor):
    """Renders only the changed rows. Textual's renders each widget whole, and those behind it."""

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
