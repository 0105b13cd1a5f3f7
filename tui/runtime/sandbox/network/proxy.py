"""The HTTP proxy: a sandbox's one way to the network."""

import base64
import ipaddress
import re
import socket
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from urllib.parse import SplitResult, unquote, urlsplit

import anyio
from anyio.abc import ByteStream
from anyio.streams.buffered import BufferedByteStream

from tui.runtime.protocol.policy import Policy, is_loopback, split_host
from tui.runtime.sandbox.launch import Denial, Launch
from tui.runtime.util import network_log

MAX_HEAD_BYTES = 64 * 1024
PATIENCE_S = 30
MAX_QUESTIONS = 20  # for each launch; hosts past it are refused unasked
BROKEN = (OSError, anyio.BrokenResourceError, anyio.ClosedResourceError, anyio.EndOfStream)
_CUT_SHORT = (anyio.IncompleteRead, anyio.DelimiterNotFound)
_REQUEST_LINE = re.compile(rb"([A-Z-]{1,20}) ([\x21-\x7e]+) (HTTP/1\.[01])")
_URL = re.compile(r"http://([^/?#]+)([^#]*)(#.*)?", re.IGNORECASE)
_HEADER = re.compile(rb"([\w!#$%&'*+.^`|~-]+):[^\r\n\0]*")
_FRAMING = re.compile(rb"content-length: *([0-9]{1,18}) *|transfer-encoding: *chunked *")
_CHUNK = re.compile(rb"([0-9a-fA-F]{1,15})(;|$)")
_FOR_THE_PROXY = (
    b"host",
    b"connection",
    b"keep-alive",
    b"proxy-connection",
    b"proxy-authorization",
)
_PRIVATE_NAME = re.compile(r"[^.]+|.*\.(local|internal|lan|corp|home|home\.arpa|localhost)")
Resolver = Callable[[str, int], Awaitable[Sequence[str]]]


@dataclass(frozen=True)
class Request:
    host: str
    port: int
    method: str
    path: str = ""
    rest: bytes = b""  # the version and the headers to pass on
    body_bytes: int | None = 0  # None: it comes in chunks

    def head(self, *, to_proxy: bool, login: bytes = b"") -> bytes:
        target = network_log.address(self.host, self.port)
        if self.method == "CONNECT":
            start = f"CONNECT {target} HTTP/1.1\r\nHost: {target}".encode()
            return start + b"\r\n" + login + b"\r\n"
        target = target.removesuffix(":80")
        url = f"http://{target}{self.path}" if to_proxy else self.path
        last = f"Host: {target}\r\nConnection: close\r\n".encode()
        return f"{self.method} {url} ".encode() + self.rest + last + login + b"\r\n"


def parse(head: bytes) -> Request:
    """Raises ValueError."""
    first, *headers = head.split(b"\r\n")
    line = _REQUEST_LINE.fullmatch(first)
    if len(head) > MAX_HEAD_BYTES or not line or not all(map(_HEADER.fullmatch, headers)):
        raise ValueError("this is not an HTTP/1 request")
    method, target = line[1].decode(), line[2].decode()
    if method == "CONNECT":
        host, port = split_host(target)
        return Request(host, port or 443, method)
    if not (url := _URL.fullmatch(target)):
        raise ValueError("a proxy takes CONNECT, or a whole http:// URL")
    host, port = split_host(url[1])
    kept = [header for header in headers if header.partition(b":")[0].lower() not in _FOR_THE_PROXY]
    rest = b"".join(part + b"\r\n" for part in (line[3], *kept))
    return Request(host, port or 80, method, "/" + url[2].removeprefix("/"), rest, _size(kept))


def _size(headers: list[bytes]) -> int | None:
    framing = [
        h.lower() for h in headers if re.match(rb"(?i)content-length:|transfer-encoding:", h)
    ]
    known = _FRAMING.fullmatch(b"".join(framing) or b"content-length:0")
    if not known:
        raise ValueError("the length of its body is unclear")
    return int(known[1]) if known[1] else None


