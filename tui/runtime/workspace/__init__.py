"""The folder that koda works in, and how its files are listed."""
