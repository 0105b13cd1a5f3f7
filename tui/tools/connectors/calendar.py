"""Events and reminders in iCalendar files, with their recurrences and time zones."""

import re
import threading
from collections import defaultdict
from collections.abc import Iterator
from datetime import date, datetime, time, timedelta
from itertools import islice
from pathlib import Path
from typing import Any

import icalendar
import recurring_ical_events

from tui.runtime.util.errors import KodaError
from tui.tools.connectors.store import Search, fields, granted, read_folded, serve, with_suffix

DEFAULT_DAYS = 365
MAX_OCCURRENCES = 2_000  # of one series in one search
_KINDS = ("VEVENT", "VTODO")
_PADDED = re.compile(r"^((?:BEGIN|END|DT\w+|DUE|RRULE|EXDATE|TRIGGER)\b.*?)[ \t]+$", re.I | re.M)
_PARSING = threading.Lock()
icalendar.Todo.ignore_exceptions = True  # as for events: a bad one must not hide the whole file


def _series(path: Path) -> list[tuple[Any, list[Any]]]:
    """Each event or reminder with its changed occurrences, and the calendar that it is from."""
    text = _PADDED.sub(r"\1", read_folded(path)).strip()
    with _PARSING:
        # This empties its cache of zones, where files from Outlook use one name for several.
        icalendar.timezone.tzp.use_zoneinfo()
        calendars = icalendar.Calendar.from_ical(text.encode(), multiple=True)
    if not calendars:
        raise KodaError("it holds no whole calendar")
    found = []
    for calendar in calendars:
        by_uid = defaultdict(list)
        for number, part in enumerate(c for c in calendar.walk() if c.name in _KINDS):
            by_uid[str(part.get("UID", number))].append(part)
        found += [(calendar, parts) for parts in by_uid.values()]
    return found


def _moment(value: date) -> datetime:
    return (value if isinstance(value, datetime) else datetime.combine(value, time())).astimezone()


def _shown(value: date) -> str:
    if not isinstance(value, datetime):
        return f"{value:%a %Y-%m-%d}"
    zone = getattr(value.tzinfo, "key", f"UTC{value:%z}") if value.tzinfo else ""
    own = f"{value:%a %Y-%m-%d %H:%M} {zone}".strip()
    local = value.astimezone()
    return (
        own if value.utcoffset() in (None, local.utcoffset()) else f"{own} ({local:%a %H:%M} here)"
    )


def _when(part: Any) -> str:
    start, end, due = (
        part[name].dt if name in part else None for name in ("DTSTART", "DTEND", "DUE")
    )
    if part.name == "VTODO":
        return f"reminder, due {_shown(due)}" if due else "reminder, with no due date"
    if start and not isinstance(start, datetime):  # the end is the day after its last
        last = end - timedelta(days=1) if end else start
        return f"{_shown(start)}{f' to {_shown(last)}' if last > start else ''}, all day"
    return " to ".join(_shown(value) for value in dict.fromkeys((start, end)) if value)


def _unknown_zone(part: Any) -> str:
    start = part.get("DTSTART") or part.get("DUE")
    zone = start and not getattr(start.dt, "tzinfo", True) and start.params.get("TZID")
    return f" (in {zone}, a zone that the file doesn't define)" if zone else ""


def _people(part: Any, name: str) -> str:
    listed = part.get(name, [])
    return ", ".join(
        f"{person.params.get('CN', '')} <{re.sub('(?i)^mailto:', '', person.strip())}>".strip()
        for person in (listed if isinstance(listed, list) else [listed])
    )


def _alarm(trigger: timedelta | date) -> str:
    if isinstance(trigger, date):
        return _shown(trigger)
    side = "after" if trigger > timedelta() else "before"
    return f"{abs(trigger.total_seconds()) / 60:g} minutes {side}"


