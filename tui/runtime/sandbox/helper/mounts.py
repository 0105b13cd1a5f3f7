"""The namespace tier's file tree: an empty root, with only the layers mounted into it."""

import _thread
import os
import stat
import struct
from contextlib import suppress

from tui.runtime.sandbox.helper import kernel
from tui.runtime.sandbox.helper.folders import remove_tree
from tui.runtime.sandbox.helper.landlock import DEVICES
from tui.runtime.sandbox.helper.upper import Upper
from tui.runtime.sandbox.helper.wire import Kind, Layers, Spec, reads_as_empty, within

MEMORY_LIMIT = "size=25%"  # of RAM, for a throwaway view's writes and for each in-memory folder
_STAGE = "/tmp"  # covered only in this namespace, and only once every source is open
_ROOT = f"{_STAGE}/root"
_BLANKS, _PINS = "/dev/.masks", "/dev/.pins"
_READ_ONLY, _NO_SUID, _NO_DEVICES, _NO_EXEC = 1, 2, 4, 8
_RECURSIVE, _PRIVATE_TREE, _DETACH, _NO_FOLLOW, _IN_OPEN = 0x8000, 0x44000, 2, 8, 0x20
_DEV_LINKS = {"fd": "/proc/self/fd", "ptmx": "pts/ptmx"} | {
    name: f"/proc/self/fd/{number}" for number, name in enumerate(("stdin", "stdout", "stderr"))
}


def _restrict(mount: int, attributes: int, flags: int = 0) -> None:
    change = struct.pack("4Q", attributes, 0, 0, 0)
    kernel.call("mount_setattr", mount, "", kernel.AT_EMPTY_PATH | flags, change, len(change))


def _copy_of(source: int, attributes: int) -> int:
    flags = 1 | os.O_CLOEXEC | kernel.AT_EMPTY_PATH | _RECURSIVE
    tree = kernel.call("open_tree", source, "", flags)
    _restrict(tree, attributes | _NO_SUID, _RECURSIVE)
    return tree


def _attach(tree: int, point: int) -> None:
    kernel.call("move_mount", tree, "", point, "", 0x44)
    os.close(tree)
    os.close(point)


def _mount(kind: str, target: str, options: str, flags: int = _NO_SUID | _NO_DEVICES) -> None:
    kernel.call("mount", kind, target, kind, flags, options)


def _is_folder(descriptor: int) -> bool:
    return stat.S_ISDIR(os.fstat(descriptor).st_mode)


def _point(path: str, folder: bool = True) -> int:
    """Open a place in the new root, making it if need be. No link is followed on the way."""
    with suppress(FileNotFoundError):
        return kernel.open_exactly(_ROOT + path.rstrip("/"))
    above, _, name = path.rpartition("/")
    parent = _point(above)
    with suppress(FileExistsError):
        if folder:
            os.mkdir(name, 0o755, dir_fd=parent)
        else:
            os.mknod(name, dir_fd=parent)
    os.close(parent)
    return kernel.open_exactly(_ROOT + path)


def _try_overlay(path: str, lower: list[int], options: str) -> bool:
    """It fails if a folder holds other mounts, or if its file system cannot be a layer."""
    options = f"lowerdir={':'.join(map(kernel.handle, lower))},{options},userxattr"
    point = _point(path)
    try:
        _mount("overlay", kernel.handle(point), options)
    except OSError:
        return False
    finally:
        os.close(point)
    return True


