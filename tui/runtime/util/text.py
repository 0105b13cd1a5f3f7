"""Foreign text: reading it, and keeping it from acting on a terminal."""

import re

# Controls, bidi overrides, zero-width and tag characters, line separators and lone surrogates.
_UNSEEN = re.compile(
    "[\x00-\x08\x0b-\x1f\x7f-\x9f\u061c\u200b\u200e\u200f\u2028-\u202e\u2060-\u2069\ufeff"
    "\ud800-\udfff\U000e0000-\U000e007f]"
)


def _spell(match: re.Match[str]) -> str:
    code = ord(match[0])
    return chr(0x2400 + code) if code < 0x20 else f"<U+{code:04X}>"


def visible(text: str) -> str:
    """The same text with every character that would act or hide spelt out. Keeps \\n and \\t."""
    return _UNSEEN.sub(_spell, text)


def exact(text: str) -> str:
    """For what is to be approved: also the joiners, on whose width terminals disagree."""
    return visible(text).replace("\u200d", "<U+200D>")


def one_line(text: str, limit: int = 200) -> str:
    line = " ".join(text[: limit * 4].split())
    return visible(line if len(line) <= limit else line[: limit - 1] + "…")


def decode(data: bytes, declared: str | None = None) -> str:
    """A document as people save it: in its declared charset, by its BOM, UTF-8 or Windows-1252."""
    from bs4 import UnicodeDammit

    known = [declared] if declared else []
    text = UnicodeDammit(data, known, user_encodings=["utf-8", "windows-1252"]).unicode_markup
    return re.sub("\r\n?", "\n", text or "") if data else ""
