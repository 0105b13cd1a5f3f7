"""`/mcp`: servers and their grants."""
