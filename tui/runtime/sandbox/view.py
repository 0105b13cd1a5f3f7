"""The files that one launch sees, as layers that every tier can enforce."""

import os
from collections.abc import Iterable
from dataclasses import dataclass, field

from tui.runtime.sandbox.helper.wire import Kind, Layers, kind_at

MOST_LINK_HOPS = 40
VISIBLE = ("read", "write", "overlay", "socket")


def trace(path: str) -> tuple[str, dict[str, str]]:
    """The real path, and the links on the way to it."""
    real, links, ahead = "", {}, path.split("/")[::-1]
    hops = 0
    while ahead:
        name = ahead.pop()
        if name == "..":
            real = real.rpartition("/")[0]
        elif name not in ("", "."):
            step = f"{real}/{name}"
            if hops < MOST_LINK_HOPS and os.path.islink(step):
                hops += 1
                links[step] = os.readlink(step)
                real = "" if links[step].startswith("/") else real
                ahead += links[step].split("/")[::-1]
            else:
                real = step
    return real or "/", links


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
