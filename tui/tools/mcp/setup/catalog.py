"""Servers that install with one key, each at a pinned version and with a suggested grant."""

from pathlib import Path

from tui.runtime.config.models import Grant, McpServer
from tui.runtime.config.store import ConfigStore, Scope
from tui.runtime.util.errors import ConfigError
from tui.runtime.workspace.workspace import shorten_home
from tui.tools.connectors.entries import ENTRIES as CONNECTORS
from tui.tools.mcp import manifest
from tui.tools.mcp.setup.entry import GRANTED_PATHS, CatalogEntry
from tui.tools.mcp.setup.plan import StartPlan

_MEMORY = "~/.local/share/mcp-memory"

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


def suggest(entry: CatalogEntry, workspace: Path) -> tuple[McpServer, Grant]:
    """The entry as it would be saved on this machine. It reads the disk."""
    usual = [workspace / Path(location).expanduser() for location in entry.locations]
    server = manifest.build(
        McpServer, name=entry.name, command=entry.command, args=entry.args, env=entry.env
    )
    return server, manifest.build(
        Grant,
        server=entry.name,
        tools=entry.read_only + entry.asking,
        read_only=entry.read_only,
        paths=tuple(shorten_home(place) for place in usual if place.exists())[:1],
        write_paths=entry.write_paths,
    )


def install(
    store: ConfigStore, scope: Scope, server: McpServer, grant: Grant, shown: StartPlan
) -> None:
    """Saves an entry with the grant that the user has confirmed. Its first start downloads it."""
    manifest.add(store, scope, [server])
    manifest.save_grant(store, scope, grant, shown)
