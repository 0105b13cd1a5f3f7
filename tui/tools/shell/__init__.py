"""Shell commands: `run_command`, background jobs and custom tools."""

from tui.tools.shell.tools import Shell as Shell
