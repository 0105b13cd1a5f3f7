"""`koda mcp` and its subcommands."""
