"""Answers the system calls that the filter holds back.

Inside namespaces it watches, and builds bridges: the kernel does the refusing. On the host it
decides, and there it makes each call itself on its own copy of the arguments, because a command
could change them between a check and the kernel's reading of them.
"""

import errno
import os
import select
import socket
import struct
from collections.abc import Callable
from contextlib import closing, suppress
from functools import partial

from tui.runtime.sandbox.helper import kernel, seccomp
from tui.runtime.sandbox.helper.file_calls import FileCalls
from tui.runtime.sandbox.helper.held import HeldCall, refusal, signed
from tui.runtime.sandbox.helper.masks import Masks
from tui.runtime.sandbox.helper.mounts import Tree
from tui.runtime.sandbox.helper.wire import Spec, kind_at, within

_LOOPBACK = {"127.0.0.1": "127.0.0.1", "0.0.0.0": "127.0.0.1", "::1": "::1", "::": "::1"}
_SET_FLAGS, _WAKE_ON_THE_SAME_CPU = 0x40082104, 1
_METADATA = frozenset(seccomp.METADATA.split())
Tell = Callable[..., None]


def _borrowed(descriptor: int) -> closing[socket.socket]:
    return closing(socket.socket(fileno=os.dup(descriptor)))


def _endpoint(address: bytes) -> tuple[str, int]:
    family, port = struct.unpack_from("H", address)[0], int.from_bytes(address[2:4])
    if family not in (socket.AF_INET, socket.AF_INET6):
        raise refusal(errno.EAFNOSUPPORT)
    packed = address[4:8] if family == socket.AF_INET else address[8:24]
    return socket.inet_ntop(family, packed).removeprefix("::ffff:"), port


