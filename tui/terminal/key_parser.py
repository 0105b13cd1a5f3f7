"""Turns the terminal's bytes into Textual's messages.

The input is cut into whole escape sequences here, and Textual's parser names each one. That parser
can't be given the raw stream: it types the sequences that it does not know, and raises on others.
"""

import codecs
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import groupby

from textual import events
from textual.message import Message

from tui.terminal.textual_internals import XTermParser

MAX_PASTE_CHARS = 4_000_000  # more than any field takes, so that each can give its own refusal
MAX_SEQUENCE_CHARS = 1 << 16
MAX_SCREEN_SIDE = 4_000  # A report of more rows or columns than this is noise.
MIN_BURST_CHARS = 16

_MAX_KNOWN_CHARS = 32  # Textual types a longer sequence as keys.
_PASTE_BEGINS, _PASTE_ENDS = "\x1b[200~", "\x1b[201~"
_CTRL_C = re.compile(r"\x03|\x1b\[(?:99|\d+:\d*:99);5u")
_TOKEN = re.compile(
    r"(?P<text>[^\x00-\x1f\x7f-\x9f]+)"
    # These are late answers to another program's queries, and broken mouse reports.
    r"|(?P<noise>\x1b(?:\]\d+;|P[>01][|$+]|_G)[^\x07\x1b]*+(?:\x07|\x1b\\)|\x1b\[<\d+;NaN;NaN[Mm])"
    r"|(?P<sequence>\x1b\[(?:M...|\[[A-E]|\d\d?\$|[0-?]*+[ -/]*+[@-~])|\x1bO[A-FHMP-Sa-d])"
    r"|(?P<unfinished>\x1b(?:\[[0-?]*+[ -/]*+|O|\](?:\d+(?:;[^\x07\x1b]*+\x1b?)?)?)?\Z)"
    r"|(?P<broken>\x1b\[[0-?]++[ -/]*+)"
    r"|\x1b(?P<alt>[^\x00-\x0c\x0e-\x1f])"
    r"|.",
    re.DOTALL,
)
_WORD = re.compile(r"[^\x00-\x1f\x7f]{2}")
# CSI key:shifted:base ; modifiers:event ; text, from the Kitty keyboard protocol.
_KITTY = re.compile(
    r"\x1b\[(?P<key>\d{1,7})(?::\d*(?::(?P<base>\d{1,7}))?)?"
    r"(?:;(?P<modifiers>\d{0,3})(?::(?P<event>\d))?(?:;(?P<text>[\d:]*))?)?(?P<end>[u~A-HPQS])"
)
_MODIFY_OTHER_KEYS = re.compile(r"\x1b\[27;(\d+);(\d+)~")
_SHIFT, _ALT, _LOCKS = 1, 2, 64 | 128
_RELEASED = "3"
_PRIVATE_USE = range(0xE000, 0xF900)  # Kitty numbers its function keys here.
# For terminals that do not report the Latin key: Russian, Ukrainian, Greek, Hebrew and Korean.
_LATIN_KEYS = {
    letter: latin
    for layout in (
        "йцукенгшщзхъфывапролдячсмить",
        "йцукенгшщзхїфівапролдячсмить",
        " ςερτυθιοπ  ασδφγηξκλζχψωβνμ",
        "  קראטוןםפ  שדגכעיחלךזסבהנמצ",
        "ㅂㅈㄷㄱㅅㅛㅕㅑㅐㅔ  ㅁㄴㅇㄹㅎㅗㅓㅏㅣㅋㅌㅊㅍㅠㅜㅡ",
    )
    for letter, latin in zip(layout, "qwertyuiop[]asdfghjklzxcvbnm", strict=True)
    if letter != " "
}


class Burst(events.Paste):
    """Many characters that arrived as keys, all at once. A text field takes them in one step."""

    def split(self) -> list[events.Key | events.Paste]:
        """The first key and the rest, for when a key may be a command."""
        return [*keys_of(self.text[0]), *([Burst(self.text[1:])] if self.text[1:] else [])]


def keys_of(text: str) -> list[events.Key]:
    return [key for key in XTermParser().feed(text) if isinstance(key, events.Key)]


def _character(code: str) -> str:
    """Empty if the number stands for no character that can be typed."""
    number = int(code) if 0 < len(code) < 8 else 0
    valid = 0x20 <= number <= sys.maxunicode and not 0xD800 <= number < 0xE000
    return chr(number) if valid and not 0x7F <= number < 0xA0 else ""


