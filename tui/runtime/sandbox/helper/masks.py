"""Masks for the Landlock tier, where nothing can be mounted over a file.

Landlock can't shut one file in a folder where new ones are made, so the supervisor opens, links
and renames on the command's behalf. Its thread is under the command's own Landlock rules, which
leaves it one thing to decide: whether the file that it holds is a masked one.
"""

import errno
import os
import re
import stat
from contextlib import suppress

from tui.runtime.sandbox.helper import kernel
from tui.runtime.sandbox.helper.held import HeldCall, refusal, signed
from tui.runtime.sandbox.helper.seccomp import WRITING
from tui.runtime.sandbox.helper.wire import Spec, kind_at, within

_AT_SYMLINK_FOLLOW = 0x400
_MAX_TRIES = 100
_IN_A_PROCESS = re.compile(r"/proc/(\d+)/(?:task/\d+/)?(.+)")
_PUBLIC_FACTS = ("stat", "statm", "status", "cmdline", "comm", "cgroup")  # what ps reads
_BUILD_RECORD = ".tsbuildinfo"  # no variable moves it, and tsc fails if it can't write it


def _identity(facts: os.stat_result) -> tuple[int, int]:
    return facts.st_dev, facts.st_ino


def _path(call: HeldCall, folder: int, address: int) -> str:
    if not (name := call.text(address)):
        raise refusal(errno.ENOENT)
    return call.locate(name, folder)


def _through_links(call: HeldCall, path: str) -> str:
    """Links may end at a name such as /dev/stdout, which means the caller's."""
    step = path
    with suppress(OSError):
        for _ in range(_MAX_TRIES):
            if (link := os.readlink(step)).startswith(("/dev/", "/proc/self/")):
                return call.locate(os.fsencode(link))
            step = os.path.join(os.path.dirname(step), link)
    return path


def _outside_the_keeper(call: HeldCall, path: str, target: str) -> str:
    """The kernel lets a thread read all of its own process, whatever Landlock says."""
    found = _IN_A_PROCESS.fullmatch(os.readlink(target))
    if not found or not os.path.exists(f"/proc/self/task/{found[1]}"):
        return target
    if found[1] not in path.split("/"):  # it came by way of /proc/self, as /proc/mounts does
        return call.open(f"{call.proc}/{found[2]}")
    if found[2] not in _PUBLIC_FACTS:
        raise refusal()
    return target


def _at_form(call: HeldCall) -> list[int]:
    """The arguments, as the call's newest form would have them."""
    here, (first, second, *rest) = kernel.AT_FDCWD, call.arguments
    if call.name in ("rename", "link"):
        return [here, first, here, second, 0]
    if call.name == "creat":
        return [here, first, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, second]
    if call.name in ("open", "unlink", "truncate"):
        return [here, first, second, *rest]
    if call.name in ("renameat", "renameat2", "linkat"):
        return [
            signed(first),
            second,
            signed(rest[0]),
            rest[1],
            rest[2] * (call.name != "renameat"),
        ]
    return [signed(first), second, *rest]


