"""Markdown that shapes an agent: project instructions, commands, skills and roles."""
