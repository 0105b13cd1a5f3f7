"""The main screen, and what its keys and slash commands do."""
