"""Servers that install with one key, each at a pinned version and with a suggested grant."""

from dataclasses import dataclass, field

from tui.runtime.util.errors import ConfigError

GRANTED_PATHS = "{paths}"  # as an argument: the grant's paths and write_paths, one argument each
_MEMORY = "~/.local/share/mcp-memory"


@dataclass(frozen=True)
class CatalogEntry:
    name: str
    summary: str
    command: str
    args: tuple[str, ...]
    read_only: tuple[str, ...] = ()  # suggested tools that run unasked
    asking: tuple[str, ...] = ()  # suggested tools that ask
    env: dict[str, str] = field(default_factory=dict)
    locations: tuple[str, ...] = ()  # the first that exists is suggested; "." is the workspace
    write_paths: tuple[str, ...] = ()  # folders of its own


def _connector(name: str, summary: str, tools: tuple[str, str], *locations: str) -> CatalogEntry:
    arguments = ("connector", name, GRANTED_PATHS)
    return CatalogEntry(name, summary, "koda", arguments, read_only=tools, locations=locations)


CONNECTORS = (
    _connector(
        "calendar",
        "Search and read events and reminders in .ics files",
        ("search_events", "read_event"),
        "~/Library/Calendars",
        "~/.local/share/evolution/calendar",
        "~/.calendars",
    ),
    _connector(
        "contacts",
        "Search and read contacts in .vcf files",
        ("search_contacts", "read_contact"),
        "~/.local/share/contacts",
        "~/.contacts",
        "~/Documents/Contacts.vcf",
    ),
    _connector(
        "mail",
        "Search and read mail in mbox, Maildir or Apple Mail",
        ("search_mail", "read_mail"),
        "~/Library/Mail",
        "~/Maildir",
        "~/Mail",
        "~/.local/share/evolution/mail",
    ),
    _connector(
        "notes",
        "Search and read a folder of Markdown or text",
        ("search_notes", "read_note"),
        "~/Notes",
        "~/notes",
        "~/Documents/Notes",
    ),
    _connector(
        "messages",
        "Search and read Apple Messages",
        ("search_messages", "read_messages"),
        "~/Library/Messages",
    ),
)

CATALOG: tuple[CatalogEntry, ...] = (
    CatalogEntry(
        "filesystem",
        "Read and search the folders that you grant",
        "npx",
        ("-y", "@modelcontextprotocol/server-filesystem@2026.8.31", GRANTED_PATHS),
        read_only=(
            "read_text_file",
            "list_directory",
            "search_files",
            "get_file_info",
            "list_allowed_directories",
        ),
        locations=(".",),
    ),
    CatalogEntry(
        "git",
        "Read a repository's status, history and diffs",
        "uvx",
        ("mcp-server-git@2026.10.19",),
        read_only=(
            "git_status",
            "git_diff_unstaged",
            "git_diff_staged",
            "git_diff",
            "git_log",
            "git_show",
            "git_branch",
        ),
        locations=(".",),
    ),
    CatalogEntry(
        "fetch",
        "Fetch pages as Markdown, from the hosts that you grant",
        "uvx",
        ("mcp-server-fetch@2026.10.24",),
        asking=("fetch",),
        env={"PATH": "/nonexistent"},  # if it finds Node, it runs `npm install` for the first page
    ),
    CatalogEntry(
        "time",
        "Tell the time, and convert it between zones",
        "uvx",
        ("mcp-server-time@2026.10.19",),
        read_only=("get_current_time", "convert_time"),
    ),
    CatalogEntry(
        "memory",
        "Keep a knowledge graph from one session to the next",
        "npx",
        ("-y", "@modelcontextprotocol/server-memory@2026.8.31"),
        read_only=("read_graph", "search_nodes", "open_nodes"),
        asking=(
            "create_entities",
            "create_relations",
            "add_observations",
            "delete_entities",
            "delete_observations",
            "delete_relations",
        ),
        env={"MEMORY_FILE_PATH": f"{_MEMORY}/memory.jsonl"},
        write_paths=(_MEMORY,),
    ),
    CatalogEntry(
        "sequential-thinking",
        "Work through a problem in numbered, revisable steps",
        "npx",
        ("-y", "@modelcontextprotocol/server-sequential-thinking@2026.8.31"),
        read_only=("sequentialthinking",),
    ),
    *CONNECTORS,
)


def find(name: str) -> CatalogEntry:
    for entry in CATALOG:
        if entry.name == name.strip().lower():
            return entry
    names = ", ".join(entry.name for entry in CATALOG)
    raise ConfigError(f"The catalog has no {name!r}. It has: {names}.")
