"""A conversation in a form that belongs to no provider."""

from dataclasses import dataclass
from typing import Any, Literal
from urllib.parse import unquote

from tui.runtime.util.images import Image as Image

Json = dict[str, Any]


@dataclass(frozen=True)
class ToolCall:
    id: str
    name: str
    arguments: str  # as the model wrote them, so perhaps not JSON
    truncated: bool = False


@dataclass(frozen=True)
class UserMessage:
    text: str
    typed: bool = True  # False for what koda adds: a summary, an attached file, a mode change
    images: tuple[Image, ...] = ()


@dataclass(frozen=True)
class AssistantMessage:
    text: str = ""
    reasoning: str = ""
    calls: tuple[ToolCall, ...] = ()
    stop: Literal["end", "length", "refusal", "interrupted"] = "end"
    origin: str = ""  # the endpoint and model that can read `replay`
    replay: tuple[Json, ...] = ()  # signed or encrypted items that the provider wants back


@dataclass(frozen=True)
class ToolMessage:
    call_id: str
    text: str
    is_error: bool = False
    images: tuple[Image, ...] = ()
    cache_point: bool = False  # Hiding old results won't change the prompt up to here.


Message = UserMessage | AssistantMessage | ToolMessage


@dataclass(frozen=True)
class ToolSpec:
    name: str
    description: str
    parameters: Json  # JSON Schema; the order of its properties matters


@dataclass(frozen=True)
class Usage:
    input_tokens: int = 0  # the whole prompt, cached parts included
    output_tokens: int = 0
    cached_tokens: int = 0
    cost: float | None = None  # US dollars


def follow_ref(root: Json, pointer: str) -> Any:
    """What a `$ref` into this schema names. Other references are never fetched."""
    start, *steps = unquote(pointer).split("/")
    node: Any = root if start == "#" else None
    try:
        for step in steps:
            key = step.replace("~1", "/").replace("~0", "~")
            node = node[int(key) if isinstance(node, list) else key]
    except (LookupError, TypeError, ValueError):
        return None
    return node
