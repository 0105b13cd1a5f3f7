"""Markdown that shapes an agent: project instructions, skills and roles."""
