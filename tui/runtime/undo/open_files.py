"""Finds the files that a running program has open for writing. It blocks."""

import os
import re
import stat
import subprocess
import sys
from collections.abc import Collection, Iterator
from contextlib import suppress
from pathlib import Path

from tui.runtime.undo.disk import absolute

_SQLITE_SIDE_FILE = re.compile(r"-(wal|shm|journal)\Z")
_LSOF_TIMEOUT_S = 10


def database_of(path: str) -> str:
    """SQLite's side files belong to one version of their database, so they all change together."""
    return _SQLITE_SIDE_FILE.sub("", path) if path.endswith(("wal", "shm", "journal")) else path


def writers(root: Path, paths: Collection[str]) -> dict[str, str]:
    """For each of these paths that is in use, or whose database is, the name of the program."""
    wanted = {absolute(root, database_of(path)) for path in paths}
    found = _from_proc(wanted) if sys.platform == "linux" else _from_lsof()
    programs = {database_of(file): program for file, program in found}
    named = ((path, absolute(root, database_of(path))) for path in paths if programs)
    return {path: programs[file] for path, file in named if file in programs}


def _from_proc(wanted: set[str]) -> Iterator[tuple[str, str]]:
    """A container has a file under another path, so it is matched by its name and inode."""
    by_name: dict[str, list[str]] = {}
    for file in wanted:
        by_name.setdefault(file.rpartition("/")[2], []).append(file)
    for process in filter(str.isdigit, (entry.name for entry in os.scandir("/proc"))):
        with suppress(OSError):
            for link in os.scandir(f"/proc/{process}/fd"):
                with suppress(OSError):
                    name = Path(link).readlink().name
                    for file in by_name.get(database := database_of(name), ()):
                        is_writing = link.stat(follow_symlinks=False).st_mode & stat.S_IWUSR
                        if is_writing and Path(link).samefile(file + name[len(database) :]):
                            program = Path(f"/proc/{process}/comm").read_text(errors="replace")
                            yield file, program.strip()


def _from_lsof() -> Iterator[tuple[str, str]]:
    program = access = ""
    with suppress(OSError, subprocess.TimeoutExpired):
        command = ["/usr/sbin/lsof", "-nPwb", "-Fcan", "-u", str(os.getuid())]
        listed = subprocess.run(command, capture_output=True, timeout=_LSOF_TIMEOUT_S, check=False)
        for line in os.fsdecode(listed.stdout).splitlines():
            if line.startswith("c"):
                program = line[1:]
            elif line.startswith("a"):
                access = line[1:]
            elif line.startswith("n") and access in ("w", "u"):
                yield line[1:], program
