"""What was at a path. A state is a short string, "kind:detail:digest", that sessions keep."""

from typing import Literal, NamedTuple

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


class State(NamedTuple):
    kind: str  # "file", "link", "folder", "unstored", or "" for nothing there
    detail: str = ""  # the mode in octal, or why it is not stored
    digest: str = ""  # of the content; if not stored, a stamp that changes when it does

    @classmethod
    def parse(cls, text: str | None) -> "State":
        return cls(*(text or "").split(":", 2))

    def __str__(self) -> str:
        return ":".join(self)

    @property
    def mode(self) -> int:
        return int(self.detail, 8)


def unstored(reason: Reason, stamp: int = 0) -> str:
    return str(State("unstored", reason, f"{stamp:x}"))
