"""Everything that a model can call."""
