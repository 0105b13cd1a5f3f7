"""What was at a path. A state is a short string, "kind:detail:digest", that sessions keep."""

from typing import Literal, NamedTuple

from tui.runtime.protocol.results import Uncovered
from tui.runtime.util.naming import quoted

MAX_FILE_BYTES = 50 * 2**20
Reason = Literal["large", "bulky", "limit", "packages", "cache", "git", "unreadable", "special"]
REASONS = {
    "large": f"over {MAX_FILE_BYTES >> 20} MB",
    "bulky": "a large ignored folder",
    "limit": "past the size limit for a workspace",
    "packages": "installed packages",
    "cache": "a cache",
    "git": "git's own data",
    "unreadable": "unreadable",
    "special": "a pipe, socket or device",
}
# The kinds whose digest names a table of further states. A checkpoint is one of them: "folder"
# for the workspace, "top" for the whole repository around it, and "files" for a list of paths.
TABLES = ("folder", "top", "files")


class State(NamedTuple):
    kind: str = ""  # "file", "link", "unstored", one of TABLES, or "" if nothing is there
    detail: str = ""  # the mode in octal, or the reason why it is not stored
    digest: str = ""  # of the content; if that is not stored, a stamp that changes when it does

    @classmethod
    def parse(cls, text: str | None) -> "State":
        return cls(*text.split(":", 2)) if text else _NOTHING

    def __str__(self) -> str:
        return ":".join(self)

    @property
    def mode(self) -> int:
        return int(self.detail, 8)


_NOTHING = State()


def unstored(reason: Reason, stamp: int = 0) -> str:
    return str(State("unstored", reason, f"{stamp:x}"))


def may_have_lost_files(change: Uncovered) -> bool:
    """Whether files may have been moved out of this path, of which undo has no copy."""
    return change.how != "created" and change.reason in ("bulky", "limit")


def describe(change: Uncovered) -> str:
    return f"{quoted(change.path)} was {change.how} ({REASONS.get(change.reason, change.reason)})"
