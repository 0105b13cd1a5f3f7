"""How much of a model's context window is taken, and how much is left."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from tui.runtime.agent.history import BYTES_PER_TOKEN, History, tokens_in, tokens_of_tools
from tui.runtime.protocol import events
from tui.runtime.protocol.messages import AssistantMessage, ToolSpec

ASSUMED_SIZE = 128_000
COMPACT_AT = 0.8
MAX_RESULT_CHARS = 30_000
MIN_RESULT_CHARS = 600


class Window:
    """All in tokens. `size` is what the provider says, or what an overflow has shown."""

    def __init__(self, history: History, size: int | None = None) -> None:
        self._history = history
        self.size = size
        self.overhead = 0  # what every request holds besides the conversation
        self._weighed: tuple[str, Sequence[ToolSpec]] = ("", ())

    def weigh(self, system: str, specs: Sequence[ToolSpec]) -> None:
        if (system, specs) != self._weighed:
            self._weighed = (system, specs)
            self.overhead = tokens_in(system) + tokens_of_tools(specs)

    def limit_to(self, size: int | None) -> None:
        self.size = min(filter(None, (size, self.size)), default=None)

    @property
    def used(self) -> int:
        return self._history.tokens(self.overhead)

    @property
    def room(self) -> int:
        """The tokens that are left for the conversation itself."""
        size = self.size or ASSUMED_SIZE
        return max(size - self.overhead, size // 8)

    @property
    def compacts_at(self) -> int:
        """This is a share of the room, since no summary can shrink the tools or system prompt."""
        return self.overhead + int(self.room * COMPACT_AT)

    @property
    def is_nearly_full(self) -> bool:
        return bool(self.size) and self.used > self.compacts_at

    def budget(self, calls: int = 1) -> int:
        """Characters for each of this many results."""
        share = int(self.room * BYTES_PER_TOKEN / 3 / calls)
        return max(min(share, MAX_RESULT_CHARS), MIN_RESULT_CHARS)


@dataclass(frozen=True)
class ContextReport:
    """What `/context` shows. Sizes are in tokens."""

    parts: Sequence[tuple[str, int]]
    instruction_files: Sequence[tuple[str, int]] = ()
    size: int | None = None
    compacts_at: int = 0
    cost: float | None = None
    prompt_tokens: int = 0  # of all the session's requests together
    cached_tokens: int = 0  # those of them that the service read from its cache
    hidden: Sequence[events.ResultsHidden] = ()
    compactions: Sequence[events.Compacted] = ()
    dropped_replies: int = 0  # by the latest compaction
    dropped_calls: Sequence[tuple[str, int]] = ()  # by the latest compaction, for each tool


def context_report(
    parts: Sequence[tuple[str, int]],
    instruction_files: Sequence[tuple[str, str]],
    window: Window,
    history: History,
    past: Sequence[events.Stored],
    cost: float | None,
) -> ContextReport:
    requests = (one for one in past if isinstance(one, events.ReplyFinished | events.Compacted))
    usages = [request.usage for request in requests if request.usage]
    own = [event for event in past if events.agent_of(event) == history.agent_id]
    dropped = [one for one in history.summarised if isinstance(one, AssistantMessage)]
    return ContextReport(
        parts,
        [(path, tokens_in(text)) for path, text in instruction_files],
        window.size,
        window.compacts_at,
        cost,
        sum(usage.input_tokens for usage in usages),
        sum(usage.cached_tokens for usage in usages),
        [event for event in own if isinstance(event, events.ResultsHidden)],
        [event for event in own if isinstance(event, events.Compacted)],
        len(dropped),
        Counter(call.name for reply in dropped for call in reply.calls).most_common(),
    )
