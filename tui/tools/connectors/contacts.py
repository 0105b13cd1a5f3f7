"""Contacts in vCard 2.1, 3.0 and 4.0."""

import quopri
import re
from collections.abc import Iterator
from pathlib import Path

import vobject

from tui.runtime.errors import KodaError
from tui.runtime.text import decode
from tui.tools.connectors.store import (
    Search,
    fields,
    fold,
    granted,
    read_folded,
    serve,
    with_suffix,
)

_LABELS = {
    "nickname": "Nickname",
    "org": "Organisation",
    "title": "Title",
    "email": "Email",
    "tel": "Phone",
    "adr": "Address",
    "bday": "Birthday",
    "url": "Link",
    "categories": "Groups",
    "note": "Note",
}
_IN_A_LIST = ("Name", "Organisation", "Email", "Phone")
_CARD = re.compile(r"^[ \t\ufeff]*BEGIN:VCARD", re.IGNORECASE | re.MULTILINE)
_QUOTED_PRINTABLE = re.compile(r"^([^:\n]*QUOTED-PRINTABLE[^:\n]*):((?:.*=\n)*.*)", re.I | re.M)
_PICTURE = re.compile(
    r"^(?:\w+\.)?(?:PHOTO|LOGO|SOUND)[;:].*(?:\n[ \t].*|\n[\w+/=]+$)*", re.I | re.M
)


def _cards(path: Path) -> list[str]:
    _, *cards = _CARD.split(read_folded(path))
    if not cards:
        raise KodaError("it holds no vCard")
    return cards


def _unquoted(line: re.Match[str]) -> str:
    """vobject reads the quoted-printable of phones' exports only in some of its spellings."""
    charset = re.search(r"CHARSET=([\w-]+)", line[1], re.IGNORECASE)
    value = decode(quopri.decodestring(line[2].encode()), charset[1] if charset else None)
    name = re.sub(r";(CHARSET=[\w-]+|(ENCODING=)?QUOTED-PRINTABLE)", "", line[1], flags=re.I)
    return name + ":" + value.replace("\n", "\\n")


def _details(text: str) -> list[tuple[str, str]]:
    plain = _QUOTED_PRINTABLE.sub(_unquoted, _PICTURE.sub("", text))
    plain = re.sub(r"(?im)^(END:VCARD)(?s:.*)", r"\1\n", "BEGIN:VCARD\n" + plain.lstrip())
    card = vobject.readOne(plain).contents
    name = next((str(card[key][0].value) for key in ("fn", "n") if key in card), "")
    details = [("Name", " ".join(name.split()) or "(no name)")]
    for key, label in _LABELS.items():
        for line in card.get(key, ()):
            kinds = [k.lower() for k in (*line.params.get("TYPE", ()), *line.singletonparams)]
            kind = next((f" ({k})" for k in kinds if k in ("home", "work", "cell", "fax")), "")
            parts = line.value if isinstance(line.value, list) else str(line.value).split("\n")
            value = ", ".join(filter(None, (part.strip(" ,") for part in parts)))
            details.append((label + kind, value.removeprefix("tel:")))
    return details


def search_contacts(query: str = "", limit: int = 20) -> str:
    """Find the user's contacts by name, email, phone or any other detail."""
    search = Search(granted(), query, limit)

    def look(file_id: str, path: Path) -> Iterator[tuple[str, str]]:
        for number, card in enumerate(_cards(path)):
            try:
                details = _details(card)
            except Exception as error:
                search.skip(f"card {number + 1} of {path}", error)
                continue
            digits = [re.sub(r"\D", "", value) for label, value in details if "Phone" in label]
            if search.matches("\n".join([*(value for _, value in details), *digits])):
                brief = [pair for pair in details if pair[0].startswith(_IN_A_LIST)]
                yield fold(details[0][1]), fields(*brief, ("id", f"{file_id}#{number}"))

    return search.run(with_suffix(".vcf", ".vcard"), look)


def read_contact(id: str) -> str:
    """Read all of a contact by the id that a search gave."""
    path, number = granted().locate_part(id)
    return fields(*_details(_cards(path)[number]))


if __name__ == "__main__":
    serve("contacts", search_contacts, read_contact)
