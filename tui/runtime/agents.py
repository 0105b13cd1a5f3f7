"""Who is calling."""

from typing import Literal

from tui.runtime.frozen import frozen

MAIN = "main"
Mode = Literal["ask", "plan", "auto"]


@frozen
class Role:
    """A named prompt with its own tool list. Its name selects its MCP grants."""

    name: str = MAIN
    description: str = ""
    prompt: str = ""
    tools: frozenset[str] | None = None  # None: all that its position allows
    model: str | None = None


@frozen
class Agent:
    id: str = MAIN  # what its events carry; the top-level agent is "main" in any role
    role: Role = Role()

    @property
    def is_subagent(self) -> bool:
        return self.id != MAIN
