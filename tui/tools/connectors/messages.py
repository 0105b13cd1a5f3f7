"""Apple Messages' chat.db."""

import re
import sqlite3
from collections.abc import Iterator
from contextlib import closing
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import NamedTuple

from tui.runtime.util.errors import KodaError
from tui.tools.connectors.store import MAX_RESULTS, NO_SUCH_ID, Search, granted, serve

_EPOCH = datetime(2001, 1, 1, tzinfo=UTC)
_MESSAGES = """
    SELECT m.ROWID, coalesce(m.date, 0), m.is_from_me, h.id, m.text, m.attributedBody,
           coalesce(nullif(c.display_name, ''), c.chat_identifier)
    FROM message m
    LEFT JOIN handle h ON h.ROWID = m.handle_id
    LEFT JOIN chat_message_join j ON j.message_id = m.ROWID
    LEFT JOIN chat c ON c.ROWID = j.chat_id
"""
_SAME_CHAT = "WHERE j.chat_id IS (SELECT chat_id FROM chat_message_join WHERE message_id = :id)"
# Since macOS 13 the text is often only in an archived NSAttributedString: after the class's name
# come five bytes, then the length in one byte, or 0x81 and two, or 0x82 and four.
_ARCHIVED = re.compile(rb"NSString.{5}(?:\x81(.{2})|\x82(.{4})|(.))", re.DOTALL)


class Said(NamedTuple):
    number: int
    when: datetime
    sender: str
    chat: str
    text: str

    def __str__(self) -> str:
        return f"{self.when.astimezone():%Y-%m-%d %H:%M} {self.sender}: {self.text}"


def _unarchived(body: bytes) -> str:
    if not (found := _ARCHIVED.search(body)):
        return ""
    length = int.from_bytes(found[1] or found[2] or found[3], "little")
    return body[found.end() : found.end() + length].decode(errors="replace")


def _read(path: Path, where: str = "", **values: int) -> Iterator[Said]:
    # With no write-ahead log to read, SQLite would want to create one, in a read-only folder.
    has_log = path.with_name(f"{path.name}-wal").exists()
    address = f"{path.as_uri()}?mode=ro&immutable={int(not has_log)}"
    with closing(sqlite3.connect(address, uri=True)) as database:
        database.text_factory = lambda data: data.decode(errors="replace")
        for number, date, mine, handle, text, body, chat in database.execute(
            _MESSAGES + where, values
        ):
            seconds = date / 1e9 if date > 1e11 else date  # nanoseconds since macOS 10.13
            said = (text or _unarchived(body or b"")).replace("\ufffc", "[attachment]")
            sender = "me" if mine else handle or "unknown"
            yield Said(number, _EPOCH + timedelta(seconds=seconds), sender, chat or "", said)


def search_messages(query: str = "", limit: int = 20) -> str:
    """Find the user's text messages by words, sender or chat name, newest first."""
    search = Search(granted(), query, limit)

    def look(file_id: str, path: Path) -> Iterator[tuple[float, str]]:
        for said in _read(path):
            if said.text and search.matches(f"{said.sender} {said.chat} {said.text}"):
                text = f"{str(said)[:400]}\nin: {said.chat}\nid: {file_id}#{said.number}"
                yield -said.when.timestamp(), text

    return search.run(lambda path: path.name == "chat.db", look)


def read_messages(id: str, around: int = 10) -> str:
    """Read the conversation around a message, by the id that a search gave."""
    path, number = granted().locate_part(id)
    span = max(0, min(around, MAX_RESULTS))
    up_to = f"{_SAME_CHAT} AND m.ROWID <= :id ORDER BY m.ROWID DESC LIMIT :span + 1"
    after = f"{_SAME_CHAT} AND m.ROWID > :id ORDER BY m.ROWID LIMIT :span"
    found = [said for where in (up_to, after) for said in _read(path, where, id=number, span=span)]
    if not any(said.number == number for said in found):
        raise KodaError(NO_SUCH_ID)
    return "\n".join(str(said) for said in sorted(found, key=lambda said: said.when) if said.text)


if __name__ == "__main__":
    serve("messages", search_messages, read_messages)
