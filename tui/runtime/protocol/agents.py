"""Who is calling."""

from dataclasses import dataclass
from typing import Literal

MAIN = "main"
Mode = Literal["ask", "plan", "auto"]
Effort = Literal["off", "low", "medium", "high", "max"]


@dataclass(frozen=True)
class Role:
    """A named prompt with its own tool list. Its name selects its MCP grants."""

    name: str = MAIN
    description: str = ""
    prompt: str = ""
    tools: frozenset[str] | None = None  # None: all that its position allows
    model: str | None = None
    effort: Effort | None = None


@dataclass(frozen=True)
class Agent:
    id: str = MAIN  # what its events carry; the top-level agent is "main" in any role
    role: Role = Role()

    @property
    def is_subagent(self) -> bool:
        return self.id != MAIN
