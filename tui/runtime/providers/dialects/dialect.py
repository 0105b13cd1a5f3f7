"""What the wire protocols have in common: a request is fields, tools and a list of rounds."""

import json
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import ClassVar

from tui.runtime.protocol.agents import Effort
from tui.runtime.protocol.messages import (
    AssistantMessage,
    Image,
    Json,
    Message,
    ToolCall,
    ToolMessage,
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
MAX_CACHE_MARKS = 4
CACHE_MARK = {"cache_control": {"type": "ephemeral"}}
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
        written = details.get("cache_write_tokens") or counts.get("cache_creation_input_tokens")
        self.draft.cache_writes = int(written or 0)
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

    path: str
    reader: ClassVar[type[Reader]]
    rounds_field: ClassVar[str] = "messages"
    assumes_reasoning: ClassVar[bool] = False  # of a model that nothing is known about

    def __init__(self, model: str, quirks: Quirks, origin: str, extra_body: Json) -> None:
        self.model, self.quirks, self.origin, self.extra_body = model, quirks, origin, extra_body
        self._recent: list[_Encoded] = []

    @abstractmethod
    def fields(self, request: Request) -> Json: ...

    @abstractmethod
    def tool(self, tool: ToolSpec) -> Json: ...

    @abstractmethod
    def items(self, round_: Round, *, marked: bool) -> Iterator[Json]:
        """A round on the wire. If `marked`, it ends in a cache mark where the protocol has one."""

    def preamble(self, request: Request) -> list[Json]:
        return []

    def headers(self, request: Request) -> dict[str, str]:
        return {}

    def envelope(self) -> Json:
        return {"model": self.model, "stream": True}

    def level(self, wanted: Effort | None) -> str | None:
        """The service's word for the effort to ask for, or None to leave it out."""
        return self.quirks.level(wanted, assume_reasoning=self.assumes_reasoning)

    def output_cap(self, request: Request) -> int | None:
        """The user's limit on a reply, but never more than the model allows."""
        wanted = request.max_output_tokens
        return wanted and min(wanted, self.quirks.output_cap or wanted)

    def output_schema(self, request: Request) -> Json | None:
        usable = self.quirks.output_schemas and (self.quirks.schema_with_tools or not request.tools)
        return request.output_schema if usable else None

    def encode(self, request: Request, extra: Json) -> tuple[bytes, set[str]]:
        """The request's body, and the call ids in it."""
        messages = list(request.messages)
        done = self._recall(messages)
        ids, start = set(done.call_ids), done.open_from
        rounds = list(repair(messages, self.origin, ids, images=self.quirks.images, start=start))
        settled, recent = rounds[:-OPEN_ROUNDS], rounds[-OPEN_ROUNDS:]
        for round_ in settled:
            marked = any(result.cache_point for result in round_.results)
            done.rounds.append(_elements(list(self.items(round_, marked=marked))))
            done.call_ids.update(result.call_id for result in round_.results)
        if settled:
            done.messages, done.open_from = messages[: recent[-1].start + 1], recent[0].start
        if done.tools != (tools := tuple(request.tools)):
            specs = [self.tool(portable(one, plain=self.quirks.plain_schemas)) for one in tools]
            done.tools, done.tools_json = tools, b'"tools":%b,' % _dump(specs) if specs else b""
        fields = _overlaid(self.envelope() | self.fields(request), self.extra_body) | extra
        newest = [item for round_ in recent for item in self.items(round_, marked=True)]
        items = filter(None, [_elements(self.preamble(request)), *done.rounds, _elements(newest)])
        parts = _dump(fields)[:-1], done.tools_json, _dump(self.rounds_field), b",".join(items)
        return b"%b,%b%b:[%b]}" % parts, ids

    def _recall(self, messages: list[Message]) -> _Encoded:
        fitting = (one for one in self._recent if messages[: len(one.messages)] == one.messages)
        done = max(fitting, key=lambda one: len(one.messages), default=_Encoded())
        others = [one for one in self._recent if one is not done]
        self._recent = [done, *others[: CONVERSATIONS_KEPT - 1]]
        return done


def _overlaid(under: Json, over: Json) -> Json:
    """Tables merge key by key, so that a setting can add to `reasoning` and keep its effort."""
    merged = under | over
    for key, value in over.items():
        if isinstance(value, dict) and isinstance(under.get(key), dict):
            merged[key] = _overlaid(under[key], value)
    return merged


def marks_system(request: Request) -> bool:
    """Of the four cache marks allowed, the system prompt gives its own up to a cache point."""
    points = sum(isinstance(one, ToolMessage) and one.cache_point for one in request.messages)
    return points + OPEN_ROUNDS < MAX_CACHE_MARKS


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
