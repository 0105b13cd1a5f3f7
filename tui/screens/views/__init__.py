"""One screen for each slash command, named after it."""
