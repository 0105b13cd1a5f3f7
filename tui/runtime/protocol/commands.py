"""What the runtime can be told to do, and the result of each command."""

from collections.abc import Mapping
from dataclasses import dataclass

from tui.runtime.protocol.agents import Effort, Mode
from tui.runtime.protocol.events import Outcome
from tui.runtime.protocol.messages import Image, ToolCall
from tui.runtime.protocol.questions import Answer
from tui.runtime.protocol.results import FileContent, GrantLine


@dataclass(frozen=True)
class Result:
    """How a command ended. What it did on the way, errors included, is told as events too."""

    outcome: Outcome = "done"
    error: str = ""


@dataclass(frozen=True)
class Prompt:
    """Starts a turn. During a turn it is steering: the model gets it at its next step."""

    text: str
    shown: str = ""
    files: tuple[str, ...] = ()  # mentioned with @; read through the broker first
    images: tuple[Image, ...] = ()  # those that are in no file, such as the clipboard's
    # A `/NAME` command fills these in from its file. They hold for the turn that it starts.
    model: str | None = None
    effort: Effort | None = None
    calls: tuple[ToolCall, ...] = ()  # made as the user's own, and told to the model


@dataclass(frozen=True)
class AnswerQuestion:
    id: int
    answer: Answer | None


@dataclass(frozen=True)
class Interrupt:
    """Stops the turn and empties the queue. The console puts queued prompts in the composer."""


@dataclass(frozen=True)
class SetMode:
    mode: Mode


@dataclass(frozen=True)
class SetModel:
    name: str  # as `--model` takes it
    save: bool = False


@dataclass(frozen=True)
class SetEffort:
    """Takes effect at the next request, even in the middle of a turn."""

    effort: Effort | None  # None goes back to the role's, the setting's or the default
    save: bool = False


@dataclass(frozen=True)
class SetRole:
    name: str


@dataclass(frozen=True)
class Reload:
    """Read the configuration again, asking for trust if the project's has changed."""


@dataclass(frozen=True)
class AddGrants:
    grants: tuple[GrantLine, ...]


@dataclass(frozen=True)
class RunTool:
    """The user's own call, through the broker."""

    call: ToolCall
    tell_model: bool = False


@dataclass(frozen=True)
class RunShell:
    """The user's own `!command`. It needs no approval, and runs outside the sandbox."""

    command: str


@dataclass(frozen=True)
class Compact:
    focus: str = ""


@dataclass(frozen=True)
class Undo:
    pass


@dataclass(frozen=True)
class Redo:
    pass


@dataclass(frozen=True)
class Rewind:
    turn: int
    conversation: bool
    files: bool


@dataclass(frozen=True)
class ApplyFiles:
    """The user's own change, such as a merge, as one step that undo reverses. None deletes."""

    files: Mapping[str, FileContent | None]
    summary: str  # what the model is told
    expected: Mapping[str, FileContent | None] | None = None  # The files must still hold this.


@dataclass(frozen=True)
class Fork:
    """Go on in a copy of the conversation, and leave the original as it is."""

    title: str = ""


@dataclass(frozen=True)
class Rename:
    title: str


@dataclass(frozen=True)
class OpenSession:
    id: str | None = None  # None starts a new one


Command = (
    Prompt
    | AnswerQuestion
    | Interrupt
    | SetMode
    | SetModel
    | SetEffort
    | SetRole
    | Reload
    | AddGrants
    | RunTool
    | RunShell
    | Compact
    | Undo
    | Redo
    | Rewind
    | ApplyFiles
    | Fork
    | Rename
    | OpenSession
)
