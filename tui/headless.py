"""`koda -p`: one prompt, the answer on stdout, and progress on stderr."""

import signal
import sys
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import anyio

from tui.assembly import Koda
from tui.runtime import events
from tui.runtime.agents import MAIN
from tui.runtime.commands import Interrupt, Prompt
from tui.runtime.errors import first_of
from tui.runtime.options import Options
from tui.runtime.sessions import encode
from tui.runtime.text import one_line, visible

EXIT_STATUS = {"done": 0, "failed": 1, "interrupted": 130}
_CUT_BY = {
    "length": "it reached the model's output limit",
    "refusal": "the model declined",
    "interrupted": "it was interrupted",
}


def _say(text: str) -> None:
    print(visible(text), file=sys.stderr, flush=True)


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
async def running(koda: Koda) -> AsyncIterator[None]:
    """koda, started, for the length of the block. Raises ConfigError if it can't start."""
    started = anyio.Event()

    def notice_start(event: events.Event) -> None:
        if isinstance(event, events.StatusChanged):
            started.set()

    koda.runtime.subscribe(notice_start)
    try:
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(koda.run)
            await started.wait()
            yield
            tasks.cancel_scope.cancel()
    except BaseExceptionGroup as group:
        raise first_of(group) from None


async def run_prompt(options: Options, prompt: str, as_json: bool) -> int:
    koda = Koda(options)
    progress = Progress()
    outcome: events.Outcome = "interrupted"
    in_turn = reader_left = False

    def write(line: str) -> None:
        nonlocal reader_left
        try:
            print(line, flush=True)
        except BrokenPipeError:
            reader_left = True
            koda.runtime.send(Interrupt())

    with anyio.CancelScope() as whole_run:

        def follow(event: events.Event) -> None:
            nonlocal outcome, in_turn
            progress(event)
            if as_json and not reader_left:
                # The past is in the session's file; a script wants what happens now.
                opened = isinstance(event, events.SessionOpened)
                write(encode(events.SessionOpened(koda.runtime.session_id) if opened else event))
            if isinstance(event, events.PromptSubmitted):
                in_turn = True
            elif isinstance(event, events.TurnFinished) and in_turn:
                outcome = event.outcome
                whole_run.cancel()

        koda.runtime.subscribe(follow)
        with anyio.open_signal_receiver(signal.SIGINT, signal.SIGTERM, signal.SIGHUP) as signals:

            async def stop_on_signal() -> None:
                await anext(signals)
                whole_run.cancel()

            try:
                async with anyio.create_task_group() as tasks:
                    tasks.start_soon(stop_on_signal)
                    koda.runtime.send(Prompt(prompt))
                    await koda.run()
            except BaseExceptionGroup as group:
                raise first_of(group) from None

    if progress.refused:
        _say(
            "\n".join(
                [f"Refused ({len(progress.refused)}):", *(f"- {r}" for r in progress.refused)]
            )
        )
    if progress.answer and not as_json:
        write(visible(progress.answer.replace("\r\n", "\n")))
    return EXIT_STATUS[outcome]
