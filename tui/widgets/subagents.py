"""The subagents of the present turn: a live pane for those that run, and a row for each other.

There are only a few pane widgets, and they take turns to show the subagents. The cost of a subagent
is therefore the same however many there are.
"""

from dataclasses import dataclass
from itertools import islice

from textual import events as ui
from textual.binding import Binding
from textual.containers import Horizontal, Vertical
from textual.content import Content
from textual.widget import Widget

from tui.runtime.protocol import events
from tui.runtime.protocol.agents import MAIN
from tui.runtime.util.naming import counted
from tui.runtime.util.text import one_line
from tui.widgets.strip import MUTED, Rows, clicked_row, wrapped
from tui.widgets.transcript import Transcript
from tui.widgets.transcript.conversation import BlockList

MAX_PANES = 4
PANE_WIDTH = 38  # the narrowest that still reads well
PANE_HEIGHT = 10
MIN_PANE_HEIGHT = 4
ROOMY_HEIGHT = 7  # In a shorter pane, each list of tools gets one row.
MAX_FOLDED_ROWS = 3

_STATES = {
    "running": ("●", "$text-primary"),
    "done": ("✓", "$text-success"),
    "failed": ("✗", "$text-error"),
    "interrupted": ("■", "$text-warning"),
}


@dataclass(eq=False)
class _Subagent:
    started: events.SubagentStarted
    conversation: BlockList
    state: str = "running"

    @property
    def title(self) -> Content:
        (glyph, colour), role = _STATES[self.state], self.started.role
        return Content.assemble(
            (f"{glyph} {self.state} ", colour),
            (one_line(role if role not in ("", MAIN) else "subagent", 30), "bold"),
            f": {one_line(self.started.task)}",
        )


def _names(tools: tuple[str, ...]) -> str:
    return ", ".join(one_line(name, 80) for name in tools) or "none"


