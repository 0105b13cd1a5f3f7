"""The Landlock tier's file calls, which the supervisor makes on the command's behalf.

Landlock cannot mask or protect one file in a folder where new ones are made, and it cannot give a
command its own /tmp. The supervisor's thread is under the command's own Landlock rules, so it only
has to decide about those three things. It holds each file or folder open while it decides, so that
the command cannot swap it between the check and the call.
"""

import ctypes
import errno
import os
import re
import stat
from contextlib import suppress
from functools import partial

from tui.runtime.sandbox.helper import kernel
from tui.runtime.sandbox.helper.held import HeldCall, refusal, signed
from tui.runtime.sandbox.helper.masks import Masks
from tui.runtime.sandbox.helper.seccomp import WRITING
from tui.runtime.sandbox.helper.wire import Spec, kind_at, reads_as_empty, within

_HERE = kernel.AT_FDCWD
_STAT_BYTES = 144 if kernel.MACHINE == "x86_64" else 128
_STATX_BYTES, _MAX_PATH = 256, 4096
_AT_SYMLINK_FOLLOW = 0x400
_MAX_TRIES = 100
_IN_A_PROCESS = re.compile(r"/proc/(\d+)/(?:task/\d+/)?(.+)")
_PUBLIC_FACTS = ("stat", "statm", "status", "cmdline", "comm", "cgroup")  # what ps reads
_BUILD_RECORD = ".tsbuildinfo"  # no variable moves it, and tsc fails if it can't write it


def _identity(facts: os.stat_result) -> tuple[int, int]:
    return facts.st_dev, facts.st_ino


def _through_links(call: HeldCall, path: str) -> str:
    """Links may end at a name such as /dev/stdout, which means the caller's."""
    step = path
    with suppress(OSError):
        for _ in range(_MAX_TRIES):
            if (link := os.readlink(step)).startswith(("/dev/", "/proc/self/")):
                return call.locate(os.fsencode(link))
            step = os.path.join(os.path.dirname(step), link)
    return path


def _outside_the_monitor(call: HeldCall, path: str, target: str) -> str:
    """The kernel lets a thread read all of its own process, whatever Landlock says."""
    found = _IN_A_PROCESS.fullmatch(os.readlink(target))
    if not found or not os.path.exists(f"/proc/self/task/{found[1]}"):
        return target
    if found[1] not in path.split("/"):  # it came by way of /proc/self, as /proc/mounts does
        return call.open(f"{call.proc}/{found[2]}")
    if found[2] not in _PUBLIC_FACTS:
        raise refusal()
    return target


def _take_umask(call: HeldCall) -> None:
    os.umask(int(call.field("status", "Umask"), 8))


