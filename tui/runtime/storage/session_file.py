"""Saved conversations: a header line, then one stored event a line, only ever appended."""

import fcntl
import json
import math
import os
import re
import shutil
import stat
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, fields, is_dataclass
from functools import cache
from pathlib import Path
from typing import Any, BinaryIO, TypeVar

from pydantic import TypeAdapter

from tui.runtime.protocol.events import Event, PromptSubmitted, SessionRenamed, Stored
from tui.runtime.protocol.options import LAST_SESSION
from tui.runtime.storage import attachments
from tui.runtime.util import dirs
from tui.runtime.util.errors import ConfigError, KodaError
from tui.runtime.util.secrets import redact
from tui.runtime.workspace.workspace import Workspace

E = TypeVar("E", bound=Stored)

FORMAT = 1
MAX_SESSION_BYTES = 256 * 2**20  # 10,000 ordinary turns take 30 MiB
_KINDS = {kind.__name__: kind for kind in Stored.__subclasses__()}
_EVENT_START = re.compile(rb'\{"type":"(\w+)"')
_BEFORE_EVENT = re.compile(rb'(?=\{"type":"[A-Z])')


def _plain(value: Any) -> Any:
    """Only text is redacted, so that a secret of digits can't break a number."""
    match value:
        case str():
            return redact(value)
        case float() if not math.isfinite(value):  # JSON has no such number
            return 0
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
def _adapter(kind: str) -> TypeAdapter[Stored | None]:
    optional: Any = _KINDS[kind] | None  # a dataclass takes a config only from a type around it
    return TypeAdapter(optional, config={"allow_inf_nan": False})


def decode(line: bytes) -> Stored | None:
    if start := _EVENT_START.match(line):
        with suppress(ValueError, LookupError):
            return _adapter(start[1].decode()).validate_json(line)
    # The slower way, for a lone surrogate and for a line that another program has laid out.
    with suppress(ValueError, LookupError, TypeError, RecursionError):
        record = json.loads(line.decode("utf-8-sig", "replace"))
        return _adapter(record["type"]).validate_python(record)
    return None


def _records(line: bytes) -> list[Stored | int | None]:
    """A line's events, a header's format, and None for damage. A lost line end joins several."""
    if event := decode(line):
        return [event]
    return [decode(part) or _format(part) for part in _BEFORE_EVENT.split(line) if part.strip()]


def _format(header: bytes) -> int | None:
    with suppress(ValueError, LookupError, TypeError, RecursionError, OverflowError):
        return int(json.loads(header)["format"])
    return None


def folder_of(workspace: Workspace) -> Path:
    return dirs.data_dir() / "sessions" / dirs.folder_key(workspace.root)


class SessionFile:
    """Created by its first write, and locked from then on against any other koda."""

    def __init__(
        self, workspace: Workspace, session_id: str | None = None, results: Path | None = None
    ) -> None:
        """A copy shares its original's `results`, since the copied events name files there."""
        self.id = session_id or f"{time.strftime('%Y%m%d-%H%M%S')}-{os.urandom(2).hex()}"
        self.path = folder_of(workspace) / f"{self.id}.jsonl"
        self.results = results or _results_of(self.path)
        self._folder = workspace.root
        self._unwritten = bytearray()
        self._images: dict[str, bytes] = {}  # not written yet, by file name
        self._descriptor: int | None = None

    def add(self, event: Stored) -> None:
        self._unwritten += encode(attachments.detach(event, self._images)).encode() + b"\n"

    def fork(self) -> "SessionFile":
        """A new session that starts as a copy of this one, which has been flushed."""
        copy = SessionFile(Workspace(self._folder), results=self.results)
        for event in _read(self.path)[0]:
            copy.add(event)
        copy.flush()
        return copy

    def flush(self) -> None:
        """Raises OSError. What could not be written waits for the next flush."""
        descriptor = self.lock()
        attachments.save(self._images, self.path.with_suffix(""))
        while self._unwritten:
            del self._unwritten[: os.write(descriptor, self._unwritten)]

    def lock(self) -> int:
        """Raises BlockingIOError if another koda has the session open."""
        if self._descriptor is not None:
            with suppress(FileNotFoundError):
                if os.path.samestat(os.fstat(self._descriptor), self.path.stat()):
                    return self._descriptor
            self.close()  # an editor saves by putting a new file in the old one's place
        dirs.private(dirs.data_dir())
        dirs.private(self.path.parent)
        descriptor = os.open(self.path, os.O_RDWR | os.O_APPEND | os.O_CREAT, 0o600)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            self._unwritten[:0] = self._lead(descriptor)
        except OSError:
            os.close(descriptor)
            raise
        self._descriptor = descriptor
        return descriptor

    def _lead(self, descriptor: int) -> bytes:
        """What comes before the next event: a new file's header, or the end of a torn line."""
        if size := os.fstat(descriptor).st_size:
            return b"" if os.pread(descriptor, 1, size - 1) == b"\n" else b"\n"
        header = {"format": FORMAT, "folder": str(self._folder), "created": int(time.time())}
        if self.results.name != self.id:
            header["results"] = self.results.name
        return json.dumps(header).encode() + b"\n"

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


def _saved(workspace: Workspace | None) -> dict[Path, os.stat_result]:
    """Newest first. A full disk leaves empty files, which must not hide the last real session."""
    found = []
    folders = [folder_of(workspace)] if workspace else (dirs.data_dir() / "sessions").glob("*")
    for path in (path for folder in folders for path in folder.glob("[!.]*.jsonl")):
        with suppress(OSError):
            if (status := path.stat()).st_size and stat.S_ISREG(status.st_mode):
                found.append((status.st_mtime_ns, path, status))
    return {path: status for _, path, status in sorted(found, reverse=True)}


