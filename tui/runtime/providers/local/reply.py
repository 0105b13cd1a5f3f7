"""Reads a reply in the grammar's format as it arrives: a call, or an answer inside a string."""

import json
import re
from contextlib import suppress

from tui.runtime.providers.local.markers import restore
from tui.runtime.providers.reply_buffer import joined

_STRING_PART = r'(?:[^"\\]+|\\[^u]|\\u[0-9a-fA-F]{4})*+'
_OPENING = r"\s*(?:```json)?\s*\{\s*"
_ANSWER = re.compile(_OPENING + r'"answer"\s*:\s*"')
_CALL = re.compile(_OPENING + rf'"name"\s*:\s*("{_STRING_PART}")\s*,\s*"arguments"\s*:\s*')
_WHOLE_CHARACTERS = re.compile(_STRING_PART)
_DECODER = json.JSONDecoder(strict=False)


class ReplyReader:
    def __init__(self) -> None:
        self.tool: str | None = None  # known once the reply has turned out to be a call
        self._answering = False
        self._closed = False
        self._unread: list[str] = []
        self._held = ""  # half of a surrogate pair, or what may open a defused marker

    def feed(self, delta: str) -> str:
        """The part of the answer that this completes."""
        self._unread.append(delta)
        if self.tool is not None or self._closed:
            return ""
        text = "".join(self._unread)
        if not self._answering:
            if call := _CALL.match(text):
                self.tool, self._unread = json.loads(call[1]), [text[call.end() :]]
            if not (answer := _ANSWER.match(text)):
                return ""
            self._answering, text = True, text[answer.end() :]
        whole = _WHOLE_CHARACTERS.match(text)
        assert whole
        self._unread = [rest := text[whole.end() :]]
        self._closed = rest.startswith('"')
        decoded: str = self._held + _DECODER.decode(f'"{whole[0]}"')
        last = decoded[-1:]
        waits = not self._closed and (last in ("<", "[") or "\ud800" <= last <= "\udbff")
        self._held = last if waits else ""
        return restore(joined([decoded.removesuffix(self._held)]))

    def finish(self) -> str:
        """What was held back of an answer that was cut short."""
        return joined([self._held])

    def arguments(self) -> tuple[str, bool]:
        """A call's arguments as the model wrote them, and whether they are whole."""
        text = restore("".join(self._unread)).lstrip()
        with suppress(ValueError, RecursionError):
            return text[: _DECODER.raw_decode(text)[1]], True
        return text, False
