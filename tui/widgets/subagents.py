"""A live pane for each subagent, kept until the next prompt."""

from typing import TYPE_CHECKING

from textual.binding import Binding
from textual.events import DescendantFocus
from textual.widget import Widget

from tui.runtime.protocol import events

if TYPE_CHECKING:
    from tui.widgets.subagent_pane import SubagentPane

PANE_WIDTH = 38  # the narrowest that still reads well
PANE_HEIGHT = 10
LEAST_HEIGHT = 4  # below this, the panes scroll


class SubagentPanes(Widget):
    # A share of the height and not a number of rows, so that an approval always has room.
    DEFAULT_CSS = """
    SubagentPanes {
        display: none;
        height: 2fr;
        margin-top: 1;
        layout: grid;
        grid-gutter: 0 1;
        overflow: hidden auto;
        scrollbar-size-vertical: 1;
    }
    SubagentPanes.-zoomed { height: 6fr; }
    """
    BINDINGS = [
        Binding("comma", "move(-1)", "Previous pane", show=False, id="subagents.previous"),
        Binding("full_stop", "move(1)", "Next pane", show=False, id="subagents.next"),
        Binding("z", "zoom", "Zoom the pane", show=False, id="subagents.zoom"),
    ]

    def __init__(self) -> None:
        super().__init__()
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
                from tui.widgets.subagent_pane import SubagentPane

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
        if self._panes:
            self.call_next(self._mount_early_panes)

    def _mount_early_panes(self) -> None:
        self.mount_all([pane for pane in self._panes.values() if pane.parent is None])
        self._arrange()

    def on_resize(self) -> None:
        self._arrange()

    def _clear(self) -> None:
        if self._panes:
            self._panes, self._current, self._zoomed = {}, 0, False
            self.remove_children()
            self._arrange()

    def _arrange(self) -> None:
        panes = list(self._panes.values())
        self.display = bool(panes)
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
