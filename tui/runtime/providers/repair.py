"""The one place where a conversation is made fit for any model to take over."""

import hashlib
import json
import re
from collections.abc import Container, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

from tui.runtime.protocol.messages import (
    AssistantMessage,
    Image,
    Message,
    ToolCall,
    ToolMessage,
    UserMessage,
)
from tui.runtime.providers.schemas import wire_name
from tui.runtime.util.images import MAX_BASE64_CHARS, SENT_TYPES

UNANSWERED = "The call was interrupted before it gave a result."
INTERRUPTED = "[Your last reply was interrupted.]"
NO_OUTPUT = "(no output)"
NO_IMAGE = "[An image is left out, as this model can't read it.]"
ONLY_AN_IMAGE = "[An image is attached.]"
GO_ON = "Continue."

_CALL_ID = re.compile(r"[A-Za-z0-9_-]{1,40}")


@dataclass(frozen=True)
class Round:
    """A reply and every message up to the next reply. Only the first round has no reply."""

    start: int  # its place among the messages
    reply: AssistantMessage | None
    results: tuple[ToolMessage, ...]  # one for each call, in the calls' order
    texts: tuple[str, ...]
    images: tuple[Image, ...] = ()  # those that came with the texts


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
        texts, pictures = _from_user(messages[: replies[0] if replies else None], images)
        yield Round(0, None, (), texts or (GO_ON,), pictures)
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
        texts, pictures = _from_user(heard, images)
        texts = (INTERRUPTED,) * (reply.stop == "interrupted") + texts
        if not is_own(reply, origin):
            reply = replace(reply, reasoning="", replay=())
        reply = replace(reply, text=reply.text if reply.text.strip() else "", calls=tuple(calls))
        yield Round(at, reply, tuple(results), texts if texts or results else (GO_ON,), pictures)


def has_new_images(messages: Sequence[Message]) -> bool:
    """Whether an image has joined the conversation since the model's last reply."""
    for message in reversed(messages):
        if isinstance(message, AssistantMessage):
            break
        if message.images:
            return True
    return False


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


def _from_user(heard: Sequence[Message], images: bool) -> tuple[tuple[str, ...], tuple[Image, ...]]:
    said = [one for one in heard if isinstance(one, UserMessage)]
    parts = [_shown(one.text, one.images, images) for one in said]
    pictures = tuple(image for _, kept in parts for image in kept)
    texts = tuple(text for text, _ in parts if text.strip())
    return texts or (ONLY_AN_IMAGE,) * bool(pictures), pictures


def _shown(text: str, given: Sequence[Image], images: bool) -> tuple[str, tuple[Image, ...]]:
    """The images that can be sent, and the text with a note if there were others."""
    kept = tuple(
        image
        for image in given
        if images and image.media_type in SENT_TYPES and 0 < len(image.base64) <= MAX_BASE64_CHARS
    )
    return f"{text}\n{NO_IMAGE}" if len(kept) < len(given) else text, kept


def _call(call: ToolCall, taken: set[str]) -> ToolCall:
    arguments = call.arguments if is_object(call.arguments) else "{}"
    return ToolCall(free_id(call.id, taken, len(taken)), wire_name(call.name), arguments)


def _result(result: ToolMessage, call_id: str, images: bool) -> ToolMessage:
    text, kept = _shown(result.text if result.text.strip() else NO_OUTPUT, result.images, images)
    return replace(result, call_id=call_id, text=text, images=kept)
