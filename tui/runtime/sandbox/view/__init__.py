"""The files and variables that a sandboxed command sees."""
