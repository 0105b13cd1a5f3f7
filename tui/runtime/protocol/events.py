"""What the runtime reports. The console, headless mode and the session file all read these.

Dataclasses, because the console imports them before its first frame. A `Stored` event's
name and fields are part of the session format: add fields with defaults, and rename nothing.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from tui.runtime.protocol.agents import MAIN, Effort, Mode
from tui.runtime.protocol.messages import AssistantMessage, Image, Usage
from tui.runtime.protocol.questions import Question
from tui.runtime.protocol.results import FileChange, GrantLine, Todo, ToolResult, Uncovered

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


@dataclass(frozen=True)
class PromptSubmitted(Stored):
    turn: int  # rises through a session, and is never reused after a rewind
    text: str
    shown: str = ""  # what the user saw, if shorter: a paste as a chip, a skill by its name
    steering: bool = False  # it joined a turn that was under way
    images: tuple[Image, ...] = ()


@dataclass(frozen=True)
class ContextAdded(Stored):
    """Told to the model and not shown: a folder's instructions, the user's own command."""

    text: str
    agent: str = MAIN
    images: tuple[Image, ...] = ()


@dataclass(frozen=True)
class TextStreamed(Event):
    agent: str
    text: str


@dataclass(frozen=True)
class ReasoningStreamed(Event):
    agent: str
    text: str


@dataclass(frozen=True)
class Progressed(Event):
    agent: str
    label: str
    fraction: float | None = None


@dataclass(frozen=True)
class ReplyRetried(Event):
    """The request is being retried, so the text that has streamed so far must be discarded."""

    agent: str
    reason: str
    attempt: int
    wait_s: float


@dataclass(frozen=True)
class ReplyFinished(Stored):
    """Holds all that was streamed. `message.stop` tells a finished answer from a cut one."""

    agent: str
    message: AssistantMessage
    usage: Usage | None = None


@dataclass(frozen=True)
class AnswerValidated(Event):
    """The answer of a run with an output schema, parsed and found to fit it."""

    value: object


@dataclass(frozen=True)
class TurnSummarized(Stored):
    """What the turn did, by koda's own records. Comes just before `TurnFinished`."""

    text: str  # the rest of the fields as one line
    files: tuple[str, ...] = ()  # those that the turn changed
    check: str = ""  # the last test or check: a command, or a custom tool's name
    passed: bool | None = None  # None if none ran, or a pipe hid its exit status
    after_last_edit: bool = False


@dataclass(frozen=True)
class TurnFinished(Stored):
    outcome: Outcome
    plan_ready: bool = False


@dataclass(frozen=True)
class Noticed(Stored):
    """A message from koda itself. It is stored only once the session holds a prompt."""

    text: str
    level: Literal["info", "warning", "error"] = "info"
    agent: str = MAIN


@dataclass(frozen=True)
class TodosChanged(Stored):
    todos: tuple[Todo, ...]


@dataclass(frozen=True)
class Compacted(Stored):
    """For the model, `summary` now stands for all but the last `kept` messages."""

    summary: str
    kept: int
    typed: tuple[str, ...]  # the user's own messages from the part that it replaces
    tokens_before: int
    tokens_after: int
    agent: str = MAIN
    usage: Usage | None = None  # of the request for the summary


@dataclass(frozen=True)
class ResultsHidden(Stored):
    """For the model, each of these calls' results is now a short stub that names a saved copy."""

    stubs: tuple[tuple[str, str], ...]  # a call's id, and the text that replaces its result
    tokens_before: int
    tokens_after: int
    agent: str = MAIN


@dataclass(frozen=True)
class Rewound(Stored):
    """The conversation is back to just before this turn's prompt."""

    turn: int


# Calls. Each is opened, perhaps started, and then either finished or refused.


@dataclass(frozen=True)
class CallOpened(Stored):
    agent: str
    call_id: str
    tool: str
    source: Source
    summary: str  # the path, the pattern or the command
    by_user: bool = False


