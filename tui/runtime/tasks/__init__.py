"""Tasks: sessions in side copies of a workspace, and merging their changes back."""
