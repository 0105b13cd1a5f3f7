"""koda's end of the fork server, of a monitor's socket and of a command's pipes."""

import marshal
import os
import socket
import subprocess
import sys
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import anyio
from anyio.abc import ByteReceiveStream, ByteSendStream

from tui.runtime.sandbox.helper import wire
from tui.runtime.util.errors import KodaError

SERVER = Path(__file__).with_name("helper") / "server.py"
START_PATIENCE_S = 60
COULD_NOT_START = "The command could not be started: "
_SERVER_VARIABLES = {"LD_LIBRARY_PATH", "HOME", "XDG_STATE_HOME", "XDG_CACHE_HOME"}


class ForkServer:
    """It ends when koda's side of its socket closes, and removes both folders as it goes."""

    def __init__(self, scratch: Path, tmp: Path) -> None:
        """Blocking."""
        self._requests, theirs = socket.socketpair()
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-I", "-S", "-X", "utf8", SERVER, scratch, tmp],
                stdin=theirs.fileno(),
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                cwd="/",
                env={name: os.environ[name] for name in os.environ.keys() & _SERVER_VARIABLES},
                start_new_session=True,
            )

    @property
    def is_running(self) -> bool:
        return self._process.poll() is None

    def fork(self, spec: wire.Spec) -> "Channel":
        """Starts a monitor, which builds this sandbox. It blocks only for a very large one."""
        where = wire.IN_NAMESPACES if spec["tier"] == "namespaces" else wire.ON_HOST
        ours, theirs = socket.socketpair()
        with theirs:
            socket.send_fds(self._requests, [where], [theirs.fileno()])
            # macOS may flush a socket that only a message holds, so a copy is kept for a while.
            in_flight = theirs.dup() if sys.platform == "darwin" else None
        ours.settimeout(START_PATIENCE_S)
        with suppress(OSError):  # If the monitor has gone, `Channel.start` says why.
            wire.send(ours, spec)
        return Channel(ours, in_flight)

    def close(self) -> None:
        """Blocking."""
        self._requests.close()
        with suppress(subprocess.TimeoutExpired):  # a launch is still open; it goes on by itself
            self._process.wait(timeout=2)


class Channel:
    def __init__(self, connection: socket.socket, in_flight: socket.socket | None = None) -> None:
        connection.setblocking(False)
        self._socket, self._in_flight = connection, in_flight
        self._sending = anyio.Lock(fast_acquire=True)

    async def start(
        self, argv: list[str], env: dict[str, str], streams: Sequence[int]
    ) -> list[socket.socket]:
        """Returns the proxy's listener, if the monitor made one."""
        # Not to be cancelled: once the command may be running, its end has to be seen to.
        with anyio.move_on_after(START_PATIENCE_S, shield=True), suppress(EOFError):
            event, sockets = await self.receive()
            self._release()
            if event[0] == "failed":
                raise KodaError(COULD_NOT_START + event[1])
            await self.send(("run", argv, env), streams)
            return sockets
        raise KodaError(f"{COULD_NOT_START}the launcher gave no answer")

    async def send(self, message: object, descriptors: Sequence[int] = ()) -> None:
        """If the monitor has gone, `receive` is where that shows."""
        data = wire.pack(message)
        async with self._sending:
            with suppress(OSError, anyio.ClosedResourceError):
                while data:
                    try:
                        sent = (
                            socket.send_fds(self._socket, [data], descriptors)
                            if descriptors
                            else self._socket.send(data)
                        )
                        data, descriptors = data[sent:], ()
                    except BlockingIOError:
                        await anyio.wait_writable(self._socket)

    async def receive(self) -> tuple[Any, list[socket.socket]]:
        """Raises EOFError once the monitor has gone."""
        header, sockets = await self.read(wire.HEADER_BYTES)
        body, _ = await self.read(int.from_bytes(header))
        return marshal.loads(body), sockets

    async def read(self, size: int) -> tuple[bytes, list[socket.socket]]:
        data, sockets = b"", []
        while len(data) < size:
            try:
                part, descriptors, _, _ = socket.recv_fds(self._socket, size - len(data), 1)
            except BlockingIOError:
                await anyio.wait_readable(self._socket)
                continue
            except ConnectionError:
                raise EOFError from None
            if not part:
                raise EOFError
            data += part
            for descriptor in descriptors:
                os.set_inheritable(descriptor, False)
                sockets.append(socket.socket(fileno=descriptor))
        return data, sockets

    def hang_up(self) -> None:
        with suppress(OSError):
            self._socket.shutdown(socket.SHUT_WR)

    def close(self) -> None:
        self._release()
        self._socket.close()

    def _release(self) -> None:
        if self._in_flight:
            self._in_flight.close()


class _Pipe:
    def __init__(self, descriptor: int) -> None:
        os.set_blocking(descriptor, False)
        self._descriptor: int | None = descriptor

    def _open(self) -> int:
        if self._descriptor is None:
            raise anyio.ClosedResourceError
        return self._descriptor

    def close(self) -> None:
        descriptor, self._descriptor = self._descriptor, None
        if descriptor is not None:
            anyio.notify_closing(descriptor)
            os.close(descriptor)

    async def aclose(self) -> None:
        self.close()


class Output(_Pipe, ByteReceiveStream):
    async def receive(self, max_bytes: int = 65536) -> bytes:
        while True:
            await anyio.wait_readable(self._open())
            with suppress(BlockingIOError):
                if data := os.read(self._open(), max_bytes):
                    return data
                raise anyio.EndOfStream


class Input(_Pipe, ByteSendStream):
    async def send(self, item: bytes) -> None:
        left = memoryview(item)
        while left:
            await anyio.wait_writable(self._open())
            try:
                with suppress(BlockingIOError):
                    left = left[os.write(self._open(), left) :]
            except BrokenPipeError:
                raise anyio.BrokenResourceError from None


class Pipes:
    def __init__(self, separate: bool) -> None:
        reading, writing = os.pipe() if separate else (os.open(os.devnull, os.O_RDONLY), None)
        self.stdin = None if writing is None else Input(writing)
        out, theirs_out = os.pipe()
        err, theirs_err = os.pipe() if separate else (None, os.dup(theirs_out))
        self.stdout, self.stderr = Output(out), None if err is None else Output(err)
        self.theirs = [reading, theirs_out, theirs_err]

    def release_theirs(self) -> None:
        while self.theirs:
            os.close(self.theirs.pop())

    def close(self) -> None:
        self.release_theirs()
        for pipe in filter(None, (self.stdin, self.stdout, self.stderr)):
            pipe.close()