@dataclass(frozen=True)
class CallStarted(Event):
    """The broker has let it run."""

    agent: str
    call_id: str


@dataclass(frozen=True)
class OutputStreamed(Event):
    """Live output, at a bounded rate: under a flood, only the latest part of each interval."""

    agent: str
    call_id: str
    text: str


@dataclass(frozen=True)
class CallFinished(Stored):
    agent: str
    call_id: str
    result: ToolResult
    seconds: float = 0


@dataclass(frozen=True)
class CallRefused(Stored):
    agent: str
    call_id: str
    tool: str
    reason: str
    grants: tuple[GrantLine, ...] = ()
    instruction: str = ""  # what the user said to do instead; `reason` quotes it


CallEnded = CallFinished | CallRefused


@dataclass(frozen=True)
class SubagentStarted(Stored):
    agent: str
    call_id: str  # the parent's `delegate` call
    task: str
    role: str
    tools: tuple[str, ...]
    withheld: tuple[str, ...]  # custom and MCP tools, and any that its role lists but can't have


@dataclass(frozen=True)
class SubagentFinished(Stored):
    agent: str
    outcome: Outcome


# Files


@dataclass(frozen=True)
class CheckpointTaken(Stored):
    """Comes before a call that may change files, so that a crash during it can be undone."""

    call_id: str
    checkpoint: str
    time: float = 0  # in seconds since the epoch, as in the next two events


@dataclass(frozen=True)
class FilesChanged(Stored):
    call_id: str
    changes: tuple[FileChange, ...]
    uncovered: tuple[str, ...] = ()  # `not_covered` in words, for display only
    not_covered: tuple[Uncovered, ...] = ()
    moved_in: tuple[str, ...] = ()  # files that may have come from a place with no checkpoint
    time: float = 0


@dataclass(frozen=True)
class RestoreStarted(Stored):
    """The journal entry. It comes before any file is touched, and `FilesRestored` closes it."""

    how: Literal["undo", "redo", "apply"]
    before: str  # a checkpoint of the paths as they are
    after: str  # a checkpoint of the paths as they are to become
    time: float = 0


@dataclass(frozen=True)
class FilesRestored(Stored):
    how: Literal["undo", "redo", "apply"]  # "apply" is the user's own step, such as a merge
    turns: tuple[int, ...]  # empty if unfinished; -n stands for the session's nth own step
    changes: tuple[FileChange, ...]
    left: tuple[str, ...] = ()  # the paths that the user chose to leave as they are
    finished: bool = True
    summary: str = ""  # of an "apply", for the model


# The console's state


@dataclass(frozen=True)
class QuestionAsked(Event):
    """Waits for an `AnswerQuestion` with this id. One question is open at a time."""

    id: int
    question: Question


@dataclass(frozen=True)
class QuestionClosed(Event):
    id: int


@dataclass(frozen=True)
class QueueChanged(Event):
    prompts: tuple[str, ...]


@dataclass(frozen=True)
class SettingsChanged(Stored):
    """What a resumed session starts with."""

    mode: Mode
    role: str
    effort: Effort | None = None  # as chosen by --effort or /effort


@dataclass(frozen=True)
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
    effort: Effort | None = None  # None for a model whose reasoning can't be controlled


@dataclass(frozen=True)
class ConfigChanged(Event):
    """The settings have changed, because the user or koda has edited a koda.toml."""


@dataclass(frozen=True)
class ToolsChanged(Event):
    """The configuration, a server's state, or the list of jobs has changed."""


@dataclass(frozen=True)
class SessionRenamed(Stored):
    title: str


@dataclass(frozen=True)
class TaskMerged(Event):
    """The task's changes are in the user's files, and its copy is deleted when it closes."""

    name: str


@dataclass(frozen=True)
class SessionOpened(Event):
    """Show `past` in place of all that is on screen. Rewound turns are not in it."""

    id: str
    past: tuple[Stored, ...] = ()
