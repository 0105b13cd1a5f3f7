"""The agent loop, and what the model is told."""
