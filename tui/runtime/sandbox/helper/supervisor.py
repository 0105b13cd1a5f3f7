"""Answers the system calls that the filter holds back.

Inside namespaces it watches, and builds bridges: the kernel does the refusing. On the host it
decides, and there it makes each call itself on its own copy of the arguments, because a command
could change them between a check and the kernel's reading of them.
"""

import _thread
import ctypes
import errno
import os
import socket
import struct
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress

from tui.runtime.sandbox.helper import kernel
from tui.runtime.sandbox.helper.wire import Spec, kind_at

_RECEIVE, _ANSWER, _STILL_WAITING, _PUT_DESCRIPTOR = 0xC0502100, 0xC0182101, 0x40082102, 0x40182103
_NAMES = {number: name for name, number in kernel.NUMBER.items()}
_FAMILIES = {
    b"TCP\0": socket.AF_INET,
    b"TCPv6\0": socket.AF_INET6,
    b"UNIX-STREAM\0": socket.AF_UNIX,
}
_LOOPBACK = {"127.0.0.1": "127.0.0.1", "0.0.0.0": "127.0.0.1", "::1": "::1", "::": "::1"}
_LONGEST_PATH, _LONGEST_ADDRESS = 4096, 128
Tell = Callable[..., None]


def _signed(value: int) -> int:
    return ctypes.c_int(value).value


def _refusal(code: int = errno.EACCES) -> OSError:
    return OSError(code, os.strerror(code))


class _Call(ExitStack):
    """One held system call, and access to the process that made it."""

    def __init__(self, listener: int, notice: bytes) -> None:
        super().__init__()
        self.listener = listener
        self.id, self.thread, _, number, _, _, *arguments = struct.unpack("QIIiIQ6Q", notice)
        self.arguments: list[int] = arguments
        self.name = _NAMES[number]
        self.proc = f"/proc/{self.thread}"
        self.is_stand_in = False
        self.proceeds = False  # whether the kernel is to make the call after all

    def own(self, descriptor: int) -> int:
        """Close it later; and make sure that it came from the caller, not an heir to its pid."""
        self.callback(os.close, descriptor)
        kernel.call("ioctl", self.listener, _STILL_WAITING, struct.pack("Q", self.id))
        return descriptor

    def read(self, address: int, size: int) -> bytes:
        return os.pread(self.own(os.open(f"{self.proc}/mem", os.O_RDONLY)), size, address)

    def text(self, address: int) -> bytes:
        return self.read(address, _LONGEST_PATH).partition(b"\0")[0]

    def address(self) -> bytes:
        return self.read(self.arguments[1], min(self.arguments[2], _LONGEST_ADDRESS))

    def locate(self, path: bytes, folder: int = kernel.AT_FDCWD) -> str:
        name = os.fsdecode(path)
        if name.startswith("/proc/self/"):
            return self.proc + name.removeprefix("/proc/self")
        start = f"{self.proc}/cwd" if folder == kernel.AT_FDCWD else f"{self.proc}/fd/{folder}"
        return os.path.join(start, name) if name else start

    def open(self, path: str, follow: bool = True) -> str:
        return kernel.handle(self.own(os.open(path, os.O_PATH | (0 if follow else os.O_NOFOLLOW))))

    def family(self) -> socket.AddressFamily | None:
        """Of the stream socket in the first argument."""
        path = f"{self.proc}/fd/{self.arguments[0]}"
        return _FAMILIES.get(os.getxattr(path, "system.sockprotoname"))

    def field(self, file: str, name: str) -> str:
        with open(f"{self.proc}/{file}", "rb") as lines:
            return lines.read().partition(f"\n{name}:".encode())[2].split()[0].decode()

    @contextmanager
    def socket(self) -> Iterator[int]:
        """The caller's socket. Docker forbids taking it, so there a new one takes its place."""
        process = self.own(kernel.call("pidfd_open", int(self.field("status", "Tgid")), 0))
        try:
            theirs = kernel.call("pidfd_getfd", process, self.arguments[0], 0)
        except OSError as error:
            if error.errno not in (errno.EPERM, errno.ENOSYS) or not (family := self.family()):
                raise
        else:
            yield self.own(theirs)
            return
        self.is_stand_in = True
        flags = int(self.field(f"fdinfo/{self.arguments[0]}", "flags"), 8)
        with socket.socket(family) as new:
            new.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            yield new.fileno()
            if self.name != "listen":
                new.setblocking(not flags & os.O_NONBLOCK)
                place = (new.fileno(), self.arguments[0], flags & os.O_CLOEXEC)
                request = struct.pack("QIIII", self.id, 1, *place)
                kernel.call("ioctl", self.listener, _PUT_DESCRIPTOR, request)


def _borrowed(descriptor: int) -> closing[socket.socket]:
    return closing(socket.socket(fileno=os.dup(descriptor)))


