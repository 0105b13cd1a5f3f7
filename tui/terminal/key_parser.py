"""From the terminal's bytes to Textual's messages, mending what its parser gets wrong."""

import codecs
import re
from collections.abc import Callable, Iterable, Iterator

from textual import events
from textual._xterm_parser import XTermParser
from textual.message import Message

MAX_PASTE_CHARS = 4_000_000  # over what any field takes, so that those can refuse in their words

# Late answers to another program's colour query, and broken mouse reports, would be typed.
_NOISE = re.compile(r"\x1b\]\d+;[^\x07\x1b]*(?:\x07|\x1b\\)|\x1b\[<\d+;NaN;NaN[Mm]")
# Esc, then a character that starts no escape sequence; and two more if a word is under way.
_ALT = re.compile(r"\x1b(?=([^\[\]O\x00-\x1f\x7f]|O(?=[^A-FHMP-Sa-d]))([^\x00-\x1f\x7f]{2})?)")
_ESCAPE = "\x1b[27u"  # in the Kitty protocol, where it can't be part of another key
_CTRL_C = ("\x03", "\x1b[99;5u")
_PASTE_BEGINS, _PASTE_ENDS = "\x1b[200~", "\x1b[201~"


class _Paste:
    """One that is under way. Textual's parser would type any escape code in it as keys."""

    def __init__(self) -> None:
        self.pieces: list[str] = []
        self.size = 0
        self._tail = ""  # perhaps the start of the end mark

    def take(self, text: str) -> str | None:
        """What follows the paste, once it has ended."""
        pasted, ends, after = (self._tail + text).partition(_PASTE_ENDS)
        if not ends:
            pasted, self._tail = pasted[: -len(_PASTE_ENDS)], pasted[-len(_PASTE_ENDS) :]
        self.size += len(pasted)
        if self.size <= MAX_PASTE_CHARS:
            self.pieces.append(pasted)
        return after if ends else None


class Keystrokes:
    def __init__(self, binds: Callable[[str], bool], refuse: Callable[[str], None]) -> None:
        self._binds, self._refuse = binds, refuse
        self._parser = XTermParser()
        self._decode = codecs.getincrementaldecoder("utf-8")("replace").decode
        self._paste: _Paste | None = None
        self._held = ""  # perhaps the start of a paste's first mark
        self._paused = False

    def pause(self) -> Iterable[Message]:
        """Nothing has come for a moment, so an unfinished sequence was the keys themselves."""
        held, self._held, self._paused = self._held, "", True
        return [*self._keys(_ESCAPE if held == "\x1b" else held), *self._parser.tick()]

    def feed(self, data: bytes) -> Iterator[Message]:
        text, self._held = self._held + self._decode(data), ""
        if self._paste and self._paused and text in _CTRL_C:
            text = _PASTE_ENDS  # the way out of a paste whose end mark was lost
        self._paused = False
        while text:
            if self._paste is None:
                keys, begins, text = text.partition(_PASTE_BEGINS)
                start, mark, rest = keys.rpartition("\x1b")
                if not begins and mark and _PASTE_BEGINS.startswith(mark + rest):
                    keys, self._held = start, mark + rest
                yield from self._keys(keys)
                self._paste = _Paste() if begins else None
            elif (after := self._paste.take(text)) is not None:
                paste, self._paste, text = self._paste, None, after
                if paste.size <= MAX_PASTE_CHARS:
                    yield events.Paste("".join(paste.pieces))
                else:
                    size = f"{paste.size:,} characters"
                    self._refuse(f"Not pasted: {size} is too much. Save it, and name it with @.")
            else:
                return

    def _keys(self, text: str) -> Iterable[Message]:
        # Alt+Enter, which is also what terminals are commonly set to send for Shift+Enter.
        text = _ALT.sub(self._esc_or_alt, _NOISE.sub("", text).replace("\x1b\r", "\n"))
        return self._parser.feed(text) if text else ()

    def _esc_or_alt(self, match: re.Match[str]) -> str:
        """Esc and the text typed right after it arrive as Alt and a key, above all in tmux."""
        key = f"alt+{'shift+' * match[1].isupper()}{match[1].lower()}"
        return match[0] if not match[2] and self._binds(key) else _ESCAPE
