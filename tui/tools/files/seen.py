"""What the model has seen of the user's files.

It is worked out from the session's stored events each time, so it is right after a resume, a
compaction or a rewind.
"""

from collections.abc import Iterator
from hashlib import sha256

from tui.runtime.protocol.events import CallFinished
from tui.runtime.protocol.results import ToolResult
from tui.runtime.protocol.tool import CallContext


def version_of(data: bytes) -> str:
    return sha256(data).hexdigest()[:20]


def _results(context: CallContext) -> Iterator[ToolResult]:
    for event in context.past():
        if isinstance(event, CallFinished) and event.agent == context.agent.id:
            yield event.result


def versions_seen(context: CallContext, path: str) -> list[str]:
    """The versions of which the model has seen any part, oldest first."""
    return [s.version for result in _results(context) for s in result.seen if s.path == path]


def first_unseen_line(context: CallContext, path: str, version: str) -> int | None:
    """None if the model has seen all of this version."""
    parts = [s for r in _results(context) for s in r.seen if (s.path, s.version) == (path, version)]
    line = 1
    for part in sorted(parts, key=lambda part: part.first):
        if part.first > line:
            break
        if part.last is None:
            return None
        line = max(line, part.last + 1)
    return line


def has_seen_redaction(context: CallContext) -> bool:
    return any(result.redacted for result in _results(context))
