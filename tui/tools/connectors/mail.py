"""Mail in mbox files, Maildir folders, Apple Mail's .emlx, and .eml."""

import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from email.errors import HeaderParseError
from email.header import decode_header
from email.message import Message
from email.utils import mktime_tz, parsedate_tz
from functools import partial
from io import TextIOWrapper
from pathlib import Path
from typing import TextIO

from bs4 import BeautifulSoup

from tui.runtime.util.errors import KodaError
from tui.runtime.util.text import decode
from tui.tools.connectors.store import Hit, Search, excerpt, fields, granted, page, serve

SEARCHED_BYTES = 2**20  # So much of each message is searched. Text comes before attachments.
READ_BYTES = 32 * 2**20
BLOCK_BYTES = 2**18
_BOM = b"\xef\xbb\xbf"
_LONE_CR = re.compile(rb"\r(?!\n)")
_SEPARATOR = re.compile(rb"From .{0,400}\d\d:\d\d.{0,40}\d{4}|From \S*[ \r]*\n")
_HEADER_BLOCK = re.compile(rb"(?:(?:[!-9;-~]+:|[ \t]|From )[^\n]*+(?:\n|\Z))*+")
_FIELD = re.compile(
    r"\n(From|To|Cc|Date|Subject|Content-(?:Type|Disposition|Transfer-Encoding)):[ \t]*"
    r"(.*(?:\n[ \t].*)*)",
    re.IGNORECASE,
)
_PARAMETER = re.compile(r';\s*(\w+)\s*=\s*("[^"]*"|[^;\s]*)')
MAX_NESTING = 50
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
    """The result is as long as it was in the file, so that offsets stay right."""
    data = text.encode("latin-1")
    return _LONE_CR.sub(b"\n", data) if "\r" in text else data


def _mbox(file: TextIO, most: int, start: int, offset: int) -> Iterator[tuple[int, bytes]]:
    """From `offset`, just after the separator at `start`, in blocks of whole lines."""
    message = bytearray()
    while block := _bytes(file.read(BLOCK_BYTES) + file.readline(BLOCK_BYTES)):
        taken, at = 0, -1
        while (at := block.find(b"From ", at + 1)) >= 0:
            starts_line = at == 0 or block[at - 1] == ord("\n")
            end = block.find(b"\n", at) + 1 if starts_line else 0
            if end and _SEPARATOR.match(block, at, end):
                message += block[taken:at]
                yield start, _unescaped(message[:most])
                message, start, taken = bytearray(), offset + at, end
        message += block[taken:]
        del message[most:]
        offset += len(block)
    yield start, _unescaped(message)


def _unescaped(message: bytearray) -> bytes:
    data = bytes(message)
    return re.sub(rb"\n>(>*From )", rb"\n\1", data) if b">From " in data else data


@dataclass
class _Part:
    """One part of a MIME message.

    The `email` package decodes its body and its file name. That package's parser is not used,
    because it goes through every attachment a line at a time.
    """

    headers: dict[str, str]  # The names are in lower case.
    kind: str
    body: bytes
    inner: list["_Part"]

    @classmethod
    def parse(cls, raw: bytes, depth: int = 0, usual_kind: str = "text/plain") -> "_Part":
        if depth > MAX_NESTING:
            raise KodaError("its parts are nested too deeply")
        end = block.end() if (block := _HEADER_BLOCK.match(raw)) else 0
        found = _FIELD.findall("\n" + raw[:end].decode("ascii", "surrogateescape"))
        headers = {name.lower(): value.strip() for name, value in reversed(found)}
        kind = headers.get("content-type", "").partition(";")[0].strip().lower()
        part = cls(headers, kind if "/" in kind else usual_kind, raw[end:], [])
        if part.kind == "message/rfc822":
            part.inner = [cls.parse(part.body.lstrip(), depth + 1)]
        elif kind.startswith("multipart/") and (boundary := part.parameter("boundary")):
            usual = "message/rfc822" if kind == "multipart/digest" else "text/plain"
            part.inner = [cls.parse(raw, depth + 1, usual) for raw in _pieces(part.body, boundary)]
        return part

    def parameter(self, name: str) -> str | None:
        found = _PARAMETER.findall(self.headers.get("content-type", ""))
        return next((value.strip('"') for key, value in found if key.lower() == name), None)

    def as_message(self, *names: str) -> Message:
        message = Message()
        for name in self.headers.keys() & names:
            message.set_raw(name, self.headers[name])
        return message

    @property
    def file_name(self) -> str | None:
        names = ("content-disposition", "content-type")
        is_named = (
            "name" in (self.headers.get(names[0], "") + self.headers.get(names[1], "")).lower()
        )
        return self.as_message(*names).get_filename() if is_named else None

    def file_names(self) -> list[str]:
        own = [name] if (name := self.file_name) else []
        return own + [name for part in self.inner for name in part.file_names()]


