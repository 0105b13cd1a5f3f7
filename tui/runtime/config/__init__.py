"""`koda.toml`: its shape, its layers, trust in it, and edits to it."""
