"""The agent without a screen: commands in, events out."""
