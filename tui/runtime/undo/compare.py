"""What differs between two checkpoints, the later of which was taken just now."""

import os
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from tui.runtime.protocol.events import CheckpointTaken, FilesChanged
from tui.runtime.protocol.results import FileChange, Uncovered
from tui.runtime.undo import disk
from tui.runtime.undo.checkpoint_store import CheckpointStore
from tui.runtime.undo.states import TABLES, State, describe, may_have_lost_files
from tui.runtime.workspace.workspace import Workspace


def name_of(root: Path, path: str) -> str:
    """How events name an absolute path: relative to the root if it lies below it."""
    return path.removeprefix(f"{root}/")


@dataclass
class Difference:
    changes: list[FileChange] = field(default_factory=list)
    uncovered: list[Uncovered] = field(default_factory=list)
    moved_in: list[str] = field(default_factory=list)

    def event(self, call_id: str) -> FilesChanged:
        words = tuple(map(describe, self.uncovered))
        found = tuple(self.changes), words, tuple(self.uncovered), tuple(self.moved_in)
        return FilesChanged(call_id, *found, disk.now())


def compare(
    store: CheckpointStore, workspace: Workspace, taken: CheckpointTaken, after: str
) -> Difference:
    root, start, found = workspace.root, State.parse(taken.checkpoint), Difference()
    prefix = f"{workspace.top}/" if start.kind == "top" else ""
    outgrown: dict[str, State] = {}
    for path, old, new in _pairs(store, prefix, start, State.parse(after)):
        path = name_of(root, path) if prefix else path
        if disk.DRAFT.search(path):  # It belongs to another koda's undo, which removes it.
            continue
        if "unstored" not in (old.kind, new.kind):
            found.changes.append(FileChange(path, _shallow(old), _shallow(new)))
        elif old.kind in ("file", "link", "folder"):
            outgrown[path] = old
            if old.kind == "folder" and new.detail != "unreadable":
                found.uncovered.append(Uncovered(path, "changed", new.detail))
            inside = _pairs(store, f"{path}/", old, State())
            outgrown |= {name: was for name, was, _ in inside if was.kind != "unstored"}
        else:
            reason = new.detail if new.kind == "unstored" else old.detail
            # Running almost anything creates or changes these, and nothing is lost by it.
            if not (reason in ("cache", "special") and new.kind):
                found.uncovered.append(_uncovered(path, old, new, reason))

    # Scans no longer store these paths, but what the checkpoint holds of them can be restored.
    for path, now in disk.Reading(store, root, outgrown).states.items():
        if (new := State.parse(now)).detail == "unreadable":
            found.uncovered.append(Uncovered(path, "changed", new.detail))
        elif now != (before := _shallow(outgrown[path])):
            found.changes.append(FileChange(path, before, now))
    if start.kind != "files":
        found.moved_in = list(_moved_in(root, found, taken.time))
    return found


def _uncovered(path: str, old: State, new: State, reason: str) -> Uncovered:
    if not old.kind:
        return Uncovered(path, "created", reason)
    return Uncovered(path, "changed" if new.kind else "deleted", reason)


def _moved_in(root: Path, found: Difference, started: float) -> Iterator[str]:
    """The files that may be the only copy of something that the checkpoint did not hold.

    A move keeps a file's birth time, so such a file is older than the call that produced it.
    """
    held = {State.parse(change.before).digest for change in found.changes}
    may_be_a_rename = any(change.before and not change.after for change in found.changes)
    may_be_copied_out = any(map(may_have_lost_files, found.uncovered))
    for change in found.changes:
        state = State.parse(change.after)
        if state.kind != "file" or state.digest in held:
            continue
        with suppress(OSError):
            info = os.lstat(path := disk.absolute(root, change.path))
            is_unwritten = info.st_mtime < started and (not change.before or found.uncovered)
            is_suspect = is_unwritten or not (change.before or may_be_a_rename)
            if (may_be_copied_out and not change.before) or (
                is_suspect and info.st_nlink == 1 and disk.birth_time(path, info) < started
            ):
                yield change.path


def _shallow(state: State) -> str | None:
    if state.kind == "folder":
        return f"folder:{state.detail}:"
    return str(state) if state.kind else None


def _pairs(
    store: CheckpointStore, prefix: str, old: State, new: State
) -> Iterator[tuple[str, State, State]]:
    before, after = _children(store, old), _children(store, new)
    listings = before.pop("", None), after.pop("", None)
    if listings[0] != listings[1]:
        before |= _children(store, State.parse(listings[0]))
        after |= _children(store, State.parse(listings[1]))
    for name in sorted({name for name, _ in before.items() ^ after.items()}):
        was, now = State.parse(before.get(name)), State.parse(after.get(name))
        if _shallow(was) != _shallow(now):
            yield prefix + name, was, now
        if "folder" in (was.kind, now.kind) and "unstored" not in (was.kind, now.kind):
            yield from _pairs(store, f"{prefix}{name}/", was, now)


def _children(store: CheckpointStore, state: State) -> dict[str, str | None]:
    return store.table(state.digest) if state.kind in TABLES and state.digest else {}
