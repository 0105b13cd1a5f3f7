"""Mail in mbox files, Maildir folders, Apple Mail's .emlx, and .eml."""

import email
import re
from collections.abc import Iterator
from contextlib import suppress
from email.errors import HeaderParseError
from email.header import decode_header
from email.message import Message
from email.utils import mktime_tz, parsedate_tz
from io import TextIOWrapper
from pathlib import Path
from typing import TextIO

from bs4 import BeautifulSoup

from tui.runtime.util.errors import KodaError
from tui.runtime.util.text import decode
from tui.tools.connectors.store import Search, excerpt, fields, granted, page, serve

SEARCHED_BYTES = 2**20  # of each message; its text comes before its attachments
READ_BYTES = 32 * 2**20
BLOCK_BYTES = 2**18
_BOM = b"\xef\xbb\xbf"
_LONE_CR = re.compile(rb"\r(?!\n)")
_SEPARATOR = re.compile(rb"From .{0,400}\d\d:\d\d.{0,40}\d{4}|From \S*[ \r]*\n")
# The bulk of a mailbox, and never read: a part's headers, then its base64 up to the next boundary.
_ATTACHMENT = re.compile(
    rb"(\nContent-Type: *(?:application|image|audio|video)/.*\n(?:[ \t]*\S.*\n){0,20}?\r?\n)"
    rb"[A-Za-z0-9+/=\r\n]+(?=\n--|\Z)",
    re.IGNORECASE,
)
_HEADERS = ("From", "To", "Cc", "Date", "Subject")


def _is_mail(path: Path) -> bool:
    in_maildir = path.parent.name in ("cur", "new")
    if in_maildir or path.suffix.lower() in (".mbox", ".mbx", ".emlx", ".eml"):
        return True
    with suppress(OSError):  # Thunderbird's and mutt's mailboxes have no suffix
        if path.is_file():
            with path.open("rb") as file:
                opening = _LONE_CR.sub(b"\n", file.read(1000)).removeprefix(_BOM)
                return bool(_SEPARATOR.match(opening.lstrip()))
    return False


def _messages(path: Path, most: int, start: int = 0) -> Iterator[tuple[int, bytes]]:
    """Each message's offset and first bytes. `mailbox.mbox` would index the whole file first."""
    # Read as text so that a line may end in any way. In Latin-1, a character is a byte.
    with path.open("rb") as raw, TextIOWrapper(raw, "latin-1", newline="") as file:
        raw.seek(start)
        offset, first = start, b""
        while not first.strip() and (line := _bytes(file.readline(most))):
            offset, first = offset + len(line), line.removeprefix(_BOM)
        if first.strip().isdigit():  # .emlx: the length, the message, then Apple's own notes
            yield 0, _bytes(file.read(min(int(first), most)))
        elif re.match(rb"[!-9;-~]+:", first):
            yield 0, first + _bytes(file.read(most))
        elif first.startswith(b"From "):
            yield from _mbox(file, most, start, offset)
        elif first.strip():
            raise KodaError("it is not mail")


def _bytes(text: str) -> bytes:
    """Of the same length as in the file, so that offsets hold."""
    return _LONE_CR.sub(b"\n", text.encode("latin-1"))


def _mbox(file: TextIO, most: int, start: int, offset: int) -> Iterator[tuple[int, bytes]]:
    """From `offset`, just after the separator at `start`, in blocks of whole lines."""
    message = bytearray()
    while block := _bytes(file.read(BLOCK_BYTES) + file.readline(BLOCK_BYTES)):
        taken = 0
        for found in re.finditer(rb"\nFrom [^\n]*(?=\n)", b"\n" + block):
            if _SEPARATOR.match(block, found.start(), found.end()):
                message += block[taken : found.start()]
                yield start, _unescaped(message[:most])
                message, start, taken = bytearray(), offset + found.start(), found.end()
        message += block[taken:]
        del message[most:]
        offset += len(block)
    yield start, _unescaped(message)


def _unescaped(message: bytearray) -> bytes:
    return re.sub(rb"\n>(>*From )", rb"\n\1", bytes(message))


def _header(message: Message, name: str) -> str:
    raw = next((v for k, v in message.raw_items() if k.lower() == name.lower()), "")
    return _words(raw if raw.isascii() else decode(raw.encode(errors="surrogateescape")))


def _words(value: str) -> str:
    """A header's text, from its encoded words."""

    def decoded(run: re.Match[str]) -> str:
        with suppress(HeaderParseError):
            parts = decode_header(run[0])
            return "".join(decode(p, c) if isinstance(p, bytes) else p for p, c in parts)
        return run[0]

    word = r"=\?[^?\s]+\?[bBqQ]\?[^?]*\?="
    return " ".join(re.sub(rf"{word}(?:\s*{word})*", decoded, value).split())


def _text(part: Message) -> str:
    payload = part.get_payload(decode=True)
    text = decode(payload, part.get_content_charset()) if isinstance(payload, bytes) else ""
    if part.get_content_subtype() != "html":
        return text.strip()
    soup = BeautifulSoup(f"<html>{text}", "lxml")
    for tag in soup(("p", "br", "div", "tr", "td", "li", "h1", "h2", "h3")):
        tag.append("\n")
    return re.sub(r"\s*\n\s*", "\n", soup.get_text()).strip()


def _body(part: Message) -> str:
    if not part.is_multipart():
        is_body = part.get_content_maintype() == "text" and not part.get_filename()
        return _text(part) if is_body else ""
    inner = [each for each in part.get_payload() if isinstance(each, Message)]
    bodies = filter(None, map(_body, inner))
    return next(bodies, "") if part.get_content_subtype() == "alternative" else "\n\n".join(bodies)


def _details(raw: bytes) -> tuple[dict[str, str], str]:
    message = email.message_from_bytes(_ATTACHMENT.sub(rb"\1", raw))
    details = {name: _header(message, name) for name in _HEADERS}
    names = (part.get_filename() for part in message.walk())
    details["Attachments"] = ", ".join(_words(name) for name in names if name)
    return details, _body(message)


def _sent(date: str) -> float:
    with suppress(ValueError, OverflowError):
        if parsed := parsedate_tz(date):
            return mktime_tz(parsed)
    return 0


def search_mail(query: str = "", limit: int = 20) -> str:
    """Find the user's mail with every word of the query in its headers or text, newest first."""
    search = Search(granted(), query, limit)

    def look(file_id: str, path: Path) -> Iterator[tuple[float, str]]:
        for offset, raw in _messages(path, SEARCHED_BYTES):
            try:
                details, body = _details(raw)
            except Exception as error:
                search.skip(f"the message at byte {offset} of {path}", error)
                continue
            if search.matches("\n".join([*details.values(), body])):
                brief = [(name, details[name]) for name in ("From", "Date", "Subject")]
                text = ("Text", excerpt(body, search.words))
                yield -_sent(details["Date"]), fields(*brief, text, ("id", f"{file_id}#{offset}"))

    return search.run(_is_mail, look)


def read_mail(id: str, offset: int = 0) -> str:
    """Read a message by the id that a search gave."""
    path, start = granted().locate_part(id)
    _, raw = next(_messages(path, READ_BYTES, start), (0, b""))
    if not raw:
        raise KodaError("That message has moved. Search again.")
    details, body = _details(raw)
    return f"{fields(*details.items())}\n\n{page(body, offset)}"


if __name__ == "__main__":
    serve("mail", search_mail, read_mail)
