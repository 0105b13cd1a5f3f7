"""The protocol between the loop and the tools."""

from collections.abc import Awaitable, Callable, Sequence
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass, field
from enum import IntEnum
from pathlib import Path
from typing import Protocol

from tui.runtime.protocol.agents import Agent
from tui.runtime.protocol.effects import Effect
from tui.runtime.protocol.events import Emit, Source, Stored
from tui.runtime.protocol.messages import Json, ToolSpec
from tui.runtime.protocol.questions import Ask
from tui.runtime.protocol.results import GrantLine, ToolResult
from tui.runtime.util.errors import KodaError
from tui.runtime.workspace.workspace import Workspace

# Rules, roles and editors treat these alike: what is said of `edit_file` holds for them all.
EDITING_TOOLS = ("write_file", "edit_file", "apply_patch")


class ToolError(KodaError):
    """The call can't be done. The message tells the model what to try instead."""


class Refusal(KodaError):
    """The broker, or the user through it, said no."""

    def __init__(
        self, reason: str, grants: tuple[GrantLine, ...] = (), instruction: str = ""
    ) -> None:
        super().__init__(reason)
        self.grants, self.instruction = grants, instruction


@dataclass(frozen=True)
class CallContext:
    agent: Agent
    call_id: str
    workspace: Workspace
    budget: int  # characters of result that the model's window has room for
    output: Callable[[str | Callable[[], None]], None]  # `LiveOutput.write`, for the card
    permit: Callable[[Effect], Awaitable[object]]  # for an effect found midway; raises Refusal
    ask: Ask
    emit: Emit
    delegate: Callable[[str, str | None], Awaitable[str]]  # runs a subagent, and returns its report
    watching: Callable[[], AbstractAsyncContextManager[None]]  # keeps a job's changes under undo
    # Tells whether a deny rule forbids reading an absolute path. None if there is no such rule.
    unreadable: Callable[[str], bool] | None = None
    # What the broker keeps a command from changing because undo has no copy of it.
    read_only: list[Path] = field(default_factory=list)
    past: Callable[[], Sequence[Stored]] = tuple  # the conversation's events so far
    tell: Callable[[str], None] = lambda _: None  # the agent hears it at its next step
    locate: Callable[[Path], Path] = lambda path: path  # where commands would find an absolute path


@dataclass(frozen=True)
class Action:
    """A call that is valid and has changed nothing yet. The broker runs it, or doesn't."""

    effect: Effect | None
    run: Callable[[], Awaitable[ToolResult]]


class Availability(IntEnum):
    """Where a built-in tool is offered. Each level includes the ones before it."""

    TOP_LEVEL = 0
    PLAN = 1
    SUBAGENT = 2


def first_value(arguments: Json) -> str:
    return next((value for value in arguments.values() if isinstance(value, str)), "")


@dataclass(frozen=True)
class Tool:
    spec: ToolSpec
    prepare: Callable[[Json, CallContext], Awaitable[Action]]  # raises ToolError on bad arguments
    source: Source = "built-in"
    availability: Availability = Availability.TOP_LEVEL
    asks: str = "no"  # a few words for /tools
    details: tuple[tuple[str, str], ...] = ()  # more for /tools: command, server, grant
    in_plan: "Tool | None" = None  # a restricted version, which plan mode gets instead
    in_subagent: "Tool | None" = None  # likewise for a subagent
    replaces: str = ""  # Models for which `suits` is true get this tool instead of that one.
    suits: Callable[[str], bool] = lambda _: True  # is given the model's name
    roles: frozenset[str] | None = None  # MCP: the agents that it is granted to
    # These two see arguments that nothing has checked yet.
    summary: Callable[[Json], str] = first_value
    parallel: Callable[[Json], bool] = lambda _: False

    @property
    def name(self) -> str:
        return self.spec.name


class ToolSource(Protocol):
    @property
    def user_shell(self) -> Tool:
        """Runs `{"command": ...}` as the user would. Never offered."""

    def tools(self) -> Sequence[Tool]:
        """Every tool that anyone could be offered, in order. The same object until they change."""
