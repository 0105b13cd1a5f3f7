"""The end of what a server has written besides its messages."""

import re
import shlex
import shutil

from tui.runtime.util import secrets
from tui.runtime.util.text import one_line

KEPT_BYTES = 64 * 1024
_NPM_ERROR = re.compile(r"^npm (?:error|ERR!) (?!code |errno |syscall )(.+)", re.MULTILINE)
# An exception as Node or Python prints it. Node follows it with lines that only mention errors.
_THROWN = re.compile(r"^[\w.]*Error(?: \[\w+\])?: .*(?:\n +(?! |at ).*)*", re.MULTILINE)
_MISSING_PROGRAM = re.compile(
    r"spawn (\S+) (?:ENOENT|EACCES)|([\w.+-]+): (?:command )?not found"
    r"|No such file or directory: '([\w.+-]+)'"
)
_OLD_PYTHON_SDK = re.compile(r"'Server' object has no attribute 'list_|named 'mcp.server.fastmcp'")
_NESTED_SANDBOX = re.compile(r"No usable sandbox|Chromium sandboxing failed|without --no-sandbox")
# With the lines indented under it, unless they are a stack.
_ERROR = re.compile(r"^(?=\S).*error.*(?:\n +(?! |at ).*)*", re.IGNORECASE | re.MULTILINE)


def advice(output: str, server: str) -> str:
    """The next step for a failure whose cause the server does not know, or nothing."""
    output = output[-8000:]
    if _NESTED_SANDBOX.search(output):
        return (
            "Chromium's own sandbox can't start inside koda's. Add --no-sandbox to the server's "
            "args; koda's sandbox still holds it."
        )
    if _OLD_PYTHON_SDK.search(output):
        return "It was written for version 1 of the Python SDK. With uvx, add --with 'mcp<2' first."
    for match in _MISSING_PROGRAM.finditer(output):
        if shutil.which(program := (match[1] or match[2] or match[3]).replace("\0", "")):
            command = f"koda mcp grant {server} --program {shlex.quote(one_line(program))}"
            return f"It runs a program that its grant does not include. Run `{command}`."
    return ""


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
        found = _NPM_ERROR.findall(text)[:1] or _THROWN.findall(text) or _ERROR.findall(text)
        found = found or text.splitlines() or [""]
        said, why = failure.rstrip(". "), one_line(found[-1], 240).rstrip(".")
        return f"{said}. Its last words: {why}." if why else f"{said}."
