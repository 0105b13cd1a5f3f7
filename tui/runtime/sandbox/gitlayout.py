"""The part of a launch's layout that git needs, or that keeps git safe. All of it blocks."""

import os
from dataclasses import dataclass
from pathlib import Path

from tui.runtime import places
from tui.runtime.sandbox import git, gitconfig, gitindex
from tui.runtime.sandbox.helper.wire import Layers, within
from tui.runtime.sandbox.launch import Launch, Tier
from tui.runtime.sandbox.layout import VISIBLE, Layout
from tui.runtime.sandbox.toolchains import read_settings

_RULE_FILES = (".gitignore", ".gitattributes", ".gitmodules")
# Not the whole folder: reflogs, hooks, other submodules and stray files may hold logins.
_HISTORY = (
    *("HEAD", "commondir", "index", "info", "objects"),
    *("packed-refs", "refs", "reftable", "shallow"),
)


def _holds_settings(folder: Path) -> bool:
    """Whether a repository there is likely to track home's settings, and so its credentials."""
    home = Path.home().resolve()
    is_hidden = home in folder.parents and folder.relative_to(home).parts[0].startswith(".")
    return home.is_relative_to(folder) or is_hidden or "dotfiles" in folder.name.lower()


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
        above = git.above(self.workspace) if is_command else []
        held = [path for path, kind in self.covers.items() if kind == "read"]
        for place in (*above, *found):
            repository = git.Repository(place)
            self._guard(repository, place, held)
            if is_command and self.tier == Tier.NAMESPACES:
                layout.view.show(repository.other_worktrees())
            if self.launch.writes_git:  # it needs the real index and the logins
                continue
            if place in above and layout.view.at(str(repository.top)) not in VISIBLE:
                self._show_history(repository, found)
            elif is_command and self.tier == Tier.LANDLOCK:  # where a mask keeps its file's size
                self._overlook(repository, repository.top)
            for path in map(os.path.realpath, repository.configs):
                text = read_settings(Path(path)) if layout.view.at(path) in VISIBLE else ""
                if (clean := gitconfig.without_logins(text)) != text:
                    self._stand_in(path, gitconfig.stored(clean, self._copies(repository)))

    def _guard(self, repository: git.Repository, place: str, held: list[str]) -> None:
        """What the repository depends on beyond its `.git`."""
        layout, folders = self.layout, repository.folders
        files = {
            path
            for path in repository.steered_from(self.users_configs)
            if not any(within(path, folder) for folder in folders)
        }
        for path in (folders | files) - {place}:
            is_held = any(within(path, top) for top in held)
            is_whole = repository.top.is_relative_to(path) or self.workspace.is_relative_to(path)
            if layout.view.at(path) == "write" and not (is_held or is_whole):
                (layout.steering if path in files else layout.repositories).add(path)
                is_open = self.launch.writes_git or (
                    self.launch.workspace == "absent" and path in folders
                )
                if not is_open and os.path.exists(path):
                    self.covers.setdefault(path, "read")

    def _show_history(self, repository: git.Repository, found: list[str]) -> None:
        """Of the repository above the workspace, but none of its files outside the workspace."""
        view, top = self.layout.view, repository.top
        dot_git = top / ".git"
        history = dot_git if repository.shared == dot_git else git.outside_repository(top)
        if not history or _holds_settings(top) or _holds_settings(history.parent):
            return
        configs = [path for path in repository.configs if path.resolve().is_relative_to(history)]
        texts = map(read_settings, configs)
        if self.tier == Tier.SEATBELT and any(gitconfig.without_logins(t) != t for t in texts):
            return  # nothing can stand in for a file there
        if not self._overlook(repository, self.workspace):  # it tracks nothing here
            return
        folders = (folder for folder in self.workspace.parents if folder.is_relative_to(top))
        parts = [folder / name for folder in folders for name in _RULE_FILES]
        for folder in (history, repository.own):
            parts += (folder / name for name in _HISTORY)
        view.show(path for path in (*configs, *parts) if not path.is_symlink())
        if dot_git.is_file():
            view.show([dot_git])
        for place in found:  # the workspace's own submodules
            if own := git.outside_repository(Path(place).parent):
                view.show([own] if own.is_relative_to(repository.own / "modules") else [])
        if self.tier != Tier.NAMESPACES:  # git lists the folders on its way to the workspace
            view.layers[str(top)] = "list"
            exclude = repository.shared / "info/exclude"
            text = f"{read_settings(exclude)}\n{git.all_but(self.workspace.relative_to(top))}"
            self._stand_in(str(exclude), gitconfig.stored(text, self._copies(repository)))

    def _overlook(self, repository: git.Repository, visible: Path) -> bool:
        """Returns whether the repository tracks anything in `visible`."""
        masks = frozenset(
            path
            for path, kind in self.covers.items()
            if kind == "mask" and within(path, str(visible))
        )
        index = repository.own / "index"
        if visible == repository.top and not (masks and self.layout.view.at(str(index)) in VISIBLE):
            return False
        copy = gitindex.overlooking(repository, str(visible), masks, self._copies(repository))
        if copy and copy != index:
            self._stand_in(str(index), copy)
        return bool(copy)

    def _copies(self, repository: git.Repository) -> Path:
        return places.private(self.scratch / places.folder_key(repository.own))

    def _stand_in(self, path: str, copy: Path) -> None:
        if self.tier != Tier.SEATBELT and self.covers.setdefault(path, "read") == "read":
            self.layout.stand_ins[path] = str(copy)
            if self.tier == Tier.LANDLOCK:  # whose supervisor sees only what the command does
                self.layout.view.show([copy.parent])  # as a copy may be replaced meanwhile
