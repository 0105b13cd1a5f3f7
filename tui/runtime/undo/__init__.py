"""Copies of the workspace's files, kept outside it, for undo."""