async def resolve(host: str, port: int) -> Sequence[str]:
    found = await anyio.getaddrinfo(host, port, type=socket.SOCK_STREAM)
    return list(dict.fromkeys(entry[4][0] for entry in found))


async def splice(one: ByteStream, other: ByteStream) -> None:
    async def pour(source: ByteStream, sink: ByteStream) -> None:
        try:
            async for data in source:
                await sink.send(data)
            await sink.send_eof()
        except BROKEN:
            group.cancel_scope.cancel()

    async with anyio.create_task_group() as group:
        group.start_soon(pour, one, other)
        group.start_soon(pour, other, one)


async def _pass_body(client: BufferedByteStream, server: ByteStream, size: int | None) -> None:
    """And no more: a second request could name another host to the user's proxy."""

    async def copy(left: int) -> None:
        while left:
            data = await client.receive(min(left, 2**16))
            left -= len(data)
            await server.send(data)

    with suppress(*BROKEN, *_CUT_SHORT):
        await copy(size or 0)
        while size is None and (chunk := _CHUNK.match(await client.receive_until(b"\r\n", 1024))):
            await server.send(chunk[1] + b"\r\n")
            await copy(length := int(chunk[1], 16))
            await server.send(b"\r\n")
            if not length or await client.receive_exactly(2) != b"\r\n":
                break


def _users_proxy(request: Request) -> SplitResult | None:
    import urllib.request

    proxies = urllib.request.getproxies_environment()
    chosen = proxies.get("https" if request.method == "CONNECT" else "http") or proxies.get("all")
    bypassed = urllib.request.proxy_bypass(network_log.address(request.host, request.port))
    if not chosen or is_loopback(request.host) or bypassed:
        return None
    return urlsplit(chosen if "://" in chosen else f"http://{chosen}")


class _Refused(Exception):
    pass


