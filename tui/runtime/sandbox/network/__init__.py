"""The connections that a sandboxed command may make."""
