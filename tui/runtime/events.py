"""What the runtime reports. The console, headless mode and the session file all read these.

Dataclasses, because the console imports them before its first frame. A `Stored` event's
name and fields are part of the session format: add fields with defaults, and rename nothing.
"""

from collections.abc import Callable
from typing import Literal

from tui.runtime.agents import MAIN, Mode
from tui.runtime.frozen import frozen
from tui.runtime.messages import AssistantMessage, Usage
from tui.runtime.questions import Question
from tui.runtime.results import FileChange, GrantLine, Todo, ToolResult

Source = Literal["built-in", "custom", "mcp"]
Outcome = Literal["done", "interrupted", "failed"]


class Event:
    pass


class Stored(Event):
    """Written to the session before anything shows it. These alone rebuild a conversation."""


Emit = Callable[[Event], None]


def agent_of(event: Event) -> str:
    return getattr(event, "agent", MAIN)


# The conversation


@frozen
class PromptSubmitted(Stored):
    turn: int  # rises through a session, and is never reused after a rewind
    text: str
    shown: str = ""  # what the user saw, if shorter: a paste as a chip, a skill by its name
    steering: bool = False  # it joined a turn that was under way


@frozen
class ContextAdded(Stored):
    """Told to the model and not shown: a folder's instructions, the user's own command."""

    text: str
    agent: str = MAIN


@frozen
class TextStreamed(Event):
    agent: str
    text: str


@frozen
class ReasoningStreamed(Event):
    agent: str
    text: str


@frozen
class Progressed(Event):
    agent: str
    label: str
    fraction: float | None = None


@frozen
class ReplyRetried(Event):
    """What has streamed of this reply is void."""

    agent: str
    reason: str
    attempt: int
    wait_s: float


@frozen
class ReplyFinished(Stored):
    """Holds all that was streamed. `message.stop` tells a finished answer from a cut one."""

    agent: str
    message: AssistantMessage
    usage: Usage | None = None


@frozen
class TurnFinished(Stored):
    outcome: Outcome
    plan_ready: bool = False


@frozen
class Noticed(Stored):
    """A row from koda itself. Stored only once the session holds a prompt."""

    text: str
    level: Literal["info", "warning", "error"] = "info"
    agent: str = MAIN


@frozen
class TodosChanged(Stored):
    todos: tuple[Todo, ...]


@frozen
class Compacted(Stored):
    """For the model, `summary` now stands for all but the last `kept` messages."""

    summary: str
    kept: int
    typed: tuple[str, ...]  # the user's own messages from the part that it replaces
    tokens_before: int
    tokens_after: int
    agent: str = MAIN
    usage: Usage | None = None  # of the request for the summary


@frozen
class Rewound(Stored):
    """The conversation is back to just before this turn's prompt."""

    turn: int


# Calls. Each is opened, perhaps started, and then either finished or refused.


@frozen
class CallOpened(Stored):
    agent: str
    call_id: str
    tool: str
    source: Source
    summary: str  # the path, the pattern or the command
    by_user: bool = False


@frozen
class CallStarted(Event):
    """The broker has let it run."""

    agent: str
    call_id: str


@frozen
class OutputStreamed(Event):
    """Live output, at a bounded rate: under a flood, only the latest part of each interval."""

    agent: str
    call_id: str
    text: str


@frozen
class CallFinished(Stored):
    agent: str
    call_id: str
    result: ToolResult
    seconds: float = 0


@frozen
class CallRefused(Stored):
    agent: str
    call_id: str
    tool: str
    reason: str
    grants: tuple[GrantLine, ...] = ()


CallEnded = CallFinished | CallRefused


@frozen
class SubagentStarted(Stored):
    agent: str
    call_id: str  # the parent's `delegate` call
    task: str
    role: str
    tools: tuple[str, ...]
    withheld: tuple[str, ...]  # custom and MCP tools, and what its role lists in vain


@frozen
class SubagentFinished(Stored):
    agent: str
    outcome: Outcome


# Files


@frozen
class CheckpointTaken(Stored):
    """Comes before a call that may change files, so that a crash during it can be undone."""

    call_id: str
    checkpoint: str


@frozen
class FilesChanged(Stored):
    call_id: str
    changes: tuple[FileChange, ...]
    uncovered: tuple[str, ...] = ()  # what undo won't be able to restore, in words


@frozen
class FilesRestored(Stored):
    how: Literal["undo", "redo"]
    turns: tuple[int, ...]
    changes: tuple[FileChange, ...]


# The console's state


@frozen
class QuestionAsked(Event):
    """Waits for an `AnswerQuestion` with this id. One question is open at a time."""

    id: int
    question: Question


@frozen
class QuestionClosed(Event):
    id: int


@frozen
class QueueChanged(Event):
    prompts: tuple[str, ...]


@frozen
class SettingsChanged(Stored):
    """What a resumed session starts with."""

    mode: Mode
    role: str


@frozen
class StatusChanged(Event):
    model: str  # empty until one is chosen
    mode: Mode
    role: str
    sandbox: str  # the tier in force
    busy: bool
    tokens: int
    window: int | None
    cost: float | None
    withheld: tuple[str, ...]  # the tools that plan mode holds back now


@frozen
class ToolsChanged(Event):
    """The configuration, a server's state, or the list of jobs has changed."""


@frozen
class SessionOpened(Event):
    """Show `past` in place of all that is on screen. Rewound turns are not in it."""

    id: str
    past: tuple[Stored, ...] = ()
