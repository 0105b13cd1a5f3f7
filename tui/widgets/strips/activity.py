"""What the turn is doing, what is left on its list, and what waits for it."""

import math
import time
from collections.abc import Sequence

from textual.content import Content
from textual.timer import Timer

from tui.runtime.protocol import events as ev
from tui.runtime.protocol.agents import MAIN
from tui.runtime.protocol.results import Todo
from tui.runtime.util.text import one_line
from tui.widgets.keys import Keys
from tui.widgets.strip import MUTED, FlexibleRows, Rows, window
from tui.widgets.strips.status import bar

TICK_S = 0.25
MAX_TODO_ROWS = 6
MAX_QUEUE_ROWS = 3
_SPINNER = "◐◓◑◒"
clock = time.monotonic


def elapsed(seconds: float) -> str:
    minutes, rest = divmod(int(seconds), 60)
    return f"{minutes}m {rest:02}s" if minutes else f"{rest}s"


class Activity(Rows):
    """Keeps its row when idle, so that a turn's start and end move nothing."""

    def __init__(self, keys: Keys) -> None:
        super().__init__()
        self._keys = keys
        self._interruptible = True
        self._timer: Timer | None = None
        self._began = self._retry_at = 0.0
        self._label = ""
        self._fraction: float | None = None
        self._calls: dict[str, str] = {}

    def apply(self, event: ev.Event) -> None:
        if ev.agent_of(event) != MAIN:
            return
        match event:
            case ev.StatusChanged(busy=busy) if busy != bool(self._timer):
                self._set_busy(busy)
            case ev.TextStreamed():
                self._say("Writing")
            case ev.ReasoningStreamed():
                self._say("Thinking")
            case ev.Progressed():
                self._say(one_line(event.label), event.fraction)
            case ev.ReplyRetried():
                self._say(f"Retry {event.attempt}")
                self._retry_at = clock() + event.wait_s
            case ev.CallOpened():
                self._calls[event.call_id] = event.tool
            case ev.CallStarted() if event.call_id in self._calls:
                self._say(f"Running {one_line(self._calls[event.call_id])}")
            case ev.CallFinished() | ev.CallRefused():
                self._calls.pop(event.call_id, None)
                if not self._calls:
                    self._say("Working")
            case ev.ReplyFinished():
                self._say("Working")

    def offer_interrupt(self, offered: bool) -> None:
        """Esc is named here only while it would interrupt the turn."""
        if offered != self._interruptible:
            self._interruptible = offered
            self.redraw()

    def _say(self, label: str, fraction: float | None = None) -> None:
        """The next tick shows it, so a flood of events costs no drawing."""
        self._label, self._fraction, self._retry_at = label, fraction, 0

    def _set_busy(self, busy: bool) -> None:
        if self._timer:
            self._timer.stop()
        self._timer = self.set_interval(TICK_S, self.redraw) if busy else None
        self._began = clock()
        self._calls.clear()
        self._say("Working")
        self.redraw()

    def draw(self, width: int) -> list[Content]:
        if not self._timer:
            return [Content()]
        seconds, wait = clock() - self._began, self._retry_at - clock()
        colour = "$text-warning" if self._retry_at else "$text-primary"
        tail = Content.styled(f" in {math.ceil(wait)}s" if wait > 0 else "", colour)
        if self._fraction is not None:
            gauge = bar(self._fraction, max(4, min(20, width // 5)), colour)
            tail = Content.assemble(" ", gauge, f" {self._fraction:.0%}")
        label = Content.styled(f"{_SPINNER[int(seconds / TICK_S) % 4]} {self._label}", colour)
        interrupt = f" · {self._keys.label('interrupt')} to interrupt"
        for extra in (f" · {elapsed(seconds)}", interrupt * self._interruptible):
            if min(label.cell_length, width // 2) + tail.cell_length + len(extra) <= width:
                tail += Content.styled(extra, MUTED)
        return [label.truncate(width - tail.cell_length, ellipsis=True) + tail]


class Todos(FlexibleRows):
    _LOOKS = {
        "done": ("✓", "$text-success", MUTED),
        "doing": ("▸", "$text-primary", "bold"),
        "open": ("○", MUTED, ""),
    }

    def __init__(self) -> None:
        super().__init__()
        self._todos: Sequence[Todo] = ()
        self._before_turn: dict[int, Sequence[Todo]] = {}

    def apply(self, event: ev.Event) -> None:
        match event:
            case ev.TodosChanged():
                self._todos = event.todos
            case ev.SessionOpened():
                self._todos, self._before_turn = (), {}
                for past in event.past:
                    self.apply(past)
            case ev.PromptSubmitted():
                self._before_turn.setdefault(event.turn, self._todos)
            case ev.Rewound():
                self._todos = self._before_turn.get(event.turn, ())

    @property
    def rows_wanted(self) -> int:
        """A list that is done is not shown."""
        done = all(todo.status == "done" for todo in self._todos)
        return 0 if done else 1 + min(len(self._todos), MAX_TODO_ROWS)

    def draw(self, width: int) -> list[Content]:
        if not self.rows_wanted:
            return []
        states = [todo.status for todo in self._todos]
        now = states.index("doing" if "doing" in states else "open")
        summary = f" · {states.count('done')} of {len(states)} done"
        if self.allowed == 1:
            summary += f" · {one_line(self._todos[now].text)}"
        rows = [Content.assemble(("≡ ", MUTED), ("To do", "bold"), (summary, MUTED))]
        for index in window(len(states), self.allowed - 1, now):
            mark, colour, style = self._LOOKS[states[index]]
            rows.append(
                Content.assemble((f"  {mark} ", colour), (one_line(self._todos[index].text), style))
            )
        return rows


class Queue(FlexibleRows):
    def __init__(self) -> None:
        super().__init__()
        self._prompts: Sequence[str] = ()

    def show(self, prompts: Sequence[str]) -> None:
        self._prompts = prompts

    @property
    def rows_wanted(self) -> int:
        return min(len(self._prompts), MAX_QUEUE_ROWS)

    def draw(self, width: int) -> list[Content]:
        shown = self._prompts[-self.allowed :]
        earlier = len(self._prompts) - len(shown)
        return [
            Content.assemble(
                ("↳ queued ", "$text-secondary"),
                (f"{earlier} more, then " if earlier and not index else "", "$text-secondary"),
                (one_line(prompt), MUTED),
            )
            for index, prompt in enumerate(shown)
        ]
