"""Sessions on disk, and their export."""
