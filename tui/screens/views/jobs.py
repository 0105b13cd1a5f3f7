"""/jobs: the commands that run in the background."""

from collections.abc import Iterator

from textual.binding import Binding
from textual.content import Content

from tui.api import Job, Jobs
from tui.runtime.protocol import events
from tui.screens.dialogs.picker import Item
from tui.screens.dialogs.table import REST, Table, cell, lines, paragraph
from tui.widgets.strip import MUTED
from tui.widgets.transcript.cards import duration

REFRESH_S = 0.25
TAIL_LINES = 200


def _state(job: Job) -> Content:
    if job.state == "running":
        return cell("● running", "$text-primary")
    if job.state == "stopped":
        return cell("■ stopped", "$text-warning")
    if job.status == "exit 0":
        return cell("✓ exit 0", "$text-success")
    return cell(f"✗ {'failed' if job.state == 'failed' else job.status}", "$text-error")


class JobsScreen(Table[int]):
    DEFAULT_CSS = """
    JobsScreen Listing { height: auto; max-height: 30%; }
    JobsScreen #detail { height: 1fr; max-height: 100%; }
    JobsScreen #detail > Static { min-height: 100%; }
    """
    BINDINGS = [Binding("ctrl+x", "stop", show=False, priority=True)]

    def __init__(self, jobs: Jobs) -> None:
        super().__init__("Jobs", [("Ctrl+X", "stop"), ("Shift+↑↓", "scroll the output")])
        self._jobs = jobs
        self._shown: dict[int, Job] = {}
        self._followed = 0
        self.empty = "No jobs. Ask the agent to run a server or a watcher in the background."

    def on_mount(self) -> None:
        self.set_interval(REFRESH_S, lambda: self.redraw() if self._jobs.running else None)

    def apply(self, event: events.Event) -> None:
        if isinstance(event, events.ToolsChanged):
            self.redraw()

    def headings(self) -> dict[str, int]:
        access, time = (6, -8) if self.room >= 60 else (0, 0)
        return {"Job": -3, "State": 11, "Command": REST, "Access": access, "Time": time}

    def rows(self) -> Iterator[Item[int]]:
        self._shown = {job.id: job for job in self._jobs}
        self.set_title(f"Jobs: {len(self._jobs.running)} running" if self._shown else "Jobs")
        for job in reversed(self._shown.values()):
            cells = (
                cell(str(job.id), MUTED),
                _state(job),
                cell(job.command),
                cell(job.access, "$text-warning" if job.access == "full" else MUTED),
                cell(duration(job.seconds), MUTED),
            )
            yield Item(job.id, cells=cells, keywords=job.command)

    def detail(self, item: Item[int]) -> Content:
        job = self._shown[item.value]
        rows = paragraph(f"$ {job.command}", self.room, "$text-primary")
        for line in job.tail.rstrip().split("\n")[-TAIL_LINES:] if job.tail.strip() else ():
            rows += paragraph(line, self.room)
        if job.state == "failed":
            rows += paragraph(job.status, self.room, "$text-error")
        elif not job.tail.strip():
            rows.append(cell("No output.", MUTED))
        return lines(rows)

    def highlight(self, item: Item[int]) -> None:
        if item.value != self._followed:
            self._followed = item.value
            self._pane.anchor()

    def choose(self, item: Item[int]) -> None:
        self._pane.anchor()

    def action_stop(self) -> None:
        if self.current and (job := self._shown[self.current.value]).state == "running":
            self.run_worker(job.stop())
        elif self.current:
            self.notify(f"Job {self.current.value} has ended already.")
