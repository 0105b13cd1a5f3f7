"""What the runtime and the front ends know of instructions, roles, commands and skills."""

from collections.abc import Awaitable, Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, Protocol

from tui.runtime.protocol.agents import MAIN, Agent, Role
from tui.runtime.protocol.commands import Prompt
from tui.runtime.protocol.events import CallEnded
from tui.runtime.protocol.messages import ToolCall
from tui.runtime.protocol.tool import Tool


@dataclass(frozen=True)
class PromptCommand:
    """A prompt that starts with `/NAME` is expanded before the model gets it."""

    name: str
    kind: Literal["built-in", "command", "skill", "mcp"]
    description: str
    hint: str = ""  # what may follow the name
    source: str = ""  # its file, or its server
    text: str = ""
    notes: tuple[str, ...] = ()  # the parts of the file that koda ignores
    for_user: bool = True  # false if only the model may load it

    def typed_name(self, taken: Collection[str]) -> str:
        """The name to type. It gets a prefix if the front end has a command of the same name."""
        return f"skill:{self.name}" if self.name in taken else self.name


@dataclass(frozen=True)
class Resource:
    """A server's resource, which `@MENTION` in a prompt attaches."""

    mention: str
    description: str


class RunCall(Protocol):
    def __call__(
        self, call: ToolCall, *, tell_model: bool = False, share: int = 1, own: Tool | None = None
    ) -> Awaitable[CallEnded]:
        """Runs a call for the user. Its result gets 1/`share` of the room in the context."""


class Instructions(Protocol):
    """The text that shapes an agent. None of it grants anything."""

    @property
    def roles(self) -> Mapping[str, Role]: ...

    def project_prompt(self, offered: Sequence[Tool]) -> str:
        """The project's part of the system prompt: its instructions, and the skills on offer."""

    async def folder_instructions(self, agent: Agent, path: Path) -> str:
        """The instructions that apply to `path` and that this agent has not been given yet."""

    def forget_folder_instructions(self) -> None:
        """Call this when what was given may no longer be in the model's context."""

    async def expand(self, prompt: Prompt, run: RunCall) -> Prompt:
        """Fills in a leading `/NAME`, and attaches the resources that the prompt mentions."""


def find_role(instructions: Instructions, name: str) -> Role | None:
    return {MAIN: Role(), **instructions.roles}.get(name.strip().lower())
