"""Works out a three-way merge of a task's changes with the user's files as they are now."""

import os
import re
from dataclasses import dataclass, field, replace
from pathlib import Path

from tui.runtime.protocol.results import FileContent, FileVersions
from tui.runtime.tasks.changes import LABELS, Change, changes_of, read, was_written
from tui.runtime.tasks.task import Task
from tui.runtime.util.diffs import is_binary
from tui.runtime.util.naming import quoted, some
from tui.runtime.util.three_way import merge_lines
from tui.runtime.workspace.secret_files import has_secret_content, is_secret_name

_MARKER = re.compile(rb"(?m)^<{7} %b\r?$" % LABELS[0])
_NO_LINES = "both sides changed it, and it has no lines to merge"


@dataclass(frozen=True)
class Conflict:
    path: str  # relative to the top of the working tree
    reason: str
    yours: FileContent | None = None
    theirs: FileContent | None = None  # Both are None if a file and a folder have the same path.
    marked: FileContent | None = None  # the merged text, with both sides between markers
    is_old: bool = False  # The task has its markers already.

    @property
    def versions(self) -> FileVersions:
        """For showing it: the user's file beside the one with the markers, or the task's."""
        name, sides = Path(self.path).name, filter(None, (self.yours, self.theirs))
        texts = (side.data.decode(errors="replace") for side in sides)
        if is_secret_name(name) or any(has_secret_content(name, text) for text in texts):
            return FileVersions(self.path, FileContent(b""), FileContent(b""), "secret")
        return FileVersions(self.path, self.yours, self.marked or self.theirs)


@dataclass
class MergePlan:
    """Its paths are relative to the top of the working tree."""

    files: dict[str, FileContent | None] = field(default_factory=dict)
    expected: dict[str, FileContent | None] = field(default_factory=dict)
    conflicts: list[Conflict] = field(default_factory=list)
    left_out: list[str] = field(default_factory=list)
    brought: dict[str, FileContent | None] = field(default_factory=dict)  # the task's versions
    reinstalled: list[str] = field(default_factory=list)  # folders of packages
    has_commits: bool = False

    @property
    def notes(self) -> list[str]:
        """What else of the task's work does not arrive, though it is no reason to keep the task."""
        folders = some([f"{quoted(folder)}/" for folder in self.reinstalled])
        install = f"What the task installed in {folders} is not merged, so install again."
        commits = "The task's commits arrive as uncommitted changes."
        return [install] * bool(folders) + [commits] * self.has_commits


def plan_merge(task: Task) -> MergePlan:
    """It changes nothing."""
    changes, top = changes_of(task), task.original.top
    plan = MergePlan(left_out=changes.left_out, has_commits=changes.has_commits)
    plan.reinstalled = [folder for folder in changes.packages if was_written(task, folder)]
    removed = {change.path for change in changes.files if not change.now}
    for change in changes.files:
        if reason := _obstacle(top, change.path, removed):
            if change.now:
                plan.conflicts.append(Conflict(change.path, reason))
            continue
        yours = None if _is_under(change.path, removed) else read(top / change.path)
        merged = _merged(task, change, yours)
        if not isinstance(merged, Conflict):
            plan.brought[change.path] = change.now
            if merged != yours:
                plan.files[change.path], plan.expected[change.path] = merged, yours
        elif change.is_ignored:  # A log or a report that both sides rewrote must not block a merge.
            plan.left_out.append(change.path)
        else:
            plan.conflicts.append(merged)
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
    theirs = change.now

    def conflict(reason: str, marked: FileContent | None = None) -> Conflict:
        return Conflict(change.path, reason, yours, theirs, marked)

    if yours and theirs and _MARKER.search(theirs.data) and not _MARKER.search(yours.data):
        return replace(conflict("the task has not resolved its conflict yet", theirs), is_old=True)
    if theirs == yours or task.base.matches(change.base, yours):
        return theirs
    if not yours or not theirs:
        kept, lost = ("workspace", "task") if yours else ("task", "workspace")
        return conflict(f"it was changed in the {kept} and deleted in the {lost}")
    base = task.base.content(change.base) if change.base else replace(yours, data=b"")
    if not base or any(side.is_link for side in (base, yours, theirs)):
        return conflict(_NO_LINES)
    mode = yours.mode if theirs.mode == base.mode else theirs.mode
    if yours.data in (base.data, theirs.data) or theirs.data == base.data:
        return FileContent(theirs.data if yours.data == base.data else yours.data, mode)
    if any(is_binary(side.data) for side in (base, yours, theirs)):
        return conflict(_NO_LINES)
    data, is_clean = merge_lines(base.data, yours.data, theirs.data, LABELS)
    merged = FileContent(data, mode)
    return merged if is_clean else conflict("both sides changed the same lines", merged)
