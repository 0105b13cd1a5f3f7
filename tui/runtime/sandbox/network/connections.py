"""One launch's connections: the proxy, granted services on the host, and background servers."""

import socket
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from pathlib import Path

import anyio
from anyio.abc import ByteStream, SocketStream, TaskGroup

from tui.runtime.protocol.policy import Policy, is_loopback, is_this_machine, split_host
from tui.runtime.sandbox.channel import Channel
from tui.runtime.sandbox.launch import Denial, Launch, Tier
from tui.runtime.sandbox.network.proxy import Proxy, Resolver, splice
from tui.runtime.sandbox.network.requests import BROKEN
from tui.runtime.util import network_log

MAX_CONNECTIONS = 256  # at once, for each launch; more wait their turn
MAX_DENIALS = 20
MAX_PUBLISHED_PORTS = 64
_LOOPBACKS = {socket.AF_INET: "127.0.0.1", socket.AF_INET6: "::1"}
_LISTENING = "0A"
# The C library tries these by itself, and does as well without.
_ROUTINE_SOCKETS = ("/nscd/", "/run/systemd/", "/dev/log", "/var/lib/sss/")


def listeners(port: int) -> set[int]:
    """The inodes of the host's sockets that listen on this port. Blocking."""
    found = set()
    for table in (Path("/proc/net/tcp"), Path("/proc/net/tcp6")):
        with suppress(OSError), table.open() as lines:
            next(lines)
            for row in map(str.split, lines):
                if row[3] != _LISTENING:  # listeners come first
                    break
                if row[1].endswith(f":{port:04X}"):
                    found.add(int(row[9]))
    return found


class Network:
    def __init__(
        self,
        launch: Launch,
        tier: Tier,
        monitor: Channel,
        tasks: TaskGroup,
        jobs: set["Network"],
        resolver: Resolver,
        workspace: Path | None = None,
    ) -> None:
        """`jobs` holds the networks of the background launches that are running."""
        self.denials: list[Denial] = []
        self._launch = launch
        self._policy = launch.policy or Policy()
        self._isolated = tier == Tier.NAMESPACES
        self._monitor = monitor
        self._tasks = tasks
        self._jobs = jobs if launch.workspace == "writable" else set()  # those that it may reach
        self.leave_jobs = partial(jobs.discard, self)
        if launch.background:
            jobs.add(self)
        self.ports: dict[int, set[int]] = {}  # where it has listened, and with which sockets
        self._proxy = Proxy(launch, resolver, self.deny, workspace)
        self._room = anyio.Semaphore(MAX_CONNECTIONS)

    def deny(self, denial: Denial) -> None:
        if denial not in self.denials and len(self.denials) < MAX_DENIALS:
            self.denials.append(denial)

    def serve_proxy(self, listener: socket.socket) -> None:
        self._tasks.start_soon(self._accept, listener, self._proxy.serve)

    async def handle(self, event: tuple[object, ...], sockets: list[socket.socket]) -> None:
        match event:
            case ("connect", str(host), int(port)):
                with sockets[0] as reply, suppress(OSError):
                    reply.send(b"y" if await self._may_connect(host, port) else b"n")
            case ("listen", int(port), int(inode)):
                with sockets[0]:  # its `listen` returns when this closes
                    is_new = port not in self.ports and len(self.ports) < MAX_PUBLISHED_PORTS
                    if self._launch.background and self._isolated and is_new:
                        self._publish(port)
                    self.ports.setdefault(port, set()).add(inode)
            case ("bridge", int(port)):
                self._tasks.start_soon(self._accept, sockets[0], partial(self._bridge, port))
            case ("unwatched",):
                local = any(is_loopback(split_host(h)[0]) for h in self._policy.network_hosts)
                if self._launch.background or local:
                    reason = "can't be bridged, as another program supervises koda's system calls"
                    self.deny(Denial(None, "localhost", reason))
            case ("socket", str(path), True):
                network_log.record(self._launch.origin, path)
            case ("socket", str(path), False):
                is_routine = any(part in path for part in _ROUTINE_SOCKETS)
                if not is_routine and path.startswith("/") and await self._is_socket(path):
                    self._refuse(path, Denial("paths", path, "is a socket that is not granted"))

    @staticmethod
    async def _is_socket(path: str) -> bool:
        with suppress(OSError):
            return await anyio.Path(path).is_socket()
        return False

    def _refuse(self, target: str, denial: Denial) -> None:
        network_log.record(self._launch.origin, target, allowed=False, note=denial.reason)
        self.deny(denial)

    def _job_on(self, port: int) -> "Network | None":
        return next((job for job in self._jobs if port in job.ports), None)

    async def _may_connect(self, host: str, port: int) -> bool:
        if self._isolated and is_loopback(host) and self._job_on(port):
            return True
        if not is_this_machine(host):
            target = network_log.address(host, port)
            self._refuse(
                target, Denial(None, target, "was dialled directly, not through the proxy")
            )
            return False
        on_host = await anyio.to_thread.run_sync(listeners, port)
        if not on_host:
            return False
        if not self._isolated:
            ours = [net.ports.get(port, set()) for net in (self, *self._jobs)]
            if on_host <= set().union(*ours):
                return True
        target = network_log.address("localhost" if is_loopback(host) else host, port)
        if not self._policy.allows_host(host, port):
            self._refuse(
                target, Denial("network_hosts", target, "is a service that is not granted")
            )
            return False
        if not self._isolated:
            network_log.record(self._launch.origin, target)
        return True

    async def _accept(
        self, listener: socket.socket, serve: Callable[[ByteStream], Awaitable[None]]
    ) -> None:
        async def attend(connection: socket.socket) -> None:
            try:
                with suppress(*BROKEN, ValueError):
                    async with await SocketStream.from_socket(connection) as stream:
                        await serve(stream)
            finally:
                connection.close()
                self._room.release()

        with listener:
            listener.setblocking(False)
            while True:
                await anyio.wait_readable(listener)
                await self._room.acquire()
                try:
                    self._tasks.start_soon(attend, listener.accept()[0])
                except OSError:  # the client left, or koda is out of descriptors
                    self._room.release()
                    await anyio.sleep(0.05)

    async def _bridge(self, port: int, client: ByteStream) -> None:
        if job := self._job_on(port):
            await job.forward(port, client)
        elif self._policy.allows_host("localhost", port):
            network_log.record(self._launch.origin, f"localhost:{port}")
            for address in _LOOPBACKS.values():
                with suppress(OSError):
                    async with await anyio.connect_tcp(address, port) as service:
                        await splice(client, service)
                        break

    def _publish(self, port: int) -> None:
        try:
            listener = socket.create_server(("127.0.0.1", port))
        except OSError as error:
            reason = f"can't be opened to your browser ({error.strerror}); try another port"
            self.deny(Denial(None, f"localhost:{port}", reason))
        else:
            self._tasks.start_soon(self._accept, listener, partial(self.forward, port))

    async def forward(self, port: int, client: ByteStream) -> None:
        """To this launch's own server, through a socket that its monitor made inside."""
        for family, address in _LOOPBACKS.items():
            ours, theirs = socket.socketpair()
            with ours, suppress(OSError, EOFError):
                with theirs:
                    await self._monitor.send(("dial", int(family)), [theirs.fileno()])
                _, (inside,) = await Channel(ours).read(1)
                with inside:
                    inside.setblocking(False)
                    with suppress(BlockingIOError):
                        inside.connect((address, port))
                    await anyio.wait_writable(inside)
                    if not inside.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR):
                        async with await SocketStream.from_socket(inside) as server:
                            await splice(client, server)
                            break
