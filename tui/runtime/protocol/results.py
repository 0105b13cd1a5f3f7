"""The results of calls: their text, the grants that they lacked, and the files they changed."""

import json
from dataclasses import dataclass
from typing import Literal

from tui.runtime.protocol.messages import Image, ToolCall


@dataclass(frozen=True)
class GrantLine:
    """One value that, added to `koda.toml`, would allow what was denied."""

    table: Literal["shell", "tools", "grant", "web"]
    field: Literal["paths", "write_paths", "network_hosts", "tools"]
    value: str
    name: str = ""  # the custom tool, or the grant's server
    agent: str = "main"

    def __str__(self) -> str:
        where = f"[[{self.table}]] {self.name}:" if self.name else f"[{self.table}]"
        return f"{where} {self.field} = [{json.dumps(self.value, ensure_ascii=False)}]"


@dataclass(frozen=True)
class SeenFile:
    """Lines of one version of a file that the model has read, or has written itself."""

    path: str
    version: str  # a digest of the whole file
    first: int = 1
    last: int | None = None  # None is the end of the file


@dataclass(frozen=True)
class ToolResult:
    text: str  # for the model; the broker cuts it to fit, and keeps the rest for paging
    is_error: bool = False
    outcome: str = ""  # a few words for the card: "12 matches", "+3 -1"
    exit_code: int | None = None
    diff: str = ""  # unified, of a change that has been made
    images: tuple[Image, ...] = ()
    dropped: int = 0  # bytes that the tool has already left out of the middle of `text`
    notes: tuple[str, ...] = ()  # for the model and the user alike: denials, discarded writes
    grants: tuple[GrantLine, ...] = ()  # the grants that would allow what was denied
    rerun: ToolCall | None = None  # the same work outside the sandbox
    seen: tuple[SeenFile, ...] = ()
    redacted: bool = False  # `text` holds the marker in place of a secret
    held_back: bool = False  # the sandbox discarded a write, hid a file or denied something


def as_told(result: ToolResult) -> str:
    """A result in the words that the model gets."""
    remedies = (f"The line for koda.toml: {grant}" for grant in result.grants)
    notes = (f"[{note}]" for note in (*result.notes, *remedies))
    return "\n".join(filter(None, (result.text.rstrip("\n"), *notes))) or "(no output)"


@dataclass(frozen=True)
class FileChange:
    """`before` and `after` name a stored state of the file; None is no file."""

    path: str
    before: str | None
    after: str | None


@dataclass(frozen=True)
class Uncovered:
    """A change that undo cannot reverse, because it keeps no copy of the path."""

    path: str
    how: Literal["created", "changed", "deleted"]
    reason: str  # a key of undo.states.REASONS


@dataclass(frozen=True)
class FileContent:
    data: bytes  # for a symbolic link, its target
    mode: int = 0o644
    is_link: bool = False
    digest: str = ""  # set in place of `data` where that is withheld; undo can still write it


@dataclass(frozen=True)
class FileVersions:
    """A file without the agent's changes, and as it is now. None is no file."""

    path: str
    before: FileContent | None
    after: FileContent | None
    withheld: Literal["", "secret", "large", "lost"] = ""  # why the data of both is left empty

    @property
    def data(self) -> tuple[bytes | None, bytes | None]:
        return self.before.data if self.before else None, self.after.data if self.after else None


@dataclass(frozen=True)
class Todo:
    text: str
    status: Literal["open", "doing", "done"] = "open"
