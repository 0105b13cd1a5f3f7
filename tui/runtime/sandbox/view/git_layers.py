"""The part of a launch's layout that git needs, or that keeps git safe. All of it blocks."""

import os
from dataclasses import dataclass
from pathlib import Path

from tui.runtime.sandbox.git import config_files, index_copies, repos
from tui.runtime.sandbox.helper.wire import Layers, within
from tui.runtime.sandbox.launch import Launch, Tier
from tui.runtime.sandbox.view.layout import VISIBLE, Layout
from tui.runtime.util import dirs
from tui.runtime.util.text import read_settings


@dataclass
class GitLayout:
    layout: Layout
    launch: Launch
    tier: Tier
    workspace: Path
    scratch: Path
    users_configs: list[Path]
    covers: Layers  # the secret and protected files; it adds git's

    def add(self) -> None:
        layout, is_command = self.layout, self.launch.workspace != "absent"
        found = [path for each in layout.searched.values() for path in each.current().repositories]
        above = repos.above(self.workspace) if is_command else []
        held = [path for path, kind in self.covers.items() if kind == "read"]
        for place in (*above, *found):
            repository = repos.Repository(place)
            self._guard(repository, place, held)
            if is_command and self.tier == Tier.NAMESPACES:
                layout.view.show(repository.other_worktrees())
            if self.launch.writes_git:  # It needs the real index and the logins.
                continue
            if is_command and self.tier != Tier.SEATBELT:
                self._overlook_masks(repository)
            for path in map(os.path.realpath, repository.configs):
                text = read_settings(Path(path)) if layout.view.at(path) in VISIBLE else ""
                if (clean := config_files.without_logins(text)) != text:
                    self._stand_in(path, config_files.stored(clean, self._copies(repository)))

    def _guard(self, repository: repos.Repository, place: str, held: list[str]) -> None:
        """Protects the hooks, config files and git folders that lie outside the `.git` itself."""
        layout, folders = self.layout, repository.folders
        files = {
            path
            for path in repository.control_files(self.users_configs)
            if not any(within(path, folder) for folder in folders)
        }
        for path in (folders | files) - {place}:
            is_held = any(within(path, top) for top in held)
            is_whole = repository.top.is_relative_to(path) or self.workspace.is_relative_to(path)
            if layout.view.at(path) == "write" and not (is_held or is_whole):
                (layout.git_controls if path in files else layout.repositories).add(path)
                is_open = self.launch.writes_git or (
                    self.launch.workspace == "absent" and path in folders
                )
                if not is_open and os.path.exists(path):
                    self.covers.setdefault(path, "read")

    def _overlook_masks(self, repository: repos.Repository) -> None:
        masks = frozenset(
            path
            for path, kind in self.covers.items()
            if kind == "mask" and within(path, str(repository.top))
        )
        index = str(repository.own / "index")
        kind = self.layout.view.at(index)
        is_read = masks and kind in VISIBLE
        if is_read and (
            copy := index_copies.overlooking(repository, masks, self._copies(repository))
        ):
            if kind == "overlay":  # git could not replace an index that is mounted.
                self.layout.stand_ins[index] = str(copy)
            else:
                self._stand_in(index, copy)

    def _copies(self, repository: repos.Repository) -> Path:
        return dirs.private(self.scratch / dirs.folder_key(repository.own))

    def _stand_in(self, path: str, copy: Path) -> None:
        if self.tier != Tier.SEATBELT and self.covers.setdefault(path, "read") == "read":
            self.layout.stand_ins[path] = str(copy)
            if self.tier == Tier.LANDLOCK:
                # The supervisor opens the copy with the command's rights. The rule is for the
                # folder, because the copy may be replaced while the command runs.
                self.layout.view.show([copy.parent])
