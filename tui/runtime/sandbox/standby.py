"""A sandbox that is built while koda is idle, so that the next command only has to be started.

It is used only if the next launch would build exactly the same one from the same files.
"""

import os
import socket
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from tui.runtime.sandbox.channel import Channel
from tui.runtime.sandbox.helper.wire import Spec


@dataclass
class Standby:
    token: str  # names its private folders
    spec: Spec
    stamps: list[object]  # taken before it was built
    monitor: Channel
    proxy: socket.socket | None  # the listener, on the tiers that share the host's network

    def fits(self, spec: Spec) -> bool:
        """Blocking."""
        wanted = spec | {"proxy_port": self.spec["proxy_port"]}
        return wanted == self.spec and stamps_of(spec) == self.stamps

    def close(self) -> None:
        self.monitor.close()
        if self.proxy:
            self.proxy.close()


def stamps_of(spec: Spec) -> list[object]:
    """They change if a file that a mount or a Landlock rule rests on is replaced. Blocking."""
    stamps: list[object] = [Path("/proc/self/mountinfo").read_bytes()]
    for path, is_held_open in _sources(spec):
        stamps.append(None)
        with suppress(OSError):
            facts = os.lstat(path)
            # The number of an inode can be reused unless the monitor holds it.
            stamps[-1] = facts.st_dev, facts.st_ino, 0 if is_held_open else facts.st_ctime_ns
    return stamps


def _sources(spec: Spec) -> Iterator[tuple[str, bool]]:
    layers = spec["layers"]
    for path, kind in layers.items():
        if path not in spec["scratch"]:
            yield path, kind in ("write", "overlay")
        # Landlock has a rule for each entry beside a hole, so a new entry needs a new rule.
        is_hole = kind == "hide" or (kind == "mask" and not spec["refuses_secrets"])
        if is_hole and spec["tier"] == "landlock":
            above = [str(folder) for folder in Path(path).parents]
            depth = max((n for n, folder in enumerate(above, 1) if folder in layers), default=0)
            yield from ((folder, False) for folder in above[:depth])
    yield from ((path, True) for path in spec["pins"])
    yield from ((path, True) for folders in spec["private"].values() for path in folders)
    yield from ((path, False) for path in spec["stand_ins"].values())