class Supervisor:
    def __init__(self, spec: Spec, tell: Tell, tree: Tree | None) -> None:
        self.masks = Masks(spec, self._ask)
        self.files = None if tree else FileCalls(spec, self.masks)
        self._spec = spec
        self._tree = tree
        self._on_host = not tree
        self._tell = tell
        self._served: set[tuple[str, int]] = set()  # inside the namespace: by bridges
        self._own_ports: set[int] = set()

    def serve(self, listener: int) -> None:
        """Until the last confined process has ended."""
        with suppress(OSError):  # from Linux 6.6
            kernel.call("ioctl", listener, _SET_FLAGS, _WAKE_ON_THE_SAME_CPU)
        events = select.poll()
        events.register(listener, select.POLLIN)
        while events.poll()[0][1] & select.POLLIN:
            with suppress(OSError):
                call = HeldCall(listener)
                call.proceeds = not self._on_host
                call.answer(partial(self._dispatch, call))

    def _dispatch(self, call: HeldCall) -> None:
        if call.name in ("connect", "listen", "bind"):  # These may wait, on koda or on a peer.
            call.later(partial(getattr(self, f"_{call.name}"), call))
        elif self._tree:
            self.masks.open_in(self._tree, call)
        elif self.files and call.name in _METADATA:
            self._change_metadata(call, self.files)
        elif self.files:
            self.files.dispatch(call)

    def _ask(self, *event: object) -> bool:
        ours, theirs = socket.socketpair()
        with ours:
            with theirs:
                self._tell(event, [theirs.fileno()])
            return ours.recv(1) == b"y"

    def _connect(self, call: HeldCall) -> None:
        address = call.address()
        if struct.unpack_from("H", address)[0] == socket.AF_UNIX:
            address = self._unix_address(call, address[2:].partition(b"\0")[0])
        elif call.family():
            self._admit(*_endpoint(address))
        else:
            raise refusal()
        if self._on_host:
            with call.socket() as theirs:
                kernel.call("connect", theirs, address, len(address))

    def _admit(self, host: str, port: int) -> None:
        host = _LOOPBACK.get(host, host)
        if (host, port) == ("127.0.0.1", self._spec["proxy_port"]):
            return
        if not self._on_host and (port in self._own_ports or (host, port) in self._served):
            return
        if not self._ask("connect", host, port):
            raise refusal(errno.ECONNREFUSED if host in _LOOPBACK else errno.ENETUNREACH)
        if not self._on_host:
            family = socket.AF_INET6 if ":" in host else socket.AF_INET
            with socket.create_server((host, port), family=family) as bridge:
                self._served.add((host, port))
                self._tell(("bridge", port), [bridge.fileno()])

    def _unix_address(self, call: HeldCall, path: bytes) -> bytes:
        if not path:  # an abstract name: it has no place that a grant could name
            raise refusal(errno.ECONNREFUSED)
        try:
            target = call.open(call.locate(path))
        except FileNotFoundError:
            self._tell(("socket", os.fsdecode(path), False))
            raise
        real, alias = os.readlink(target), self._spec["alias"]
        if alias and within(real, alias):
            real = self._spec["top"] + real[len(alias) :]
        if kind_at(self._spec["layers"], real) not in ("socket", "write", "memory", "overlay"):
            self._tell(("socket", real, False))
            call.proceeds = False  # a mount can't shut a socket, and Landlock can only from ABI 9
            raise refusal()
        if self._spec["layers"].get(real) == "socket":
            self._tell(("socket", real, True))
        return struct.pack("H", socket.AF_UNIX) + target.encode()

    def _bind(self, call: HeldCall) -> None:
        """Binding is harmless, but a replacement socket can no longer be reached at `listen`."""
        if not call.family():  # netlink, as when a program lists the network interfaces
            call.proceeds = True
            return
        with call.socket() as theirs:
            if not call.is_stand_in:
                call.proceeds = True
                return
            address = call.address()
            if struct.unpack_from("H", address)[0] == socket.AF_UNIX:
                above, name = os.path.split(call.locate(address[2:].partition(b"\0")[0]))
                folder = call.open(above)
                if kind_at(self._spec["layers"], f"{os.readlink(folder)}/{name}") != "write":
                    raise refusal()
                address = address[:2] + os.fsencode(f"{folder}/{name}")
            kernel.call("bind", theirs, address, len(address))
            self._open_port(theirs, socket.SOMAXCONN)

    def _listen(self, call: HeldCall) -> None:
        with call.socket() as theirs:
            if not call.is_stand_in:
                self._open_port(theirs, signed(call.arguments[1]))

    def _open_port(self, descriptor: int, backlog: int) -> None:
        with _borrowed(descriptor) as server:
            if server.family == socket.AF_UNIX:
                return server.listen(backlog)
            if server.getsockopt(socket.SOL_SOCKET, socket.SO_BINDTODEVICE, 16) != b"lo\0":
                # Even a server on 0.0.0.0 then hears only this machine.
                server.setsockopt(socket.SOL_SOCKET, socket.SO_BINDTODEVICE, b"lo")
            server.listen(backlog)
            port = server.getsockname()[1]
        self._own_ports.add(port)
        self._ask("listen", port, os.fstat(descriptor).st_ino)
        return None

    def _change_metadata(self, call: HeldCall, files: FileCalls) -> None:
        """Landlock has no say over modes, owners and times."""
        name, (first, second, *rest) = call.name, call.arguments
        if name in ("fchmod", "fchown"):
            folder, path, values = signed(first), b"", [second, *rest]
        elif name in ("chmod", "chown", "lchown"):
            folder, path, values = kernel.AT_FDCWD, call.text(first), [second, *rest]
        else:
            folder, path, values = signed(first), call.text(second) if second else b"", rest
        flags = {"fchmodat2": rest[1], "utimensat": rest[1], "fchownat": rest[2]}.get(name, 0)
        follow = not path or not (name == "lchown" or flags & kernel.AT_SYMLINK_NOFOLLOW)
        target = call.open(files.locate(call, path, folder), follow)
        if kind_at(self._spec["layers"], os.readlink(target)) != "write":
            raise refusal(errno.EPERM)
        if "chmod" in name:
            os.chmod(target, values[0] & 0o7777)
        elif "chown" in name:
            os.chown(target, signed(values[0]), signed(values[1]))
        else:
            times = call.read(values[0], 32).ljust(32, b"\0") if values[0] else None
            kernel.call("utimensat", kernel.AT_FDCWD, target, times, 0)
