"""Undo and redo, from checkpoints of the workspace's files that are kept outside it.

`undo.py` is the entry. `scan.py` takes a checkpoint, `reversal.py` plans an undo and asks its
questions, and `journal.py` changes the files in a way that survives any signal.
"""
