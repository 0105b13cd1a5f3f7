"""The files of other coding agents, which koda reads where they are."""
