"""The layers over single files in a view: secret ones, protected ones and denied ones.

All of it blocks.
"""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from tui.runtime.sandbox.git import config_files
from tui.runtime.sandbox.helper.wire import Layers, kind_at, within
from tui.runtime.sandbox.launch import Launch
from tui.runtime.sandbox.view.layout import Layout
from tui.runtime.sandbox.view.secret_index import Findings
from tui.runtime.util import secrets
from tui.runtime.util.errors import KodaError
from tui.runtime.util.text import read_settings
from tui.runtime.workspace import secret_files
from tui.runtime.workspace.workspace import Workspace

MAX_MASKS = 10_000
MAX_SEEDS = 2000
MAX_SEED_BYTES = 64 * 2**20
MAX_FILES_REDACTED, MAX_REDACTED_CHARACTERS = 50, 32 * 1024
_SETTING = re.compile(r"""\b(\w+)["']?[ \t]*[=:][ \t]*["']?([^\s"',]+)""")
_TOKEN = re.compile(r"(?=.*\d)(?=.*[A-Za-z]).{12,}")
_CACHE = re.compile(r"cache|\.tsbuildinfo$|\.coverage$", re.IGNORECASE)
_READABLE = ("read", "write", "overlay", "mask")


class Covers:
    def __init__(self, layout: Layout, launch: Launch, workspace: Workspace) -> None:
        self.granted: list[str] = []  # the secret files that the launch may read
        self._layout, self._view = layout, layout.view
        self._launch, self._workspace = launch, workspace

    def current(self) -> Layers:
        """The covers that the files need as they are now."""
        layout, view = self._layout, self._view
        covers, masks = Layers(), Layers()
        for root, index in layout.searched.items():
            is_overlaid = view.layers.get(root) == "overlay"
            found = index.current(owners=is_overlaid and os.geteuid() != 0)
            if len(found.secrets) > MAX_MASKS:
                raise KodaError(
                    f"{root} has over {MAX_MASKS:,} files named like keys or credentials, too "
                    "many to mask. Work in, or grant, a smaller folder."
                )
            for path in {*found.protected, *found.repositories} - {root}:
                covers |= self._protection(path, path in found.repositories)
            for path in found.secrets:
                if path in layout.unmasked:
                    self.granted.append(path)
                elif view.at(path) in _READABLE:
                    masks[path] = "mask"
            if is_overlaid and not layout.seeds:
                self._seed(found)
        denied = self._denied()
        is_open = (path for path in covers | masks if kind_at(denied, path) != "mask")
        return denied | {path: masks.get(path) or covers[path] for path in is_open}

    def apply(self, covers: Layers, copies: Path | None) -> None:
        """`copies` takes the settings files that are shown without their logins."""
        layout, view = self._layout, self._view
        denied = {
            path: covers[path] for path in (*layout.forbidden, *layout.unwritable) if path in covers
        }
        for path, kind in list(view.layers.items()) if denied else ():  # A rule beats every grant.
            if kind_at(denied, path) == "mask" or (kind_at(denied, path) and kind == "write"):
                del view.layers[path]
        for path in [path for path in layout.private if kind_at(denied, path)]:
            del layout.private[path]
        view.layers |= covers
        for path in self.granted:
            secret_files.remember_values(Path(path))
        for path, kind in covers.items():
            is_secret = kind == "mask" and path not in layout.forbidden
            if copies and is_secret and secret_files.redacts_logins(Path(path)):
                text = secret_files.without_logins(read_settings(Path(path)))
                layout.stand_ins[path] = str(config_files.stored(text, copies))
                view.show([copies])

    def redact_tokens(self, covers: Layers) -> None:
        """git's history may hold a masked file, so its tokens are redacted wherever they turn up.

        A value such as `development` is left, since redacting it would corrupt ordinary code.
        """
        masks = [path for path, kind in covers.items() if kind == "mask"]
        for path in sorted(masks, key=len)[:MAX_FILES_REDACTED]:
            for name, value in _SETTING.findall(
                read_settings(Path(path))[:MAX_REDACTED_CHARACTERS]
            ):
                for token in filter(_TOKEN.fullmatch, secrets.secrets_in(name, value)):
                    secrets.remember(token)

    def _protection(self, path: str, is_git: bool) -> Layers:
        view = self._view
        wanted: Layers = {path: "read", os.path.realpath(path): "read"}
        if is_git and os.path.isdir(path) and not os.path.islink(path):
            if self._launch.workspace == "absent":  # Nobody would be there to review a change.
                wanted = {path: "write", f"{path}/hooks": "read", f"{path}/config": "read"}
            elif self._launch.writes_git:
                return {}
        return {
            place: kind
            for place, kind in wanted.items()
            if view.at(place) == "write" or view.layers.get(place) == "read"
        }

    def _denied(self) -> Layers:
        layout, view, policy = self._layout, self._view, self._launch.policy
        layers = Layers()
        for path in self._in_view(policy.unwritable if policy else ()):
            if view.at(path) == "write" or path in layout.unwritable:
                layers[path] = "read"
                layout.unwritable.add(path)
        for path in self._in_view(policy.unreadable if policy else ()):
            # Root can enter a locked folder, where it would take the files for deleted.
            is_entered = os.geteuid() == 0 and os.path.isdir(path)
            files = (
                [f"{at}/{name}" for at, _, names in os.walk(path) for name in names]
                if is_entered
                else []
            )
            masked = files if 0 < len(files) <= MAX_MASKS else [path]
            layers |= dict.fromkeys(masked, "mask")
            layout.forbidden.update(masked)
        return layers

    def _in_view(self, paths: tuple[Path, ...]) -> Iterator[str]:
        """Each path that the view shows, or else the layers that it shows below that path."""
        for path in (os.path.realpath(self._workspace.in_copy(path)) for path in paths):
            if self._view.at(path) in _READABLE:
                yield path
            else:
                layers = self._view.layers
                yield from (p for p in layers if within(p, path) and layers[p] in _READABLE)

    def _seed(self, found: Findings) -> None:
        """Caches come first, because they are what a read call rewrites."""
        layout, top = self._layout, self._workspace.top
        names = [path[len(str(top)) + 1 :] for path in found.foreign]
        names.sort(key=lambda name: (not _CACHE.search(name), name.count("/")))
        room = MAX_SEED_BYTES
        for name in names[:MAX_SEEDS]:
            with suppress(OSError):
                size = (top / name).lstat().st_size
                if size <= room:
                    room -= size
                    layout.seeds.append(name)
        if len(layout.seeds) < len(names):
            layout.env |= layout.read_only_env
