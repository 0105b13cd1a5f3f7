"""What differs between two checkpoints, and how a change reads as a diff."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from tui.runtime.protocol.results import FileChange
from tui.runtime.undo.checkpoint_store import CheckpointStore
from tui.runtime.undo.states import REASONS, State
from tui.runtime.util import diffs
from tui.runtime.util.errors import KodaError
from tui.runtime.util.naming import quoted

MAX_DIFFED_BYTES = 2 * 2**20


@dataclass
class Difference:
    changes: list[FileChange] = field(default_factory=list)
    uncovered: list[str] = field(default_factory=list)


def compare(store: CheckpointStore, before: str, after: str) -> Difference:
    difference = Difference()
    for path, old, new in _pairs(store, "", State.parse(before), State.parse(after)):
        if "unstored" not in (old.kind, new.kind):
            difference.changes.append(FileChange(path, _shallow(old), _shallow(new)))
        elif words := _in_words(path, old, new):
            difference.uncovered.append(words)
    return difference


def may_have_lost_files(uncovered: str) -> bool:
    """Whether a file that looks new could be the only copy, moved out of this place."""
    return uncovered.endswith(
        tuple(
            f"{how} ({REASONS[why]})"
            for how in ("changed", "deleted")
            for why in ("bulky", "limit")
        )
    )


def _in_words(path: str, old: State, new: State) -> str:
    reason = new.detail if new.kind == "unstored" else old.detail
    if reason in ("cache", "special") and new.kind and old.kind in ("", "unstored"):
        return ""  # running almost anything does this, and nothing is lost by it
    how = "created" if not old.kind else "changed" if new.kind else "deleted"
    return f"{quoted(path)} was {how} ({REASONS[reason]})"


def _shallow(state: State) -> str | None:
    return (
        str(state._replace(digest="") if state.kind == "folder" else state) if state.kind else None
    )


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
        if "unstored" not in (was.kind, now.kind):
            yield from _pairs(store, f"{prefix}{name}/", was, now)


def _children(store: CheckpointStore, state: State) -> dict[str, str | None]:
    return store.table(state.digest) if state.kind in ("folder", "files") and state.digest else {}


def as_diff(store: CheckpointStore, change: FileChange, secret: bool) -> str:
    """Folders are left out, as they are in git."""
    old, new = State.parse(change.before), State.parse(change.after)
    existed, exists = (state.kind in ("file", "link") for state in (old, new))
    if not existed and not exists:
        return ""
    header = diffs.header(change.path, existed, exists)
    modes = ""
    if existed and exists and old[:2] != new[:2]:
        modes = f"old mode {old.detail or 'link'}\nnew mode {new.detail or 'link'}\n"
    if old.digest == new.digest:
        return modes + header
    if secret:
        return f"{modes}{header}A secret file; its content is not shown.\n"
    try:
        before = store.get(old.digest) if existed else None
        after = store.get(new.digest) if exists else None
    except KodaError as error:
        return f"{modes}{header}Not shown: {error}.\n"
    sides = (before or b"", after or b"")
    if any(diffs.is_binary(side) or len(side) > MAX_DIFFED_BYTES for side in sides):
        return f"{modes}{header}Binary or large; {len(sides[0]):,} to {len(sides[1]):,} bytes.\n"
    return modes + diffs.unified(change.path, before, after)
