"""Files in the manner of the programs that people export from."""

import mailbox
import quopri
import re
from email.message import EmailMessage

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tui.tools.connectors import calendar, contacts, mail

ZONE = """\
BEGIN:VTIMEZONE
TZID:{name}
BEGIN:STANDARD
DTSTART:16010101T000000
TZOFFSETFROM:{offset}
TZOFFSETTO:{offset}
END:STANDARD
END:VTIMEZONE
"""


def part(*lines, kind="VEVENT", title="Meeting"):
    return "\n".join([f"BEGIN:{kind}", f"UID:{title}", f"SUMMARY:{title}", *lines, f"END:{kind}\n"])


def save(path, *parts):
    path.write_text(f"BEGIN:VCALENDAR\nVERSION:2.0\n{''.join(parts)}END:VCALENDAR\n")


def march():
    return calendar.search_events(start="2027-03-01", end="2027-03-31")


@pytest.mark.parametrize(
    ("zone", "offset", "shown"),
    [
        ("W. Europe Standard Time", "+0100", "09:00 UTC+0100 (Mon 08:00 here)"),
        ("Pacific Standard Time", None, "09:00 America/Los_Angeles (Mon 16:00 here)"),
        ("Ship Time", None, "09:00 (in Ship Time, a zone that the file doesn't define)"),
    ],
)
def test_a_windows_zone_is_understood_and_an_unknown_one_is_said(store, zone, offset, shown):
    defined = ZONE.format(name=zone, offset=offset) if offset else ""
    save(store / "a.ics", defined, part(f'DTSTART;TZID="{zone}":20270322T090000'))
    assert shown in march()


def test_two_files_may_use_one_name_for_different_zones(store):
    for offset in ("+0100", "-0500"):
        zone = ZONE.format(name="Customized Time Zone", offset=offset)
        save(
            store / f"{offset}.ics", zone, part("DTSTART;TZID=Customized Time Zone:20270322T090000")
        )
    assert re.findall(r"(\S+) here", march()) == ["08:00", "14:00"]


def test_a_bad_reminder_hides_no_event_and_an_idle_alarm_is_no_alert(store):
    idle = "BEGIN:VALARM\nACTION:NONE\nTRIGGER;VALUE=DATE-TIME:19760401T005545Z\nEND:VALARM"
    bad = part("DUE:soon", kind="VTODO", title="Chore")
    save(store / "a.ics", part("DTSTART:20270322T090000Z", idle), bad)
    found = march()
    assert found.count("Title: Meeting") == found.count("Skipped Chore") == 1
    assert "Alerts" not in found


@pytest.mark.parametrize(
    ("lines", "shown"),
    [
        ("TEL;X-CUSTOM(CHARSET=UTF-8,ENCODING=QUOTED-PRINTABLE,=42=C3=BC):0301", "Phone: 0301"),
        ("TEL;X-Mobile phone:0301", "Phone: 0301"),
        ('TEL;TYPE="work,voice";VALUE=uri:tel:0301', "Phone (work): 0301"),
        ("FN:Coffee, Tea\nNOTE:milk, eggs\\, bread", "Name: Coffee, Tea\nNote: milk, eggs, bread"),
        ("FN:A\nX-MS-CARDPICTURE;ENCODING=BASE64:\n /9j/4AAQSk\n", "Name: A"),
        ("FN;CHARSET=Windows-1251:Офис", "Name: Офис"),
        ("N:;;;;\nFN:\nORG:Shop;", "Name: Shop"),
        ("item3.URL:http\\://example.org", "Link: http://example.org"),
        ("BDAY;X-APPLE-OMIT-YEAR=1604:1604-03-26", "Birthday: --03-26"),
    ],
)
def test_a_card_as_a_phone_or_mail_program_writes_it(store, lines, shown):
    card = f"BEGIN:VCARD\nVERSION:2.1\n{lines}\nEND:VCARD\n".replace("\n", "\r\n")
    (store / "a.vcf").write_bytes(card.encode("cp1251"))
    assert shown in contacts.read_contact("0:a.vcf#0")


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("block", [70, 101, 2**18])
@pytest.mark.parametrize(
    "separator",
    ["From 17@xxx Mon Jan 04 10:00:00 +0000 2027", "From - Mon Jan  4 10:00:00 2027", "From "],
)
def test_every_message_is_found_wherever_a_block_ends(
    store, monkeypatch, block, separator, newline
):
    monkeypatch.setattr(mail, "BLOCK_BYTES", block)
    with (store / "Inbox").open("w", newline=newline) as mbox:
        for number in range(12):
            message = EmailMessage()
            message.set_content("Before.")
            message.add_attachment(bytes(50 * number), "image", "png", filename=f"{number}.png")
            message.add_attachment(f"After {number}.", disposition="inline")
            mbox.write(f"{separator}\n{message.as_string()}\n")
    read = [mail.read_mail(found) for found in re.findall("id: (.*)", mail.search_mail())]
    assert read == [f"Attachments: {n}.png\n\nBefore.\n\nAfter {n}." for n in range(12)]


lines = st.sampled_from(["", "From ", "From me at 10:00 in 2027", "From: x", "--", "é €", "12"])


@given(
    bodies=st.lists(st.lists(lines, max_size=5).map("\n".join), min_size=1, max_size=4),
    newline=st.sampled_from([b"\n", b"\r\n", b"\r"]),
    block=st.integers(60, 200),
)
def test_a_mailbox_that_python_writes_reads_back(store, monkeypatch, bodies, newline, block):
    monkeypatch.setattr(mail, "BLOCK_BYTES", block)
    (path := store / "Inbox").unlink(missing_ok=True)
    box = mailbox.mbox(path)
    for body in bodies:
        box.add(f"Subject: Hi\n\n{body}".encode())
    box.close()
    path.write_bytes(path.read_bytes().replace(b"\n", newline))
    read = [mail.read_mail(found) for found in re.findall("id: (.*)", mail.search_mail())]
    assert read == [f"Subject: Hi\n\n{body.strip()}" for body in bodies]


@given(
    words=st.lists(st.text('aé€,;:="\\n', min_size=1), min_size=1, max_size=30),
    quoted_printable=st.booleans(),
)
def test_a_cards_note_reads_back_however_it_is_folded(store, words, quoted_printable):
    note = f"x{' '.join(words)}x"
    escaped = re.sub(r"([\\,;])", r"\\\1", note).encode()
    if quoted_printable:
        line = b"NOTE;CHARSET=UTF-8;ENCODING=QUOTED-PRINTABLE:" + quopri.encodestring(escaped)
    else:
        line = b"NOTE:" + b"\n ".join(escaped[at : at + 9] for at in range(0, len(escaped), 9))
    (store / "a.vcf").write_bytes(b"BEGIN:VCARD\nVERSION:3.0\nFN:A\n%b\nEND:VCARD\n" % line)
    assert contacts.read_contact("0:a.vcf#0") == f"Name: A\nNote: {note}"
