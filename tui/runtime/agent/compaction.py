"""Makes room in the model's window: first by hiding old results, and then by a summary.

Only the model's view shrinks. The screen and the session file keep everything.
"""

import os
from base64 import b64decode
from collections.abc import Sequence
from pathlib import Path

from anyio import to_thread

from tui.runtime.agent.context_window import Window
from tui.runtime.agent.history import BYTES_PER_TOKEN, History, recap, tokens_in, tokens_of
from tui.runtime.protocol.events import Compacted, ResultsHidden
from tui.runtime.protocol.messages import AssistantMessage, Message, ToolMessage, Usage, UserMessage
from tui.runtime.providers.base import ContextOverflow, Listener, Provider, Request
from tui.runtime.util import dirs
from tui.runtime.util.text import clip

# Shares of the room that the system prompt and the tools leave in the window.
RECENT_SHARE = 0.2
LATEST_STEP_SHARE = 0.45
TYPED_SHARE = 0.2
SUMMARY_SHARE = 0.12
MAX_SUMMARY_TOKENS = 4_000
SUMMARY_ATTEMPTS = 5
RESULT_CHARS = 1_500

# Hiding changes the prompt, which costs a cache write of all that follows. So it waits until
# there is much to hide. Each pair is a number of tokens, and a share of the room if that is less.
SHOWN_STEPS = 4
SHOWN_TOKENS, SHOWN_SHARE = 12_000, 0.2
BATCH_TOKENS, BATCH_SHARE = 24_000, 0.4
LAST_RESORT_SHARE = 0.2  # hiding this much is enough to put a summary off
MIN_HIDDEN_TOKENS = 150  # a stub takes about 60
NEVER_HIDDEN = frozenset({"ask_user", "skill", "delegate", "todo"})  # instructions and findings

_INSTRUCTION = (
    "Condense this part of a coding session so that the agent can carry on without it. Give the "
    "goal, decisions and constraints, files read or changed and how, commands and their results, "
    "and what is left to do. Keep exact names, paths and errors. Use at most {words} words.{focus}"
)


def _old_results(history: History, room: int) -> list[ToolMessage]:
    """The results that may be hidden, oldest first. The latest steps' results are not."""
    old: list[ToolMessage] = []
    results: list[ToolMessage] = []
    steps = size = 0
    for message in reversed(history.messages):
        if isinstance(message, ToolMessage):
            if message.cache_point:  # all before it was dealt with the last time
                break
            results.append(message)
        elif isinstance(message, AssistantMessage) and results:
            steps, size = steps + 1, size + sum(map(tokens_of, results))
            if steps > SHOWN_STEPS and size > min(SHOWN_TOKENS, room * SHOWN_SHARE):
                allowed = {call.id for call in message.calls if call.name not in NEVER_HIDDEN}
                old += (one for one in results if one.call_id in allowed & history.hideable)
            results = []
    return [one for one in reversed(old) if tokens_of(one) >= MIN_HIDDEN_TOKENS]


def _stub(result: ToolMessage, folder: Path) -> tuple[str, str]:
    """Saves a result and its images where `read_file` opens them without asking."""
    path = dirs.private(folder) / f"{os.urandom(4).hex()}.txt"
    path.write_text(result.text, encoding="utf-8", errors="replace")
    paths = [path]
    for number, image in enumerate(result.images, 1):
        paths.append(path.with_suffix(f".{number}.{image.media_type.rpartition('/')[2]}"))
        paths[-1].write_bytes(b64decode(image.base64))
    return result.call_id, f"[Old result hidden. To see it: read_file {', '.join(map(str, paths))}]"


async def hide_old_results(history: History, window: Window, folder: Path) -> ResultsHidden | None:
    """None until enough can be hidden to pay for the cache that it spoils."""
    old, room = _old_results(history, window.room), window.room
    size = sum(map(tokens_of, old))
    share = LAST_RESORT_SHARE if window.is_nearly_full else BATCH_SHARE
    if not old or size < min(BATCH_TOKENS, room * share):
        return None
    try:
        stubs = await to_thread.run_sync(lambda: tuple(_stub(one, folder) for one in old))
    except (OSError, ValueError):  # a result that can't be saved must stay in view
        return None
    saved = size - sum(tokens_of(ToolMessage(*stub)) for stub in stubs)
    after = window.overhead + history.estimate - saved
    return ResultsHidden(stubs, window.used, after, history.agent_id)


