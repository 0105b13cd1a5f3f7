"""Turns what a provider hears into events, and keeps it in case the reply never finishes."""

from dataclasses import replace

from tui.runtime.protocol import events
from tui.runtime.protocol.messages import AssistantMessage, Usage
from tui.runtime.util.secrets import Redactor, redact


class _Stream:
    """A reply's words, or its thoughts."""

    def __init__(self) -> None:
        self.pieces: list[str] = []
        self.redactor = Redactor()

    def add(self, delta: str) -> str:
        self.pieces.append(delta)
        return self.redactor.feed(delta)


class StreamEmitter:
    def __init__(self, emit: events.Emit, agent_id: str) -> None:
        self._emit, self._agent = emit, agent_id
        self._words, self._thoughts = _Stream(), _Stream()

    def text(self, delta: str) -> None:
        if shown := self._words.add(delta):
            self._emit(events.TextStreamed(self._agent, shown))

    def reasoning(self, delta: str) -> None:
        if shown := self._thoughts.add(delta):
            self._emit(events.ReasoningStreamed(self._agent, shown))

    def progress(self, label: str, fraction: float | None) -> None:
        self._emit(events.Progressed(self._agent, label, fraction))

    def retrying(self, reason: str, attempt: int, wait_s: float) -> None:
        self._words, self._thoughts = _Stream(), _Stream()
        self._emit(events.ReplyRetried(self._agent, reason, attempt, wait_s))

    def finish(self, said: AssistantMessage, usage: Usage | None = None) -> None:
        if held := self._words.redactor.held:
            self._emit(events.TextStreamed(self._agent, held))
        said = replace(said, text=redact(said.text), reasoning=redact(said.reasoning))
        self._emit(events.ReplyFinished(self._agent, said, usage))

    def keep_partial(self) -> None:
        words, thoughts = "".join(self._words.pieces), "".join(self._thoughts.pieces)
        if words or thoughts:
            self.finish(AssistantMessage(words, thoughts, stop="interrupted"))