class FileCalls:
    def __init__(self, spec: Spec, masks: Masks) -> None:
        self.discarded: set[str] = set()
        self._spec, self._masks, self._layers = spec, masks, spec["layers"]
        self._secrets = {path for path, kind in self._layers.items() if kind == "mask"}
        # In lower case, because some file systems ignore case.
        self._protected = {
            path.casefold()
            for path, kind in self._layers.items()
            if kind in ("read", "mask") and kind_at(self._layers, os.path.dirname(path)) == "write"
        }
        self._folded = {path.casefold(): kind for path, kind in self._layers.items()}
        self._stand_ins = dict.fromkeys(self._secrets, os.devnull) | spec["stand_ins"]
        self._decides = bool(self._protected or self._stand_ins)
        # A mask is known by its path, because an editor replaces a file, and by its inode,
        # because it may have other names. It stays open so that no new file gets that inode.
        self._paths: dict[tuple[int, int], str] = {}
        for path in self._stand_ins:
            with suppress(OSError):
                self._paths[_identity(os.fstat(os.open(path, os.O_PATH)))] = path
        self._real_entries = {  # of the redirected folders, those that lead to a layer
            f"{folder}/{path[len(folder) + 1 :].partition('/')[0]}"
            for folder in spec["redirects"]
            for path in (*self._layers, *spec["links"])
            if within(path, folder)
        }

    def dispatch(self, call: HeldCall) -> None:
        call.proceeds = not self._decides  # Landlock alone then judges it, unless it is redirected
        match call.name:
            case "open" | "openat" | "creat":
                self._open(call)
            case "rename" | "renameat" | "renameat2":
                self._rename(call)
            case "link" | "linkat":
                self._link(call)
            case "unlink" | "unlinkat" | "rmdir":
                self._remove(call)
            case "mkdir" | "mkdirat" | "mknod" | "mknodat" | "symlink" | "symlinkat":
                self._make(call)
            case "truncate":
                self._truncate(call)
            case _:
                self._look(call)

    def locate(self, call: HeldCall, name: bytes, folder: int) -> str:
        """The path that the supervisor must use. A redirected call is never left to the kernel."""
        path = whole = call.locate(name, folder)
        if name and not name.startswith(b"/") and self._spec["supervised"] == "paths":
            whole = os.path.join(os.readlink(call.locate(b"", folder)), os.fsdecode(name))
        for shown, folders in self._spec["redirects"].items():
            if whole.startswith(shown) and within(plain := os.path.normpath(whole), shown):
                below = plain[len(shown) :]
                entry = "/".join(below.split("/")[:2])
                if shown + entry not in self._real_entries:
                    call.proceeds = False
                    holders = (each for each in folders if os.path.lexists(each + entry))
                    return next(holders, folders[0]) + below + "/" * path.endswith("/")
        return path

    def _path(self, call: HeldCall, folder: int, address: int) -> str:
        if not (name := call.text(address)):
            raise refusal(errno.ENOENT)
        return self.locate(call, name, folder)

    def _open(self, call: HeldCall) -> None:
        folder, name, flags, mode, *_ = call.as_at()
        flags = signed(flags)
        call.proceeds |= bool(flags & os.O_PATH)
        path = self._path(call, folder, name)
        if flags & WRITING and path.endswith(_BUILD_RECORD) and self._discard(path):
            return call.give(os.devnull, flags & ~os.O_EXCL)
        if call.proceeds:
            return None
        if flags & os.O_PATH:  # The kernel hands no such descriptor to another process.
            flags &= os.O_DIRECTORY | os.O_NOFOLLOW | os.O_CLOEXEC
        if not flags & os.O_NOFOLLOW:
            path = _through_links(call, path)
        if flags & os.O_TMPFILE == os.O_TMPFILE:
            _take_umask(call)
            return call.give(path, flags, mode)
        if not flags & os.O_CREAT:
            return self._reopen(call, path, flags)
        _take_umask(call)
        for _ in range(_MAX_TRIES):
            try:  # It is made exclusively, so that the call cannot land on a masked file.
                return call.give(self._new_entry(call, path), flags | os.O_EXCL, mode)
            except FileExistsError:
                if flags & os.O_EXCL:
                    raise
            with suppress(FileNotFoundError):
                return self._reopen(call, path, flags)
            path = os.path.realpath(path)  # It is a link to nothing, or has just been removed.
        raise refusal(errno.ENOENT)

    def _reopen(self, call: HeldCall, path: str, flags: int) -> None:
        """Opens the file that was checked, wherever the path leads by then."""
        target, flags = call.open(path, follow=not flags & os.O_NOFOLLOW), flags & ~os.O_NOFOLLOW
        target = _outside_the_monitor(call, path, target)
        masked = self._masked(target)
        if flags & WRITING and (masked or self._is_protected(os.readlink(target))):
            raise refusal(errno.EROFS)
        if masked and (stand_in := self._stand_ins[masked]) != os.devnull:
            target = stand_in
        elif masked and reads_as_empty(self._spec, masked):
            self._masks.blanked.add(masked)
            target = os.devnull
        elif masked:
            return call.later(partial(self._open_secret, call, masked, target, flags))
        if stat.S_ISFIFO(os.stat(target).st_mode):
            return call.later(lambda: call.give_fifo(target, flags))
        return call.give(target, flags)

    def _open_secret(self, call: HeldCall, path: str, target: str, flags: int) -> None:
        self._masks.require_consent(path)
        call.give(target, flags)

    def _rename(self, call: HeldCall) -> None:
        old_folder, old, new_folder, new, flags = call.as_at()
        paths = self._path(call, old_folder, old), self._path(call, new_folder, new)
        if not call.proceeds:
            source, target = (self._removable(call, path) for path in paths)
            kernel.call("renameat2", _HERE, source, _HERE, target, flags)

    def _link(self, call: HeldCall) -> None:
        old_folder, old, new_folder, new, flags = call.as_at()
        if not ((name := call.text(old)) or flags & kernel.AT_EMPTY_PATH):
            raise refusal(errno.ENOENT)
        source = self.locate(call, name, old_folder)
        target = self.locate(call, call.text(new), new_folder)
        if call.proceeds:
            return
        source = call.open(source, follow=bool(flags & _AT_SYMLINK_FOLLOW) or not name)
        if self._masked(source) or self._is_protected(os.readlink(source)):
            raise refusal(errno.EXDEV)
        target = self._new_entry(call, target) if call.text(new) else ""
        kernel.call("linkat", _HERE, source, _HERE, target, _AT_SYMLINK_FOLLOW)

    def _remove(self, call: HeldCall) -> None:
        folder, name, flags, *_ = call.as_at()
        path = self._path(call, folder, name)
        if not call.proceeds:
            kernel.call("unlinkat", _HERE, self._removable(call, path, moves=False), flags)

    def _make(self, call: HeldCall) -> None:
        folder, name, *rest = call.as_at()
        path = self._path(call, folder, name)
        if call.proceeds:
            return
        place = self._new_entry(call, path)
        if call.name.startswith("symlink"):
            kernel.call("symlinkat", call.text(rest[0]), _HERE, place)
        else:
            _take_umask(call)
            kernel.call(call.name.removesuffix("at") + "at", _HERE, place, *rest[:2])

    def _truncate(self, call: HeldCall) -> None:
        folder, name, length, *_ = call.as_at()
        path = self._path(call, folder, name)
        if not call.proceeds:
            target = call.open(path)
            if self._masked(target) or self._is_protected(os.readlink(target)):
                raise refusal(errno.EROFS)
            kernel.call("truncate", target, length)

    def _look(self, call: HeldCall) -> None:
        """A call that only reads facts about a path needs the supervisor if it is redirected."""
        call.proceeds = True
        folder, name, *rest = call.as_at()
        path = self._path(call, folder, name)
        if call.proceeds:
            return
        answer = ctypes.create_string_buffer(_MAX_PATH)
        if "xattr" in call.name:
            raise refusal(errno.EOPNOTSUPP)
        if "access" in call.name:
            kernel.call("faccessat2", _HERE, path, rest[0], rest[1] * (call.name == "faccessat2"))
        elif "readlink" in call.name:
            call.result = kernel.call("readlinkat", _HERE, path, answer, min(rest[1], _MAX_PATH))
            call.write(rest[0], answer.raw[: call.result])
        elif call.name == "statx":
            kernel.call("statx", _HERE, path, rest[0], rest[1], answer)
            call.write(rest[2], answer.raw[:_STATX_BYTES])
        else:
            kernel.call("newfstatat", _HERE, path, answer, rest[1])
            call.write(rest[0], answer.raw[:_STAT_BYTES])

    def _masked(self, handle: str) -> str | None:
        path = real = os.readlink(handle).removesuffix(" (deleted)")
        if kind_at(self._layers, real) == "mask":  # It may lie in a masked folder.
            while path not in self._layers:
                path = os.path.dirname(path)
        if path in self._stand_ins:
            return path
        return self._paths.get(_identity(os.stat(handle)))

    def _is_protected(self, real: str) -> bool:
        folded = real.casefold()
        return kind_at(self._folded, folded) != "write" and any(
            within(folded, place) for place in self._protected
        )

    def _entry(self, call: HeldCall, path: str) -> tuple[str, str]:
        """A path to the entry through its held folder, and the entry's real path."""
        above, name = os.path.split(path.rstrip("/") or "/")
        folder = call.open(above)
        return f"{folder}/{name}" + "/" * path.endswith("/"), f"{os.readlink(folder)}/{name}"

    def _new_entry(self, call: HeldCall, path: str) -> str:
        place, real = self._entry(call, path)
        if self._is_protected(real):
            raise refusal(errno.EEXIST if os.path.lexists(place) else errno.EROFS)
        return place

    def _removable(self, call: HeldCall, path: str, *, moves: bool = True) -> str:
        """The errors are those that the namespace tier's mounts give."""
        place, real = self._entry(call, path)
        folded = real.casefold()
        if folded in self._protected:
            raise refusal(errno.EBUSY)
        if self._is_protected(real):
            raise refusal(errno.EROFS)
        with suppress(FileNotFoundError):
            is_masked = self._masked(call.open(place.rstrip("/"), follow=False))
            if is_masked or (moves and any(within(each, folded) for each in self._protected)):
                raise refusal(errno.EBUSY)
        return place

    def _discard(self, path: str) -> bool:
        real, top = os.path.realpath(path), self._spec["top"]
        kinds = {kind_at(self._layers, each) for each in (self._spec["cwd"], real)}
        if is_kept_out := within(real, top) and kinds == {"read"}:
            self.discarded.add(os.path.relpath(real, top))
        return is_kept_out
