"""Looking at processes, any of which may end meanwhile."""

from contextlib import suppress

import psutil


def is_alive(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def children_running(script, parent=None):
    found = []
    for child in psutil.Process(parent).children():
        with suppress(psutil.NoSuchProcess):  # a zombie raises it too
            if " ".join(child.cmdline()).endswith(script):
                found.append(child)
    return found
