"""What one launch starts with, and the files that it sees, as layers that any tier can enforce."""

import os
from collections.abc import Iterable
from dataclasses import dataclass, field

from tui.runtime.sandbox.helper.wire import Kind, Layers, kind_at, within
from tui.runtime.sandbox.host_files import trace
from tui.runtime.sandbox.view.secret_index import Index

CONFIG_NAMES = ("koda.toml", ".koda")
VISIBLE = ("read", "write", "overlay", "socket")


@dataclass
class View:
    layers: Layers = field(default_factory=dict)
    links: dict[str, str] = field(default_factory=dict)
    pins: set[str] = field(default_factory=set)

    def copy(self) -> "View":
        return View(dict(self.layers), dict(self.links), set(self.pins))

    def at(self, path: str) -> Kind | None:
        return kind_at(self.layers, path)

    def show(self, paths: Iterable[os.PathLike[str] | str]) -> None:
        """Make them readable, unless they already are."""
        for path in filter(os.path.exists, paths):
            real, links = trace(os.fspath(path))
            self.links |= links
            if self.at(real) not in VISIBLE:
                self.layers[real] = "read"

    def place(self, path: str, kind: Kind) -> None:
        """Lay it over everything at and below that path."""
        below = path.rstrip("/") + "/"
        for covered in [other for other in self.layers if other.startswith(below)]:
            if self.layers[covered] == "read" and kind in ("write", "overlay"):
                del self.layers[covered]
        self.layers[path] = kind

    def hide(self, path: str) -> None:
        if self.at(path) in VISIBLE:
            self.layers[path] = "hide"
            self.pin(path)

    def pin(self, path: str) -> None:
        """Keep the folders above it from being moved, and its rule from being left behind."""
        while (path := path.rpartition("/")[0]) and self.at(path) == "write":
            self.pins.add(path)

    def loose_links(self) -> dict[str, str]:
        """Those that no mounted folder brings along."""
        return {link: to for link, to in self.links.items() if self.at(link) not in VISIBLE}


@dataclass
class Layout:
    cwd: str
    view: View = field(default_factory=View)
    env: dict[str, str] = field(default_factory=dict)
    read_only_env: dict[str, str] = field(default_factory=dict)
    top: str = ""  # the workspace's layer
    alias: str = ""  # for a task, the original's path, at which `top` is shown too
    private: dict[str, list[str]] = field(default_factory=dict)  # as in `wire.Spec`
    redirects: dict[str, list[str]] = field(default_factory=dict)
    to_merge: dict[str, str] = field(default_factory=dict)  # upper folders, and where each goes
    token: str = ""  # makes the names of this launch's own folders unique
    tool_folders: list[str] = field(default_factory=list)
    refuses_secrets: bool = False
    forbidden: set[str] = field(default_factory=set)  # masked by a deny rule
    unwritable: set[str] = field(default_factory=set)
    seeds: list[str] = field(default_factory=list)
    scratch: list[str] = field(default_factory=list)
    searched: dict[str, Index] = field(default_factory=dict)  # for secret and protected files
    unmasked: set[str] = field(default_factory=set)
    stand_ins: dict[str, str] = field(default_factory=dict)
    # Writable, and not found by the name .git: git's own folders, and the files that it obeys.
    repositories: set[str] = field(default_factory=set)
    git_controls: set[str] = field(default_factory=set)

    def held(self) -> set[str]:
        """The protected paths that the sandbox keeps this launch from changing."""
        names = (f"{top}/{name}" for top in {self.cwd, self.top} for name in CONFIG_NAMES)
        targets = map(os.path.realpath, names)
        read_only = {path for path, kind in self.view.layers.items() if kind == "read"}
        return read_only | {path for path in targets if self.view.at(path) != "write"}

    def writable_roots(self) -> list[str]:
        """The searched folders in which the launch can change something."""
        writable = [path for path, kind in self.view.layers.items() if kind == "write"]
        return [root for root in self.searched if any(within(path, root) for path in writable)]

    def from_inside(self, path: str) -> str:
        """The real path of what a command knows by this one."""
        is_aliased = self.alias and within(path, self.alias) and not within(path, self.top)
        return self.top + path[len(self.alias) :] if is_aliased else path
