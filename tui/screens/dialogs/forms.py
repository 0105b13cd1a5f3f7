"""The small dialogs that a view opens over itself: a choice, and a form."""

from collections.abc import Awaitable, Callable, Sequence
from typing import TypeVar

from textual import events
from textual.app import ComposeResult
from textual.binding import Binding
from textual.content import Content
from textual.widgets import Static

from tui.runtime.protocol.messages import Json
from tui.runtime.protocol.questions import Choice
from tui.runtime.util.errors import KodaError, explain
from tui.runtime.util.text import one_line
from tui.screens.dialogs.dialog import MOVES, Dialog
from tui.screens.dialogs.table import paragraph
from tui.terminal.early_input import SHORT_SCREEN
from tui.widgets.approval.form import Form
from tui.widgets.keys import Keys, character_of
from tui.widgets.listing import Listing
from tui.widgets.strip import MUTED, Rows, clicked_row

T = TypeVar("T")
MAX_ABOUT_CHARS = 600


class Choose(Dialog[str]):
    """Dismisses with the key of a choice. Enter takes the first, so put the safest there."""

    DEFAULT_CSS = "Choose Static { padding: 0 1; margin-bottom: 1; }"
    CLOSES_ON_A_CLICK_OUTSIDE = True
    BINDINGS = [*MOVES, Binding("enter", "choose", show=False)]

    def __init__(self, title: str, about: str, choices: Sequence[Choice]) -> None:
        super().__init__(title, [("↑↓", "move"), ("Enter", "choose")], small=True)
        self._about, self._choices = about, choices
        rows = [Content.assemble((c.key, "$text-primary"), "  ", c.label) for c in choices]
        self._list = Listing(rows.__getitem__)

    def body(self) -> ComposeResult:
        if self.app.size.height >= SHORT_SCREEN:
            yield Static(Content(one_line(self._about, MAX_ABOUT_CHARS)))
        yield self._list

    def on_mount(self) -> None:
        self._list.show(len(self._choices))

    def action_move(self, step: int) -> None:
        self._list.go_to((self._list.at + step) % len(self._choices))

    def action_choose(self) -> None:
        self.dismiss(self._choices[self._list.at].key)

    def on_key(self, event: events.Key) -> None:
        if any(choice.key == event.key for choice in self._choices):
            event.stop()
            self.dismiss(event.key)

    def on_listing_clicked(self, event: Listing.Clicked) -> None:
        if self.is_active and event.clicks == 1:  # further clicks belong to those that opened it
            self.dismiss(self._choices[event.index].key)


class _Fields(Rows):
    DEFAULT_CSS = "_Fields { padding: 0 1; }"

    def __init__(self, about: str, schema: Json) -> None:
        super().__init__()
        self.form, self._about = Form(schema), about
        self.remark = ("", "")  # its text and its style
        self.form_starts = 0  # at this row

    def draw(self, width: int) -> list[Content]:
        height = max(self.app.size.height * 4 // 5 - 2, 3)
        above, below = list[Content](), list[Content]()
        if self.app.size.height >= SHORT_SCREEN and self._about:
            above = [*paragraph(one_line(self._about, width * 2), width, MUTED), Content()]
        if self.remark[0]:
            below = paragraph(one_line(self.remark[0], width * 2), width, self.remark[1])
        self.form_starts = len(above)
        room = max(height - len(above) - len(below), 1)
        return [*above, *self.form.rows(width, room, active=True), *below]


class FormScreen(Dialog[T]):
    """Dismisses with what `accept` makes of the values. If that raises, the form stays filled."""

    def __init__(
        self,
        title: str,
        about: str,
        schema: Json,
        accept: Callable[[Json], Awaitable[T]],
        keys: Keys,
    ) -> None:
        self._fields = _Fields(about, schema)
        self._accept, self._keys = accept, keys
        ticks = [("Space", "tick")] if any(f.options for f in self._fields.form.fields) else []
        super().__init__(title, [("Enter", "next"), ("↑↓", "move"), *ticks], small=True)

    def body(self) -> ComposeResult:
        yield self._fields

    def on_key(self, event: events.Key) -> None:
        if event.key == "escape":
            return
        event.stop()
        self._edited(self._fields.form.key(self._keys.action(event.key), character_of(event)))

    def on_paste(self, event: events.Paste) -> None:
        event.stop()
        self._edited(None)
        try:
            self._fields.form.paste(event.text)
        except KodaError as refusal:
            self._remark(str(refusal), "$text-error")
        self._fields.redraw()

    def on_click(self, event: events.Click) -> None:
        row = clicked_row(self._fields, event)
        if row is not None and event.chain == 1:
            self._edited(self._fields.form.click(row - self._fields.form_starts))

    def _edited(self, values: Json | None) -> None:
        """A change calls off a check that is under way."""
        self.workers.cancel_node(self)
        self._remark("" if values is None else "Checking…", MUTED)
        if values is not None:
            self.run_worker(self._send(values))

    def on_resize(self) -> None:
        self._fields.redraw()

    async def _send(self, values: Json) -> None:
        try:
            result = await self._accept(values)
        except (KodaError, OSError) as error:
            self._remark(explain(error), "$text-error")
        else:
            if self.is_active:
                self.dismiss(result)

    def _remark(self, text: str, style: str) -> None:
        self._fields.remark = (text, style)
        self._fields.redraw()