def _simplify(sequence: str) -> str:
    """Reduce a Kitty key report to the text that it types, or to a form that Textual knows."""
    if xterm := _MODIFY_OTHER_KEYS.fullmatch(sequence):
        sequence = f"\x1b[{xterm[2]};{xterm[1]}u"
    if not (report := _KITTY.fullmatch(sequence)):
        return sequence
    if report["event"] == _RELEASED:
        return ""
    held = max(int(report["modifiers"] or 1) - 1, 0) & ~_LOCKS
    key, character = int(report["key"]), _character(report["key"])
    if report["end"] == "u":
        if report["text"] and not held & ~(_SHIFT | _ALT):
            return "".join(map(_character, report["text"].split(":")))
        if character and key not in _PRIVATE_USE and not held & ~_SHIFT:
            return character.upper() if held else character
        if not character.isascii():
            key = int(report["base"] or ord(_LATIN_KEYS.get(character.lower(), character)))
    if not held and report["end"] not in "u~":
        return f"\x1bO{report['end']}"
    return f"\x1b[{key}{f';{held + 1}' if held else ''}{report['end']}"


class _Paste:
    """A paste that is still arriving. Escape sequences inside it are text, not keys."""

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
        self._held = ""  # an escape sequence whose end has not arrived
        self._paused = False

    def pause(self) -> list[Message]:
        """Call this when input pauses. An unfinished sequence was then Esc and other keys."""
        held, self._held, self._paused = self._held, "", True
        return [events.Key("escape", "\x1b"), *keys_of(held[1:])] if 0 < len(held) <= 2 else []

    def feed(self, data: bytes) -> Iterator[Message]:
        text, self._held = self._held + self._decode(data), ""
        if self._paste and self._paused and _CTRL_C.fullmatch(text):
            text = _PASTE_ENDS  # Ctrl+C ends a paste whose end mark was lost.
        self._paused = False
        while text:
            if self._paste is None:
                keys, begins, text = text.partition(_PASTE_BEGINS)
                yield from self._messages(keys)
                if begins:
                    yield from self.pause()
                    self._paste, self._paused = _Paste(), False
                continue
            paste, was_within = self._paste, self._paste.size <= MAX_PASTE_CHARS
            after = paste.take(text)
            if was_within and paste.size > MAX_PASTE_CHARS:  # The rest may take long to arrive.
                size = f"over {MAX_PASTE_CHARS:,} characters"
                self._refuse(f"Not pasted: it is {size}. Save it, and name it with @.")
            if after is None:
                return
            self._paste, text = None, after
            if paste.size <= MAX_PASTE_CHARS:
                yield events.Paste("".join(paste.pieces))

    def _messages(self, text: str) -> Iterator[Message]:
        for is_text, pieces in groupby(self._pieces(text), lambda piece: isinstance(piece, str)):
            if not is_text:
                yield from (piece for piece in pieces if isinstance(piece, Message))
            elif len(typed := "".join(map(str, pieces))) < MIN_BURST_CHARS:
                yield from keys_of(typed)
            else:
                yield Burst(typed)

    def _pieces(self, text: str) -> Iterator[str | Message]:
        """Typed text as strings, and all else as messages."""
        for token in _TOKEN.finditer(text):
            match token.lastgroup:
                case "text":
                    yield token[0]
                case "sequence":
                    simple = _simplify(token[0])
                    yield from self._name(simple) if simple.startswith("\x1b") else [simple]
                case "unfinished" if len(token[0]) <= MAX_SEQUENCE_CHARS:
                    self._held = token[0]
                case "alt":
                    yield from self._alt(token["alt"], bool(_WORD.match(text, token.end())))
                case None if token[0] == "\x1b":
                    yield events.Key("escape", "\x1b")
                case None:
                    yield from keys_of(token[0])

    def _alt(self, character: str, starts_a_word: bool) -> list[str | Message]:
        """Esc followed at once by a key is the same bytes as Alt with that key, above all in tmux.

        It counts as Alt only if that is bound to something.
        """
        if character == "\r":  # Terminals are commonly set to send this for Shift+Enter.
            return [events.Key("ctrl+j", "\n")]
        latin = _LATIN_KEYS.get(character, character)
        key = f"alt+{'shift+' * latin.isupper()}{keys_of(latin.lower()[0])[0].key}"
        if character == "\x7f" or (not starts_a_word and self._binds(key)):
            return [events.Key(key, None)]
        return [events.Key("escape", "\x1b"), _character(str(ord(character)))]

    def _name(self, sequence: str) -> list[Message]:
        """Textual's messages for one whole sequence, or none if it does not know the sequence."""
        before, messages = self._parser, []
        scale = before.mouse_pixels, before.terminal_size, before.terminal_pixel_size
        if len(sequence) <= _MAX_KNOWN_CHARS:
            with suppress(ValueError, ArithmeticError):
                messages = list(before.feed(sequence))
        if messages and all(map(_is_plausible, messages)):
            return messages
        # The old parser has failed, or is still waiting for the sequence to end.
        parser = self._parser = XTermParser()
        parser.mouse_pixels, parser.terminal_size, parser.terminal_pixel_size = scale
        return []


def _is_plausible(message: Message) -> bool:
    sides = message.size if isinstance(message, events.Resize) else ()
    return all(0 < side <= MAX_SCREEN_SIDE for side in sides)
