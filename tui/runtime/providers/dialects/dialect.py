"""What the wire protocols have in common: a request is fields, tools and a list of rounds."""

import json
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from importlib import import_module
from typing import ClassVar

from tui.runtime.protocol.messages import (
    AssistantMessage,
    Image,
    Json,
    Message,
    ToolCall,
    ToolSpec,
    Usage,
)
from tui.runtime.providers.base import Request
from tui.runtime.providers.quirks import Quirks
from tui.runtime.providers.repair import Round, repair
from tui.runtime.providers.reply_buffer import ReplyBuffer
from tui.runtime.providers.schemas import portable

CONVERSATIONS_KEPT = 12  # the main one and its subagents'
OPEN_ROUNDS = 2  # the last may still grow, and the one before it holds a cache mark
CACHE_HITS = ("prompt_cache_hit_tokens", "prompt_eval_cached_count")  # DeepSeek's and Ollama's
_ENCODER = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"))


class Reader(ABC):
    """Fills a draft from one stream's events."""

    def __init__(self, draft: ReplyBuffer) -> None:
        self.draft = draft

    @abstractmethod
    def read(self, event: Json) -> bool:
        """Whether that was the stream's last event."""

    def read_usage(self, counts: Json, prompt: str, output: str) -> None:
        """`prompt` and `output` are the protocol's names for the two counts of tokens."""
        details, cost = counts.get(f"{prompt}_details") or {}, counts.get("cost")
        cached = details.get("cached_tokens") or next(filter(None, map(counts.get, CACHE_HITS)), 0)
        self.draft.cache_writes = int(details.get("cache_write_tokens") or 0)
        self.draft.usage = Usage(
            int(counts.get(prompt) or 0),
            int(counts.get(output) or 0),
            int(cached),
            float(cost) if isinstance(cost, int | float) else None,
        )


class _Encoded:
    """The settled start of a conversation, so that a step encodes only what is new."""

    def __init__(self) -> None:
        self.messages: list[Message] = []  # what a later request must start with
        self.open_from: int | None = None
        self.rounds: list[bytes] = []
        self.call_ids: set[str] = set()
        self.tools: Sequence[ToolSpec] = ()
        self.tools_json = b""


class Dialect(ABC):
    """One model's requests in one protocol."""

    path: ClassVar[str]
    reader: ClassVar[type[Reader]]
    rounds_field: ClassVar[str] = "messages"

    def __init__(self, model: str, quirks: Quirks, origin: str) -> None:
        self.model, self.quirks, self.origin = model, quirks, origin
        self._recent: list[_Encoded] = []

    @abstractmethod
    def fields(self, request: Request) -> Json: ...

    @abstractmethod
    def tool(self, tool: ToolSpec) -> Json: ...

    @abstractmethod
    def items(self, round_: Round, *, recent: bool) -> Iterator[Json]: ...

    def preamble(self, request: Request) -> list[Json]:
        return []

    def headers(self) -> dict[str, str]:
        return {}

    def encode(self, request: Request, extra: Json) -> tuple[bytes, set[str]]:
        """The request's body, and the call ids in it."""
        messages = list(request.messages)
        done = self._recall(messages)
        ids, start = set(done.call_ids), done.open_from
        rounds = list(repair(messages, self.origin, ids, images=self.quirks.images, start=start))
        settled, recent = rounds[:-OPEN_ROUNDS], rounds[-OPEN_ROUNDS:]
        for round_ in settled:
            done.rounds.append(_elements(list(self.items(round_, recent=False))))
            done.call_ids.update(result.call_id for result in round_.results)
        if settled:
            done.messages, done.open_from = messages[: recent[-1].start + 1], recent[0].start
        if done.tools != (tools := tuple(request.tools)):
            specs = [self.tool(portable(one, plain=self.quirks.plain_schemas)) for one in tools]
            done.tools, done.tools_json = tools, b'"tools":%b,' % _dump(specs) if specs else b""
        fields = {"model": self.model, "stream": True, **self.fields(request), **extra}
        newest = [item for round_ in recent for item in self.items(round_, recent=True)]
        items = filter(None, [_elements(self.preamble(request)), *done.rounds, _elements(newest)])
        parts = _dump(fields)[:-1], done.tools_json, _dump(self.rounds_field), b",".join(items)
        return b"%b,%b%b:[%b]}" % parts, ids

    def _recall(self, messages: list[Message]) -> _Encoded:
        fitting = (one for one in self._recent if messages[: len(one.messages)] == one.messages)
        done = max(fitting, key=lambda one: len(one.messages), default=_Encoded())
        others = [one for one in self._recent if one is not done]
        self._recent = [done, *others[: CONVERSATIONS_KEPT - 1]]
        return done


def dialect_of(api: str) -> type[Dialect]:
    """Each is imported only when it is spoken: "chat" is `chat.Chat`."""
    dialect: type[Dialect] = getattr(import_module(f"{__package__}.{api}"), api.capitalize())
    return dialect


def data_url(image: Image) -> str:
    return f"data:{image.media_type};base64,{image.base64}"


def replay_items(reply: AssistantMessage, call_type: str) -> Iterator[tuple[Json, ToolCall | None]]:
    """A reply's replayed items in their order, each call's item with its repaired call."""
    calls = iter(reply.calls)
    for item in reply.replay:
        if item.get("type") != call_type:
            yield item, None
        elif call := next(calls, None):
            yield item, call
    yield from (({}, call) for call in calls)


def _dump(value: object) -> bytes:
    # A lone surrogate becomes "?": the services refuse it even when it is escaped.
    return _ENCODER.encode(value).encode(errors="replace")


def _elements(items: list[Json]) -> bytes:
    return _dump(items)[1:-1]
