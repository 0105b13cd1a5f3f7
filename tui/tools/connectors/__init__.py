"""koda's own read-only MCP servers, for the user's personal stores."""

from tui.tools.mcp.entry import Entry

ENTRIES: tuple[Entry, ...] = ()
