"""The terminal itself: its input, its driver, recording, and Textual's internals."""
