"""MCP servers, each held to its grant."""
