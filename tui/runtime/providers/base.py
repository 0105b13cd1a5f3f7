"""What the loop needs from a model."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

from tui.runtime.protocol.agents import Effort
from tui.runtime.protocol.messages import AssistantMessage, Json, Message, ToolSpec, Usage
from tui.runtime.util.errors import KodaError


@dataclass(frozen=True)
class Request:
    system: str
    messages: Sequence[Message]  # may hold unanswered calls and other models' replies
    tools: Sequence[ToolSpec] = ()
    max_output_tokens: int | None = None
    effort: Effort | None = None  # None leaves the choice to the provider
    output_schema: Json | None = None  # what an answer, as opposed to a call, has to fit
    grammar: str = ""  # in llama.cpp's GBNF; any other server is not sent it
    temperature: float | None = None


@dataclass(frozen=True)
class Reply:
    message: AssistantMessage
    usage: Usage | None = None
    notices: tuple[str, ...] = ()  # warnings for the user, such as that an image was left out


class Listener(Protocol):
    """Receives a reply as it arrives."""

    def text(self, delta: str) -> None: ...

    def reasoning(self, delta: str) -> None: ...

    def progress(self, label: str, fraction: float | None) -> None:
        """Work before or between words: loading the model, reading the prompt, writing a call."""

    def retrying(self, reason: str, attempt: int, wait_s: float) -> None:
        """The request will be made again, so discard what has arrived of its reply."""


class ProviderError(KodaError):
    """The request failed for good."""


class ContextOverflow(ProviderError):
    def __init__(self, message: str, window: int | None = None) -> None:
        super().__init__(message)
        self.window = window


class Provider(Protocol):
    @property
    def model(self) -> str:
        """The name that the status bar shows."""

    @property
    def constrained(self) -> bool:
        """Whether a decoding grammar keeps the model to the offered tools."""

    @property
    def parameters(self) -> int | None:
        """The model's size, if its server tells it. Known once the model is ready."""

    async def complete(self, request: Request, listener: Listener) -> Reply:
        """One whole reply, retried within bounds. Its call ids are new to `request.messages`."""

    async def context_window(self) -> int | None:
        """In tokens, if known. Asked before every request, so it caches and never raises."""

    async def aclose(self) -> None: ...
