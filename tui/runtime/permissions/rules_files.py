"""Decides which reads and changes of files run unasked, and what the others ask."""

from collections.abc import Sequence
from pathlib import Path

from tui.runtime.config.saved import REPOSITORY, Rule
from tui.runtime.config.store import ConfigStore
from tui.runtime.permissions.approvals import Approval
from tui.runtime.permissions.deny import guarding_files
from tui.runtime.permissions.patterns import globs_of, names_whole_tool
from tui.runtime.permissions.state import SessionState
from tui.runtime.protocol.effects import (
    ReadsPath,
    WritesFile,
)
from tui.runtime.protocol.tool import Refusal
from tui.runtime.sandbox.sandbox import Sandbox
from tui.runtime.sandbox.view.secret_index import controls_git, linked_secrets
from tui.runtime.util import dirs
from tui.runtime.util.naming import quoted
from tui.runtime.workspace.secret_files import is_secret
from tui.runtime.workspace.workspace import shorten_home

_EDITS = Rule("edits")
_THE_REST = "changes to the rest of the repository"


class FileRules:
    def __init__(self, store: ConfigStore, sandbox: Sandbox, state: SessionState) -> None:
        self._state = state
        self._store, self._sandbox = store, sandbox
        self._answers = store.answers
        self._workspace = store.workspace
        self._own_dirs = tuple(f"{folder.resolve()}/" for folder in dirs.own_dirs())

    def is_scratch(self, path: Path) -> bool:
        """Whether it lies in the temporary folder that file tools share with commands."""
        return self._sandbox.tmp.holds(path)

    def _is_kodas_own(self, path: Path) -> bool:
        """A task's copy lies in koda's data folder, but its files are the project's."""
        if not f"{path}/".startswith(self._own_dirs) or self.is_scratch(path):
            return False
        return not (self._workspace.original and path.is_relative_to(self._workspace.top))

    def read(self, effect: ReadsPath) -> Approval | None:
        path, workspace = effect.path, self._workspace
        is_sensitive = effect.secret or self._is_kodas_own(path)
        if workspace.contains(path) and not is_sensitive:
            return None
        rule = Rule("read", self._answers.portable(path))
        if path.parent == self._state.saved_results or rule in self._answers:
            return None
        shown = workspace.show(path)
        allowed = globs_of(self._store.allow, "read_file", deny=False)
        if is_sensitive:
            if any(glob.start == path and not glob.rest for glob in allowed):
                return None
            note = "It may hold secrets, and the model would see them."
            return Approval("Read a secret file?", shown, "text", note, f"reading {shown}", (rule,))
        policy = self._store.config.shell.policy
        granted = (folder.resolve() for folder in (*policy.paths, *policy.write_paths))
        if (
            any(map(path.is_relative_to, (workspace.top, *granted)))
            or self.is_scratch(path)
            or any(glob.matches(str(path)) for glob in allowed)
            or any(_below(folder) in self._answers for folder in (path, *path.parents))
        ):
            return None
        always, folder = f"reading {shown}", path if path.is_dir() else path.parent
        if not Path.home().resolve().is_relative_to(folder):  # "Always" never covers all of home.
            always, rule = f"reads in {shorten_home(folder)}", _below(folder)
        return Approval("Read outside the workspace?", shown, always=always, rules=(rule,))

    def write(self, files: Sequence[WritesFile]) -> Approval | None:
        """The strictest verdict on any of the files is the verdict on all of them."""
        needs = {file.path: need for file in files if (need := self._needed_to_write(file.path))}
        if not needs:
            return None
        first, show = files[0].path, self._show
        title = f"{'Edit' if first.exists() else 'Create'} {show(first)}?"
        title = title if len(files) == 1 else f"Change {len(files):,} files?"
        diff = "".join(file.diff for file in files)
        if notes := [
            f"{'This file' if len(files) == 1 else show(path)} {need}"
            for path, need in needs.items()
            if isinstance(need, str)
        ]:
            return Approval(title, diff, "diff", " ".join(notes))
        if REPOSITORY in needs.values():
            note = "This is in the same repository, but outside the folder that koda started in."
            return Approval(title, diff, "diff", note, _THE_REST, (REPOSITORY,))
        return Approval(title, diff, "diff", "", "edits in the workspace", (_EDITS,), by_yes=True)

    def _needed_to_write(self, path: Path) -> Rule | str | None:
        """The rule that would allow the change, or the reason why it asks every time."""
        workspace = self._workspace
        if self.is_in_original(path):
            raise Refusal(
                f"{shorten_home(path)} is in the original, which a task never changes. "
                "Give the path relative to the workspace, to change the task's copy."
            )
        in_repository = path.is_relative_to(workspace.top)
        if self.is_scratch(path) and not in_repository:
            return None
        if (
            workspace.is_protected(path)
            or self._is_kodas_own(path)
            or controls_git(workspace, path)
        ):
            return "decides what koda or git may run, so every change to it asks."
        if path in guarding_files(self._store):
            return "holds deny rules or is run by a hook, so every change to it asks."
        if is_secret(path) or path in linked_secrets(workspace):
            return "is a secret file."
        allowed = globs_of(self._store.allow, "edit_file", deny=False)
        if any(glob.matches(str(path)) for glob in allowed):
            return None
        if not in_repository:
            return "is outside the workspace."
        if not workspace.contains(path) and not self._store.repository_open:
            return REPOSITORY
        if (
            self._state.mode == "auto"
            or _EDITS in self._answers
            or names_whole_tool(self._store.allow, "edit_file")
        ):
            return None
        return _EDITS

    def is_in_original(self, path: Path) -> bool:
        original = self._workspace.original
        if not original or path.is_relative_to(self._workspace.top):
            return False
        return path.is_relative_to(original.top) or path.is_relative_to(original.project)

    def _show(self, path: Path) -> str:
        return quoted(self._workspace.show(path))


def _below(folder: Path) -> Rule:
    return Rule("read_folder", shorten_home(folder))
