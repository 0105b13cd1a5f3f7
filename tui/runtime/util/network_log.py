"""The network log: every connection out of koda or a sandbox, for /log and `koda log`."""

import json
import os
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

from tui.runtime.util import dirs
from tui.runtime.util.secrets import redact

ROTATE_AT_BYTES = 16 * 2**20


@dataclass(frozen=True)
class LogEntry:
    time: float
    origin: str  # "model", "run_command", "tool:NAME", "mcp:SERVER", "web_fetch", "download"
    target: str  # host:port; "*" for a process that ran with no sandbox to watch it
    allowed: bool
    note: str = ""


@lru_cache(1)
def _files(folder: Path) -> tuple[Path, Path]:
    return folder / "connections.1.jsonl", folder / "connections.jsonl"


def address(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def record(origin: str, target: str, *, allowed: bool = True, note: str = "") -> None:
    """Append one line. A full or read-only disk must not stop the work; `koda doctor` tells."""
    entry = LogEntry(time.time(), origin, redact(target), allowed, redact(note))
    older, current = _files(dirs.state_dir())
    with suppress(OSError):
        if not current.exists():
            dirs.private(current.parent)
        descriptor = os.open(current, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600)
        try:
            os.write(descriptor, json.dumps(vars(entry)).encode() + b"\n")
            if os.fstat(descriptor).st_size > ROTATE_AT_BYTES:
                current.replace(older)
        finally:
            os.close(descriptor)


def read(*, newest_first: bool = False) -> Iterator[LogEntry]:
    step = -1 if newest_first else 1
    for path in _files(dirs.state_dir())[::step]:
        with suppress(FileNotFoundError):
            for line in path.read_bytes().splitlines()[::step]:
                with suppress(ValueError, TypeError):  # a line torn by a crash
                    yield LogEntry(**json.loads(line))
