"""What git needs inside the sandbox."""
