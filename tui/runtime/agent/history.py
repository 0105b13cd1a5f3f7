"""What one agent's model is told. Events are the only way to change it, live or on resume."""

import json
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace

from tui.runtime.protocol import events
from tui.runtime.protocol.messages import (
    AssistantMessage,
    Message,
    ToolCall,
    ToolMessage,
    ToolSpec,
    UserMessage,
)
from tui.runtime.protocol.results import Todo, as_told
from tui.runtime.protocol.tool import Tool

IMAGE_TOKENS = 1_600
BYTES_PER_TOKEN = 3.5  # code runs denser than prose; erring high compacts early, not late
_SAVED_NAME = re.compile(r"\b[0-9a-f]{8}\.\w[\w.]*")


def tokens_in(text: str) -> int:
    size = len(text) if text.isascii() else len(text.encode(errors="replace"))
    return int(size / BYTES_PER_TOKEN) + 1


def tokens_of(message: Message) -> int:
    framing = 8
    match message:
        case AssistantMessage():
            calls = sum(framing * 3 + tokens_in(call.arguments) for call in message.calls)
            return framing + tokens_in(message.text) + tokens_in(message.reasoning) + calls
        case ToolMessage():
            return framing * 2 + tokens_in(message.text) + IMAGE_TOKENS * len(message.images)
    return framing + tokens_in(message.text) + IMAGE_TOKENS * len(message.images)


def tokens_of_tools(specs: Iterable[ToolSpec]) -> int:
    return sum(15 + tokens_in(s.name + s.description + json.dumps(s.parameters)) for s in specs)


def recap(summary: str, typed: Iterable[str]) -> UserMessage:
    said = "\n".join(f"<user>\n{text}\n</user>" for text in typed)
    return UserMessage(
        "The conversation so far was condensed. What the user wrote, oldest first:\n"
        f"{said}\n\nWhere the work stands:\n{summary}",
        typed=False,
    )


def breakdown(
    system: str, tools: Sequence[Tool], messages: Iterable[Message]
) -> list[tuple[str, int]]:
    """What fills the window, in estimated tokens."""
    parts = Counter({"System prompt": tokens_in(system)})
    labels = {"built-in": "Built-in tools", "custom": "Custom tools", "mcp": "MCP tools"}
    for tool in tools:
        parts[labels[tool.source]] += tokens_of_tools([tool.spec])
    for message in messages:
        match message:
            case UserMessage():
                label = "Your messages" if message.typed else "Summary and attachments"
            case AssistantMessage():
                label = "Replies and calls"
            case ToolMessage():
                label = "Tool results"
        parts[label] += tokens_of(message)
    return list(parts.items())


class History:
    def __init__(self, agent_id: str) -> None:
        self.agent_id = agent_id
        self.messages: list[Message] = []
        self.typed_earlier: tuple[str, ...] = ()  # what compaction has kept of the user's words
        self.todos: tuple[Todo, ...] = ()
        self.estimate = 0  # tokens in `messages`
        self.hideable: set[str] = set()  # the calls whose results may still be hidden
        self._hidden_reads: set[str] = set()  # of the last hiding: arguments, and copies' names
        self.summarised: list[Message] = []  # what the latest summary replaced
        self._beyond_estimate: int | None = None  # by the provider's last count
        self._unanswered: set[str] = set()

    def tokens(self, overhead: int) -> int:
        """The next request's size. `overhead` is the estimate for its system prompt and tools."""
        return self.estimate + (
            overhead if self._beyond_estimate is None else self._beyond_estimate
        )

    def apply(self, event: events.Event) -> None:
        if not isinstance(event, events.Stored) or events.agent_of(event) != self.agent_id:
            return
        match event:
            case events.PromptSubmitted():
                self.add(UserMessage(event.text, images=event.images))
            case events.ContextAdded():
                self.add(UserMessage(event.text, typed=False, images=event.images))
            case events.ReplyFinished(message=message, usage=usage):
                if usage and usage.input_tokens:
                    self._beyond_estimate = usage.input_tokens - self.estimate
                self.add(message)
                self._unanswered = {call.id for call in message.calls}
                self.hideable |= {call.id for call in message.calls if not self._reopens(call)}
            case events.CallFinished(result=result):
                self._answer(
                    ToolMessage(event.call_id, as_told(result), result.is_error, result.images)
                )
            case events.CallRefused():
                self.hideable.discard(event.call_id)  # it may hold the user's own words
                self._answer(ToolMessage(event.call_id, f"Refused. {event.reason}", is_error=True))
            case events.FilesRestored(how, changes=changes) if changes:
                paths = ", ".join(change.path for change in changes[:30])
                did = event.summary or f"The user ran {how} on your changes."
                said = f"{did} Read these files afresh: {paths}"
                self.add(UserMessage(said, typed=False))
            case events.TodosChanged():
                self.todos = event.todos
            case events.Compacted():
                cut = max(len(self.messages) - event.kept, 0)
                self.summarised, self.typed_earlier = self.messages[:cut], event.typed
                self._replace([recap(event.summary, event.typed), *self.messages[cut:]])
            case events.ResultsHidden():
                self._hide(dict(event.stubs))

    def add(self, message: Message) -> None:
        self.messages.append(message)
        self.estimate += tokens_of(message)

    def _replace(self, messages: list[Message]) -> None:
        self.messages, self.estimate = messages, sum(map(tokens_of, messages))
        self._beyond_estimate = None

    def _hide(self, stubs: dict[str, str]) -> None:
        """The last stub becomes a cache point, and the point before it stays one.

        The next request reads the cache up to the older point, and writes it up to the newer.
        """
        self.hideable -= stubs.keys()
        replies = (one for one in self.messages if isinstance(one, AssistantMessage))
        calls = (call for reply in replies for call in reply.calls if call.id in stubs)
        self._hidden_reads = {call.arguments for call in calls if call.name == "read_file"}
        self._hidden_reads.update(_SAVED_NAME.findall(" ".join(stubs.values())))
        results = [one for one in self.messages if isinstance(one, ToolMessage)]
        points = [one.call_id for one in results if one.cache_point][-1:] + list(stubs)[-1:]

        def changed(message: Message) -> Message:
            if not isinstance(message, ToolMessage):
                return message
            if message.call_id in stubs:
                message = replace(message, text=stubs[message.call_id], images=())
            return replace(message, cache_point=message.call_id in points)

        self._replace(list(map(changed, self.messages)))

    def _reopens(self, call: ToolCall) -> bool:
        """A result that the model came straight back for stays, or it could read in a circle."""
        saved = _SAVED_NAME.findall(call.arguments) if self._hidden_reads else ()
        wanted = self._hidden_reads & {call.arguments, *saved}
        self._hidden_reads -= wanted
        return bool(wanted)

    def _answer(self, message: ToolMessage) -> None:
        if message.call_id in self._unanswered:  # not so for a call that the user made
            self._unanswered.remove(message.call_id)
            self.add(message)
