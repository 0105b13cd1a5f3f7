"""The box that shows a question. It fits itself to the terminal, down to ten rows."""

from collections.abc import Callable

from textual import events
from textual.app import ComposeResult
from textual.content import Content
from textual.widget import Widget

from tui.terminal.early_input import SHORT_SCREEN
from tui.widgets.approval.choices import Choices
from tui.widgets.approval.preview import Preview, spell_padding
from tui.widgets.keys import Keys
from tui.widgets.strip import MUTED, Rows, clicked_row, wrapped
from tui.widgets.strips.hints import Hint, hint_row

_MIN_PREVIEW_ROWS = 3  # with the row that says how much is hidden
_ROWS_FOR_THE_REST = 7  # the composer, the status bar and the end of the conversation


class _Lines(Rows):
    _shown: list[Content] = []

    def show(self, rows: list[Content]) -> None:
        self._shown = rows
        self.redraw()

    def draw(self, width: int) -> list[Content]:
        return self._shown


class ApprovalBox(Widget):
    DEFAULT_CSS = """
    ApprovalBox {
        height: auto;
        padding: 0 1;
        background: $background;
        border: round $border-blurred;
        border-title-style: bold;
        border-title-color: $foreground;
        border-subtitle-color: $foreground;
        border-subtitle-align: left;
    }
    ApprovalBox.-armed { border: round $warning; border-title-color: $text-warning; }
    ApprovalBox.-docked { dock: bottom; }
    """

    def __init__(
        self, choices: Choices, keys: Keys, escape: str, clicked: Callable[[int], None], tab: str
    ) -> None:
        """`escape` says what Esc does, and `clicked` gets the number of a row of `choices`.

        `tab` names the session that asks. It is empty when there is only one.
        """
        super().__init__()
        self._choices, self._keys, self._escape, self._clicked = choices, keys, escape, clicked
        self.preview = Preview(choices.question, self._say_what_is_hidden, self.fit)
        self._title, self._more, self._note, self._answers = (_Lines() for _ in range(4))
        self._whose = f"{tab} · " if tab else ""
        self._gap = 0  # rows above the answers
        self.overflows = False

    def compose(self) -> ComposeResult:
        yield from (self._title, self.preview, self._more, self._note, self._answers)

    def on_mount(self) -> None:
        self.fit()

    def on_resize(self) -> None:
        self.fit()

    def fit(self) -> None:
        """The answers get rows first, then the preview. Title and note are pinned if they fit."""
        if not self._answers.is_attached:
            return
        question, (width, height) = self._choices.question, self.app.size
        width = max(self.size.width or width - 4, 10)
        room = height - 2 - (1 if height < SHORT_SCREEN else _ROWS_FOR_THE_REST)
        title, note = spell_padding(question.title), spell_padding(question.note)
        if "\n" not in title and Content(self._whose + title).cell_length <= width - 2:
            self.border_title, title = Content(self._whose + title), ""
        else:
            self.border_title = Content(f"{self._whose}Question")
        titles = wrapped(title, width, "bold") if title else []
        notes = wrapped(note, width, MUTED) if note else []
        # An estimate, so that a long preview is laid out once and not for each arrangement.
        lines = question.preview.count("\n") + -(-len(question.preview) // width)
        pinned = len(titles) + len(notes)

        answers = self._choices.rows(width, max(room - min(lines + pinned, _MIN_PREVIEW_ROWS), 2))
        room -= len(answers)
        if pinned + min(lines, 2 * _MIN_PREVIEW_ROWS) > room:
            self.preview.enclose(title, note)
            titles, notes = [], []
        else:
            self.preview.enclose("", "")
            room -= pinned
        wanted = self.preview.height_at(width)
        self._gap = int(
            bool(wanted or titles or notes) and room > min(wanted, 3 * _MIN_PREVIEW_ROWS)
        )
        room -= self._gap

        self.overflows = wanted > room
        self.preview.display = wanted > 0
        self.preview.styles.height = max(room - 1, 1) if self.overflows else wanted
        self._title.show(titles)
        self._note.show(notes)
        self._answers.show([Content()] * self._gap + answers)
        self.set_class(self._choices.armed, "-armed")
        self.border_subtitle = hint_row(self._hints(), width - 2)
        self._say_what_is_hidden()

    def _hints(self) -> list[Hint]:
        send, escape = self._keys.label("send"), self._keys.label("interrupt")
        if self._choices.opened and self._choices.form:
            return [(send, "next"), (escape, "back"), ("Space", "tick"), ("↑↓", "move")]
        if self._choices.opened:
            return [(send, "send"), (escape, "back")]
        if not self._choices.armed:
            return [("Pause", "typing to answer"), (escape, self._escape)]
        return [(escape, self._escape), (f"↑↓ {send}", "or a key to answer")]

    def _say_what_is_hidden(self) -> None:
        if not self.overflows:
            return self._more.show([])
        above, below = self.preview.hidden_rows if self.preview.size else (0, 0)
        down, up = self._keys.label("page_down"), self._keys.label("page_up")
        parts = [(f"↓ {below:,} more below · {down}  ", "bold $text-warning")] if below else []
        if above:
            parts.append((f"↑ {above:,} above · {up}", MUTED if below else "$text-warning"))
        return self._more.show([Content.assemble(*parts)])

    def on_click(self, event: events.Click) -> None:
        # The second half of a double click would land on whatever the first had brought up.
        if event.chain == 1 and (row := clicked_row(self._answers, event)) is not None:
            self._clicked(row - self._gap)
