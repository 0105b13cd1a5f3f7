"""One launch's keeper: it starts the command, serves it, and outlives everything it started.

In the namespace tier the keeper is process 1. Elsewhere on Linux it adopts the command's orphans.
"""

import _thread
import fcntl
import os
import resource
import select
import signal
import socket
import struct
import sys
import warnings  # noqa: F401  execvpe imports it, when the library is already out of reach
from collections.abc import Sequence
from contextlib import suppress
from typing import NoReturn

from tui.runtime.sandbox.helper import kernel, landlock, seccomp, wire
from tui.runtime.sandbox.helper.mounts import Tree
from tui.runtime.sandbox.helper.supervisor import Supervisor

LINUX = sys.platform == "linux" and bool(kernel.NUMBER)
_SET_INTERFACE_FLAGS, _UP = 0x8914, 1


def remove_tree(folder: str) -> None:
    """Also what a command has made unreadable or read-only."""
    import shutil

    for above, names, _ in os.walk(folder):
        for path in (os.path.join(above, name) for name in names):
            with suppress(OSError):
                if not os.path.islink(path):
                    os.chmod(path, 0o700)
    shutil.rmtree(folder, ignore_errors=True)


def _children() -> list[int]:
    found = []
    for pid in filter(str.isdigit, os.listdir("/proc")):
        with suppress(OSError, IndexError), open(f"/proc/{pid}/stat", "rb") as facts:
            if int(facts.read().rpartition(b")")[2].split()[1]) == os.getpid():
                found.append(int(pid))
    return found


class Keeper:
    def __init__(self, control: socket.socket, streams: list[int]) -> None:
        self._control = control
        self._streams = streams
        self._speaking = _thread.allocate_lock()
        self._spec: wire.Spec = wire.receive(control)[0]
        self._tree = Tree(self._spec) if self._spec["tier"] == "namespaces" else None
        self._open_files = resource.getrlimit(resource.RLIMIT_NOFILE)
        self._command = 0
        self._status: int | None = None

    def run(self) -> None:
        # The tree holds a descriptor for each layer and pin while it is built.
        if self._tree:
            resource.setrlimit(resource.RLIMIT_NOFILE, (self._open_files[1],) * 2)
        child_ended, wake = os.pipe()
        os.set_blocking(wake, False)
        signal.set_wakeup_fd(wake, warn_on_full_buffer=False)
        signal.signal(signal.SIGCHLD, lambda *_: None)
        try:
            for folder in self._spec["scratch"]:
                os.mkdir(folder, 0o700)
            listener = self._start()
        except OSError as error:
            self._remove_scratch()
            where = f"{error.filename}: " if error.filename else ""
            return self._tell(("failed", f"{where}{error.strerror or error}"))
        try:
            self._serve(child_ended, listener)
        finally:
            self._end_all()
            self._remove_scratch()
        tree = self._tree
        traces = (tree.discarded(), tree.opened_masks()) if tree else ([], [])
        return self._tell(("ended", self._status, *traces))

    def _remove_scratch(self) -> None:
        for folder in self._spec["scratch"]:
            remove_tree(folder)

    def _tell(self, event: object, descriptors: Sequence[int] = ()) -> None:
        with self._speaking, suppress(OSError):
            wire.send(self._control, event, descriptors)

    def _start(self) -> int | None:
        proxy = None
        if self._tree:
            with socket.socket() as any_socket:
                fcntl.ioctl(any_socket, _SET_INTERFACE_FLAGS, struct.pack("16sH22x", b"lo", _UP))
            proxy = socket.create_server(("127.0.0.1", self._spec["proxy_port"]))
            self._tree.build()
        elif LINUX:
            kernel.prctl(kernel.SET_CHILD_SUBREAPER, 1)
        os.chdir(self._spec["cwd"])
        ours, theirs = socket.socketpair()
        self._command = os.fork()
        if self._command == 0:
            self._become_command(theirs)
        theirs.close()
        for stream in self._streams:
            os.close(stream)
        problem, listeners = wire.receive(ours)
        if problem:
            raise OSError(problem)
        self._tell(("started",), [proxy.fileno()] if proxy else [])
        if self._tree and not listeners:
            self._tell(("unwatched",))
        return listeners[0] if listeners else None

    def _become_command(self, keeper: socket.socket) -> NoReturn:
        argv = self._spec["argv"]
        try:
            try:
                listener = self._confine()
            except OSError as error:
                wire.send(keeper, str(error))
                raise
            wire.send(keeper, "", [] if listener is None else [listener])
            os.execvpe(argv[0], argv, self._spec["env"])
        except (OSError, ValueError) as error:
            os.write(2, os.fsencode(f"{argv[0]}: {getattr(error, 'strerror', error)}\n"))
        finally:
            os._exit(127)

    def _confine(self) -> int | None:
        os.setsid()  # leaves it no terminal to open
        for number, stream in enumerate(self._streams):
            os.dup2(stream, number)
        for stream in (*self._streams, self._control.fileno()):
            os.close(stream)
        resource.setrlimit(resource.RLIMIT_NOFILE, self._open_files)
        for ignored_by_python in (signal.SIGPIPE, signal.SIGXFSZ):
            signal.signal(ignored_by_python, signal.SIG_DFL)
        if LINUX:
            kernel.prctl(kernel.SET_PDEATHSIG, signal.SIGKILL)
        if self._spec["tier"] not in ("namespaces", "landlock"):
            return None
        kernel.drop_privileges()
        (landlock.restrict_mounts if self._tree else landlock.restrict_host)(self._spec["layers"])
        return seccomp.install(on_host=not self._tree)

    def _serve(self, child_ended: int, listener: int | None) -> None:
        events = select.poll()
        events.register(self._control, select.POLLIN)
        events.register(child_ended, select.POLLIN)
        if listener is not None:
            events.register(listener, select.POLLIN)
            supervisor = Supervisor(listener, self._spec, self._tell)
        while self._status is None:
            for source, happened in events.poll():
                if source == child_ended:
                    os.read(child_ended, 4096)
                    self._reap(os.WNOHANG)
                elif source != listener:
                    try:
                        self._obey(*wire.receive(self._control))
                    except (EOFError, ConnectionError):
                        return
                elif happened & select.POLLIN:
                    supervisor.take()
                else:
                    events.unregister(source)

    def _obey(self, order: tuple[str, wire.Layers | int], descriptors: list[int]) -> None:
        match order:
            case ("cover", dict(layers)) if self._tree:
                self._tree.cover(layers)
            case ("dial", int(family)):  # koda connects it, from outside the network namespace
                reply = socket.socket(fileno=descriptors[0])
                with suppress(OSError), reply, socket.socket(family) as inside:
                    socket.send_fds(reply, [b"y"], [inside.fileno()])

    def _reap(self, flags: int) -> bool:
        """Collect the children that have ended. Returns whether any is left."""
        try:
            while (ended := os.waitpid(-1, flags))[0]:
                flags = os.WNOHANG
                if ended[0] == self._command:
                    code = os.waitstatus_to_exitcode(ended[1])
                    self._status = code if code >= 0 else 128 - code
        except ChildProcessError:
            return False
        return True

    def _end_all(self) -> None:
        with suppress(OSError):
            os.killpg(self._command, signal.SIGKILL)
        while self._reap(os.WNOHANG):
            # Each round's orphans become the keeper's children, and are the next round.
            for pid in [-1] if self._tree else _children() if LINUX else []:
                with suppress(OSError):
                    os.kill(pid, signal.SIGKILL)
            self._reap(0)
