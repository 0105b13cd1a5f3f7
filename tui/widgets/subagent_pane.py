"""One subagent: its task, the tools that it has and lacks, and its own transcript."""

from pathlib import Path

from textual.app import ComposeResult
from textual.containers import Vertical
from textual.content import Content
from textual.widgets import Static

from tui.runtime.protocol import events
from tui.runtime.protocol.agents import MAIN
from tui.runtime.util.text import one_line
from tui.widgets.transcript import Transcript

ROOMY_HEIGHT = 7  # below this, each list of tools gets one row

_STATES = {
    "running": ("●", "$text-primary"),
    "done": ("✓", "$text-success"),
    "failed": ("✗", "$text-error"),
    "interrupted": ("■", "$text-warning"),
}


class SubagentPane(Vertical):
    DEFAULT_CSS = Path(__file__).with_suffix(".tcss").read_text(encoding="utf-8")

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
