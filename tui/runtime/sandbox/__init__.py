"""The kernel-enforced side of a grant."""
