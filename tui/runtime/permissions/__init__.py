"""Which tools are offered, and which calls may run."""
