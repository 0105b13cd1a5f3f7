"""One launch's monitor: it starts the command, serves it, and outlives everything it started.

In the namespace tier the monitor is process 1. Elsewhere on Linux it adopts the command's orphans.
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
from _queue import SimpleQueue
from collections.abc import Sequence
from contextlib import suppress
from typing import NoReturn

from tui.runtime.sandbox.helper import kernel, landlock, seccomp, wire
from tui.runtime.sandbox.helper.folders import remove_tree
from tui.runtime.sandbox.helper.mounts import Tree
from tui.runtime.sandbox.helper.supervisor import Supervisor

LINUX = sys.platform == "linux" and bool(kernel.NUMBER)
_SET_INTERFACE_FLAGS, _UP = 0x8914, 1


def _children() -> list[int]:
    found = []
    for pid in filter(str.isdigit, os.listdir("/proc")):
        with suppress(OSError, IndexError), open(f"/proc/{pid}/stat", "rb") as facts:
            if int(facts.read().rpartition(b")")[2].split()[1]) == os.getpid():
                found.append(int(pid))
    return found


class Monitor:
    def __init__(self, control: socket.socket) -> None:
        self._control = control
        self._to_command, self._from_monitor = socket.socketpair()
        self._speaking = _thread.allocate_lock()
        self._spec: wire.Spec = wire.receive(control)[0]
        self._tree = Tree(self._spec) if self._spec["tier"] == "namespaces" else None
        self._open_files = resource.getrlimit(resource.RLIMIT_NOFILE)
        self._command = 0
        self._status: int | None = None

    def run(self) -> None:
        if LINUX:  # a descriptor is held for each layer
            resource.setrlimit(resource.RLIMIT_NOFILE, (self._open_files[1],) * 2)
        child_ended, wake = socket.socketpair()
        wake.setblocking(False)
        signal.set_wakeup_fd(wake.fileno(), warn_on_full_buffer=False)
        signal.signal(signal.SIGCHLD, lambda *_: None)
        supervisor = Supervisor(self._spec, self._tell, self._tree) if LINUX else None
        try:
            self._start(supervisor)
        except OSError as error:
            self._remove_scratch()
            where = f"{error.filename}: " if error.filename else ""
            return self._tell(("failed", f"{where}{error.strerror or error}"))
        try:
            self._serve(child_ended)
        finally:
            self._end_all()
            self._remove_scratch()
        if tree := self._tree:
            self._tell(("ended", self._status, tree.discarded(), tree.opened_masks()))
            return tree.remove_work_folders()
        discarded = sorted(supervisor.files.discarded) if supervisor and supervisor.files else []
        blanked = list(supervisor.masks.blanked) if supervisor else []
        return self._tell(("ended", self._status, discarded, blanked))

    def _remove_scratch(self) -> None:
        for folder in self._spec["scratch"]:
            remove_tree(folder)

    def _tell(self, event: object, descriptors: Sequence[int] = ()) -> None:
        with self._speaking, suppress(OSError):
            wire.send(self._control, event, descriptors)

    def _start(self, supervisor: Supervisor | None) -> None:
        for folder in self._spec["scratch"]:
            os.mkdir(folder, 0o700)
        proxies = []
        if self._tree:
            with socket.socket() as any_socket:
                fcntl.ioctl(any_socket, _SET_INTERFACE_FLAGS, struct.pack("16sH22x", b"lo", _UP))
            proxies.append(socket.create_server(("127.0.0.1", self._spec["proxy_port"])).detach())
            self._tree.build()
        elif LINUX:
            kernel.prctl(kernel.SET_CHILD_SUBREAPER, 1)
        os.chdir(self._spec["cwd"])
        problems = SimpleQueue[Exception | None]()

        def fork_and_supervise() -> None:
            try:
                listeners = self._fork()
            except Exception as error:
                return problems.put(error)
            self._tell(("ready",), proxies)
            if self._tree and not listeners:
                self._tell(("unwatched",))
            problems.put(None)
            if supervisor and listeners:
                supervisor.serve(listeners[0])
            return SimpleQueue[None]().get()  # the command is killed when this thread ends

        # In a thread, since Landlock binds just one, and the monitor must stay free to clear up.
        _thread.start_new_thread(fork_and_supervise, ())
        if problem := problems.get():
            raise problem

    def _fork(self) -> list[int]:
        """Returns the descriptor on which the supervisor is asked, if there is one."""
        rules, layers = None, self._spec["layers"]
        if tree := self._tree:
            rules = landlock.behind_mounts({tree.shown_at(path): layers[path] for path in layers})
        elif self._spec["tier"] == "landlock":
            rules = landlock.around_host(self._spec)
            # The supervisor acts for the command, so it gets no more rights. The command's second
            # round of the same rules then keeps it from the supervisor.
            kernel.drop_privileges()
            rules.enforce()
        self._command = os.fork()
        if self._command == 0:
            self._become_command(self._from_monitor, rules)
        self._from_monitor.close()
        problem, listeners = wire.receive(self._to_command)
        if problem:
            raise OSError(problem)
        return listeners

    def _become_command(self, monitor: socket.socket, rules: landlock.Ruleset | None) -> NoReturn:
        """Confines itself, and then waits to be told what to run."""
        argv = [""]
        try:
            try:
                listener = self._confine(rules)
            except OSError as error:
                wire.send(monitor, str(error))
                raise
            wire.send(monitor, "", [] if listener is None else [listener])
            (argv, env), streams = wire.receive(monitor)
            for number, stream in enumerate(streams):
                os.dup2(stream, number)
                os.close(stream)
            resource.setrlimit(resource.RLIMIT_NOFILE, self._open_files)
            os.execvpe(argv[0], argv, env | (self._tree.env if self._tree else {}))
        except (OSError, ValueError) as error:
            os.write(2, os.fsencode(f"{argv[0]}: {getattr(error, 'strerror', error)}\n"))
        finally:
            os._exit(127)

    def _confine(self, rules: landlock.Ruleset | None) -> int | None:
        os.setsid()  # This leaves it no terminal to open.
        self._control.close()
        self._to_command.close()
        for ignored_by_python in (signal.SIGPIPE, signal.SIGXFSZ):
            signal.signal(ignored_by_python, signal.SIG_DFL)
        if LINUX:
            kernel.prctl(kernel.SET_PDEATHSIG, signal.SIGKILL)
        if self._spec["tier"] not in ("namespaces", "landlock"):
            return None
        kernel.drop_privileges()
        if rules:
            rules.enforce()
        listener = seccomp.install(self._spec["supervised"])
        if self._tree and listener is None and self._spec["supervised"] == "opens":
            self._tree.lock_masks()  # Nothing supervises the opens, so the kernel must refuse them.
            kernel.drop_privileges(kept_by_root=0)
        return listener

    def _serve(self, child_ended: socket.socket) -> None:
        events = select.poll()
        events.register(self._control, select.POLLIN)
        events.register(child_ended, select.POLLIN)
        while self._status is None:
            for source, _ in events.poll():
                if source == child_ended.fileno():
                    child_ended.recv(4096)
                    self._reap(os.WNOHANG)
                    continue
                try:
                    self._obey(*wire.receive(self._control))
                except (EOFError, ConnectionError):
                    return

    def _obey(self, order: tuple[object, ...], descriptors: list[int]) -> None:
        match order:
            case ("run", *command):
                wire.send(self._to_command, command, descriptors)
                for stream in descriptors:
                    os.close(stream)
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
            # Each round's orphans become the monitor's children, and are the next round.
            for pid in [-1] if self._tree else _children() if LINUX else []:
                with suppress(OSError):
                    os.kill(pid, signal.SIGKILL)
            self._reap(0)
