"""What the runtime can be told. Results, errors included, come back as events."""

from tui.runtime.agents import Mode
from tui.runtime.frozen import frozen
from tui.runtime.messages import ToolCall
from tui.runtime.questions import Answer
from tui.runtime.results import GrantLine


@frozen
class Prompt:
    """Starts a turn, or queues for the next step of the one under way."""

    text: str
    shown: str = ""
    files: tuple[str, ...] = ()  # mentioned with @; read through the broker first


@frozen
class AnswerQuestion:
    id: int
    answer: Answer | None


@frozen
class Interrupt:
    """Also drops the work that waits; the console puts its prompts back into the composer."""


@frozen
class SetMode:
    mode: Mode


@frozen
class SetModel:
    name: str  # as `--model` takes it
    save: bool = False


@frozen
class SetRole:
    name: str


@frozen
class Reload:
    """Read the configuration again, asking for trust if the project's has changed."""


@frozen
class AddGrants:
    grants: tuple[GrantLine, ...]


@frozen
class RunTool:
    """The user's own call, through the broker."""

    call: ToolCall
    tell_model: bool = False


@frozen
class RunShell:
    """`!command`: the user's own, so neither asked about nor sandboxed."""

    command: str


@frozen
class Compact:
    focus: str = ""


@frozen
class Undo:
    pass


@frozen
class Redo:
    pass


@frozen
class Rewind:
    turn: int
    conversation: bool
    files: bool


@frozen
class OpenSession:
    id: str | None = None  # None starts a new one


Command = (
    Prompt
    | AnswerQuestion
    | Interrupt
    | SetMode
    | SetModel
    | SetRole
    | Reload
    | AddGrants
    | RunTool
    | RunShell
    | Compact
    | Undo
    | Redo
    | Rewind
    | OpenSession
)
