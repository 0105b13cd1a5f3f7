"""Each changed file before and after, as contents and as a diff. All of it blocks."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import Literal

from tui.runtime.protocol.results import FileChange, FileContent, FileVersions
from tui.runtime.sandbox.view.secret_index import linked_secrets
from tui.runtime.undo import disk
from tui.runtime.undo.checkpoint_store import CheckpointStore
from tui.runtime.undo.states import State
from tui.runtime.util import diffs
from tui.runtime.util.errors import KodaError
from tui.runtime.workspace.secret_files import has_secret_content, is_secret
from tui.runtime.workspace.workspace import Workspace

MAX_DIFFED_BYTES = 2 * 2**20
Withheld = Literal["", "secret", "large", "lost"]
_NOT_SHOWN = {
    "secret": "A secret file; its content is not shown.",
    "large": f"Over {MAX_DIFFED_BYTES >> 20} MB; its content is not shown.",
    "lost": "Not shown: its stored copy is missing or damaged.",
}


class Review:
    def __init__(self, store: CheckpointStore, workspace: Workspace) -> None:
        self._store, self._root = store, workspace.root
        self._linked = linked_secrets(workspace)

    def of_runs(
        self, runs: Mapping[str, Sequence[FileChange]], check: Callable[[], None]
    ) -> list[FileVersions]:
        """Each file as it is now, and without the changes in its runs."""
        changed = [p for p in sorted(runs) if any(run.before != run.after for run in runs[p])]
        now, found = disk.Reading(self._store, self._root, changed).states, []
        for path in changed:
            check()
            states = [state for run in runs[path] for state in (run.before, run.after)]
            if now[path] != states[0]:
                found.append(self.of_states(path, [*states, now[path]]))
        return [versions for versions in found if versions.before != versions.after]

    def of_states(self, path: str, states: Sequence[str | None]) -> FileVersions:
        """The agent made the first change in `states`, someone else the second, and so on."""
        loaded = {state: self._load(State.parse(state)) for state in set(states)}
        contents = [loaded[state][0] for state in states]
        withheld = max(why for _, why in loaded.values())
        file = self._root / path
        texts = (each.data.decode(errors="replace") for each, _ in loaded.values() if each)
        is_key = any(has_secret_content(file.name, text) for text in texts)
        if is_key or is_secret(file) or file in self._linked:
            withheld = "secret"
        if withheld:
            before, after = (
                each and replace(each, data=b"", digest=State.parse(state).digest)
                for each, state in ((contents[0], states[0]), (contents[-1], states[-1]))
            )
            return FileVersions(path, before, after, withheld)
        before = contents[0]
        for old, new in list(pairwise(contents))[1::2]:
            before = _carry_over(before, old, new)
        return FileVersions(path, before, contents[-1])

    def _load(self, state: State) -> tuple[FileContent | None, Withheld]:
        """Folders are left out, as they are in git."""
        if state.kind == "unstored":
            return FileContent(b""), "large"
        if state.kind not in ("file", "link"):
            return None, ""
        empty = FileContent(b"", state.mode) if state.detail else FileContent(b"", is_link=True)
        data = bytearray()
        try:
            for chunk in self._store.chunks(state.digest):
                if len(data := data + chunk) > MAX_DIFFED_BYTES:
                    return empty, "large"
        except KodaError:
            return empty, "lost"
        return replace(empty, data=bytes(data)), ""


def _carry_over(
    before: FileContent | None, old: FileContent | None, new: FileContent | None
) -> FileContent | None:
    """Makes the user's edit, from `old` to `new`, in the file as it was before the agent's."""
    if old == new or (old and new and not before):
        return before
    if not (before and old and new) or new.is_link or before == old:
        return new
    if old.data != new.data:
        sides = (before.data, old.data, new.data)
        is_binary = any(map(diffs.is_binary, sides))
        data = before.data if is_binary else b"".join(_merge(*map(diffs.split_lines, sides)))
        before = replace(before, data=data)
    return before if old.mode == new.mode else replace(before, mode=new.mode)


def _merge(before: list[bytes], old: list[bytes], new: list[bytes]) -> Iterable[bytes]:
    """A three-way merge without conflicts: where both changed a line, the user's version wins."""
    added: set[int] = set()  # the lines of `old` that the agent wrote
    removed: dict[int, list[bytes]] = {}  # what the agent removed just above a line of `old`
    for kind, i, i_end, j, j_end in diffs.opcodes(before, old):
        if kind != "equal":
            added.update(range(j, j_end))
            removed[j] = before[i:i_end]
    for kind, i, i_end, j, j_end in diffs.opcodes(old, new):
        if kind == "equal":
            for line in range(i, i_end):
                yield from removed.pop(line, ())
                yield from () if line in added else (old[line],)
            continue
        written = set(new[j:j_end])
        for line in range(i, i_end + 1):
            if line in removed:
                is_rewritten = kind == "replace" and line in added and line < i_end
                removed[line] = (
                    [] if is_rewritten else [r for r in removed[line] if r not in written]
                )
            yield from removed.pop(line, ()) if line < i_end else ()
        yield from new[j:j_end]
    yield from removed.get(len(old), ())


def as_diff(versions: FileVersions) -> str:
    path, old, new = versions.path, versions.before, versions.after
    if not old and not new:
        return ""
    header = diffs.header(path, bool(old), bool(new))
    modes = ""
    if old and new and _mode(old) != _mode(new):
        modes = f"old mode {_mode(old)}\nnew mode {_mode(new)}\n"
    if old and new and (old.data, old.digest) == (new.data, new.digest):
        return modes + header
    if versions.withheld:
        return f"{modes}{header}{_NOT_SHOWN[versions.withheld]}\n"
    before, after = old.data if old else None, new.data if new else None
    if diffs.is_binary(before or b"") or diffs.is_binary(after or b""):
        return f"{modes}{header}Binary; {len(before or b''):,} to {len(after or b''):,} bytes.\n"
    return modes + diffs.unified(path, before, after)


def _mode(content: FileContent) -> str:
    return "link" if content.is_link else f"{content.mode:o}"
