"""Follows the edits that an editor, or another koda, makes to the configuration."""

from collections.abc import Awaitable, Callable, Iterable
from dataclasses import dataclass
from pathlib import Path

import anyio
from anyio import to_thread

from tui.runtime.config.foreign.settings import permission_files
from tui.runtime.config.store import ConfigStore
from tui.runtime.protocol.events import ConfigChanged, Emit, Noticed
from tui.runtime.util import atomic
from tui.runtime.util.errors import ConfigError, explain

INTERVAL_S = 1.0
Stamp = tuple[int, ...]


@dataclass
class _Watch:
    paths: list[Path]
    changed: Callable[[], Awaitable[None]]
    stamps: list[Stamp]


class ConfigWatcher:
    """Emits ConfigChanged whenever another configuration is in force, whoever changed it."""

    def __init__(self, store: ConfigStore, emit: Emit) -> None:
        self._store, self._emit = store, emit
        self._announced = store.config
        self._outdated: object = None  # the settings in force, once the user knows of newer ones
        self._checking = anyio.Lock()
        self._watches: list[_Watch] = []
        foreign = (file.path for file in permission_files(store.workspace))
        own = (folder / "koda.toml" for folder in {store.workspace.top, store.workspace.root})
        self.watch([store.user_file, *own, *foreign], self._load)

    def watch(self, paths: Iterable[Path], changed: Callable[[], Awaitable[None]]) -> None:
        listed = list(paths)
        self._watches.append(_Watch(listed, changed, _stamps(listed)))

    async def run(self) -> None:
        while True:
            await anyio.sleep(INTERVAL_S)
            await self.check()

    async def check(self) -> None:
        """Catches up with the disk now, as a call that depends on a grant must."""
        async with self._checking:
            watches = list(self._watches)
            current = await to_thread.run_sync(lambda: [_stamps(each.paths) for each in watches])
            for watch, stamps in zip(watches, current, strict=True):
                if stamps != watch.stamps:
                    await watch.changed()
                    watch.stamps = stamps
        if self._store.config != self._announced:
            self._announced = self._store.config
            self._emit(ConfigChanged())

    async def _load(self) -> None:
        store = self._store

        def load() -> bool:
            # Another koda writes the project's file, and then its trust, under this lock.
            with atomic.locked(store.project_file.parent):
                return store.follow_disk()

        was_off = store.settings_await_trust
        try:
            waits = await to_thread.run_sync(load)
        except (ConfigError, OSError) as error:
            text = f"{explain(error)}\nThe old settings still hold."
            self._emit(Noticed(text, "warning"))
            return
        if store.settings_await_trust and not was_off:
            text = "The project's settings have changed, and are off until you /reload them."
            self._emit(Noticed(text, "warning"))
        elif waits and not was_off and store.project is not self._outdated:
            self._outdated = store.project
            self._emit(Noticed("The project's settings have changed. /reload applies them."))


def _stamps(paths: list[Path]) -> list[Stamp]:
    return [_stamp(path) for path in paths]


def _stamp(path: Path) -> Stamp:
    try:
        status = path.stat()
    except OSError:
        return ()
    return status.st_ino, status.st_mtime_ns, status.st_size
