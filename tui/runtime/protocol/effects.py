"""What a call is about to do. A tool declares an effect, and `permissions/` decides about it."""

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
    secret: bool = False  # by its name, by the name of a link to it, or by its content


@dataclass(frozen=True)
class WritesFile:
    """Creates, changes or deletes one file."""

    path: Path  # with links resolved
    diff: str


@dataclass(frozen=True)
class WritesFiles:
    """Several changes under one approval and one checkpoint. A move is two of them."""

    files: tuple[WritesFile, ...]


@dataclass(frozen=True)
class RunsCommand:
    command: str  # as the approval shows it
    access: Access  # a custom tool: "read" if `mutating = false`, else "write"
    policy: Policy | None  # None: outside the sandbox, by `access = "full"` or `sandbox = false`
    custom_tool: str = ""
    writes_git: bool = False
    uncovered: tuple[str, ...] = ()  # what undo has no copy of; known once a checkpoint is taken


@dataclass(frozen=True)
class OpensSecrets:
    """A command that can change things wants to read secret files."""

    grants: tuple[GrantLine, ...]  # `paths` lines: the file being opened, then the project's others


@dataclass(frozen=True)
class ChangesGitSettings:
    """A command has changed git's hooks or config. The change is reverted unless it is allowed."""

    diff: str


@dataclass(frozen=True)
class UsesGitKey:
    """koda would use the user's key or stored login on behalf of a git command."""

    action: Literal["sign", "push", "fetch", "login"]
    target: str  # the signing key, the remote or the host
    detail: str = ""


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
    also: tuple[GrantLine, ...] = ()  # the same answer covers these, such as a registry's mirrors
    registry: str = ""  # the name of the package registry that the host belongs to
    address: str = ""  # the private address that the host resolves to


Effect = (
    ReadsPath
    | WritesFile
    | WritesFiles
    | RunsCommand
    | OpensSecrets
    | ChangesGitSettings
    | UsesGitKey
    | CallsServer
    | ReachesHost
)


# These two happen outside any call, and pass the broker's `permit_server`.


@dataclass(frozen=True)
class StartsServer:
    name: str
    agent: str  # the role whose grant the server runs under
    commands: str  # what would be installed and run, or the address
    terms: str  # what the server could reach, in words
    remote: bool
    known: bool  # the user has approved exactly this start before


@dataclass(frozen=True)
class InstallReachesHost:
    """An MCP server's install step wants a host that the user was not shown."""

    server: str
    address: str


def written_files(effect: Effect | None) -> tuple[WritesFile, ...]:
    if isinstance(effect, WritesFiles):
        return effect.files
    return (effect,) if isinstance(effect, WritesFile) else ()
