"""Landlock: which files a command may open, whatever it can see."""

import os
import stat
import struct
from contextlib import suppress

from tui.runtime.sandbox.helper import kernel
from tui.runtime.sandbox.helper.wire import Layers, Spec, within

EXECUTE, WRITE_FILE, READ_FILE, READ_DIR = 1, 2, 4, 8
MAKE_CHAR, MAKE_BLOCK = 1 << 6, 1 << 11
TRUNCATE, IOCTL_DEV, RESOLVE_UNIX = 1 << 14, 1 << 15, 1 << 16
TRUNCATE_ABI, SIGNAL_ABI, SOCKET_ABI = 3, 6, 9
READ = EXECUTE | READ_FILE | READ_DIR
WRITE = (2 * RESOLVE_UNIX - 1) & ~(MAKE_CHAR | MAKE_BLOCK)
_FOR_FILES = EXECUTE | WRITE_FILE | READ_FILE | TRUNCATE | IOCTL_DEV | RESOLVE_UNIX
_RIGHTS = {"read": READ, "write": WRITE, "overlay": WRITE, "memory": WRITE, "socket": RESOLVE_UNIX}
_RIGHT_COUNT_SINCE_ABI = {1: 13, 2: 14, TRUNCATE_ABI: 15, 5: 16, SOCKET_ABI: 17}
_SCOPE_SOCKETS_AND_SIGNALS = 3
DEVICES = ("/dev/null", "/dev/zero", "/dev/full", "/dev/random", "/dev/urandom", "/dev/tty")


def abi() -> int:
    try:
        return kernel.call("landlock_create_ruleset", None, 0, 1)
    except OSError:
        return 0


class Ruleset:
    def __init__(self, version: int) -> None:
        count = max(n for since, n in _RIGHT_COUNT_SINCE_ABI.items() if since <= version)
        self.handled = (1 << count) - 1
        scoped = _SCOPE_SOCKETS_AND_SIGNALS if version >= SIGNAL_ABI else 0
        attributes = struct.pack("QQQ", self.handled, 0, scoped)
        self.descriptor = kernel.call("landlock_create_ruleset", attributes, len(attributes), 0)

    def allow(self, path: str, rights: int) -> None:
        with suppress(FileNotFoundError, PermissionError):
            target = kernel.open_exactly(path)
            if not stat.S_ISDIR(os.fstat(target).st_mode):
                rights &= _FOR_FILES
            if rights & self.handled:
                rule = struct.pack("=Qi", rights & self.handled, target)
                kernel.call("landlock_add_rule", self.descriptor, 1, rule, 0)
            os.close(target)

    def allow_around(self, path: str, rights: int, holes: list[str]) -> None:
        """Landlock can only allow, so a hole is made by allowing everything beside it."""
        if not holes:
            return self.allow(path, rights)
        if path in holes:
            return None
        self.allow(path, READ_DIR)
        below: dict[str, list[str]] = {}
        for hole in holes:
            below.setdefault(hole[len(path) :].lstrip("/").partition("/")[0], []).append(hole)
        with suppress(OSError), os.scandir(path) as entries:
            for entry in entries:
                if not entry.is_symlink():
                    self.allow_around(entry.path, rights, below.get(entry.name, []))
        return None

    def enforce(self) -> None:
        kernel.call("landlock_restrict_self", self.descriptor, 0)


def behind_mounts(layers: Layers) -> Ruleset | None:
    """Rules that back up the mounts, and also block sockets in readable folders."""
    if (version := abi()) < 2:  # the first version forbids every move between folders
        return None
    rules = Ruleset(version)
    rules.allow("/", READ)
    rules.allow("/dev", WRITE)
    for path, kind in layers.items():
        if kind != "read" and kind in _RIGHTS:
            rules.allow(path, _RIGHTS[kind])
    return rules


def around_host(spec: Spec) -> Ruleset:
    """Rules for the Landlock tier, where nothing else limits access to the host's files."""
    if (version := abi()) < TRUNCATE_ABI:
        raise OSError("Landlock is off, or the kernel is older than 6.2")
    rules, layers = Ruleset(version), spec["layers"]
    rules.allow("/proc", READ)
    for device in DEVICES:
        rules.allow(device, WRITE)
    hidden, masked = ([p for p in layers if layers[p] == kind] for kind in ("hide", "mask"))
    for path, kind in layers.items():
        if kind in _RIGHTS:
            # Nothing new can be made beside a hole, and the user may yet allow a secret file to be
            # read. In those cases the supervisor alone enforces a mask.
            shut = hidden + masked if kind == "read" and not spec["refuses_secrets"] else hidden
            holes = [hole for hole in shut if within(hole, path)]
            rules.allow_around(path, _RIGHTS[kind], holes)
    return rules
