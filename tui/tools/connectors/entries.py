"""The connectors as the catalog offers them."""

from tui.tools.mcp.setup.entry import GRANTED_PATHS, CatalogEntry


def _entry(name: str, summary: str, tools: tuple[str, str], *locations: str) -> CatalogEntry:
    arguments = ("connector", name, GRANTED_PATHS)
    return CatalogEntry(name, summary, "koda", arguments, read_only=tools, locations=locations)


ENTRIES = (
    _entry(
        "calendar",
        "Search and read events and reminders in .ics files",
        ("search_events", "read_event"),
        "~/Library/Calendars",
        "~/.local/share/evolution/calendar",
        "~/.calendars",
    ),
    _entry(
        "contacts",
        "Search and read contacts in .vcf files",
        ("search_contacts", "read_contact"),
        "~/.local/share/contacts",
        "~/.contacts",
        "~/Documents/Contacts.vcf",
    ),
    _entry(
        "mail",
        "Search and read mail in mbox, Maildir or Apple Mail",
        ("search_mail", "read_mail"),
        "~/Library/Mail",
        "~/Maildir",
        "~/Mail",
        "~/.local/share/evolution/mail",
    ),
    _entry(
        "notes",
        "Search and read a folder of Markdown or text",
        ("search_notes", "read_note"),
        "~/Notes",
        "~/notes",
        "~/Documents/Notes",
    ),
    _entry(
        "messages",
        "Search and read Apple Messages",
        ("search_messages", "read_messages"),
        "~/Library/Messages",
    ),
)
