"""The console under load, in a real terminal: python -m benchmarks.responsiveness [MEASURE...]

keys       the CPU time for text that arrives as keys and not as a paste
subagents  the CPU time for a turn with many subagents
stream     CPU time, lag and key echo while 40 KB of Markdown arrives in 1,000 chunks a second
tasks      key echo while one task streams, and while eight do, at 100 chunks a second each

It reads /proc, so it needs Linux.
"""

import os
import statistics
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory

from tests.support import model_streams
from tests.support.model import Raw, ScriptedModel, call, calls, say
from tests.support.program import scripted
from tests.support.terminal import KODA, Terminal

MARKDOWN = (
    "## A part\n\nThe **cart** adds up its `prices`, and then rounds the tax to whole cents. "
    "It does so once, at the end.\n\n- one item\n- another item\n\n"
    "```python\ndef total(prices):\n    return round(sum(prices), 2)\n```\n\n"
    "| Name | Price |\n|---|---|\n| tea | 3 |\n\n"
)
LAST_WORD = "Ω"
KEY_EVERY_S = 0.127  # It is out of step with every timer in the console.
_letters = (chr(code) for code in count(0x4E00))  # Each is typed once, so its echo is known.


class Console(Terminal):
    """It emulates no screen, since that would delay the reads that it times."""

    def __init__(self, *arguments):
        super().__init__(*arguments)
        self._stream.feed = lambda data: None

    @property
    def cpu_s(self) -> float:
        fields = Path(f"/proc/{self.process.pid}/stat").read_text().rpartition(")")[2].split()
        return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")

    def drawn(self, text: str, after: int = 0) -> float:
        self.until(lambda: text.encode() in self.output[after:], text)
        return self.read_at

    def rest(self, seconds: float) -> None:
        end = time.perf_counter() + seconds
        while (left := end - time.perf_counter()) > 0:
            self._read(left)

    def echo_ms(self, keys: int) -> str:
        times = []
        for _ in range(keys):
            seen, start, letter = len(self.output), time.perf_counter(), next(_letters)
            self.type(letter)
            times.append(self.drawn(letter, seen) - start)
            self.rest(KEY_EVERY_S - times[-1])
        self.type("\x15")
        tail = statistics.quantiles(times, n=10)[-1]
        return f"echo {statistics.median(times) * 1000:5.1f} ms (90%: {tail * 1000:5.1f})"


class Pace(threading.Event):
    """The scripted server waits for this before each chunk."""

    def __init__(self, per_second: int) -> None:
        super().__init__()
        self._step, self._due, self.last = 1 / per_second, 0.0, 0.0

    def wait(self, timeout: float | None = None) -> bool:
        self._due = (self._due or time.perf_counter()) + self._step
        time.sleep(max(self._due - time.perf_counter(), 0))
        self.last = time.perf_counter()
        return True

    def reply(self, request, characters: int) -> Raw:
        text = MARKDOWN * (characters // len(MARKDOWN)) + LAST_WORD
        parts = model_streams.render(request, say(text, chunk=4), 0)
        paced = tuple(each for part in parts for each in (self, part))
        return Raw(paced, 200, {"content-type": "text/event-stream"})


@contextmanager
def console() -> Iterator[tuple[Console, ScriptedModel]]:
    with TemporaryDirectory() as scratch, ScriptedModel() as model:
        model.checks = False
        (project := Path(scratch, "project")).mkdir()
        (project / "a.txt").write_text("A line.\n")
        env = {f"XDG_{k}_HOME": f"{scratch}/{k}" for k in ("CONFIG", "DATA", "STATE", "CACHE")}
        with Console([KODA, *scripted(model)], project, env) as term:
            term.drawn(" ASK ")
            term.type("Warm up.\r")
            term.drawn("Done.")
            term.rest(1.5)
            yield term, model
            term.process.terminate()
            term.exit_status()


def keys() -> None:
    ways = {
        "all at once": ("the quick brown fox ", sys.maxsize),
        "with a line break in each 40": ("the quick brown fox jumps over the dog.\n", sys.maxsize),
        "in reads of 8": ("the quick brown fox ", 8),
    }
    with console() as (term, _):
        for label, (line, read) in ways.items():
            for size in (8_000, 32_000):
                text = (line * size)[: size - 1] + (last := next(_letters))
                before, seen = term.cpu_s, len(term.output)
                for start in range(0, size, read):
                    term.type(text[start : start + read])
                    term.rest(0.0002)
                term.drawn(last, seen)
                print(f"{size:>6,} keys, {label:<29} {term.cpu_s - before:5.2f} s of CPU")
                term.type("\x03")
                term.rest(0.3)


def subagents() -> None:
    def respond(request):
        if "delegate" in request.tool_names:
            return say(LAST_WORD)
        return say(MARKDOWN) if request.tool_results else call("read_file", path="a.txt")

    for number in (32, 256):
        with console() as (term, model):
            model.script(calls(*(call("delegate", task=f"Look at {n}.") for n in range(number))))
            model.respond, before = respond, term.cpu_s
            term.type("Go.\r")
            term.drawn(LAST_WORD)
            assert len(model.requests) >= 2 * number, "some subagents did not run"
            spent = term.cpu_s - before
            print(
                f"{number:>6} subagents {spent:6.2f} s of CPU, {spent / number * 1000:.0f} ms each"
            )


def stream() -> None:
    with console() as (term, model):
        print(f"idle      {term.echo_ms(30)}")
        pace, before = Pace(1_000), term.cpu_s
        model.script(lambda request: pace.reply(request, 40_000))
        term.type("Go.\r")
        echo = term.echo_ms(70)
        lag_ms = (term.drawn(LAST_WORD) - pace.last) * 1000
        print(f"streaming {echo}, lag {lag_ms:.0f} ms, {term.cpu_s - before:.2f} s of CPU")


def tasks() -> None:
    with console() as (term, model):
        model.respond, started = lambda request: Pace(100).reply(request, 60_000), 0
        for number in (1, 8):
            while started < number:
                started += 1
                term.type(f"/task Number {started}\r")
                term.until(lambda: len(model.requests) > started, "the task")  # noqa: B023
            term.rest(1)
            before, start = term.cpu_s, time.perf_counter()
            echo = term.echo_ms(60)
            load = (term.cpu_s - before) / (time.perf_counter() - start)
            print(f"{number} streaming: {echo}, {load:.0%} of a core")
        term.type("\x1b1")
        term.rest(1)
        seen = len(term.output)
        term.rest(2)
        print(f"8 streaming in hidden tabs: {len(term.output) - seen} bytes drawn in 2 s")


if __name__ == "__main__":
    measures = {each.__name__: each for each in (keys, subagents, stream, tasks)}
    for name in sys.argv[1:] or measures:
        measures[name]()
