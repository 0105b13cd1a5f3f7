"""`koda -p`: one prompt, the answer on stdout, and progress on stderr."""

import json
import os
import signal
import sys
from typing import TextIO

import anyio

from tui.api import Koda, encode
from tui.runtime.protocol import events
from tui.runtime.protocol.agents import MAIN
from tui.runtime.protocol.commands import Prompt, Result
from tui.runtime.protocol.options import Options
from tui.runtime.util.errors import KodaError, explain
from tui.runtime.util.text import one_line, visible
from tui.runtime.workspace.mentions import find_mentions

EXIT_STATUS = {"done": 0, "failed": 1, "interrupted": 130}
_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
_CUT_BY = {
    "length": "it reached the model's output limit",
    "refusal": "the model declined",
    "interrupted": "it was interrupted",
}


def _print(line: str, stream: TextIO | None) -> OSError | None:
    """A stream that fails is redirected to /dev/null, or Python would fail on it again at exit."""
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
    """Tells stderr what happens, and keeps the final answer for stdout."""

    def __init__(self) -> None:
        self.answer = self.validated = ""
        self.cut = "end"  # how the last reply stopped
        self.refused: list[str] = []
        self._calls: dict[tuple[str, str], str] = {}
        self._label = ""

    def __call__(self, event: events.Event) -> None:
        indent = "" if events.agent_of(event) == MAIN else "    "
        match event:
            case events.ReplyFinished(agent, message) if agent == MAIN:
                before = self.answer if self.cut == "length" else ""  # the model has gone on
                self.answer = "" if message.calls else before + message.text
                self.cut = "end" if message.calls else message.stop
                if message.calls and message.text.strip():
                    _say(message.text.strip())
            case events.TurnSummarized():
                if self.cut != "end":
                    _say(f"The answer is not whole: {_CUT_BY[self.cut]}.")
                _say(event.text)
            case events.AnswerValidated(value):
                self.validated = json.dumps(value)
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


class _Stdout:
    """Ends `scope` when nobody can read the output any more."""

    def __init__(self, koda: Koda, scope: anyio.CancelScope) -> None:
        self._koda, self._scope = koda, scope
        self._early: list[events.Event] | None = []
        self.failure: OSError | None = None

    def write(self, line: str) -> None:
        if error := _print(line, sys.stdout):
            self.failure = error
            self._scope.cancel()

    def write_event(self, event: events.Event) -> None:
        """The first line names the session, which is known only once koda has started."""
        if isinstance(event, events.SessionOpened):
            return
        if self._early is None:
            self.write(encode(event))
            return
        self._early.append(event)
        if isinstance(event, events.StatusChanged):
            early, self._early = self._early, None
            for each in (events.SessionOpened(self._koda.session_id), *early):
                self.write(encode(each))


async def run_prompt(options: Options, prompt: str, as_json: bool, typed: str = "") -> int:
    """Only `typed`, the part given after -p, can attach files with @. Piped text cannot."""
    koda, progress, scope = Koda(options), Progress(), anyio.CancelScope()
    stdout, result = _Stdout(koda, scope), Result("interrupted")
    koda.subscribe(progress)
    if as_json:
        koda.subscribe(stdout.write_event)

    async def stop_on_signal() -> None:
        await anext(signals)
        scope.cancel()

    with scope, anyio.open_signal_receiver(*_STOP_SIGNALS) as signals:
        async with koda.running(stop_on_signal):
            root = koda.workspace.root
            files, missing = await anyio.to_thread.run_sync(find_mentions, typed, root)
            for name in missing:
                _say(f"Nothing is attached for @{name}, as there is no such file.")
            result = await koda.perform(Prompt(prompt, files=files))

    if refused := progress.refused:
        _say("\n- ".join([f"Refused ({len(refused)}):", *refused]))
    validated = progress.validated if result.outcome == "done" else ""  # a hook may have refused it
    answer = progress.answer if options.output_schema is None else validated
    if answer and not as_json:
        stdout.write(visible(answer.replace("\r\n", "\n")))
    if isinstance(stdout.failure, BrokenPipeError):  # a reader such as `head` has had enough
        return EXIT_STATUS["failed"]
    if stdout.failure:
        raise KodaError(f"Can't write the output: {explain(stdout.failure)}. koda -c shows it.")
    return EXIT_STATUS[result.outcome]
