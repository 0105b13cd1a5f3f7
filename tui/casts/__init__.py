"""Recording the console, and the guided tours that are recorded for the docs."""
