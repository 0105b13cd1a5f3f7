import re
import sqlite3
import tracemalloc
from contextlib import closing

import pytest

from tests.support.mcp import entry, granted
from tui.runtime.util.errors import KodaError
from tui.tools.connectors import calendar, contacts, mail, messages, notes
from tui.tools.mcp.setup.catalog import CONNECTORS

ICS = """\
BEGIN:VCALENDAR
VERSION:2.0
BEGIN:VEVENT
UID:standup
SUMMARY:Café stand-up
DTSTART;TZID=Europe/Berlin:20270322T090000
DTEND;TZID=Europe/Berlin:20270322T091500
RRULE:FREQ=WEEKLY;COUNT=4
EXDATE;TZID=Europe/Berlin:20270405T090000
ATTENDEE;CN=Team:mailto:team@example.org
BEGIN:VALARM
ACTION:DISPLAY
TRIGGER:-PT10M
END:VALARM
END:VEVENT
BEGIN:VEVENT
UID:standup
RECURRENCE-ID;TZID=Europe/Berlin:20270412T090000
SUMMARY:Café stand-up (moved)
DTSTART;TZID=Europe/Berlin:20270413T100000
DTEND;TZID=Europe/Berlin:20270413T101500
END:VEVENT
BEGIN:VEVENT
UID:trip
SUMMARY:Trip
DTSTART;VALUE=DATE:20270401
DTEND;VALUE=DATE:20270403
END:VEVENT
BEGIN:VTODO
UID:tax
SUMMARY:File the tax return
DUE;VALUE=DATE:20270415
END:VTODO
BEGIN:VTODO
UID:milk
SUMMARY:Buy milk
END:VTODO
END:VCALENDAR
"""
VCF = """\
BEGIN:VCARD
VERSION:3.0
FN:Café Zürich
ORG:Coffee;Counter
EMAIL;TYPE=WORK:cafe@example.org
TEL;TYPE=CELL:+1 (555) 010-0100
NOTE:Opens at 8: closed Sundays
END:VCARD
BEGIN:VCARD
VERSION:3.0
N:Desk;Help;;;
END:VCARD
"""
EML = """\
From: Billing <billing@example.org>
To: me@example.org
Date: Mon, 4 Jan 2027 10:00:00 +0100
Subject: Café invoice

The total is 12 €.
From now on, it is monthly.
"""
SEPARATOR = "From billing@example.org Mon Jan  4 10:00:00 2027\n"
SPRING = {"start": "2027-03-01", "end": "2027-04-30"}
AS_SAVED = {
    "bom": lambda text: text.encode("utf-8-sig"),
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "cr": lambda text: text.replace("\n", "\r").encode(),
    "windows-1252": lambda text: text.encode("cp1252"),
    "no last newline": lambda text: text.rstrip().encode(),
    "blank lines": lambda text: f"\n{text}\n\n".encode(),
    "lower case": lambda text: re.sub(
        r"(?m)^[A-Z][\w-]+(?=[:;])", lambda m: m[0].lower(), text
    ).encode(),
}
AS_EXPORTED = AS_SAVED | {
    "utf-16": lambda text: text.encode("utf-16"),
    "folded": lambda text: text.replace("Café", "Ca\n fé").encode(),
    "folded in a character": lambda text: text.encode().replace(b"\xc3\xa9", b"\xc3\r\n \xa9"),
    "trailing spaces": lambda text: text.replace("\n", " \n").encode(),
}


def ids(found):
    return re.findall(r"(?m)^id: (.*)", found)


def chat_db(path):
    database = sqlite3.connect(path)
    database.executescript(
        """
        PRAGMA journal_mode = WAL;
        CREATE TABLE message (date, is_from_me, handle_id, text, attributedBody);
        CREATE TABLE handle (id);
        CREATE TABLE chat (display_name, chat_identifier);
        CREATE TABLE chat_message_join (chat_id, message_id);
        INSERT INTO handle VALUES ('+15550100');
        INSERT INTO chat VALUES ('', '+15550100'), ('Team', 'chat1');
        INSERT INTO chat_message_join VALUES (1, 1), (2, 2), (1, 3);
        """
    )
    long = ("Café at noon" + "!" * 200).encode()
    archived = (
        b"streamtyped..NSString\x01\x94\x84\x01+\x81" + len(long).to_bytes(2, "little") + long
    )
    rows = [(820_000_000, 1, 0, "Lunch?", None), (820_000_030, 0, 1, "Other chat", None)]
    rows.append((820_000_060 * 10**9, 0, 1, None, archived + b"\x86\x84"))
    database.executemany("INSERT INTO message VALUES (?, ?, ?, ?, ?)", rows)
    database.commit()
    return closing(database)


