"""Small helpers that know nothing of agents or tools."""