class Masks:
    def __init__(self, spec: Spec) -> None:
        self.opened: set[str] = set()
        self.discarded: set[str] = set()
        self._spec = spec
        secrets = [path for path, kind in spec["layers"].items() if kind == "mask"]
        self._stand_ins = dict.fromkeys(secrets, os.devnull) | spec["stand_ins"]
        # Known by path, since an editor replaces a file; and by inode, since it has other names.
        self._paths: dict[tuple[int, int], str] = {}
        for path in self._stand_ins if spec["supervised"] == "files" else ():
            with suppress(OSError):  # it stays open, so that no new file gets its inode
                self._paths[_identity(os.fstat(os.open(path, os.O_PATH)))] = path

    def open(self, call: HeldCall) -> None:
        call.proceeds = self._spec["supervised"] != "files"  # then Landlock is the whole wall
        folder, name, flags, mode, *_ = _at_form(call)
        path, flags = _path(call, folder, name), signed(flags)
        if flags & WRITING and path.endswith(_BUILD_RECORD) and self._discard(path):
            return call.give(os.devnull, flags & ~os.O_EXCL)
        if call.proceeds:
            return None
        if not flags & os.O_NOFOLLOW:
            path = _through_links(call, path)
        if not flags & os.O_CREAT:
            return self._reopen(call, path, flags)
        os.umask(int(call.field("status", "Umask"), 8))
        for _ in range(_MAX_TRIES):
            try:  # exclusively, so that it can't land on a masked file
                return call.give(path, flags | os.O_EXCL, mode)
            except FileExistsError:
                if flags & os.O_EXCL:
                    raise
            with suppress(FileNotFoundError):
                return self._reopen(call, path, flags)
            path = os.path.realpath(path)  # it is a link to nothing, or has just been removed
        raise refusal(errno.ENOENT)

    def rename(self, call: HeldCall) -> None:
        old_folder, old, new_folder, new, flags = _at_form(call)
        ends = [
            self._movable(call, _path(call, *end)) for end in ((old_folder, old), (new_folder, new))
        ]
        kernel.call("renameat2", kernel.AT_FDCWD, ends[0], kernel.AT_FDCWD, ends[1], flags)

    def link(self, call: HeldCall) -> None:
        old_folder, old, new_folder, new, flags = _at_form(call)
        if not ((name := call.text(old)) or flags & kernel.AT_EMPTY_PATH):
            raise refusal(errno.ENOENT)
        follow = bool(flags & _AT_SYMLINK_FOLLOW) or not name
        source, here = call.open(call.locate(name, old_folder), follow), kernel.AT_FDCWD
        if self._masked(source):
            raise refusal(errno.EXDEV)
        kernel.call("linkat", here, source, here, _path(call, new_folder, new), _AT_SYMLINK_FOLLOW)

    def destroy(self, call: HeldCall) -> None:
        """Against mistakes only: no secret gets out this way, so the kernel may make the call."""
        call.proceeds = True
        folder, name, *_ = _at_form(call)
        if self._masked(call.open(_path(call, folder, name), follow=call.name == "truncate")):
            call.proceeds = False
            raise refusal(errno.EBUSY)

    def _masked(self, handle: str) -> str | None:
        real = os.readlink(handle).removesuffix(" (deleted)")
        if real in self._stand_ins:
            return real
        return self._paths.get(_identity(os.stat(handle)))

    def _reopen(self, call: HeldCall, path: str, flags: int) -> None:
        """What is checked is what is opened, wherever the path leads by then."""
        target, flags = call.open(path, follow=not flags & os.O_NOFOLLOW), flags & ~os.O_NOFOLLOW
        target = _outside_the_keeper(call, path, target)
        if masked := self._masked(target):
            if flags & WRITING:
                raise refusal(errno.EROFS)
            target = self._stand_ins[masked]
            if target == os.devnull:
                self.opened.add(masked)
        if stat.S_ISFIFO(os.stat(target).st_mode):
            return call.later(lambda: call.give_fifo(target, flags))
        return call.give(target, flags)

    def _movable(self, call: HeldCall, path: str) -> str:
        """Its folder is held open, so that no link can change what was checked."""
        above, name = os.path.split(path.rstrip("/") or "/")
        place = f"{call.open(above)}/{name}"
        with suppress(FileNotFoundError):
            found = call.open(place, follow=False)
            is_folder = stat.S_ISDIR(os.stat(found).st_mode)
            if self._masked(found) or (is_folder and self._holds_a_mask(found)):
                raise refusal(errno.EBUSY)
        return place + "/" * path.endswith("/")

    def _holds_a_mask(self, handle: str) -> bool:
        folder = os.readlink(handle).casefold()  # as some file systems have it
        return any(within(path.casefold(), folder) for path in self._stand_ins)

    def _discard(self, path: str) -> bool:
        real, root = os.path.realpath(path), self._spec["cwd"]
        if is_kept_out := within(real, root) and kind_at(self._spec["layers"], real) == "read":
            self.discarded.add(os.path.relpath(real, root))
        return is_kept_out
