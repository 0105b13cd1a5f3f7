"""The end of what a server has written besides its messages."""

import re

from tui.runtime.util import secrets
from tui.runtime.util.text import one_line

KEPT_BYTES = 64 * 1024
_NPM_ERROR = re.compile(r"^npm (?:error|ERR!) (?!code |errno |syscall )(.+)", re.MULTILINE)
# With the lines indented under it, unless they are a stack.
_ERROR = re.compile(r"^(?=\S).*error.*(?:\n +(?! |at ).*)*", re.IGNORECASE | re.MULTILINE)


class StderrBuffer:
    def __init__(self) -> None:
        self._kept = bytearray()
        self.written = 0

    def add(self, chunk: bytes) -> None:
        self.written += len(chunk)
        self._kept += chunk
        del self._kept[:-KEPT_BYTES]

    def text(self, since: int = 0) -> str:
        """Redacted, but not yet made `visible`. `since` is an earlier value of `written`."""
        wanted = self.written - since
        text = self._kept[max(len(self._kept) - wanted, 0) :].decode(errors="replace")
        if wanted > len(self._kept):
            # The cut may have split a secret, whose rest would not be recognised.
            text = f"[earlier output dropped]\n{secrets.redact(text)[4096:]}"
        return secrets.redact(text)

    def explained(self, failure: str, since: int = 0) -> str:
        """The failure, and the line that most likely says why."""
        text = self.text(since).strip()[-4000:]
        found = _NPM_ERROR.findall(text)[:1] or _ERROR.findall(text) or text.splitlines() or [""]
        said, why = failure.rstrip(". "), one_line(found[-1], 240).rstrip(".")
        return f"{said}. Its last words: {why}." if why else f"{said}."
