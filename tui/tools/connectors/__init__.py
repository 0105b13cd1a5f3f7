"""koda's own read-only MCP servers, for the user's personal stores."""

from tui.tools.connectors.entries import ENTRIES

__all__ = ["ENTRIES"]