class Tree:
    def __init__(self, spec: Spec) -> None:
        self.env: dict[str, str] = {}  # what the command needs besides its own variables
        self._spec = spec
        self._work_folders: list[tuple[str, int]] = []  # each one's name and open parent
        self._layers = spec["layers"]
        self._layers.setdefault("/dev/shm", "memory")
        self._private = spec["private"]
        # A task's dependency folder is writable in the view, but its files are the user's too.
        self._hard_linked = {path for path in self._private if self._layers.get(path) == "write"}
        self._layers |= dict.fromkeys(self._private, "overlay")
        self._stand_ins = spec["stand_ins"]
        self._contents: dict[str, bytes] = {}  # what to show in place of a masked file
        self._pins: list[int] = []
        self._to_seal: list[int] = []
        self._upper: Upper | None = None  # the workspace's
        self._first_writes: dict[str, dict[str, int]] = {}  # each overlay's stand-ins, by name
        self._masks: dict[tuple[int, int], str] = {}  # by the blank's device and inode
        self._watched: dict[int, str] = {}
        self._unmasking = _thread.allocate_lock()
        self._blanks = -1
        self._opens: int | None = None

    def build(self) -> None:
        kernel.call("mount", None, "/", None, _PRIVATE_TREE, None)
        sources, trees = self._open_sources()
        _mount("tmpfs", _STAGE, MEMORY_LIMIT)
        os.mkdir(_ROOT)
        self._blank_folder("/")
        if "/" not in self._layers:
            self._system_folders(trees)
        shields = self._shields()
        self._layers |= dict.fromkeys(shields, "read")
        for path in sorted(self._layers):
            if path in shields:
                self._blank_folder(path)
            elif path in trees:
                _attach(trees[path], _point(path, _is_folder(trees[path])))
            elif path in sources and path in self._private.keys() - self._hard_linked:
                with suppress(OSError):  # A command may have put a link in a private folder.
                    self._overlay(path, sources[path])
            elif path in sources:
                self._overlay(path, sources[path])
            elif self._layers[path] == "memory":
                self._memory(path, "mode=700")
            elif self._layers[path] in ("hide", "mask"):
                self._hide(_ROOT, path, path)
            if path == "/":
                self._system_folders(trees)
        if alias := self._spec["alias"]:
            _attach(_copy_of(_point(top := self._spec["top"]), 0), _point(alias))
            # Its own path becomes a link, or tools such as coverage would see two projects.
            self._blank_folder(top.rpartition("/")[0])
            self._spec["links"][top] = alias
        for link, target in self._spec["links"].items():
            with suppress(OSError):  # it came with a mounted folder
                above, _, name = link.rpartition("/")
                os.symlink(target, name, dir_fd=_point(above))
        for mount in self._to_seal:
            _restrict(mount, _READ_ONLY)
        os.chdir(_ROOT)
        kernel.call("pivot_root", ".", ".")
        kernel.call("umount2", ".", _DETACH)

    def shown_at(self, path: str) -> str:
        top, alias = self._spec["top"], self._spec["alias"]
        return alias + path[len(top) :] if alias and within(path, top) else path

    def cover(self, layers: Layers) -> None:
        """Mask and protect files that the host has made, or replaced by rename, since the start."""
        for path, kind in layers.items():
            with suppress(OSError), self._unmasking:
                if kind == "mask":
                    self._hide("", path, self.shown_at(path))
                elif kind == "read":
                    point = kernel.open_exactly(self.shown_at(path))
                    _attach(_copy_of(point, _READ_ONLY | _NO_DEVICES), point)

    def masked(self, facts: os.stat_result) -> str | None:
        """The secret file that this one stands in for."""
        return self._masks.get((facts.st_dev, facts.st_ino))

    def unmask(self, path: str) -> None:
        with self._unmasking:
            while self.masked(os.lstat(place := self.shown_at(path))):
                kernel.call("umount2", place, _DETACH | _NO_FOLLOW)

    def lock_masks(self) -> None:
        for _, inode in self._masks:
            os.chmod(str(inode), 0, dir_fd=self._blanks)

    def opened_masks(self) -> list[str]:
        """Those that read as empty."""
        if self._opens is None:
            return list(self._watched.values())
        watches = {watch for watch, _, _ in kernel.inotify_events(self._opens)}
        return [path for watch, path in self._watched.items() if watch in watches]

    def remove_work_folders(self) -> None:
        for name, parent in self._work_folders:
            remove_tree(name, parent)

    def discarded(self) -> list[str]:
        return self._upper.written() if self._upper else []

    def _open_sources(self) -> tuple[dict[str, list[int]], dict[str, int]]:
        """The folders of each overlay, uppermost first, and a detached mount for each bind."""
        sources, trees = {}, {}
        for device in filter(os.path.exists, DEVICES):
            trees[device] = _copy_of(os.open(device, os.O_PATH), _READ_ONLY)
        for path, kind in self._layers.items():
            try:
                if path in self._private:
                    sources[path] = self._open_private(self._private[path])
                elif kind == "overlay":
                    sources[path] = [kernel.open_exactly(path)]
                elif kind in ("read", "write", "socket"):
                    source = kernel.open_exactly(self._stand_ins.get(path, path))
                    trees[path] = _copy_of(source, self._attributes(path, kind))
                    os.close(source)
                elif kind == "mask" and path in self._stand_ins:
                    with open(self._stand_ins[path], "rb") as file:
                        self._contents[path] = file.read()
            except (FileNotFoundError, PermissionError):
                if path in self._hard_linked:
                    raise
        for path in self._stand_ins.keys() - self._layers.keys():
            overlay = max((top for top in sources if within(path, top)), key=len, default="")
            with suppress(FileNotFoundError):
                stand_in = os.open(self._stand_ins[path], os.O_RDONLY)
                self._first_writes.setdefault(overlay, {})[path[len(overlay) + 1 :]] = stand_in
        for path in self._spec["pins"]:
            with suppress(PermissionError):
                source = kernel.open_exactly(path)
                self._pins.append(_copy_of(source, _READ_ONLY))
                os.close(source)
        return sources, trees

    def _open_private(self, folders: list[str]) -> list[int]:
        """If writes are kept and there is more than one folder, a work folder comes first."""
        if (suffix := self._spec["work_suffix"]) and len(folders) > 1:
            above, name = os.path.split(folders[0] + suffix)
            self._work_folders.append((name, parent := os.open(above, os.O_PATH)))
            os.mkdir(name, 0o700, dir_fd=parent)
            folders = [folders[0] + suffix, *folders]
        return list(map(kernel.open_exactly, folders))

    @staticmethod
    def _attributes(path: str, kind: Kind) -> int:
        return (kind != "write") * _READ_ONLY | (not within(path, "/dev")) * _NO_DEVICES

    def _shields(self) -> set[str]:
        """The folders around layers below /tmp, where a write must fail as it would elsewhere."""
        if "/tmp" not in self._private:
            return set()
        places = (*self._layers, *self._spec["links"], self._spec["alias"])
        around = {path.rpartition("/")[0] for path in places}
        shields: set[str] = set()
        for path in sorted(path for path in around if path.startswith("/tmp/")):
            if not any(within(path, top) for top in (*shields, *self._layers) if top != "/tmp"):
                shields.add(path)
        return shields

    def _system_folders(self, trees: dict[str, int]) -> None:
        _mount("proc", kernel.handle(_point("/proc")), "", _READ_ONLY | _NO_SUID | _NO_EXEC)
        self._blank_folder("/dev")
        for device in trees.keys() & DEVICES:
            _attach(trees.pop(device), _point(device, folder=False))
        for name, target in _DEV_LINKS.items():
            os.symlink(target, f"{_ROOT}/dev/{name}")
        _mount("devpts", kernel.handle(_point("/dev/pts")), "ptmxmode=666", _NO_SUID)
        # The monitor goes on making blanks through a writable mount that the command never sees.
        os.mkdir(f"{_STAGE}/blanks")
        self._blanks = os.open(f"{_STAGE}/blanks", os.O_PATH)
        _attach(_copy_of(self._blanks, _READ_ONLY), _point(_BLANKS))
        if self._pins:
            self._pin()

    def _pin(self) -> None:
        """A folder can't be moved while anything is mounted on it, even by way of another path.

        So they are stacked out of sight. In place, each would be a file system of its own, and a
        file could not be renamed into or out of it.
        """
        point = _point(_PINS)
        for tree in self._pins:
            _attach(os.dup(tree), point)
            point = tree
        _attach(_copy_of(self._blanks, _READ_ONLY), point)

    def _memory(self, path: str, mode: str) -> None:
        _mount("tmpfs", kernel.handle(_point(path)), f"{mode},{MEMORY_LIMIT}")

    def _blank_folder(self, path: str, mode: str = "755") -> None:
        self._memory(path, f"mode={mode}")
        self._to_seal.append(_point(path))

    def _hide(self, root: str, path: str, place: str) -> None:
        try:
            point = kernel.open_exactly(root + place)
        except (FileNotFoundError, PermissionError):
            return None
        facts, is_mask = os.fstat(point), self._layers.get(path) != "hide"
        if stat.S_ISDIR(facts.st_mode) or self.masked(facts):
            os.close(point)
            return self._blank_folder(path, "0" if is_mask else "755") if root else None
        file = os.open("new", os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600, dir_fd=self._blanks)
        made = os.fstat(file)
        os.rename("new", str(made.st_ino), src_dir_fd=self._blanks, dst_dir_fd=self._blanks)
        blank = os.open(f"{root}{_BLANKS}/{made.st_ino}", os.O_PATH)
        if path in self._contents:
            os.write(file, self._contents[path])
        elif is_mask:
            self._masks[made.st_dev, made.st_ino] = path
            if reads_as_empty(self._spec, path):
                self._watched[self._watch(blank)] = path
            else:  # tar and rsync would copy a file of size zero without opening it.
                os.ftruncate(file, facts.st_size)
        os.fchmod(file, facts.st_mode & 0o777 | 0o400)
        os.close(file)
        _attach(_copy_of(blank, _READ_ONLY), point)
        return os.close(blank)

    def _watch(self, blank: int) -> int:
        """Lets the result name only the secret files that the command tried to read."""
        with suppress(OSError):
            if not self._watched:
                self._opens = kernel.call("inotify_init1", os.O_NONBLOCK | os.O_CLOEXEC)
            if self._opens is not None:
                once = _IN_OPEN | 1 << 31
                return kernel.call("inotify_add_watch", self._opens, kernel.handle(blank), once)
        self._opens = None
        return -2 - len(self._watched)

    def _overlay(self, path: str, folders: list[int]) -> None:
        if path in self._private and self._spec["work_suffix"]:
            return self._lasting_overlay(path, folders)
        source = folders[0]
        upper, work = Upper(f"{_STAGE}/upper{source}"), f"{_STAGE}/work{source}"
        os.mkdir(work)
        is_workspace = path == self._spec["top"]
        if is_workspace:
            upper.seed(source, self._spec["seeds"])
        for name, stand_in in self._first_writes.get(path, {}).items():
            with suppress(OSError):
                upper.add(name, stand_in)
            os.close(stand_in)
        if not _try_overlay(path, folders, f"upperdir={upper.path},workdir={work}"):
            _attach(_copy_of(folders[-1], _READ_ONLY | _NO_DEVICES), _point(path))
            if is_workspace:
                self.env = self._spec["read_only_env"]
        elif is_workspace:
            self._upper = upper
        return None

    def _lasting_overlay(self, path: str, folders: list[int]) -> None:
        if len(folders) > 1:
            work, upper = map(kernel.handle, folders[:2])
            # Without `volatile`, each unmount would flush the whole file system to the disk.
            if _try_overlay(path, folders[2:], f"upperdir={upper},workdir={work},volatile"):
                return
        if path in self._hard_linked:
            _attach(_copy_of(folders[-1], _READ_ONLY | _NO_DEVICES), _point(path))
        else:
            _attach(_copy_of(folders[:2][-1], _NO_DEVICES), _point(path))
