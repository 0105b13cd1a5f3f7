"""The one place where a conversation is made fit for any model to take over."""

import hashlib
import json
import re
from collections.abc import Container, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

from tui.runtime.protocol.messages import (
    AssistantMessage,
    Message,
    ToolCall,
    ToolMessage,
    UserMessage,
)
from tui.runtime.providers.schemas import wire_name

UNANSWERED = "The call was interrupted before it gave a result."
INTERRUPTED = "[Your last reply was interrupted.]"
NO_OUTPUT = "(no output)"
NO_IMAGE = "[An image is left out, as this model can't read it.]"
GO_ON = "Continue."
IMAGE_TYPES = {"image/png", "image/jpeg", "image/gif", "image/webp"}
MAX_IMAGE_CHARS = 5 * 2**20  # of base64; Anthropic's limit, the lowest

_CALL_ID = re.compile(r"[A-Za-z0-9_-]{1,40}")


@dataclass(frozen=True)
class Round:
    """A reply and all that the model hears before its next. Only the first has no reply."""

    start: int  # its place among the messages
    reply: AssistantMessage | None
    results: tuple[ToolMessage, ...]  # one for each call, in the calls' order
    texts: tuple[str, ...]


def repair(
    messages: Sequence[Message],
    origin: str,
    taken: set[str],
    *,
    images: bool,
    start: int | None = None,
) -> Iterator[Round]:
    """The rounds of a conversation; with `start`, only from the one that starts there.

    `taken` holds the call ids of the rounds before, and gains those of these.
    """
    replies = [at for at in range(start or 0, len(messages)) if _says_something(messages[at])]
    if start is None:
        yield Round(0, None, (), _texts(messages[: replies[0] if replies else None]) or (GO_ON,))
    for at, end in pairwise([*replies, len(messages)]):
        reply, heard = messages[at], messages[at + 1 : end]
        assert isinstance(reply, AssistantMessage)
        answers: dict[str, list[ToolMessage]] = {}
        for message in reversed(heard):
            if isinstance(message, ToolMessage):
                answers.setdefault(message.call_id, []).append(message)
        calls, results = [], []
        for call in reply.calls:
            calls.append(_call(call, taken))
            taken.add(calls[-1].id)
            waiting = answers.get(call.id) or [ToolMessage(call.id, UNANSWERED, is_error=True)]
            results.append(_result(waiting.pop(), calls[-1].id, images))
        texts = (INTERRUPTED,) * (reply.stop == "interrupted") + _texts(heard)
        if not is_own(reply, origin):
            reply = replace(reply, reasoning="", replay=())
        reply = replace(reply, text=reply.text if reply.text.strip() else "", calls=tuple(calls))
        yield Round(at, reply, tuple(results), texts if texts or results else (GO_ON,))


def is_own(reply: AssistantMessage, origin: str) -> bool:
    """Whether the model at `origin` can read the reply's reasoning back."""
    return reply.origin == origin and reply.stop != "interrupted"


def free_id(wanted: str, taken: Container[str], salt: object) -> str:
    """`wanted` if every provider would take it, else a stable stand-in."""
    while wanted in taken or not _CALL_ID.fullmatch(wanted):
        wanted = hashlib.sha256(ascii((wanted, salt)).encode()).hexdigest()[:9]
    return wanted


def is_object(arguments: str) -> bool:
    try:
        value = json.loads(arguments)
        json.dumps(value, allow_nan=False)
    except (ValueError, RecursionError):
        return False
    return isinstance(value, dict)


def _says_something(message: Message) -> bool:
    return isinstance(message, AssistantMessage) and bool(message.calls or message.text.strip())


def _texts(heard: Sequence[Message]) -> tuple[str, ...]:
    return tuple(one.text for one in heard if isinstance(one, UserMessage) and one.text.strip())


def _call(call: ToolCall, taken: set[str]) -> ToolCall:
    arguments = call.arguments if is_object(call.arguments) else "{}"
    return ToolCall(free_id(call.id, taken, len(taken)), wire_name(call.name), arguments)


def _result(result: ToolMessage, call_id: str, images: bool) -> ToolMessage:
    kept = tuple(
        image
        for image in result.images
        if images and image.media_type in IMAGE_TYPES and len(image.base64) <= MAX_IMAGE_CHARS
    )
    text = result.text if result.text.strip() else NO_OUTPUT
    if len(kept) < len(result.images):
        text += f"\n{NO_IMAGE}"
    return ToolMessage(call_id, text, result.is_error, kept)
