"""Saved conversations: a header line, then one stored event a line, only ever appended."""

import fcntl
import json
import os
import shutil
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, fields, is_dataclass
from functools import cache
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter

from tui.runtime import places
from tui.runtime.errors import ConfigError, KodaError
from tui.runtime.events import Event, PromptSubmitted, Stored
from tui.runtime.options import LAST_SESSION
from tui.runtime.secrets import redact
from tui.runtime.workspace import Workspace

FORMAT = 1
_KINDS = {kind.__name__: kind for kind in Stored.__subclasses__()}


def _plain(value: Any) -> Any:
    """Only text is redacted, so that a secret of digits can't break a number."""
    match value:
        case str():
            return redact(value)
        case tuple() | list():
            return [_plain(each) for each in value]
        case dict():
            return {key: _plain(each) for key, each in value.items()}
        case _ if is_dataclass(value):
            return {field.name: _plain(getattr(value, field.name)) for field in fields(value)}
    return value


def encode(event: Event) -> str:
    return json.dumps({"type": type(event).__name__} | _plain(event), separators=(",", ":"))


@cache
def _adapter(kind: str) -> TypeAdapter[Stored]:
    return TypeAdapter(_KINDS[kind])


def decode(line: bytes) -> Stored | None:
    with suppress(ValueError, LookupError, TypeError, RecursionError):
        record = json.loads(line)
        return _adapter(record["type"]).validate_python(record)
    return None


def folder_of(workspace: Workspace) -> Path:
    return places.data_dir() / "sessions" / places.folder_key(workspace.root)


class SessionFile:
    """Created by its first write, and locked from then on against any other koda."""

    def __init__(self, workspace: Workspace, session_id: str | None = None) -> None:
        self.id = session_id or f"{time.strftime('%Y%m%d-%H%M%S')}-{os.urandom(2).hex()}"
        self.path = folder_of(workspace) / f"{self.id}.jsonl"
        self.results = self.path.with_suffix("").resolve()
        header = {"format": FORMAT, "folder": str(workspace.root), "created": int(time.time())}
        self._unwritten = bytearray(b"" if session_id else json.dumps(header).encode() + b"\n")
        self._descriptor: int | None = None

    def add(self, line: bytes) -> None:
        self._unwritten += line + b"\n"

    def flush(self) -> None:
        """Raises OSError. What could not be written waits for the next flush."""
        descriptor = self.lock()
        while self._unwritten:
            del self._unwritten[: os.write(descriptor, self._unwritten)]

    def lock(self) -> int:
        """Raises BlockingIOError if another koda has the session open."""
        if self._descriptor is None:
            places.private(places.data_dir())
            places.private(self.path.parent)
            descriptor = os.open(self.path, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600)
            try:
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except OSError:
                os.close(descriptor)
                raise
            self._descriptor = descriptor
        return self._descriptor

    def sync(self) -> None:
        """Runs in a thread, so the file may be closed meanwhile."""
        if (descriptor := self._descriptor) is not None:
            with suppress(OSError):
                os.fsync(descriptor)

    def close(self) -> None:
        if self._descriptor is not None:
            os.close(self._descriptor)
            self._descriptor = None


@dataclass(frozen=True)
class Resumed:
    file: SessionFile
    events: list[Stored]
    warnings: list[str]
    is_copy: bool = False


def _saved(workspace: Workspace) -> list[Path]:
    """Newest first. A full disk leaves empty files, which must not hide the last real session."""
    found = []
    for path in folder_of(workspace).glob("*.jsonl"):
        with suppress(FileNotFoundError):
            if (status := path.stat()).st_size:
                found.append((status.st_mtime_ns, path))
    return [path for _, path in sorted(found, reverse=True)]


def find(workspace: Workspace, wanted: str) -> str:
    ids = [path.stem for path in _saved(workspace)]
    if not ids:
        raise ConfigError("There is no saved session in this folder yet. Start one with koda.")
    if wanted == LAST_SESSION:
        return ids[0]
    matches = [name for name in ids if wanted.strip().lower() in name]
    if len(matches) != 1:
        many = "More than one" if matches else "No"
        raise ConfigError(f"{many} session here matches {wanted!r}. koda --resume lists them.")
    return matches[0]


def resume(workspace: Workspace, wanted: str) -> Resumed:
    file = SessionFile(workspace, find(workspace, wanted))
    busy = False
    try:
        file.lock()
    except BlockingIOError:
        busy = True
    except OSError:
        pass  # a read-only home: it can be read, and the first write will say the rest
    data = file.path.read_bytes()
    header, *lines = data.split(b"\n")
    version = None
    with suppress(ValueError, LookupError, TypeError):
        version = int(json.loads(header)["format"])
    if version and version > FORMAT:
        file.close()
        raise ConfigError(f"Session {file.id} was saved by a newer koda. Upgrade to open it.")
    decoded = [(number, decode(line)) for number, line in enumerate(lines, 2) if line.strip()]
    warnings = []
    if bad := [str(number) for number, event in decoded if event is None]:
        where = f"line {bad[0]}" if len(bad) == 1 else f"{len(bad)} lines, from line {bad[0]},"
        warnings.append(f"Couldn't read {where} of {file.path}. All the rest is here.")
    if busy:
        warnings.append(f"Session {file.id} is open in another koda, so this is a copy of it.")
        original, file = file, SessionFile(workspace)
        file.add(b"\n".join(lines).rstrip(b"\n"))
        file.results = original.results  # where the saved results say that their rest is
    elif not data.endswith(b"\n"):
        file.add(b"")  # a torn last line must not swallow the next one
    return Resumed(file, [event for _, event in decoded if event], warnings, busy)


@dataclass(frozen=True)
class SessionInfo:
    id: str
    modified: float
    prompts: tuple[str, ...]  # the start of each


def listing(workspace: Workspace) -> Iterator[SessionInfo]:
    """Newest first."""
    for path in _saved(workspace):
        with suppress(FileNotFoundError), path.open("rb") as lines:
            found = (decode(line) for line in lines if line.startswith(b'{"type":"PromptSub'))
            prompts = [(e.shown or e.text)[:500] for e in found if isinstance(e, PromptSubmitted)]
            yield SessionInfo(path.stem, path.stat().st_mtime, tuple(prompts))


def delete(workspace: Workspace, session_id: str) -> None:
    file = SessionFile(workspace, find(workspace, session_id))
    try:
        file.lock()
        file.path.unlink()
    except BlockingIOError:
        raise KodaError("That session is open. Close it or start a new one first.") from None
    finally:
        file.close()
    shutil.rmtree(file.results, ignore_errors=True)
