"""Text from outside koda: decoding it, and keeping it from acting on a terminal."""

import codecs
import logging
import re
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

BINARY_PROBE_BYTES = 8192
MAX_SETTINGS_BYTES = 2**20
_WIDE_MARKS = (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE, codecs.BOM_UTF32_BE)
# A source file has too few letters outside ASCII to tell these from Windows-1252, the commonest.
_UNRELIABLE_GUESSES = """cp037 cp273 cp424 cp437 cp500 cp720 cp737 cp775 cp850 cp852 cp856 cp857
    cp858 cp860 cp861 cp862 cp863 cp864 cp865 cp869 cp874 cp875 cp1006 cp1026 cp1125 cp1140 cp1258
    hp-roman8 ibm855 iso-8859-1 iso-8859-2 iso8859-3 iso8859-4 iso-8859-5 iso-8859-6 iso-8859-7
    iso-8859-8 iso-8859-9 iso8859-10 iso-8859-13 iso8859-14 iso8859-15 iso8859-16 johab koi8-t
    kz1048 maccyrillic macgreek maciceland maclatin2 macroman macturkish ptcp154 tis-620
    windows-1250 windows-1253 windows-1254 windows-1255 windows-1256 windows-1257""".split()  # noqa: SIM905
logging.getLogger("bs4").addHandler(logging.NullHandler())  # Its warnings would reach the screen.

# Controls, bidi overrides, zero-width and tag characters, line separators and lone surrogates.
_UNSEEN = re.compile(
    "[\x00-\x08\x0b-\x1f\x7f-\x9f\u061c\u200b\u200e\u200f\u2028-\u202e\u2060-\u2069\ufeff"
    "\ud800-\udfff\U000e0000-\U000e007f]"
)


def _spell(match: re.Match[str]) -> str:
    code = ord(match[0])
    return chr(0x2400 + code) if code < 0x20 else f"<U+{code:04X}>"


def visible(text: str) -> str:
    """Spells out control and invisible characters, so a terminal shows them. Keeps \\n and \\t."""
    return _UNSEEN.sub(_spell, text)


def exact(text: str) -> str:
    """For text to be approved. It also spells out joiners, whose width differs by terminal."""
    return visible(text).replace("\u200d", "<U+200D>")


def one_line(text: str, limit: int = 200) -> str:
    line = " ".join(text[: limit * 4].split())
    return visible(line if len(line) <= limit else line[: limit - 1] + "…")


def fenced(text: str, language: str = "") -> str:
    """A Markdown code block that nothing in the text can close."""
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}{language}\n{text}\n{fence}"


def head_and_tail(text: str, limit: int) -> tuple[str, str, int]:
    """Both ends of a long text, in whole lines if it has them, and the bytes between them."""
    half = max(limit // 2, 1)
    head = text[: text.rfind("\n", half // 2, half) + 1 or half]
    tail = text[text.find("\n", -half, -half // 2) + 1 or -half :]
    return head, tail, len(text[len(head) : -len(tail)].encode(errors="replace"))


def with_gap(head: str, tail: str, dropped: int, advice: str = "") -> str:
    head = head.removesuffix("\n")
    return f"{head}\n[{dropped:,} bytes dropped here{advice and '. '}{advice}]\n{tail}"


def clip(text: str, limit: int) -> str:
    return text if len(text) <= limit else with_gap(*head_and_tail(text, limit))


@dataclass(frozen=True)
class Decoded:
    """A file's text, with its line ends as they are, and how it was saved."""

    text: str = ""
    encoding: str = "utf-8"
    bom: bytes = b""

    def encode(self, text: str) -> bytes:
        """Save other text in the same way. Raises UnicodeEncodeError."""
        return self.bom + text.encode(self.encoding)


def read_settings(path: Path) -> str:
    """The text of another program's small file. It is empty if that is not a readable file."""
    with suppress(OSError):
        if path.is_file():
            with path.open(encoding="utf-8-sig", errors="replace") as file:
                return file.read(MAX_SETTINGS_BYTES)
    return ""


def is_text(data: bytes) -> bool:
    return data.startswith(_WIDE_MARKS) or b"\0" not in data[:BINARY_PROBE_BYTES]


def decode_file(data: bytes, declared: str | None = None) -> Decoded:
    """Tries the declared charset, the byte-order mark, UTF-8, a guess, and then Windows-1252."""
    from bs4 import UnicodeDammit

    known, excluded = ([declared], ()) if declared else ([], _UNRELIABLE_GUESSES)
    found = UnicodeDammit(data, known, user_encodings=["utf-8"], exclude_encodings=excluded)
    bom = data[: len(data) - len(found.detector.markup)]
    return Decoded(found.unicode_markup or "", found.original_encoding or "utf-8", bom)


def decode(data: bytes, declared: str | None = None) -> str:
    """A document's text, with every line end made a line feed."""
    return decode_file(data, declared).text.replace("\r\n", "\n").replace("\r", "\n")