def _unseen(messages: Sequence[Message]) -> int:
    """Counts the last messages that are a new prompt and its attachments, which must stay whole."""
    for count, message in enumerate(reversed(messages), 1):
        if not isinstance(message, UserMessage):
            break
        if message.typed:
            return count
    return 0


def _recent(messages: Sequence[Message], room: int) -> int:
    """How many of the last messages stay as they are. A call is never parted from its results."""
    kept = size = 0
    unseen = _unseen(messages)
    for count, message in enumerate(reversed(messages[1:]), 1):
        size += tokens_of(message)
        if count > unseen and size > room * (RECENT_SHARE if kept else LATEST_STEP_SHARE):
            break
        if not isinstance(message, ToolMessage):
            kept = count
    return kept


def _typed(texts: Sequence[str], tokens: int) -> tuple[str, ...]:
    """All the user's messages if they fit; else the first, which set the task, and the latest."""
    if sum(tokens_in(text) + 6 for text in texts) <= tokens:
        return tuple(texts)
    first, *rest = (clip(text, int(tokens * BYTES_PER_TOKEN / 3)) for text in texts)
    latest: list[str] = []
    tokens -= tokens_in(first)
    for text in reversed(rest):
        if (tokens := tokens - tokens_in(text) - 6) < 0:
            break
        latest.append(text)
    return (first, *reversed(latest))


def _line(message: Message) -> str:
    match message:
        case AssistantMessage():
            calls = (f"{call.name} {clip(call.arguments, RESULT_CHARS)}" for call in message.calls)
            return "\n".join(["Agent:", message.text, *calls])
        case ToolMessage():
            return f"Result:\n{clip(message.text, RESULT_CHARS)}"
    attached = "\n[An image was attached.]" * len(message.images)
    return f"{'User' if message.typed else 'Note'}:\n{message.text}{attached}"


async def _summarise(
    provider: Provider, listener: Listener, old: Sequence[Message], room: int, focus: str
) -> tuple[str, Usage | None]:
    tokens = min(int(room * SUMMARY_SHARE), MAX_SUMMARY_TOKENS)
    system = _INSTRUCTION.format(words=tokens // 2, focus=focus and f" Above all keep: {focus}")
    transcript = "\n\n".join(map(_line, old))
    limit = min(len(transcript), int(room * 0.7 * BYTES_PER_TOKEN))
    summary, usage = "", None
    for _ in range(SUMMARY_ATTEMPTS):
        try:
            request = Request(system, [UserMessage(clip(transcript, limit))], effort="low")
            reply = await provider.complete(request, listener)
            summary, usage = reply.message.text.strip(), reply.usage
            break
        except ContextOverflow:
            limit //= 2
    # With no summary to be had, the two ends of the transcript are the best record left.
    return clip(summary or transcript, int(tokens * BYTES_PER_TOKEN)), usage


async def compact(
    history: History, provider: Provider, listener: Listener, window: Window, focus: str = ""
) -> Compacted | None:
    """None if no summary would be smaller than what it replaces."""
    room = window.room
    kept = _recent(history.messages, min(room, history.estimate))
    old = history.messages[: len(history.messages) - kept]
    only_a_summary = history.typed_earlier and len(old) == 1
    if only_a_summary or len(history.messages) <= max(_unseen(history.messages), 1):
        return None
    said = [m.text for m in old if isinstance(m, UserMessage) and m.typed]
    typed = _typed([*history.typed_earlier, *said], int(room * TYPED_SHARE))
    summary, usage = await _summarise(provider, listener, old, room, focus)
    if todos := [f"- {todo.text}" for todo in history.todos if todo.status != "done"]:
        summary = "\n".join([summary, "", "Still open on the to-do list:", *todos])
    saved = sum(map(tokens_of, old)) - tokens_of(recap(summary, typed))
    if saved <= 0:
        return None
    before, after = window.used, window.overhead + history.estimate - saved
    return Compacted(summary, kept, typed, before, after, history.agent_id, usage)
