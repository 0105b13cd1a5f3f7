"""Leads a small model through a turn, one narrow question at a time. `guide.py` is the entry."""
