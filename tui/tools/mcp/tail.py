"""The end of what a server has written besides its messages."""

from tui.runtime import secrets
from tui.runtime.text import one_line

KEPT_BYTES = 64 * 1024


class Tail:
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

    def gist(self) -> str:
        """The line that most likely says what went wrong."""
        lines = [line for line in self.text().splitlines()[-30:] if line.strip()]
        errors = [line for line in lines if "error" in line.lower() and not line[0].isspace()]
        telling = [line for line in errors if "complete log" not in line]
        return one_line((telling or lines or [""])[-1], 240)
