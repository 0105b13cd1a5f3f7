"""A command's output as text, in flat memory. Bytes are cleaned only when someone reads them."""

import re
import time
from collections.abc import Callable

from tui.runtime.util.text import visible, with_gap

HEAD_BYTES = 128 * 1024
TAIL_BYTES = 384 * 1024
RECENT_BYTES = 16 * 1024
PROGRESS_INTERVAL_S = 2.0  # how often a line that keeps redrawing itself is shown again

_COLOUR = re.compile(r"\x1b\[[\d;:]*[mK]|\x1b\(B")
_OVERWRITTEN = re.compile(r"^.*\r(?=[^\r\n])", re.MULTILINE)
# The start of a colour code or of a character, whose rest is still to come.
_UNFINISHED = re.compile(
    rb"(\x1b(\[[\d;:]{0,40}|\()?|[\xc2-\xdf]|[\xe0-\xef][\x80-\xbf]?|[\xf0-\xf4][\x80-\xbf]{0,2})\Z"
)


def readable(data: bytes | bytearray) -> str:
    """Colours go, a redrawn line keeps its last state, and other controls are spelt out."""
    text = _COLOUR.sub("", data.decode(errors="replace"))
    return visible(_OVERWRITTEN.sub("", text).replace("\r", ""))


def _finished_length(data: bytearray) -> int:
    unfinished = _UNFINISHED.search(data, max(0, len(data) - 48))
    return unfinished.start() if unfinished else len(data)


class Capture:
    """Keeps the start and the end of what has not been taken yet, and counts the rest."""

    def __init__(self) -> None:
        self._kept = bytearray()  # the head, and then the tail
        self._dropped = 0
        self._recent = bytearray()

    @property
    def is_empty(self) -> bool:
        return not self._kept

    @property
    def recent(self) -> str:
        """The end of all output, taken or not."""
        return readable(self._recent)

    @property
    def sample(self) -> str:
        """Enough of both ends to find a command's complaints in."""
        return f"{readable(self._kept[: 4 * RECENT_BYTES])}\n{self.recent}"

    def write(self, chunk: bytes) -> None:
        self._recent += chunk[-RECENT_BYTES:]
        del self._recent[:-RECENT_BYTES]
        self._kept += chunk
        if len(self._kept) > HEAD_BYTES + 2 * TAIL_BYTES:  # in large steps, as it moves the tail
            self._drop(HEAD_BYTES, len(self._kept) - TAIL_BYTES)

    def take(self, *, final: bool = True) -> tuple[str, int]:
        """The text since the last take, and how many bytes are missing from its middle."""
        kept = self._kept
        seam = len(kept)
        if self._dropped or len(kept) > HEAD_BYTES + TAIL_BYTES:
            # Whole lines where there are any, so that no half of a secret escapes redaction.
            seam = kept.rfind(b"\n", HEAD_BYTES // 2, HEAD_BYTES) + 1 or HEAD_BYTES
            start = len(kept) - TAIL_BYTES
            self._drop(seam, kept.find(b"\n", start, start + TAIL_BYTES // 2) + 1 or start)
        end = len(kept) if final else _finished_length(kept)
        text, dropped = readable(kept[: min(seam, end)]), self._dropped
        if dropped:
            text = with_gap(text, readable(kept[seam:end]), dropped)
        self._kept, self._dropped = kept[end:], 0
        return text, dropped

    def _drop(self, start: int, end: int) -> None:
        del self._kept[start:end]
        self._dropped += end - start


class Live:
    """Feeds a view that can only append. Under a flood it shows the latest part."""

    def __init__(self, show: Callable[[str], None]) -> None:
        self._show = show
        self._pending = bytearray()  # from the start of the unfinished line
        self._shown = ""  # of that line
        self._shown_at = 0.0

    def write(self, chunk: bytes) -> None:
        self._pending += chunk[-RECENT_BYTES:]
        del self._pending[:-RECENT_BYTES]

    def flush(self, *, final: bool = False) -> None:
        text = readable(self._pending[: None if final else _finished_length(self._pending)])
        if text.startswith(self._shown):
            new = text[len(self._shown) :]
        elif final or "\n" in text or time.monotonic() - self._shown_at > PROGRESS_INTERVAL_S:
            new = "\n" + text
        else:
            return
        del self._pending[: self._pending.rfind(b"\n") + 1]
        if new:
            self._shown, self._shown_at = text.rpartition("\n")[2], time.monotonic()
            self._show(new)
