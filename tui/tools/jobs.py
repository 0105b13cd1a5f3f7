from tui.tools.shell.jobs import Job, Jobs

__all__ = ["Job", "Jobs"]
