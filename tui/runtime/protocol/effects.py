"""What a call is about to do. A tool declares it; the broker alone decides about it."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from tui.runtime.protocol.messages import Json
from tui.runtime.protocol.policy import Policy
from tui.runtime.protocol.results import GrantLine

Access = Literal["read", "write", "full"]


@dataclass(frozen=True)
class ReadsPath:
    path: Path  # with links resolved
    secret: bool = False  # a link gives it a secret file's name


@dataclass(frozen=True)
class WritesFile:
    path: Path  # with links resolved
    diff: str


@dataclass(frozen=True)
class RunsCommand:
    command: str  # as the approval shows it
    access: Access  # a custom tool: "read" if `mutating = false`, else "write"
    policy: Policy | None  # None: outside the sandbox, by `access = "full"` or `sandbox = false`
    custom_tool: str = ""
    writes_git: bool = False
    unmask: tuple[GrantLine, ...] = ()  # would unmask the secret files that the command names
    uncovered: tuple[str, ...] = ()  # what undo has no copy of; known once a checkpoint is taken


@dataclass(frozen=True)
class CallsServer:
    server: str
    tool: str  # as the server names it
    arguments: Json
    schema: Json
    policy: Policy  # the calling agent's grant
    read_only: bool  # the grant lists the tool so
    sandboxed: bool


@dataclass(frozen=True)
class ReachesHost:
    host: str
    port: int
    grant: GrantLine  # the line that would stop the asking
    detail: str = ""  # the URL or the query: what the host will learn


Effect = ReadsPath | WritesFile | RunsCommand | CallsServer | ReachesHost
