"""A task on disk: its side copy, its record, and the lock that says whether it is open."""

import fcntl
import json
import os
import re
import shutil
import stat
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from tui.runtime.storage import session_file
from tui.runtime.tasks import git_state, mirror, side_copy
from tui.runtime.tasks.base import Base
from tui.runtime.undo import checkpoint_store
from tui.runtime.util import dirs
from tui.runtime.util.atomic import write_atomically
from tui.runtime.util.errors import ConfigError, KodaError, explain
from tui.runtime.workspace.workspace import Workspace

MAX_NAME_CHARS = 48
ABANDONED_AFTER_S = 60
_NAME = re.compile(rf"\w[\w.-]{{0,{MAX_NAME_CHARS - 1}}}")


@dataclass(frozen=True)
class _Record:
    created: float
    subfolder: str  # where in the repository the task was started
    refs: dict[str, str]
    mirrored: list[str]  # These three are those of `side_copy.Made`.
    linked: list[str]
    ignored: list[str]


class Task:
    """All of its methods block."""

    def __init__(self, original: Workspace, name: str) -> None:
        self.name = name.strip().lower()
        if not _NAME.fullmatch(self.name):
            raise ConfigError(
                f"{name!r} can't name a task. "
                f"Use up to {MAX_NAME_CHARS} letters, digits, dots, _ or -."
            )
        self.original = original
        self.folder = _folder_of(original) / self.name
        self.top = self.folder / "tree" / (original.top.name or "root")
        self._record_file = self.folder / "task.json"
        self._lock: int | None = None

    @property
    def exists(self) -> bool:
        """The record is written last, so a copy that was cut short is no task."""
        return self._record_file.is_file()

    @cached_property
    def record(self) -> _Record:
        try:
            return _Record(**json.loads(self._record_file.read_bytes()))
        except FileNotFoundError:
            raise ConfigError(f"There is no task {self.name}. koda task list shows them.") from None
        except (ValueError, TypeError):
            raise KodaError(
                f"The record of the task {self.name} is damaged. Its files are in {self.top}."
            ) from None

    @cached_property
    def base(self) -> Base:
        return Base(self.folder)

    @property
    def workspace(self) -> Workspace:
        subfolder, linked = self.record.subfolder, self.record.linked
        original = Workspace(self.original.top / subfolder)
        return Workspace(self.top / subfolder, original, tuple(self.top / each for each in linked))

    @property
    def is_open(self) -> bool:
        if self._lock is not None:
            return True
        try:
            os.close(_locked(self.folder))
        except BlockingIOError:
            return True
        return False

    def open(self) -> None:
        """Makes the task if it is new, and keeps any other koda out of it until `close`."""
        try:
            dirs.private(dirs.data_dir())
            self._acquire(dirs.private(self.folder))
            if not self.exists:
                _sweep(self.folder.parent)
                self._create()
        except BaseException as error:
            self.close()
            if not isinstance(error, OSError):
                raise
            raise ConfigError(f"Can't start the task {self.name}. {explain(error)}") from None

    def close(self) -> None:
        if self._lock is not None:
            os.close(self._lock)
            self._lock = None

    @property
    def shares_files(self) -> bool:
        return bool(self.record.linked) and not (self.folder / "unshared").exists()

    def stand_alone(self) -> None:
        """Readies the copy for commands that have no namespace to keep them off the original."""
        if self.shares_files:
            for folder in self.workspace.linked:
                mirror.unshare(folder)
            (self.folder / "unshared").touch()
        mirror.relocate_environments(self.original.top, self.top, self.workspace.linked)

    def remove(self) -> None:
        """Deletes the copy, its sessions and its checkpoints. Raises ConfigError if it is open."""
        workspace = Workspace(self.top)
        with suppress(KodaError):
            workspace = self.workspace
        self._acquire(self.folder)
        try:
            self._record_file.unlink(missing_ok=True)
            for folder in (session_file.folder_of, checkpoint_store.folder_of):
                _delete(folder(workspace))
            _delete(self.folder)
            with suppress(OSError):  # other tasks are still in it
                self.folder.parent.rmdir()
        finally:
            self.close()

    def _acquire(self, folder: Path) -> None:
        try:
            self._lock = _locked(folder) if self._lock is None else self._lock
        except BlockingIOError:
            raise ConfigError(f"The task {self.name} is open in koda. Close it first.") from None

    def _create(self) -> None:
        source = self.original.top
        if self.folder.is_relative_to(source):
            _delete(self.folder)
            raise ConfigError(
                f"A task is a copy of {source}, which holds koda's own data folder. "
                "Start koda in a project's folder, or set XDG_DATA_HOME to a place outside it."
            )
        try:
            _delete(self.top.parent)  # left by a start that was killed
            self.top.parent.mkdir()
            with self.base.writing() as base:
                made = side_copy.make(source, self.top, base)
            subfolder = str(self.original.root.relative_to(source))
            record = _Record(time.time(), subfolder, git_state.refs(self.top), **vars(made))
            write_atomically(self._record_file, json.dumps(vars(record)).encode(), 0o600)
        except BaseException:
            _delete(self.folder)
            raise


def tasks_of(original: Workspace) -> Iterator[Task]:
    """The oldest first."""
    records = _folder_of(original).glob("*/task.json")
    for record in sorted(records, key=lambda path: path.stat().st_mtime_ns):
        yield Task(original, record.parent.name)


def free_name(original: Workspace, prompt: str) -> str:
    """A name made of the prompt's first words, which no task has yet."""
    words = re.findall(r"[^\W_]+", prompt[:200].lower())[:3]
    stem = "-".join(words)[:24].rstrip("-") or "task"
    name, number = stem, 1
    while (_folder_of(original) / name).exists():
        number += 1
        name = f"{stem}-{number}"
    return name


def _folder_of(original: Workspace) -> Path:
    return dirs.data_dir().resolve() / "tasks" / dirs.folder_key(original.top)


def _sweep(tasks: Path) -> None:
    """Deletes the folders without a record, which a start or a removal left when it was killed."""
    for folder in tasks.iterdir():
        with suppress(OSError):
            is_old = time.time() - folder.stat().st_mtime > ABANDONED_AFTER_S
            if is_old and not (folder / "task.json").exists():
                os.close(_locked(folder))
                _delete(folder)


def _locked(folder: Path) -> int:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError:
        os.close(descriptor)
        raise
    return descriptor


def _delete(folder: Path) -> None:
    """Some tools, Go among them, leave folders that their owner may not write."""
    try:
        shutil.rmtree(folder)
    except FileNotFoundError:
        pass
    except PermissionError:
        for parent, names, _ in os.walk(folder):
            for path in (Path(parent, name) for name in names):
                if not path.is_symlink():
                    path.chmod(stat.S_IRWXU)
        shutil.rmtree(folder)