def has_any(workspace: Workspace) -> bool:
    return bool(_saved(workspace))


def _find(workspace: Workspace, wanted: str) -> SessionFile:
    ids = [path.stem for path in _saved(workspace)]
    if not ids:
        raise ConfigError("There is no saved session in this folder yet. Start one with koda.")
    if wanted == LAST_SESSION:
        matches = ids[:1]
    elif wanted in ids:
        matches = [wanted]
    else:
        text = wanted.strip().casefold()
        named = [info.id for info in listing(workspace) if text and info.title.casefold() == text]
        matches = named or [name for name in ids if text in name.lower()]
    if len(matches) != 1:
        many = "More than one" if matches else "No"
        raise ConfigError(f"{many} session here matches {wanted!r}. koda --resume lists them.")
    return SessionFile(workspace, matches[0])


def _open(path: Path) -> BinaryIO:
    if path.stat().st_size > MAX_SESSION_BYTES:
        raise ConfigError(
            f"{path} is over the limit of {MAX_SESSION_BYTES >> 20} MiB for a session. "
            "Start a new one, or delete its oldest lines."
        )
    return path.open("rb")


def _read(path: Path) -> tuple[list[Stored], list[str]]:
    """Its events, and a warning if there was more."""
    found: list[Stored] = []
    bad: list[int] = []
    with _open(path) as lines:
        for number, line in enumerate(lines, 1):
            for record in _records(line):
                if isinstance(record, Stored):
                    found.append(attachments.attach(record, path.with_suffix("")))
                elif record is not None and record > FORMAT:
                    raise ConfigError(
                        f"Session {path.stem} was saved by a newer koda. Upgrade to open it."
                    )
                elif record is None and number not in bad[-1:]:
                    bad.append(number)
    if not bad:
        return found, []
    if not found:
        raise ConfigError(
            f"Nothing in {path} can be read: a session is UTF-8, with one JSON object a line. "
            "koda --resume lists the others."
        )
    where = f"line {bad[0]}" if len(bad) == 1 else f"{len(bad)} lines, from line {bad[0]},"
    return found, [f"Couldn't read {where} of {path}. All the rest is here."]


def events_in(path: Path, *kinds: type[E]) -> Iterator[E]:
    """Reads only the events of these kinds. Raises OSError, or ConfigError past the limit."""
    names = [f'"{kind.__name__}"'.encode() for kind in kinds]
    with _open(path) as lines:
        for line in lines:
            if any(name in line for name in names):
                yield from (record for record in _records(line) if isinstance(record, kinds))


def resume(workspace: Workspace, wanted: str) -> Resumed:
    file = _find(workspace, wanted)
    busy = False
    try:
        file.lock()
    except BlockingIOError:
        busy = True
    except OSError:
        pass  # In a read-only home it can still be read. The first write reports the error.
    try:
        past, warnings = _read(file.path)
    except BaseException:
        file.close()
        raise
    if not busy:
        return Resumed(file, past, warnings)
    copy = SessionFile(workspace, results=file.results)
    for event in past:
        copy.add(event)
    warnings.append(f"Session {file.id} is open in another koda, so this is a copy of it.")
    return Resumed(copy, past, warnings, is_copy=True)


@dataclass(frozen=True)
class SessionInfo:
    id: str
    modified: float
    prompts: tuple[str, ...]  # the start of each
    title: str
    folder: Path


def listing(workspace: Workspace | None, start: int = 0) -> Iterator[SessionInfo]:
    """Newest first, of one workspace or of all. A damaged one is listed, so it can be deleted."""
    for path, status in [*_saved(workspace).items()][start:]:
        prompts, title = [], ""
        with suppress(OSError, ConfigError):
            for event in events_in(path, PromptSubmitted, SessionRenamed):
                if isinstance(event, SessionRenamed):
                    title = event.title
                elif isinstance(event, PromptSubmitted):
                    prompts.append((event.shown or event.text)[:500])
        if folder := workspace.root if workspace else _folder_in(path):
            yield SessionInfo(path.stem, status.st_mtime, tuple(prompts), title, folder)


def locate(session_id: str, workspace: Workspace | None) -> Path | None:
    """The folder in which the session with exactly this id was held."""
    path = next((path for path in _saved(workspace) if path.stem == session_id), None)
    return path and (workspace.root if workspace else _folder_in(path))


def _in_header(path: Path, key: str) -> str:
    with suppress(OSError, ValueError, LookupError, TypeError, RecursionError):
        with path.open("rb") as file:
            value = json.loads(file.readline(2**16))[key]
        return value if isinstance(value, str) else ""
    return ""


def _folder_in(path: Path) -> Path | None:
    return Path(folder) if (folder := _in_header(path, "folder")) else None


def _results_of(path: Path) -> Path:
    """The folder that holds a session's long results."""
    name = _in_header(path, "results")
    return path.with_name(name if re.fullmatch(r"[\w-]+", name) else path.stem).resolve()


def delete(workspace: Workspace, session_id: str) -> None:
    file = _find(workspace, session_id)
    try:
        file.lock()
        file.path.unlink()
    except BlockingIOError:
        raise KodaError("That session is open. Close it or start a new one first.") from None
    finally:
        file.close()
    needed = {name for path in _saved(workspace) for name in (path.stem, _results_of(path).name)}
    for name in {file.id, file.results.name} - needed:
        shutil.rmtree(file.path.with_name(name), ignore_errors=True)
