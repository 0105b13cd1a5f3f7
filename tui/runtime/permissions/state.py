"""The values that change during a session. It holds no services: each class is given its own."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from tui.runtime.permissions.budget import Budget
from tui.runtime.protocol.agents import Agent, Effort, Mode
from tui.runtime.protocol.events import ContextAdded, Stored
from tui.runtime.protocol.messages import Image
from tui.runtime.util.secrets import redact


@dataclass(eq=False, repr=False)
class SessionState:
    mode: Mode
    chosen_effort: Effort | None  # by --effort or /effort
    budget: Budget
    session_id: str
    saved_results: Path  # the folder that holds the open conversation's long results
    past: Callable[[], Sequence[Stored]]  # the open conversation's events
    model: str = ""  # the top-level agent's, which decides between a tool and its replacement
    command_effort: Effort | None = None  # of the `/NAME` command that started this turn
    _pending: dict[str, list[ContextAdded]] = field(default_factory=lambda: defaultdict(list))

    def tell(self, agent: Agent, text: str, images: tuple[Image, ...] = ()) -> None:
        """Queues a message for the next step. It must not come between a call and its result."""
        self._pending[agent.id].append(ContextAdded(redact(text), agent.id, images))

    def take_messages(self, agent: Agent) -> list[ContextAdded]:
        return self._pending.pop(agent.id, [])

    def drop_messages(self) -> None:
        self._pending.clear()
