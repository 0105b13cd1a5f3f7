"""koda: a terminal console for a coding agent."""

__version__ = "0.1.0"
