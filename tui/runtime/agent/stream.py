"""Turns what a provider hears into events, and keeps it in case the reply never finishes."""

import asyncio
from collections.abc import Callable
from dataclasses import replace

from tui.runtime.protocol import events
from tui.runtime.protocol.messages import AssistantMessage, Usage
from tui.runtime.util.secrets import Redactor, redact


class _Stream:
    """A reply's words, or its thoughts."""

    def __init__(self, event: Callable[[str, str], events.Event]) -> None:
        self.event = event
        self.pieces: list[str] = []
        self.shown = 0  # how many of the pieces
        self.redactor = Redactor()


class StreamEmitter:
    """The deltas of one read become one event, since a fast stream brings dozens in each."""

    def __init__(self, emit: events.Emit, agent_id: str) -> None:
        self._emit, self._agent = emit, agent_id
        self._start_over()

    def _start_over(self) -> None:
        self._words = _Stream(events.TextStreamed)
        self._thoughts = _Stream(events.ReasoningStreamed)
        self._unshown: _Stream | None = None

    def text(self, delta: str) -> None:
        self._add(self._words, delta)

    def reasoning(self, delta: str) -> None:
        self._add(self._thoughts, delta)

    def _add(self, stream: _Stream, delta: str) -> None:
        if self._unshown is not stream:
            self._show()
            self._unshown = stream
            asyncio.get_running_loop().call_soon(self._show)
        stream.pieces.append(delta)

    def _show(self) -> None:
        if stream := self._unshown:
            text = "".join(stream.pieces[stream.shown :])
            stream.shown, self._unshown = len(stream.pieces), None
            if shown := stream.redactor.feed(text):
                self._emit(stream.event(self._agent, shown))

    def progress(self, label: str, fraction: float | None) -> None:
        self._show()
        self._emit(events.Progressed(self._agent, label, fraction))

    def retrying(self, reason: str, attempt: int, wait_s: float) -> None:
        self._start_over()
        self._emit(events.ReplyRetried(self._agent, reason, attempt, wait_s))

    def finish(self, said: AssistantMessage, usage: Usage | None = None) -> None:
        self._show()
        if held := self._words.redactor.held:
            self._emit(events.TextStreamed(self._agent, held))
        said = replace(said, text=redact(said.text), reasoning=redact(said.reasoning))
        self._emit(events.ReplyFinished(self._agent, said, usage))

    def keep_partial(self) -> None:
        words, thoughts = "".join(self._words.pieces), "".join(self._thoughts.pieces)
        if words or thoughts:
            self.finish(AssistantMessage(words, thoughts, stop="interrupted"))