def _endpoint(address: bytes) -> tuple[str, int]:
    family, port = struct.unpack_from("H", address)[0], int.from_bytes(address[2:4])
    if family not in (socket.AF_INET, socket.AF_INET6):
        raise _refusal(errno.EAFNOSUPPORT)
    packed = address[4:8] if family == socket.AF_INET else address[8:24]
    return socket.inet_ntop(family, packed).removeprefix("::ffff:"), port


class Supervisor:
    def __init__(self, listener: int, spec: Spec, tell: Tell) -> None:
        self._listener = listener
        self._spec = spec
        self._on_host = spec["tier"] == "landlock"
        self._tell = tell
        self._served: set[tuple[str, int]] = set()  # inside the namespace: by bridges
        self._own_ports: set[int] = set()

    def take(self) -> None:
        notice = ctypes.create_string_buffer(80)
        with suppress(OSError):  # the caller was killed meanwhile
            kernel.call("ioctl", self._listener, _RECEIVE, notice)
            call = _Call(self._listener, notice.raw)
            if call.name in ("connect", "listen", "bind"):  # these may wait, on koda or on a peer
                _thread.start_new_thread(self._answer, (call,))
            else:
                self._answer(call)

    def _answer(self, call: _Call) -> None:
        handlers = {"connect": self._connect, "listen": self._listen, "bind": self._bind}
        failure, call.proceeds = 0, not self._on_host
        try:
            with call:
                handlers.get(call.name, self._change_metadata)(call)
        except Exception as error:  # the caller waits for an answer, whatever it passed
            failure = getattr(error, "errno", None) or errno.EINVAL
        outcome = (0, 1) if call.proceeds else (-failure, 0)
        with suppress(OSError):
            kernel.call("ioctl", self._listener, _ANSWER, struct.pack("QqiI", call.id, 0, *outcome))

    def _ask(self, *event: object) -> bool:
        ours, theirs = socket.socketpair()
        with ours:
            with theirs:
                self._tell(event, [theirs.fileno()])
            return ours.recv(1) == b"y"

    def _connect(self, call: _Call) -> None:
        address = call.address()
        if struct.unpack_from("H", address)[0] == socket.AF_UNIX:
            address = self._unix_address(call, address[2:].partition(b"\0")[0])
        elif call.family():
            self._admit(*_endpoint(address))
        else:
            raise _refusal()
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
            raise _refusal(errno.ECONNREFUSED if host in _LOOPBACK else errno.ENETUNREACH)
        if not self._on_host:
            family = socket.AF_INET6 if ":" in host else socket.AF_INET
            with socket.create_server((host, port), family=family) as bridge:
                self._served.add((host, port))
                self._tell(("bridge", port), [bridge.fileno()])

    def _unix_address(self, call: _Call, path: bytes) -> bytes:
        if not path:  # an abstract name: it has no place that a grant could name
            raise _refusal(errno.ECONNREFUSED)
        try:
            target = call.open(call.locate(path))
        except FileNotFoundError:
            self._tell(("socket", os.fsdecode(path), False))
            raise
        real = os.readlink(target)
        if kind_at(self._spec["layers"], real) not in ("socket", "write", "memory", "overlay"):
            self._tell(("socket", real, False))
            call.proceeds = False  # a mount can't shut a socket, and Landlock can only from ABI 9
            raise _refusal()
        if self._spec["layers"].get(real) == "socket":
            self._tell(("socket", real, True))
        return struct.pack("H", socket.AF_UNIX) + target.encode()

    def _bind(self, call: _Call) -> None:
        """Binding lets nothing in or out. But a stand-in will be out of reach by `listen`."""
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
                    raise _refusal()
                address = address[:2] + os.fsencode(f"{folder}/{name}")
            kernel.call("bind", theirs, address, len(address))
            self._open_port(theirs, socket.SOMAXCONN)

    def _listen(self, call: _Call) -> None:
        with call.socket() as theirs:
            if not call.is_stand_in:
                self._open_port(theirs, _signed(call.arguments[1]))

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

    def _change_metadata(self, call: _Call) -> None:
        """Landlock has no say over modes, owners and times."""
        name, (first, second, *rest) = call.name, call.arguments
        if name in ("fchmod", "fchown"):
            folder, path, values = _signed(first), b"", [second, *rest]
        elif name in ("chmod", "chown", "lchown"):
            folder, path, values = kernel.AT_FDCWD, call.text(first), [second, *rest]
        else:
            folder, path, values = _signed(first), call.text(second) if second else b"", rest
        flags = {"fchmodat2": rest[1], "utimensat": rest[1], "fchownat": rest[2]}.get(name, 0)
        follow = not path or not (name == "lchown" or flags & kernel.AT_SYMLINK_NOFOLLOW)
        target = call.open(call.locate(path, folder), follow)
        if kind_at(self._spec["layers"], os.readlink(target)) != "write":
            raise _refusal(errno.EPERM)
        if "chmod" in name:
            os.chmod(target, values[0] & 0o7777)
        elif "chown" in name:
            os.chown(target, _signed(values[0]), _signed(values[1]))
        else:
            times = call.read(values[0], 32).ljust(32, b"\0") if values[0] else None
            kernel.call("utimensat", kernel.AT_FDCWD, target, times, 0)