class Proxy:
    """One for each launch, so that every connection has its origin."""

    def __init__(self, launch: Launch, resolver: Resolver, deny: Callable[[Denial], None]) -> None:
        self._launch = launch
        self._policy = launch.policy or Policy()
        self._resolve = resolver
        self._deny = deny
        self._answers: dict[tuple[str, int], bool] = {}
        self._asking = anyio.Lock()

    async def serve(self, connection: ByteStream) -> None:
        client = BufferedByteStream(connection)
        try:
            with anyio.fail_after(PATIENCE_S):
                request = parse(await client.receive_until(b"\r\n\r\n", MAX_HEAD_BYTES))
        except anyio.IncompleteRead:
            return None
        except (ValueError, TimeoutError, anyio.DelimiterNotFound) as error:
            return await self._reply(client, "400 Bad Request", str(error))
        target = network_log.address(request.host, request.port)
        try:
            server = await self._connect(request, target)
        except _Refused as refusal:
            network_log.record(self._launch.origin, target, allowed=False, note=str(refusal))
            return await self._reply(client, "403 Forbidden", f"{target} {refusal}")
        except (*BROKEN, *_CUT_SHORT, ValueError) as error:
            return await self._reply(client, "502 Bad Gateway", f"can't reach {target}: {error}")
        async with server:
            if request.method == "CONNECT":
                await client.send(b"HTTP/1.1 200 Connection established\r\n\r\n")
                return await splice(client, server)
            async with anyio.create_task_group() as group:
                group.start_soon(_pass_body, client, server, request.body_bytes)
                with suppress(*BROKEN):
                    async for data in server:
                        await client.send(data)
                group.cancel_scope.cancel()
        return None

    async def _reply(self, client: ByteStream, status: str, reason: str) -> None:
        body = f"koda's sandbox: {reason}\n".encode()
        head = f"HTTP/1.1 {status}\r\nContent-Length: {len(body)}\r\nConnection: close\r\n\r\n"
        await client.send(head.encode() + body)

    async def _is_granted(self, host: str, port: int) -> bool:
        if self._policy.allows_host(host, port):
            return True
        async with self._asking:
            ask = self._launch.ask_host
            if ask and (host, port) not in self._answers and len(self._answers) < MAX_QUESTIONS:
                self._answers[host, port] = await ask(host, port)
            return self._answers.get((host, port), False)

    async def _addresses(self, host: str, port: int) -> Sequence[str]:
        """Those that may be dialled. None are known for a name that doesn't resolve here."""
        with suppress(ValueError):
            return [str(ipaddress.ip_address(host))]
        try:
            found = ["127.0.0.1", "::1"] if host == "localhost" else await self._resolve(host, port)
        except OSError:
            return []
        fit = [address for address in found if self._may_stand_for(host, address, port)]
        if found and not fit:
            reason = f"resolves to the private address {found[0]}"
            self._deny(
                Denial("network_hosts", network_log.address(found[0], port), f"{host} {reason}")
            )
            raise _Refused(reason)
        return fit

    def _may_stand_for(self, host: str, address: str, port: int) -> bool:
        ip = ipaddress.ip_address(address)
        ip = getattr(ip, "ipv4_mapped", None) or ip
        if ip.is_global or host == "localhost" or self._policy.allows_host(address, port):
            return True
        is_nearer_still = ip.is_loopback or ip.is_link_local or ip.is_unspecified
        expected = self._launch.private_mirrors or bool(_PRIVATE_NAME.fullmatch(host))
        return expected and not is_nearer_still

    async def _connect(self, request: Request, target: str) -> ByteStream:
        try:
            is_granted = await self._is_granted(request.host, request.port)
        except anyio.get_cancelled_exc_class():
            network_log.record(
                self._launch.origin, target, allowed=False, note="ended while asking"
            )
            raise
        if not is_granted:
            self._deny(Denial("network_hosts", target, "is not a granted host"))
            raise _Refused("is not a granted host")
        addresses = await self._addresses(request.host, request.port)
        upstream = await anyio.to_thread.run_sync(_users_proxy, request)
        network_log.record(
            self._launch.origin, target, note="through your proxy" if upstream else ""
        )
        if upstream:
            return await self._chain(upstream, request)
        failure = OSError("its name does not resolve")
        for address in addresses:  # never the name again, which might now resolve otherwise
            try:
                with anyio.fail_after(PATIENCE_S / len(addresses)):
                    server = await anyio.connect_tcp(address, request.port)
            except OSError as error:
                failure = error
            else:
                if request.method != "CONNECT":
                    await server.send(request.head(to_proxy=False))
                return server
        raise failure

    async def _chain(self, upstream: SplitResult, request: Request) -> ByteStream:
        if upstream.scheme not in ("http", "https") or not upstream.hostname:
            raise OSError(f"koda chains to HTTP proxies only, and yours is {upstream.scheme}")
        login = b""
        if upstream.username:
            pair = unquote(f"{upstream.username}:{upstream.password or ''}").encode()
            login = b"Proxy-Authorization: Basic " + base64.b64encode(pair) + b"\r\n"
        with anyio.fail_after(PATIENCE_S):
            host, port = upstream.hostname, upstream.port
            server = BufferedByteStream(
                await anyio.connect_tcp(host, port or 443, tls=True, tls_standard_compatible=False)
                if upstream.scheme == "https"
                else await anyio.connect_tcp(host, port or 80)
            )
            try:
                await server.send(request.head(to_proxy=True, login=login))
                if request.method == "CONNECT":
                    answer = await server.receive_until(b"\r\n\r\n", MAX_HEAD_BYTES)
                    if not re.match(rb"HTTP/1\.[01] 2", answer):
                        raise OSError(f"your proxy answered {answer.splitlines()[:1]}")
            except BaseException:
                await anyio.aclose_forcefully(server)
                raise
        return server
