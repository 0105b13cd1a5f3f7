"""What goes into a sandbox, and what comes out."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from pathlib import Path
from typing import Literal, Protocol

from anyio.abc import ByteReceiveStream, ByteSendStream

from tui.runtime.protocol.effects import UsesGitKey
from tui.runtime.protocol.policy import Policy


class Tier(StrEnum):
    NAMESPACES = "namespaces"
    LANDLOCK = "landlock"
    SEATBELT = "seatbelt"
    NONE = "none"


@dataclass(frozen=True)
class HostRequest:
    """A connection that the policy does not allow yet."""

    host: str
    port: int
    address: str = ""  # the private address that the host resolves to
    registry: str = ""  # the name of the package registry that the host serves
    also: tuple[str, ...] = ()  # what a yes covers besides: that address, the registry's hosts
    may_be_registry: bool = False  # if it is, a yes also covers the host of its downloads
    named_by: str = ""  # the host and port of the registry whose downloads this host serves


@dataclass(frozen=True)
class Launch:
    argv: Sequence[str]
    origin: str  # its name in the connection log
    policy: Policy | None  # None: no sandbox, though its processes still end with it and with koda
    # "absent" is for MCP servers: an in-memory home, and nothing but `program` and the policy.
    workspace: Literal["absent", "throwaway", "writable"]
    env: Mapping[str, str] = field(default_factory=dict)  # on top of what the sandbox sets
    program: tuple[Path, ...] = ()  # more to read: a server's interpreter, packages and script
    pipes: bool = False  # True: stdin and a separate stderr. False: no stdin, stderr in stdout
    writes_git: bool = False
    writes_repository: bool = False  # a write call may change all of `Workspace.top`
    background: bool = False  # later write calls and the user's browser can reach its ports
    ask_host: Callable[[HostRequest], Awaitable[bool]] | None = None
    private_mirrors: bool = False  # a host that it may reach may be on a private network
    keep_git_change: Callable[[str], Awaitable[bool]] | None = None  # gets a diff; else reverted
    use_git_key: Callable[[UsesGitKey], Awaitable[bool]] | None = None  # to sign, push or fetch
    # Gets the secret file that the command is opening, and the workspace's other masked files.
    ask_secret: Callable[[Path, Sequence[Path]], Awaitable[bool]] | None = None

    @property
    def can_change_things(self) -> bool:
        """Such a launch is never shown an empty file in place of a secret one."""
        has_grant = self.policy and (self.policy.write_paths or self.policy.network_hosts)
        return bool(self.workspace == "writable" or has_grant or self.ask_secret)


@dataclass(frozen=True)
class Denial:
    field: Literal["paths", "write_paths", "network_hosts"] | None  # None: no grant would help
    target: str
    reason: str
    takes_write_access: bool = False  # the command would work as a write call


@dataclass(frozen=True)
class Report:
    denials: tuple[Denial, ...] = ()
    discarded: tuple[str, ...] = ()  # writes to the throwaway view
    masked: tuple[str, ...] = ()  # secret files that read as empty
    reverted: tuple[str, ...] = ()  # changes to protected files that were reverted
    unreviewed: tuple[str, ...] = ()  # a first koda.toml or .koda, made beside a job: left in place


class Process(Protocol):
    @property
    def stdin(self) -> ByteSendStream | None: ...

    @property
    def stdout(self) -> ByteReceiveStream: ...

    @property
    def stderr(self) -> ByteReceiveStream | None: ...

    async def wait(self) -> int:
        """The exit status. All that it left running has ended too, so the pipes reach their end."""

    async def stop(self) -> None:
        """End it and all its descendants now."""

    async def report(self, output: str) -> Report:
        """What is known so far. Paths that `output` complains of are checked for denials.

        After the end, this is where `keep_git_change` is asked.
        """
