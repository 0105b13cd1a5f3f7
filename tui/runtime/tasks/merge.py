"""Works out a three-way merge of a task's changes with the user's files as they are now."""

import os
from dataclasses import dataclass, field, replace
from pathlib import Path

from tui.runtime.protocol.results import FileContent, FileVersions
from tui.runtime.tasks.changes import Change, changes_of, read
from tui.runtime.tasks.task import Task
from tui.runtime.util.diffs import is_binary
from tui.runtime.util.three_way import merge_lines
from tui.runtime.workspace.secret_files import is_secret_name

_LABELS = (b"workspace", b"task")
_MARKER = b"<<<<<<< " + _LABELS[0]


@dataclass(frozen=True)
class Conflict:
    path: str  # relative to the top of the working tree
    reason: str
    yours: FileContent | None
    marked: FileContent | None = None  # the merged text, with both sides between markers

    @property
    def versions(self) -> FileVersions:
        """For showing it: the user's file beside the one with the markers."""
        if is_secret_name(Path(self.path).name):
            return FileVersions(self.path, FileContent(b""), FileContent(b""), "secret")
        return FileVersions(self.path, self.yours, self.marked or self.yours or FileContent(b""))


@dataclass
class MergePlan:
    """Its paths are relative to the top of the working tree."""

    files: dict[str, FileContent | None] = field(default_factory=dict)
    expected: dict[str, FileContent | None] = field(default_factory=dict)
    conflicts: list[Conflict] = field(default_factory=list)
    left_out: list[str] = field(default_factory=list)


def plan_merge(task: Task) -> MergePlan:
    """It changes nothing."""
    changes, top = changes_of(task), task.original.top
    plan = MergePlan(left_out=changes.left_out)
    removed = {change.path for change in changes.files if not change.now}
    for change in changes.files:
        if reason := _obstacle(top, change.path, removed):
            if change.now:
                plan.conflicts.append(Conflict(change.path, reason, None))
            continue
        yours = None if _is_under(change.path, removed) else read(top / change.path)
        merged = _merged(task, change, yours)
        if isinstance(merged, Conflict):
            plan.conflicts.append(merged)
        elif merged != yours:
            plan.files[change.path], plan.expected[change.path] = merged, yours
    return plan


def _is_under(path: str, files: set[str]) -> bool:
    return any(str(parent) in files for parent in Path(path).parents)


def _obstacle(top: Path, path: str, removed: set[str]) -> str:
    """Why the user's tree has no place for a file at this path, once `removed` are gone."""
    for parent in Path(path).parents:
        place = top / parent
        is_folder = place.is_dir() and not place.is_symlink()
        if not is_folder and os.path.lexists(place) and str(parent) not in removed:
            return f"{parent} is a folder in the task, and not in the workspace"
    if (top / path).is_dir() and not (top / path).is_symlink() and not _is_under(path, removed):
        inside = (Path(up, name) for up, _, names in os.walk(top / path) for name in names)
        if any(str(file.relative_to(top)) not in removed for file in inside):
            return "it is a folder in the workspace"
    return ""


def _merged(task: Task, change: Change, yours: FileContent | None) -> FileContent | Conflict | None:
    path, theirs = change.path, change.now
    if theirs and _MARKER in theirs.data and task.base.is_advanced(path):
        return Conflict(path, "the task has not resolved its conflict yet", yours, theirs)
    if theirs == yours or task.base.matches(change.base, yours):
        return theirs
    if not yours or not theirs:
        kept, lost = ("workspace", "task") if yours else ("task", "workspace")
        return Conflict(path, f"it was changed in the {kept} and deleted in the {lost}", yours)
    base = task.base.content(change.base) if change.base else replace(yours, data=b"")
    if not base or any(side.is_link or is_binary(side.data) for side in (base, yours, theirs)):
        return Conflict(path, "both sides changed it, and it has no lines to merge", yours)
    data, is_clean = merge_lines(base.data, yours.data, theirs.data, _LABELS)
    merged = FileContent(data, yours.mode if theirs.mode == base.mode else theirs.mode)
    return (
        merged if is_clean else Conflict(path, "both sides changed the same lines", yours, merged)
    )