def _pieces(body: bytes, boundary: str) -> list[bytes]:
    """What lies between the boundary lines of a multipart body."""
    mark = b"\n--" + boundary.encode("ascii", "replace")
    pieces: list[list[bytes]] = [[]]  # The first is the preamble.
    for piece in (b"\n" + body).split(mark)[1:]:
        line, _, rest = piece.partition(b"\n")
        if line.rstrip() == b"--":
            break
        if line.strip():  # This is a longer boundary that begins alike.
            pieces[-1].append(piece)
        else:
            pieces.append([rest])
    return [mark.join(piece) for piece in pieces[1:]]


def _header(message: _Part, name: str) -> str:
    raw = message.headers.get(name.lower(), "")
    return _words(raw if raw.isascii() else decode(raw.encode(errors="surrogateescape")))


def _words(value: str) -> str:
    """A header's text, from its encoded words."""

    def decoded(run: re.Match[str]) -> str:
        with suppress(HeaderParseError):
            parts = decode_header(run[0])
            return "".join(decode(p, c) if isinstance(p, bytes) else p for p, c in parts)
        return run[0]

    if "=?" not in value:
        return " ".join(value.split())
    word = r"=\?[^?\s]+\?[bBqQ]\?[^?]*\?="
    return " ".join(re.sub(rf"{word}(?:\s*{word})*", decoded, value).split())


def _text(part: _Part) -> str:
    message = part.as_message("content-transfer-encoding")
    message.set_payload(part.body.lstrip(b"\r\n").decode("ascii", "surrogateescape"))
    payload = message.get_payload(decode=True)
    text = decode(payload, part.parameter("charset")) if isinstance(payload, bytes) else ""
    if part.kind != "text/html":
        return text.strip()
    soup = BeautifulSoup(f"<html>{text}", "lxml")
    for tag in soup(("p", "br", "div", "tr", "td", "li", "h1", "h2", "h3")):
        tag.append("\n")
    return re.sub(r"\s*\n\s*", "\n", soup.get_text()).strip()


def _body(part: _Part) -> str:
    if not part.inner:
        return _text(part) if part.kind.startswith("text/") and not part.file_name else ""
    bodies = filter(None, map(_body, part.inner))
    return next(bodies, "") if part.kind == "multipart/alternative" else "\n\n".join(bodies)


def _details(raw: bytes) -> tuple[dict[str, str], str]:
    message = _Part.parse(raw)
    details = {name: _header(message, name) for name in _HEADERS}
    details["Attachments"] = ", ".join(map(_words, message.file_names()))
    return details, _body(message)


def _sent(date: str) -> float:
    with suppress(ValueError, OverflowError):
        if parsed := parsedate_tz(date):
            return mktime_tz(parsed)
    return 0


def search_mail(query: str = "", limit: int = 20) -> str:
    """Find the user's mail with every word of the query in its headers or text, newest first."""
    search = Search(granted(), query, limit)

    def summary(details: dict[str, str], body: str, mail_id: str) -> str:
        brief = [(name, details[name]) for name in ("From", "Date", "Subject")]
        return fields(*brief, ("Text", excerpt(body, search.words)), ("id", mail_id))

    def look(file_id: str, path: Path) -> Iterator[Hit]:
        for offset, raw in _messages(path, SEARCHED_BYTES):
            try:
                details, body = _details(raw)
            except Exception as error:
                search.skip(f"the message at byte {offset} of {path}", error)
                continue
            if search.matches("\n".join([*details.values(), body])):
                yield (
                    -_sent(details["Date"]),
                    partial(summary, details, body, f"{file_id}#{offset}"),
                )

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
