"""Contacts in vCard 2.1, 3.0 and 4.0."""

import quopri
import re
from collections.abc import Iterator
from pathlib import Path

import vobject

from tui.runtime.util.errors import KodaError
from tui.runtime.util.text import decode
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
_PROPERTY = re.compile(r'^(?:[\w-]+\.)?([\w-]+)((?:;(?:"[^"\n]*"|[^:"\n])*)?):(.*)', re.M)
_RESPELT = {",": "\\,", "\\:": ":"}  # the second is Google's
_KIND = re.compile(r"\b(?:home|work|cell|fax)\b", re.I)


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


def _clean_lines(card: str) -> Iterator[str]:
    """Only what is shown. vobject rejects a card for one odd label, and ends text at a comma."""
    unfolded = re.sub(r"\n[ \t]", "", _QUOTED_PRINTABLE.sub(_unquoted, card))
    for name, parameters, value in _PROPERTY.findall(unfolded):
        if name.lower() in ("fn", "n", *_LABELS):
            kind = _KIND.search(re.sub(r'(?i)LABEL="[^"]*"', "", parameters))
            text = re.sub(r"\\.|,", lambda m: _RESPELT.get(m[0], m[0]), value)
            yield f"{name}{f';TYPE={kind[0].lower()}' if kind else ''}:{text}"


def _details(text: str) -> list[tuple[str, str]]:
    if not (lines := list(_clean_lines(text))):
        raise KodaError("it holds no name or other detail")
    card = vobject.readOne("\n".join(["BEGIN:VCARD", *lines, "END:VCARD"])).contents
    details = []
    for key, label in {"fn": "Name", "n": "Name", **_LABELS}.items():
        for line in card.get(key, ()):
            kind = "".join(f" ({kind})" for kind in line.params.get("TYPE", ()))
            parts = line.value if isinstance(line.value, list) else str(line.value).split("\n")
            value = ", ".join(filter(None, (part.strip(" ,") for part in parts)))
            if key == "bday":  # Apple's year for "not known"
                value = re.sub("^1604-", "--", value)
            details.append((label + kind, value.removeprefix("tel:")))
    names = (value for label, value in details if label in ("Name", "Organisation") and value)
    name = " ".join(next(names, "(no name)").split())
    return [("Name", name), *(pair for pair in details if pair[0] != "Name")]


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
    return fields(*_details(granted().part(id, _cards)))


if __name__ == "__main__":
    serve("contacts", search_contacts, read_contact)
