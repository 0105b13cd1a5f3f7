"""Commands that go on in the background, until they end, are stopped, or koda ends."""

import time
from collections.abc import Iterator
from contextlib import nullcontext
from dataclasses import replace
from itertools import count
from typing import TYPE_CHECKING, Literal

import anyio
from anyio.abc import TaskGroup

from tui.runtime.protocol.events import Emit, ToolsChanged
from tui.runtime.protocol.results import ToolResult
from tui.runtime.protocol.tool import ToolError
from tui.runtime.util.errors import explain
from tui.runtime.util.secrets import redact
from tui.runtime.util.text import one_line

if TYPE_CHECKING:
    from tui.tools.shell.execution import Execution
    from tui.tools.shell.outcomes import Ending

MAX_RUNNING = 16
MAX_ENDED = 16  # Older ones are forgotten.
FIRST_OUTPUT_WAIT_S = 2.0
NEW_OUTPUT_WAIT_S = 5.0  # This keeps a model that waits for a build from spinning.
END_WAIT_S = 120.0
SETTLE_S = 0.2  # Output comes in bursts.
JobAction = Literal["output", "wait", "stop"]


class Job:
    def __init__(self, number: int, execution: "Execution") -> None:
        self.id = number
        self.command = redact(execution.command.shown)
        self.access = execution.command.access
        self.state: Literal["running", "exited", "stopped", "failed"] = "running"
        self.status = "running"  # in words: "exit 1", "timed out", or why it couldn't start
        self._execution = execution
        self._output = execution.output
        self._ending: Ending | None = None
        self._started_at = time.monotonic()
        self._ended_at: float | None = None
        self._stop = anyio.CancelScope()
        self._ended = anyio.Event()
        self._news = anyio.Event()
        self._readers = 0  # A call that is waiting for the job will report its end.

    @property
    def seconds(self) -> float:
        return (self._ended_at or time.monotonic()) - self._started_at

    @property
    def tail(self) -> str:
        """Its latest output, safe to show. Looking takes nothing from what the model will read."""
        return redact(self._output.recent)

    async def stop(self) -> None:
        """Returns once all of its processes have ended."""
        self._stop.cancel()
        await self._ended.wait()

    async def run(self) -> None:
        try:
            # It outlives its call's checkpoint, so undo has to follow it.
            watching = nullcontext if self.access == "read" else self._execution.context.watching
            async with watching():
                ending = await self._execution.perform(lambda _: self._news.set(), self._stop)
            self._ending, self.status = ending, ending.summary
            self.state = "stopped" if ending.stopped else "exited"
        except Exception as error:  # One job's fault must not end the others, or koda.
            self.state, self.status = "failed", redact(explain(error))
        finally:
            self._ended_at = time.monotonic()
            self._ended.set()
            self._news.set()

    def announce_end(self) -> None:
        if not self._readers:
            self._execution.context.tell(
                f"Job {self.id} ({one_line(self.command, 80)}) has ended: {self.status}. "
                "The job tool has its output."
            )

    async def _wait(self, action: JobAction, seconds: float) -> None:
        if action == "stop":
            await self.stop()
        elif action == "wait":
            with anyio.move_on_after(seconds):
                await self._ended.wait()
        elif self.state == "running" and self._output.is_empty:
            self._news = anyio.Event() if self._news.is_set() else self._news
            with anyio.move_on_after(seconds):
                await self._news.wait()
            with anyio.move_on_after(SETTLE_S):
                await self._ended.wait()

    async def read(self, wait_s: float, action: JobAction = "output") -> ToolResult:
        """What it has written since the last read, once it has output, has ended or is stopped."""
        self._readers += 1
        try:
            await self._wait(action, wait_s)
        finally:
            self._readers -= 1
        if self._ending:
            result = self._execution.result(self._ending)
            return replace(result, text=f"Job {self.id} has ended.\n{result.text}")
        text, dropped = self._output.take(final=self.state != "running")
        return ToolResult(
            f"Job {self.id}: {self.status}.\n{text.rstrip() or '[no new output]'}",
            is_error=self.state == "failed",
            outcome=f"job {self.id} {self.state}",
            dropped=dropped,
        )


class Jobs:
    """Iterates oldest first. `ToolsChanged` is emitted when a job starts or ends."""

    def __init__(self, emit: Emit) -> None:
        self._emit = emit
        self._jobs: dict[int, Job] = {}
        self._numbers = count(1)
        self._group: TaskGroup | None = None

    def __iter__(self) -> Iterator[Job]:
        return iter(list(self._jobs.values()))

    @property
    def running(self) -> list[Job]:
        return [job for job in self if job.state == "running"]

    def find(self, number: int) -> Job:
        if number not in self._jobs:
            known = "; ".join(f"{j.id} ({j.state}) {one_line(j.command, 60)}" for j in self)
            raise ToolError(f"There is no job {number}. Jobs: {known or 'none'}.")
        return self._jobs[number]

    def check_room(self) -> None:
        if len(self.running) >= MAX_RUNNING:
            numbers = ", ".join(str(job.id) for job in self.running)
            raise ToolError(f"{MAX_RUNNING} jobs are running, the limit. Stop one of: {numbers}.")

    async def start(self, execution: "Execution") -> ToolResult:
        self.check_room()
        if self._group is None:
            raise ToolError("Background jobs can't start now. Run it without background.")
        job = Job(next(self._numbers), execution)
        self._jobs[job.id] = job
        self._group.start_soon(self._host, job)
        self._emit(ToolsChanged())
        try:
            return await job.read(FIRST_OUTPUT_WAIT_S)
        except anyio.get_cancelled_exc_class():
            with anyio.CancelScope(shield=True):  # The model would never learn of this job.
                await job.read(0, "stop")
            raise

    async def run(self) -> None:
        """Hosts the jobs until it is cancelled, which ends them."""
        try:
            async with anyio.create_task_group() as self._group:
                await anyio.sleep_forever()
        finally:
            self._group = None

    async def clear(self) -> None:
        async with anyio.create_task_group() as group:
            for job in self.running:  # Reading keeps the next conversation from being told.
                group.start_soon(job.read, 0, "stop")
        if self._jobs:
            self._jobs.clear()
            self._emit(ToolsChanged())

    async def _host(self, job: Job) -> None:
        await job.run()
        job.announce_end()
        for old in [other for other in self if other.state != "running"][:-MAX_ENDED]:
            if old is not job:
                del self._jobs[old.id]
        self._emit(ToolsChanged())
