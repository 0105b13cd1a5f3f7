"""Reverts a command's changes to the files that decide what koda or git may run."""
