"""Writes a set of files for the user, as one step that undo can reverse."""

from collections.abc import Mapping
from pathlib import PurePosixPath

import anyio

from tui.runtime.protocol.events import Emit, FilesRestored
from tui.runtime.protocol.results import FileChange, FileContent
from tui.runtime.undo import disk
from tui.runtime.undo.checkpoint_store import CheckpointStore
from tui.runtime.undo.journal import Journal
from tui.runtime.undo.restore import why
from tui.runtime.undo.snapshots import Snapshots
from tui.runtime.undo.states import REASONS, State
from tui.runtime.util.errors import KodaError
from tui.runtime.util.naming import quoted, some

Files = Mapping[str, FileContent | None]


async def apply_files(
    snapshots: Snapshots, journal: Journal, emit: Emit, files: Files, summary: str, expected: Files
) -> None:
    """All or nothing: raises KodaError, with the files as they were, if any can't be written."""
    root = snapshots.workspace.root

    def plan(store: CheckpointStore) -> tuple[list[FileChange], disk.Reading]:
        wanted = {path: _state(store, content) for path, content in files.items()}
        needed = {above for path in files if wanted[path] for above in _parents(path)}
        vacated = {above for path in files if not wanted[path] for above in _parents(path)}
        found = disk.Reading(store, root, {*wanted, *expected, *needed, *vacated})
        folders = {p for p, state in found.states.items() if State.parse(state).kind == "folder"}
        for path, content in expected.items():
            if (None if path in folders else found.states[path]) != _state(store, content):
                raise KodaError(f"{quoted(path)} has changed meanwhile, so nothing was written.")
        for path in needed:
            if path in folders:
                wanted.pop(path, None)
            elif wanted.get(path, found.states[path]):
                raise KodaError(f"{quoted(path)} is not a folder, so nothing was written.")
            else:
                wanted[path] = f"folder:{root.stat().st_mode & 0o7777:o}:"
        # As in git, a folder goes with the last file in it.
        for path in sorted(vacated & folders - needed, reverse=True):
            inside = (f"{path}/{entry.name}" for entry in (root / path).iterdir())
            if not path.startswith("/") and not any(wanted.get(each, "stays") for each in inside):
                wanted.setdefault(path, None)
        for path in wanted:
            if ".." in path.split("/"):
                raise KodaError(f"{quoted(path)} is not a plain path, so nothing was written.")
            if (state := State.parse(found.states[path])).kind == "unstored" or disk.in_git(path):
                reason = REASONS.get(state.detail, REASONS["git"])
                raise KodaError(f"{quoted(path)} is {reason}, so nothing was written.")
        steps = (FileChange(path, found.states[path], state) for path, state in wanted.items())
        return [step for step in steps if step.before != step.after], found

    with anyio.CancelScope(shield=True):
        steps, found = await snapshots.run(plan)
        faults = await journal.write("apply", steps, found.stamps)
        done = [step for step in steps if step.path not in faults]
        if faults:
            done = await journal.roll_back(done)
        if steps:
            emit(FilesRestored("apply", (), tuple(done), finished=not faults, summary=summary))
    if faults:
        failed = some([f"{quoted(path)} ({why(error)})" for path, error in faults.items()])
        rest = "/undo reverses the rest" if done else "Nothing was changed"
        raise KodaError(f"Could not write {failed}. {rest}.")


def _parents(path: str) -> set[str]:
    return set(map(str, PurePosixPath(path).parents)) - {".", "/"}


def _state(store: CheckpointStore, content: FileContent | None) -> str | None:
    if content is None:
        return None
    digest = content.digest or store.put(content.data)
    return f"link::{digest}" if content.is_link else f"file:{content.mode & 0o7777:o}:{digest}"
