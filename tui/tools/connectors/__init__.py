"""koda's own read-only MCP servers, for the user's personal stores."""
