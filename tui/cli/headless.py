"""`koda -p`: one prompt, the answer on stdout, and progress on stderr."""

import os
import signal
import sys
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import TextIO

import anyio

from tui.api import Koda
from tui.runtime.protocol import events
from tui.runtime.protocol.agents import MAIN
from tui.runtime.protocol.commands import Prompt
from tui.runtime.protocol.options import Options
from tui.runtime.storage.session_file import encode
from tui.runtime.util.errors import KodaError, explain, first_of
from tui.runtime.util.text import one_line, visible

EXIT_STATUS = {"done": 0, "failed": 1, "interrupted": 130}
_CUT_BY = {
    "length": "it reached the model's output limit",
    "refusal": "the model declined",
    "interrupted": "it was interrupted",
}


def _print(line: str, stream: TextIO | None) -> OSError | None:
    """A stream that fails is led to /dev/null, or Python would fail on it again at exit."""
    if stream:
        try:
            stream.buffer.write(f"{line}\n".encode(stream.encoding, "backslashreplace"))
            stream.flush()
        except OSError as error:
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
            return error
    return None


def _say(text: str) -> None:
    _print(visible(text), sys.stderr)  # the work goes on though nobody reads its progress


class Progress:
    """Tells stderr what happens, and keeps the last word for stdout."""

    def __init__(self) -> None:
        self.answer = ""
        self.refused: list[str] = []
        self._calls: dict[tuple[str, str], str] = {}
        self._label = ""

    def __call__(self, event: events.Event) -> None:
        indent = "" if events.agent_of(event) == MAIN else "    "
        match event:
            case events.ReplyFinished(agent, message) if agent == MAIN:
                self.answer = "" if message.calls else message.text
                if message.calls and message.text.strip():
                    _say(message.text.strip())
                if not message.calls and message.stop != "end":
                    _say(f"The answer is not whole: {_CUT_BY[message.stop]}.")
            case events.CallOpened():
                call = f"{one_line(event.tool)} {one_line(event.summary)}".strip()
                self._calls[event.agent, event.call_id] = call
                _say(f"{indent}> {call}")
            case events.CallFinished(result=result):
                status = f"exit {result.exit_code}" if result.exit_code else ""
                fault = one_line(result.text) if result.is_error and not status else ""
                for line in filter(None, (status or fault, *result.notes)):
                    _say(f"{indent}  {line}")
                for grant in result.grants:
                    _say(f"{indent}  to allow it: {grant}")
            case events.CallRefused():
                call = self._calls.get((event.agent, event.call_id), event.tool)
                grants = "".join(f" To allow it: {grant}" for grant in event.grants)
                self.refused.append(f"{call}: {event.reason}{grants}")
            case events.ReplyRetried():
                _say(f"{event.reason} Trying again in {event.wait_s:.0f} s.")
            case events.Progressed(label=label, fraction=float()) if label != self._label:
                self._label = label
                _say(f"{label}…")
            case events.Compacted():
                _say(f"Compacted {event.tokens_before:,} tokens to {event.tokens_after:,}.")
            case events.Noticed():
                _say(event.text if event.level == "info" else f"{event.level}: {event.text}")


@asynccontextmanager
async def running(koda: Koda, *, wait: bool = True) -> AsyncIterator[None]:
    """koda, for the length of the block. Raises ConfigError if it can't start."""
    started = anyio.Event()

    def notice_start(event: events.Event) -> None:
        if isinstance(event, events.StatusChanged):
            started.set()

    koda.runtime.subscribe(notice_start)
    try:
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(koda.run)
            if wait:
                await started.wait()
            yield
            tasks.cancel_scope.cancel()
    except BaseExceptionGroup as group:
        raise first_of(group) from None


class _Run:
    """Follows the one turn, and ends `scope` when that is over or nobody can read it."""

    def __init__(self, as_json: bool) -> None:
        self.scope = anyio.CancelScope()
        self.outcome: events.Outcome = "interrupted"
        self.unwritten: OSError | None = None
        self._as_json = as_json
        self._in_turn = False

    def __call__(self, event: events.Event) -> None:
        if isinstance(event, events.SessionOpened):
            event = events.SessionOpened(event.id)  # the past is in the session's file
        if self._as_json:
            self.write(encode(event))
        if isinstance(event, events.PromptSubmitted):
            self._in_turn = True
        elif isinstance(event, events.TurnFinished) and self._in_turn:
            self.outcome = event.outcome
            self.scope.cancel()

    def write(self, line: str) -> None:
        if error := _print(line, sys.stdout):
            self.unwritten = error
            self.scope.cancel()


async def run_prompt(options: Options, prompt: str, as_json: bool) -> int:
    koda, progress, run = Koda(options), Progress(), _Run(as_json)
    koda.runtime.subscribe(progress)
    koda.runtime.subscribe(run)
    koda.runtime.send(Prompt(prompt))
    with (
        run.scope,
        anyio.open_signal_receiver(signal.SIGINT, signal.SIGTERM, signal.SIGHUP) as signals,
    ):
        async with running(koda, wait=False):
            await anext(signals)

    if refused := progress.refused:
        _say("\n- ".join([f"Refused ({len(refused)}):", *refused]))
    if progress.answer and not as_json:
        run.write(visible(progress.answer.replace("\r\n", "\n")))
    if isinstance(run.unwritten, BrokenPipeError):  # as under `| head`, which is no news
        return EXIT_STATUS["failed"]
    if run.unwritten:
        raise KodaError(f"Can't write the output: {explain(run.unwritten)}. koda -c shows it.")
    return EXIT_STATUS[run.outcome]
