"""The fork server. Starting Python for each command would cost more than all the rest.

koda runs this file by path, with a socket as its stdin and its scratch folders as arguments.
Each request is one byte, with a monitor's control socket attached.
"""

import os
import signal
import socket
import sys
from contextlib import suppress
from typing import get_args

if __name__ == "__main__":
    sys.path.append(__file__.rsplit("/", 5)[0])

from tui.runtime.sandbox.helper import kernel, seccomp, wire
from tui.runtime.sandbox.helper.folders import remove_tree
from tui.runtime.sandbox.helper.monitor import LINUX, Monitor

_USER_MOUNT_NET_PID_IPC = 0x10000000 | 0x20000 | 0x40000000 | 0x20000000 | 0x8000000


def _write(path: str, text: str) -> None:
    with open(path, "wb", buffering=0) as file:
        file.write(text.encode())


def _map_ids(pid: int) -> None:
    """Root maps every id, so that it can work on other users' files; a user maps their own."""
    _write(f"/proc/{pid}/setgroups", "deny")
    for name, own in (("uid_map", os.geteuid()), ("gid_map", os.getegid())):
        try:
            with open(f"/proc/self/{name}", "rb") as lines:
                ranges = [list(map(int, line.split())) for line in lines]
            _write(f"/proc/{pid}/{name}", "".join(f"{a} {a} {n}\n" for a, _, n in ranges))
        except PermissionError:
            _write(f"/proc/{pid}/{name}", f"{own} {own} 1")


def _fork_into_namespaces() -> int:
    parent, child = socket.socketpair()
    with parent, child:
        pid = kernel.call("clone", _USER_MOUNT_NET_PID_IPC | signal.SIGCHLD, 0, 0, 0, 0)
        if pid:
            _map_ids(pid)
            parent.send(b"y")
        else:
            parent.close()
            if not child.recv(1):
                os._exit(1)
    return pid


def _launch(requests: socket.socket, where: bytes, descriptor: int) -> None:
    with socket.socket(fileno=descriptor) as control:
        control.setblocking(True)
        try:
            pid = _fork_into_namespaces() if where == wire.IN_NAMESPACES else os.fork()
        except OSError as error:
            with suppress(OSError):
                wire.send(control, ("failed", f"{error.filename}: {error.strerror}"))
            return
        if pid == 0:
            try:
                requests.close()
                Monitor(control).run()
            finally:
                os._exit(0)


def _wait_for_children() -> None:
    with suppress(ChildProcessError):
        os.wait()  # with SIGCHLD ignored, it returns once all have gone


def main() -> None:
    requests = socket.socket(fileno=os.dup(0))
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # the kernel reaps the monitors
    for supervised in get_args(wire.Supervised) if LINUX else ():
        seccomp.program(kernel.MACHINE, supervised)  # once, not in every fork
    while True:
        where, descriptors, _, _ = socket.recv_fds(requests, 1, wire.MAX_DESCRIPTORS)
        if not where:
            break
        _launch(requests, where, descriptors[0])
    scratch = sys.argv[1]
    _wait_for_children()
    if any(name.startswith(wire.BASELINE_FILE) for name in os.listdir(scratch)):  # koda was killed
        take_back = [sys.executable, "-P", "-m", "tui.runtime.sandbox.protected.revert", scratch]
        os.posix_spawn(sys.executable, take_back, os.environ)
        _wait_for_children()
    for folder in sys.argv[1:]:
        remove_tree(folder)


if __name__ == "__main__":
    main()