def test_recurrences_follow_their_zone_exceptions_and_moves(store):
    (store / "a.ics").write_text(ICS)
    found = calendar.search_events(**SPRING)
    assert [when.partition(" to Mon")[0] for when in re.findall("When: (.*)", found)] == [
        "Mon 2027-03-22 09:00 Europe/Berlin (Mon 08:00 here)",
        "Mon 2027-03-29 09:00 Europe/Berlin (Mon 07:00 here)",
        "Thu 2027-04-01 to Fri 2027-04-02, all day",
        "Tue 2027-04-13 10:00 Europe/Berlin (Tue 08:00 here) to "
        "Tue 2027-04-13 10:15 Europe/Berlin (Tue 08:15 here)",
        "reminder, due Thu 2027-04-15",
        "reminder, with no due date",
    ]
    assert len(ids(calendar.search_events("CAFE", "2027-03-29", "2027-03-29"))) == 1
    whole = calendar.read_event(ids(found)[0])
    for detail in ("10 minutes before", "FREQ=WEEKLY", "Team <team@example.org>", "(moved)"):
        assert detail in whole


def test_an_endless_series_is_named_and_hides_nothing(store):
    (store / "a.ics").write_text(ICS.replace("WEEKLY;COUNT=4", "MINUTELY"))
    found = calendar.search_events("", "2027-04-01", "2027-04-02", limit=3)
    assert "recurs over 2,000 times" in found
    assert "Title: Trip" in found


@pytest.mark.parametrize("saved", AS_EXPORTED)
@pytest.mark.parametrize(
    ("name", "text", "search"),
    [
        ("a.ics", ICS, lambda: calendar.search_events(**SPRING)),
        ("a.vcf", VCF, contacts.search_contacts),
    ],
    ids=["calendar", "contacts"],
)
def test_exports_as_programs_write_them_read_the_same(store, name, text, search, saved):
    (store / name).write_text(text)
    clean = search()
    assert "Café" in clean
    (store / name).write_bytes(AS_EXPORTED[saved](text))
    assert search() == clean


def test_spaces_after_an_address_are_no_part_of_it(store):
    (store / "a.ics").write_bytes(AS_EXPORTED["trailing spaces"](ICS))
    assert "Team <team@example.org>" in calendar.read_event("0:a.ics#0")


def test_contacts_are_found_by_any_detail(store):
    phone_export = (
        "BEGIN:VCARD\r\nVERSION:2.1\r\n"
        "FN;CHARSET=ISO-8859-2;ENCODING=QUOTED-PRINTABLE:=A3=F3d=\r\n=BC Office\r\n"
        "TEL;WORK:555 0199\r\nPHOTO;ENCODING=BASE64;JPEG:/9j/4AA\r\n QSkZJRg\r\n\r\nEND:VCARD\r\n"
    )
    (store / "a.vcf").write_text(VCF + "BEGIN:VCARD\nnot a line\nEND:VCARD\n" + phone_export)
    assert "Name: Łódź Office\nPhone (work): 555 0199" in contacts.search_contacts("office")
    assert "Skipped card 3" in contacts.search_contacts()
    assert "Name: Help Desk" in contacts.search_contacts("desk")
    (found,) = ids(contacts.search_contacts("zurich 5550100100"))
    assert "Note: Opens at 8: closed Sundays" in contacts.read_contact(found)


@pytest.mark.parametrize("saved", AS_SAVED)
@pytest.mark.parametrize("name", ["Inbox", "a.mbox", "box/cur/1.host:2,S", "1.emlx", "a.eml"])
def test_mail_reads_the_same_from_every_store(store, name, saved):
    text = (
        SEPARATOR + EML.replace("\nFrom now", "\n>From now") if name in ("Inbox", "a.mbox") else EML
    )
    data = AS_SAVED[saved](text)
    if name.endswith(".emlx"):
        data = AS_SAVED[saved](text).removeprefix(b"\xef\xbb\xbf").lstrip()
        data = b"%d    \n%s<plist>flags</plist>" % (len(data), data)
    (store / name).parent.mkdir(parents=True, exist_ok=True)
    (store / name).write_bytes(data)
    (found,) = ids(mail.search_mail("cafe monthly"))
    assert mail.read_mail(found) == EML.rstrip()


