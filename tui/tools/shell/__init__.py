"""Shell commands: `run_command`, background jobs and custom tools."""
