"""A system call that the filter holds back, and access to the process that made it."""

import _thread
import ctypes
import errno
import os
import signal
import socket
import struct
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress

from tui.runtime.sandbox.helper import kernel

_RECEIVE, _ANSWER, _STILL_WAITING, _PUT_DESCRIPTOR = 0xC0502100, 0xC0182101, 0x40082102, 0x40182103
_IN_PLACE_OF, _AT_REMOVEDIR = 1, 0x200
_MONITORS = os.O_NOCTTY | os.O_CLOEXEC
_RESTART_OR_EINTR = 512  # ERESTARTSYS: the kernel runs the handler, then does as SA_RESTART says
_SIGNAL_CHECK_S = 0.05
_NAMES = {number: name for name, number in kernel.NUMBER.items()}
_FAMILIES = {
    b"TCP\0": socket.AF_INET,
    b"TCPv6\0": socket.AF_INET6,
    b"UNIX-STREAM\0": socket.AF_UNIX,
}
_MAX_PATH, _MAX_ADDRESS = 4096, 128
# The names that mean something else to each process.
_OWN_NAMES = {"/proc/self": "", "/proc/thread-self": "", "/dev/fd": "/fd"} | {
    f"/dev/{name}": f"/fd/{number}" for number, name in enumerate(("stdin", "stdout", "stderr"))
}


def signed(value: int) -> int:
    return ctypes.c_int(value).value


def refusal(code: int = errno.EACCES) -> OSError:
    return OSError(code, os.strerror(code))


class HeldCall(ExitStack):
    def __init__(self, listener: int) -> None:
        """Takes the next one. Raises OSError if its caller was killed meanwhile."""
        super().__init__()
        notice = ctypes.create_string_buffer(80)
        kernel.call("ioctl", listener, _RECEIVE, notice)
        self.listener = listener
        self.id, self.thread, _, number, _, _, *arguments = struct.unpack("QIIiIQ6Q", notice.raw)
        self.arguments: list[int] = arguments
        self.name = _NAMES[number]
        self.proc = f"/proc/{self.thread}"
        self.is_stand_in = False
        self.proceeds = False  # whether the kernel is to make the call after all
        self.result = 0
        self._rest: Callable[[], None] | None = None

    def answer(self, work: Callable[[], None]) -> None:
        """The call succeeds, or fails as `work` does."""
        failure = 0
        try:
            work()
        except Exception as error:  # the caller waits for an answer, whatever it passed
            failure = getattr(error, "errno", None) or errno.EINVAL
        if self._rest:
            rest, self._rest = self._rest, None
            _thread.start_new_thread(self.answer, (rest,))
            return
        self.close()
        outcome = (0, 0, 1) if self.proceeds else (self.result, -failure, 0)
        with suppress(OSError):
            kernel.call("ioctl", self.listener, _ANSWER, struct.pack("QqiI", self.id, *outcome))

    def later(self, work: Callable[[], None]) -> None:
        """Leave the answer to work that may wait, in a thread of its own."""
        self._rest = work

    def give(self, path: str, flags: int, mode: int = 0) -> None:
        """Open a file, and make it the call's result."""
        # Not os.open, which would try again after a signal.
        descriptor = kernel.call("openat", kernel.AT_FDCWD, path, flags | _MONITORS, mode & 0o7777)
        try:
            # In two steps, since a program can't be run while the monitor has it open to write.
            self.result = self._put(descriptor, 0, 0, flags)
        finally:
            os.close(descriptor)
        self.proceeds = False

    def give_fifo(self, path: str, flags: int) -> None:
        """Wait for its other end, for as long as the caller would have."""
        opener, waiting, waking = _thread.get_ident(), True, _thread.allocate_lock()

        def watch() -> None:
            while waiting:
                time.sleep(_SIGNAL_CHECK_S)
                with waking:
                    if waiting and self._is_signalled():
                        signal.pthread_kill(opener, signal.SIGCHLD)  # the monitor's handler is idle

        _thread.start_new_thread(watch, ())
        try:
            while True:
                with suppress(InterruptedError):
                    return self.give(path, flags)
                if self._is_signalled():
                    raise refusal(_RESTART_OR_EINTR)
        finally:
            with waking:
                waiting = False

    def _is_signalled(self) -> bool:
        """Also true if the caller is gone. A held call that a signal woke sleeps in state D."""
        try:
            self._check_waiting()
            own, shared, blocked = (
                int(self.field("status", name), 16) for name in ("SigPnd", "ShdPnd", "SigBlk")
            )
            return bool((own | shared) & ~blocked) and self.field("status", "State") == "D"
        except OSError:
            return True

    def _check_waiting(self) -> None:
        kernel.call("ioctl", self.listener, _STILL_WAITING, struct.pack("Q", self.id))

    def _put(self, descriptor: int, how: int, number: int, flags: int) -> int:
        request = struct.pack("QIIII", self.id, how, descriptor, number, flags & os.O_CLOEXEC)
        return kernel.call("ioctl", self.listener, _PUT_DESCRIPTOR, request)

    def own(self, descriptor: int) -> int:
        """Closes it later, and checks that the caller's pid has not been reused meanwhile."""
        self.callback(os.close, descriptor)
        self._check_waiting()
        return descriptor

    def read(self, address: int, size: int) -> bytes:
        return os.pread(self.own(os.open(f"{self.proc}/mem", os.O_RDONLY)), size, address)

    def write(self, address: int, data: bytes) -> None:
        held = ctypes.create_string_buffer(data)
        ours, theirs = (
            struct.pack("PN", at, len(data)) for at in (ctypes.addressof(held), address)
        )
        self._check_waiting()
        kernel.call("process_vm_writev", self.thread, ours, 1, theirs, 1, 0)

    def as_at(self) -> list[int]:
        """The arguments of a file call, in the order of its newest form, such as `openat`."""
        here, (first, second, *rest) = kernel.AT_FDCWD, self.arguments
        match self.name:
            case "rename" | "link":
                return [here, first, here, second, 0]
            case "renameat" | "renameat2" | "linkat":
                flags = 0 if self.name == "renameat" else rest[2]
                return [signed(first), second, signed(rest[0]), rest[1], flags]
            case "creat":
                return [here, first, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, second]
            case "symlink":
                return [here, second, first]
            case "symlinkat":
                return [signed(second), rest[0], first]
            case "stat" | "lstat":
                return [here, first, second, kernel.AT_SYMLINK_NOFOLLOW * (self.name == "lstat")]
            case "unlink" | "rmdir":
                return [here, first, _AT_REMOVEDIR * (self.name == "rmdir")]
            case name if name.endswith(("at", "at2", "statx")):
                return [signed(first), second, *rest]
        return [here, first, second, *rest]

    def text(self, address: int) -> bytes:
        return self.read(address, _MAX_PATH).partition(b"\0")[0]

    def address(self) -> bytes:
        return self.read(self.arguments[1], min(self.arguments[2], _MAX_ADDRESS))

    def locate(self, path: bytes, folder: int = kernel.AT_FDCWD) -> str:
        name = os.fsdecode(path)
        if name.startswith(("/proc/", "/dev/")):
            top = "/".join(name.split("/")[:3])
            if top in _OWN_NAMES:
                return self.proc + _OWN_NAMES[top] + name.removeprefix(top)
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
            rest = (b"\n" + lines.read()).partition(f"\n{name}:".encode())[2]
        return os.fsdecode(rest.split()[0])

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
                self._put(new.fileno(), _IN_PLACE_OF, self.arguments[0], flags)