def test_encoded_mail_is_searched_as_it_reads(store):
    encoded = (
        "Subject: =?koi8-r?B?897F1A==?= and\n =?utf-8?Q?caf=C3?= =?utf-8?Q?=A9?=\n"
        "Date: Tue, 5 Jan 2027 10:00:00 +0000\nContent-Type: multipart/mixed; boundary=b\n\n"
        "--b\nContent-Type: text/html; charset=utf-8\nContent-Transfer-Encoding: base64\n\n"
        "PHA+VGhlIDxiPnRvdGFsPC9iPjwvcD48c3R5bGU+eDwvc3R5bGU+\n"
        '--b\nContent-Type: application/pdf; name="bill.pdf"\n\n%PDF\n--b--\n'
    )
    (store / "a.mbox").write_text(f"{SEPARATOR}{EML}\n{SEPARATOR}{encoded}")
    newest, oldest = ids(mail.search_mail("total"))
    assert mail.read_mail(newest).endswith("Счет and café\nAttachments: bill.pdf\n\nThe total")
    assert "From now on" in mail.read_mail(oldest)


def test_a_larger_mailbox_takes_no_more_memory(store):
    def peak(count):
        (store / "a.mbox").write_text(f"{SEPARATOR}{EML}{'filler ' * 600}\n\n" * count)
        tracemalloc.start()
        try:
            assert mail.search_mail("invoice").startswith(f"{count} found")
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    peak(1)
    assert peak(1500) < peak(150) + 500_000


def test_messages_come_with_their_conversation(store):
    with chat_db(store / "chat.db"):
        (found,) = ids(messages.search_messages("cafe"))
        assert messages.read_messages(found) == (
            "2026-12-26 17:46 me: Lunch?\n2026-12-26 17:47 +15550100: Café at noon" + "!" * 200
        )


@pytest.mark.parametrize(
    ("bad", "good", "text", "search"),
    [
        ("a.ics", "b.ics", ICS, lambda: calendar.search_events(**SPRING)),
        ("a.vcf", "b.VCF", VCF, contacts.search_contacts),
        ("a.mbox", "b.eml", EML, mail.search_mail),
    ],
    ids=["calendar", "contacts", "mail"],
)
def test_one_bad_file_is_named_and_hides_no_other(store, bad, good, text, search):
    (store / bad).write_bytes(b"\x89PNG\0\0 not this")
    (store / good).write_text(text)
    assert f"Skipped {store / bad}: " in search()
    assert "Café" in search()


@pytest.mark.parametrize("wrong", ["0:../diary.md", "0:/etc/hostname", "1:a.md", "a.md", ""])
def test_an_id_cannot_leave_the_store(store, wrong):
    (store.parent / "diary.md").write_text("private")
    with pytest.raises(KodaError, match="nothing with that id"):
        notes.read_note(wrong)


@pytest.mark.parametrize(
    ("name", "text", "read"),
    [("a.ics", ICS, calendar.read_event), ("a.vcf", VCF, contacts.read_contact)],
    ids=["calendar", "contacts"],
)
def test_an_id_past_the_end_of_its_file_says_to_search(store, name, text, read):
    (store / name).write_text(text)
    with pytest.raises(KodaError, match="Take one from a search"):
        read(f"0:{name}#99")


@pytest.mark.parametrize("connector", CONNECTORS, ids=lambda connector: connector.name)
async def test_each_connector_works_in_the_sandbox_through_the_broker(koda, store, connector):
    for name, text in {"a.ics": ICS, "a.vcf": VCF, "a.eml": EML, "a.md": "# Café plans"}.items():
        (store / name).write_text(text)
    with chat_db(store / "chat.db"):
        pass
    search, read = (f"mcp__{connector.name}__{tool}" for tool in connector.read_only)
    grant = {"tools": connector.read_only, "paths": [store]}
    config = entry(name=connector.name, command="koda", args=connector.args, grant=grant)
    agent = await granted(await koda(config))
    dates = SPRING if connector.name == "calendar" else {}
    found = (await agent.call(search, query="cafe", **dates)).result.text
    assert "Café" in (await agent.call(read, id=ids(found)[0])).result.text
    missing = (await agent.call(read, id="0:nothing#0")).result
    assert missing.is_error
    assert "Take one from a search" in missing.text
