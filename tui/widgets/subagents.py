"""A live pane for each subagent, kept until the next prompt."""

from pathlib import Path

from textual.app import ComposeResult
from textual.binding import Binding
from textual.containers import Vertical
from textual.content import Content
from textual.events import DescendantFocus, Resize
from textual.widget import Widget
from textual.widgets import Static

from tui.runtime import events
from tui.runtime.agents import MAIN
from tui.runtime.text import one_line
from tui.widgets.transcript import Transcript

PANE_WIDTH = 38  # the narrowest that still reads well
PANE_HEIGHT = 10
LEAST_HEIGHT = 4  # below this, the panes scroll
ROOMY_HEIGHT = 7  # below this, each list of tools gets one row

_STATES = {
    "running": ("●", "$text-primary"),
    "done": ("✓", "$text-success"),
    "failed": ("✗", "$text-error"),
    "interrupted": ("■", "$text-warning"),
}


class SubagentPane(Vertical):
    def __init__(self, started: events.SubagentStarted) -> None:
        super().__init__()
        self._started = started
        self.transcript = Transcript(started.agent)
        self.show_state("running")

    def compose(self) -> ComposeResult:
        yield _tools("Tools: ", self._started.tools, "$text-muted")
        if self._started.withheld:
            yield _tools("Not given: ", self._started.withheld, "$text-warning")
        yield self.transcript

    def show_state(self, state: str) -> None:
        glyph, colour = _STATES[state]
        role = self._started.role if self._started.role not in ("", MAIN) else "subagent"
        self.border_title = Content.assemble(
            (f" {glyph} {state} ", colour),
            (one_line(role, 30), "bold"),
            f": {one_line(self._started.task)} ",
        )

    def on_resize(self) -> None:
        self.set_class(self.outer_size.height >= ROOMY_HEIGHT, "-roomy")

    def on_click(self) -> None:
        if not self.screen.selections:
            self.transcript.focus()


def _tools(label: str, names: tuple[str, ...], colour: str) -> Static:
    listed = ", ".join(one_line(name, 80) for name in names) or "none"
    return Static(Content.assemble((label, f"bold {colour}"), (listed, colour)))


class SubagentPanes(Widget):
    DEFAULT_CSS = Path(__file__).with_suffix(".tcss").read_text(encoding="utf-8")
    BINDINGS = [
        Binding("comma", "move(-1)", "Previous pane", show=False, id="subagents.previous"),
        Binding("full_stop", "move(1)", "Next pane", show=False, id="subagents.next"),
        Binding("z", "zoom", "Zoom the pane", show=False, id="subagents.zoom"),
    ]

    def __init__(self, *, id: str | None = None, classes: str | None = None) -> None:  # noqa: A002
        super().__init__(id=id, classes=classes)
        self._panes: dict[str, SubagentPane] = {}
        self._current = 0
        self._zoomed = False

    def apply(self, event: events.Event) -> None:
        match event:
            case events.SessionOpened(past=past):
                self._clear()
                turn = (i for i in reversed(range(len(past))) if _begins_turn(past[i]))
                for earlier in past[next(turn, 0) :]:
                    self.apply(earlier)
            case events.SubagentStarted() if event.agent not in self._panes:
                pane = self._panes[event.agent] = SubagentPane(event)
                if self.is_mounted:
                    self.mount(pane)
                    self._arrange()
            case events.SubagentFinished() if event.agent in self._panes:
                self._panes[event.agent].show_state(event.outcome)
            case _ if isinstance(event, events.Rewound) or _begins_turn(event):
                self._clear()
        if isinstance(event, events.QuestionAsked | events.QuestionClosed):
            for pane in self._panes.values():
                pane.transcript.apply(event)
        elif addressed := self._panes.get(events.agent_of(event)):
            addressed.transcript.apply(event)

    def action_move(self, direction: int) -> None:
        if panes := list(self._panes.values()):
            self._current = (self._current + direction) % len(panes)
            self._arrange()
            panes[self._current].transcript.focus(scroll_visible=False)
            panes[self._current].scroll_visible(animate=False)

    def action_zoom(self) -> None:
        self._zoomed = not self._zoomed
        self._arrange()

    def on_descendant_focus(self, event: DescendantFocus) -> None:
        for index, pane in enumerate(self._panes.values()):
            if pane.transcript is event.widget:
                self._current = index

    def on_descendant_blur(self) -> None:
        if self._zoomed and not self.has_focus_within:
            self.action_zoom()

    def on_mount(self) -> None:
        self.call_next(self._mount_early_panes)

    def _mount_early_panes(self) -> None:
        self.mount_all([pane for pane in self._panes.values() if pane.parent is None])
        self._arrange()

    def on_resize(self, _: Resize) -> None:
        self._arrange()

    def _clear(self) -> None:
        if self._panes:
            self._panes, self._current, self._zoomed = {}, 0, False
            self.remove_children()
            self._arrange()

    def _arrange(self) -> None:
        panes = list(self._panes.values())
        self.set_class(bool(panes), "-shown")
        self.set_class(self._zoomed, "-zoomed")
        shown = [panes[self._current]] if self._zoomed else panes
        if not shown:
            return
        columns = max(
            min(len(shown), (self.outer_size.width or self.app.size.width) // PANE_WIDTH), 1
        )
        rows = -(-len(shown) // columns)
        columns = -(-len(shown) // rows)
        self.styles.grid_size_columns = columns
        cramped = self.outer_size.height < LEAST_HEIGHT * rows
        self.styles.grid_rows = str(LEAST_HEIGHT) if cramped else "1fr"
        self.styles.max_height = None if self._zoomed else PANE_HEIGHT * rows
        for pane in panes:
            pane.display = pane in shown
            # The last pane takes what is left of its row.
            pane.styles.column_span = 1 + (-len(shown) % columns if pane is shown[-1] else 0)


def _begins_turn(event: events.Event) -> bool:
    return isinstance(event, events.PromptSubmitted) and not event.steering
