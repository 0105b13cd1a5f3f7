"""The top of an overlay: the folder where a throwaway view's writes land."""

import os
import stat
from collections.abc import Iterable
from contextlib import suppress

from tui.runtime.sandbox.helper import kernel

MAX_DISCARDED = 1000


class Upper:
    def __init__(self, path: str) -> None:
        os.mkdir(path)
        self.path = path
        self._folder = os.open(path, os.O_RDONLY)  # the path is gone once the root has changed
        self._seeded: dict[str, int] = {}

    def seed(self, lower: int, names: Iterable[str]) -> None:
        """Copy up in advance what has an owner or group that this namespace can't name."""
        base = os.readlink(kernel.handle(lower))
        for name in names:
            with suppress(OSError):
                source = os.open(name, os.O_NONBLOCK | os.O_NOFOLLOW, dir_fd=lower)
                try:
                    if os.readlink(kernel.handle(source)) == f"{base}/{name}":
                        self.add(name, source)
                finally:
                    os.close(source)

    def add(self, name: str, source: int) -> None:
        facts, copy = os.fstat(source), f"{self.path}/{name}"
        if stat.S_ISDIR(facts.st_mode):
            os.makedirs(copy, exist_ok=True)
        elif stat.S_ISREG(facts.st_mode):
            os.makedirs(copy.rpartition("/")[0], exist_ok=True)
            with open(copy, "wb") as out:
                os.sendfile(out.fileno(), source, 0, facts.st_size)
            os.chmod(copy, facts.st_mode & 0o777)
            os.utime(copy, ns=(facts.st_atime_ns, facts.st_mtime_ns))
            self._seeded[name] = facts.st_mtime_ns

    def written(self) -> list[str]:
        found: list[str] = []
        with suppress(OSError):
            for folder, _, names, descriptor in os.fwalk(dir_fd=self._folder):
                for name in names:
                    path = f"{folder}/{name}"[2:]
                    if self._seeded.get(path) != os.lstat(name, dir_fd=descriptor).st_mtime_ns:
                        found.append(path)
                if len(found) >= MAX_DISCARDED:
                    break
        return sorted(found[:MAX_DISCARDED])
