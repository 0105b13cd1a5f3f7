"""`/diff`: review the changes, drop or comment on them, and merge a task."""