def _details(part: Any) -> list[tuple[str, object]]:
    # Apple marks "no alert" by one that does nothing, dated 1976.
    real = (a for a in part.walk("VALARM") if "TRIGGER" in a and a.get("ACTION") != "NONE")
    alarms = [_alarm(alarm["TRIGGER"].dt) for alarm in real]
    return [
        ("Title", str(part.get("SUMMARY", "(no title)")).strip()),
        ("When", _when(part) + _unknown_zone(part)),
        ("Where", str(part.get("LOCATION", "")).strip()),
        ("Status", str(part.get("STATUS", "")).strip().lower().removeprefix("confirmed")),
        ("Alerts", ", ".join(alarms)),
        ("Repeats", part["RRULE"].to_ical().decode() if "RRULE" in part else ""),
        ("In place of", _shown(part["RECURRENCE-ID"].dt) if "RECURRENCE-ID" in part else ""),
        ("Organiser", _people(part, "ORGANIZER")),
        ("Attendees", _people(part, "ATTENDEE")),
        ("Notes", str(part.get("DESCRIPTION", "")).strip()),
    ]


def _words(part: Any) -> str:
    people = (_people(part, name) for name in ("ORGANIZER", "ATTENDEE"))
    return " ".join(
        [*(str(part.get(n, "")) for n in ("SUMMARY", "LOCATION", "DESCRIPTION")), *people]
    )


def _occurrences(
    calendar: Any, parts: list[Any], start: datetime, end: datetime
) -> Iterator[tuple[datetime, Any]]:
    if not any(name in parts[0] for name in ("DTSTART", "DUE")) and parts[0].name == "VTODO":
        yield end, parts[0]
        return
    alone = icalendar.Calendar(calendar)  # its properties, X-WR-TIMEZONE above all
    alone.subcomponents = parts
    ahead: Iterator[Any] = recurring_ical_events.of(alone, components=_KINDS).after(start)
    for number, part in enumerate(islice(ahead, MAX_OCCURRENCES + 1)):
        first = "DTSTART" if "DTSTART" in part else "DUE"
        if (begins := _moment(part[first].dt)) >= end:
            return
        if _unknown_zone(parts[0]):  # which an occurrence doesn't inherit
            part[first].params = (parts[0].get("DTSTART") or parts[0]["DUE"]).params
        if number == MAX_OCCURRENCES:
            raise KodaError(f"it recurs over {MAX_OCCURRENCES:,} times; search fewer days")
        yield begins, part


def search_events(query: str = "", start: str = "", end: str = "", limit: int = 30) -> str:
    """List the user's events and reminders that have every word of the query.

    start and end are YYYY-MM-DD, both included; by default, the year from today.
    """
    try:
        first = date.fromisoformat(start.strip()[:10]) if start else date.today()
        last = date.fromisoformat(end.strip()[:10]) if end else first + timedelta(DEFAULT_DAYS)
    except ValueError:
        raise KodaError("Write start and end as YYYY-MM-DD.") from None
    span = _moment(first), _moment(last + timedelta(days=1))
    search = Search(granted(), query, limit)

    def look(file_id: str, path: Path) -> Iterator[tuple[datetime, str]]:
        for number, (calendar, parts) in enumerate(_series(path)):
            if not any(search.matches(_words(part)) for part in parts):
                continue
            try:
                for begins, part in list(_occurrences(calendar, parts, *span)):
                    if search.matches(_words(part)):
                        yield begins, fields(*_details(part)[:5], ("id", f"{file_id}#{number}"))
            except (KodaError, ValueError, LookupError, TypeError, AttributeError) as error:
                search.skip(f"{parts[0].get('SUMMARY', 'an event')} in {path}", error)

    found = search.run(with_suffix(".ics", ".ical"), look)
    return f"From {first} to {last}; today is {date.today():%a %Y-%m-%d}. {found}"


def read_event(id: str) -> str:
    """Read all of an event or reminder by the id that a search gave."""
    _, parts = granted().part(id, _series)
    return "\n\n".join(fields(*_details(part)) for part in parts)


if __name__ == "__main__":
    serve("calendar", search_events, read_event)
