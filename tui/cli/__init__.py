"""The command line."""

# Imported on use, so that none of them slows the console's start.
SUBCOMMANDS = {
    "tools": "tui.cli.reports",
    "log": "tui.cli.reports",
    "trust": "tui.cli.project",
    "undo": "tui.cli.undo",
    "task": "tui.cli.task",
    "acp": "tui.cli.acp",
    "mcp": "tui.cli.mcp.group",
    "import": "tui.cli.project",
    "doctor": "tui.cli.project",
    "demo": "tui.cli.demo",
    "completion": "tui.cli.completion",
}
