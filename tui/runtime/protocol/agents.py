"""Agents, their roles, and the modes that they work in."""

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
    tools: frozenset[str] | None = None  # None means every tool that the mode allows.
    model: str | None = None
    effort: Effort | None = None


@dataclass(frozen=True)
class Agent:
    id: str = MAIN  # Events carry this id. The top-level agent's is "main" in any role.
    role: Role = Role()

    @property
    def is_subagent(self) -> bool:
        return self.id != MAIN