def _folded(title: Content, withheld: tuple[str, ...], width: int, kept: int = 0) -> Content:
    """The title is cut first, down to `kept` cells, so that the withheld tools are still named."""
    note = Content.styled(f" · Not given: {_names(withheld)}" if withheld else "", MUTED)
    return title.truncate(max(width - note.cell_length, width // 3, kept), ellipsis=True) + note


class _ToolLists(Rows):
    DEFAULT_CSS = "_ToolLists { padding: 0 1; }"
    started: events.SubagentStarted | None = None
    rows_each = 1

    def draw(self, width: int) -> list[Content]:
        if not self.started:
            return []
        lists = [(f"Tools: {_names(self.started.tools)}", MUTED)]
        if self.started.withheld:
            lists.append((f"Not given: {_names(self.started.withheld)}", "$text-secondary"))
        rows = []
        for text, style in lists:
            whole = wrapped(text, width, style)
            rows += whole if len(whole) <= self.rows_each else [Content.styled(text, style)]
        return rows


class _Pane(Vertical):
    DEFAULT_CSS = """
    _Pane { display: none; border-top: solid $foreground 25%; border-title-color: $foreground; }
    _Pane:focus-within { border-top: heavy $primary; }
    """

    def __init__(self) -> None:
        self.subagent: _Subagent | None = None
        self.transcript = Transcript("")
        self._tools = _ToolLists()
        super().__init__(self._tools, self.transcript)

    def show(self, subagent: _Subagent | None, height: int) -> None:
        self.subagent = subagent
        _display(self, subagent is not None)
        if subagent:
            self.border_title = subagent.title.pad(1, 1)
            self._tools.started = subagent.started
            self._tools.rows_each = height // 3 if height >= ROOMY_HEIGHT else 1
            self._tools.redraw()
            self.transcript.show(subagent.conversation)

    def on_click(self) -> None:
        if not self.screen.selections:
            self.transcript.focus()


class _Folded(Rows, can_focus=True):
    DEFAULT_CSS = "_Folded { padding: 0 2; }"
    FOCUS_ON_CLICK = False
    subagents: list[_Subagent] = []
    allowed = 0

    def draw(self, width: int) -> list[Content]:
        if not self.allowed:
            return []
        named = self.allowed if len(self.subagents) <= self.allowed else self.allowed - 1
        rows = [_folded(s.title, s.started.withheld, width) for s in self.subagents[:named]]
        if rest := self.subagents[named:]:
            states = [subagent.state for subagent in rest]
            tally = ", ".join(f"{states.count(s):,} {s}" for s in _STATES if s in states)
            title = Content(f"… {counted(len(rest), 'more subagent')}: {tally}")
            lists = dict.fromkeys(subagent.started.withheld for subagent in rest)
            withheld = dict.fromkeys(name for names in lists for name in names)
            rows.append(_folded(title, tuple(withheld), width, width * 2 // 3))
        return rows


def _display(widget: Widget, shown: bool) -> None:
    if widget.display != shown:  # Setting it lays out the screen, even to the same value.
        widget.display = shown


class SubagentPanes(Widget):
    DEFAULT_CSS = """
    SubagentPanes { display: none; height: auto; }
    SubagentPanes > Horizontal { height: 0; }
    """
    BINDINGS = [
        Binding("comma", "move(-1)", "Previous pane", show=False, id="subagents.previous"),
        Binding("full_stop", "move(1)", "Next pane", show=False, id="subagents.next"),
        Binding("z", "zoom", "Zoom the pane", show=False, id="subagents.zoom"),
    ]

    def __init__(self) -> None:
        super().__init__()
        self._subagents: dict[str, _Subagent] = {}
        self._active: dict[str, _Subagent] = {}
        self._asking: _Subagent | None = None
        self._reading: _Subagent | None = None  # It has the focus, so it stays open when it ends.
        self._panes: list[_Pane] = []
        self._row, self._folded = Horizontal(), _Folded()
        self._allowed = PANE_HEIGHT
        self._zoomed = self._arrange_queued = False

    def on_mount(self) -> None:
        self._arrange_soon()

    def apply(self, event: events.Event) -> None:
        addressed = self._subagents.get(events.agent_of(event))
        match event:
            case events.SessionOpened(past=past):
                self._clear()
                turn = (i for i in reversed(range(len(past))) if _begins_turn(past[i]))
                for earlier in past[next(turn, 0) :]:
                    self.apply(earlier)
            case events.SubagentStarted() if not addressed:
                addressed = _Subagent(event, BlockList(event.agent))
                self._subagents[event.agent] = self._active[event.agent] = addressed
                self._arrange_soon()
            case events.SubagentFinished() if addressed:
                addressed.state = event.outcome
                self._active.pop(event.agent, None)
                self._arrange_soon()
            case events.QuestionAsked():
                addressed = self._asking = self._subagents.get(event.question.agent)
            case events.QuestionClosed():
                addressed, self._asking = self._asking, None
            case _ if isinstance(event, events.Rewound) or _begins_turn(event):
                self._clear()
        if addressed:
            pane = self._pane_of(addressed)
            (pane.transcript if pane else addressed.conversation).apply(event)

    def _pane_of(self, subagent: _Subagent | None) -> _Pane | None:
        return next((pane for pane in self._panes if subagent and pane.subagent is subagent), None)

    def _clear(self) -> None:
        if self._subagents:
            self._subagents, self._active, self._reading, self._zoomed = {}, {}, None, False
            self._arrange_soon()

    # Layout

    @property
    def rows_wanted(self) -> int:
        if self._active or self._reading:
            return PANE_HEIGHT + (len(self._subagents) > 1)
        return min(len(self._subagents), MAX_FOLDED_ROWS)

    def allow(self, rows: int) -> None:
        if rows != self._allowed:
            self._allowed = rows
            self._arrange_soon()

    def _arrange_soon(self) -> None:
        """Many subagents start and end together, and are arranged once."""
        if not self._arrange_queued:
            self._arrange_queued = self.call_later(self._arrange)

    async def _arrange(self, *, focus: bool = False) -> None:
        if self._subagents and not self._panes:
            self._panes = [_Pane() for _ in range(MAX_PANES)]
            await self.mount(self._row, self._folded)
            await self._row.mount_all(self._panes)
        self._arrange_queued = False
        _display(self, bool(self._subagents))
        if not self._panes:
            return
        (width, height), focus = self.app.size, focus or self.has_focus_within
        rows = self._allowed
        columns = 1 if self._zoomed else min(max(width // PANE_WIDTH, 1), MAX_PANES)
        shown = list(islice(self._active.values(), columns if rows >= MIN_PANE_HEIGHT else 0))
        if self._reading:  # The user has asked for this one, so it may take more room.
            rows = max(height * 2 // 3 - 4 if self._zoomed else min(PANE_HEIGHT, height // 2), rows)
            if self._reading not in shown:
                shown = [self._reading, *shown][:columns]
        folded = [] if self._zoomed else [s for s in self._subagents.values() if s not in shown]
        self._folded.subagents, self._folded.can_focus = folded, not shown
        self._folded.allowed = min(len(folded), int(rows > MIN_PANE_HEIGHT) if shown else rows)
        self._folded.redraw()
        rows -= self._folded.allowed
        self._row.styles.height = rows if shown else 0
        for index, pane in enumerate(self._panes):
            pane.show(shown[index] if index < len(shown) else None, rows)
        if focus and (reading := self._pane_of(self._reading)):
            self.screen.set_focus(reading.transcript, scroll_visible=False)

    def on_resize(self) -> None:
        self._arrange_soon()

    # Keys and the mouse

    async def _read(self, subagent: _Subagent) -> None:
        self._reading = subagent
        await self._arrange(focus=True)

    async def action_move(self, direction: int) -> None:
        if subagents := list(self._subagents.values()):
            at = subagents.index(self._reading) if self._reading else 0
            await self._read(subagents[(at + direction) % len(subagents)])

    async def action_zoom(self) -> None:
        self._zoomed = not self._zoomed
        await self._arrange()

    async def on_descendant_focus(self) -> None:
        focused = self.screen.focused
        if focused is self._folded and self._folded.subagents:
            await self._read(self._folded.subagents[0])
        for pane in self._panes:
            if focused is pane.transcript and pane.subagent not in (None, self._reading):
                self._reading = pane.subagent
                self._arrange_soon()

    def on_descendant_blur(self) -> None:
        # With no widget focused, the terminal itself has lost the focus, and the user will return.
        if self._reading and self.screen.focused and not self.has_focus_within:
            self._reading, self._zoomed = None, False
            self._arrange_soon()

    async def on_click(self, event: ui.Click) -> None:
        if (row := clicked_row(self._folded, event)) is not None:
            await self._read(self._folded.subagents[row])


def _begins_turn(event: events.Event) -> bool:
    return isinstance(event, events.PromptSubmitted) and not event.steering
