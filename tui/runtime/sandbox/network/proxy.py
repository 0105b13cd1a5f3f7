"""The HTTP proxy: a sandbox's one way to the network."""

import base64
import ipaddress
import re
import socket
import ssl
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from urllib.parse import SplitResult, unquote, urlsplit

import anyio
from anyio.abc import ByteStream
from anyio.streams.buffered import BufferedByteStream
from anyio.streams.tls import TLSStream

from tui.runtime.protocol.policy import Policy, is_loopback
from tui.runtime.sandbox.launch import Denial, HostRequest, Launch
from tui.runtime.sandbox.network import registries
from tui.runtime.sandbox.network.requests import BROKEN, MAX_HEAD_BYTES, ProxyRequest, RequestReader
from tui.runtime.util import network_log

PATIENCE_S = 30
MAX_QUESTIONS = 20  # For each launch. Hosts past it are refused without a question.
INDEX_PATIENCE_S, MAX_INDEX_BYTES = 5, 32 * 1024
_CUT_SHORT = (anyio.IncompleteRead, anyio.DelimiterNotFound)
_PRIVATE_NAME = re.compile(r"[^.]+|.*\.(local|internal|lan|corp|home|home\.arpa|localhost)")
Resolver = Callable[[str, int], Awaitable[Sequence[str]]]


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


def _users_proxy(request: ProxyRequest) -> SplitResult | None:
    import urllib.request

    proxies = urllib.request.getproxies_environment()
    chosen = proxies.get("https" if request.method == "CONNECT" else "http") or proxies.get("all")
    bypassed = urllib.request.proxy_bypass(network_log.address(request.host, request.port))
    if not chosen or is_loopback(request.host) or bypassed:
        return None
    return urlsplit(chosen if "://" in chosen else f"http://{chosen}")


def _ip(address: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address:
    ip = ipaddress.ip_address(address)
    return getattr(ip, "ipv4_mapped", None) or ip


def _tls_settings() -> ssl.SSLContext:
    import httpx2

    return httpx2.create_ssl_context()


class _Refused(Exception):
    pass


class Proxy:
    """One for each launch, so that every connection has its origin."""

    def __init__(
        self,
        launch: Launch,
        resolver: Resolver,
        deny: Callable[[Denial], None],
        workspace: Path | None = None,
    ) -> None:
        self._launch = launch
        self._command = " ".join(launch.argv) if launch.workspace != "absent" else ""
        self._workspace = workspace
        self._policy = launch.policy or Policy()
        self._resolve = resolver
        self._deny = deny
        self._asked: set[tuple[str, int, str]] = set()
        self._asking = anyio.Lock()
        self._reached: dict[tuple[str, int], str] = {}  # each host and port, with its scheme
        self._consulted: set[tuple[str, int]] = set()
        self._named_by: dict[tuple[str, int], str] = {}  # download hosts, and their registries
        self._consulting = anyio.Lock()

    async def serve(self, client: ByteStream) -> None:
        reader = RequestReader(client)
        try:
            with anyio.fail_after(PATIENCE_S):
                request = await reader.head()
        except (ValueError, TimeoutError) as error:
            return await self._reply(client, "400 Bad Request", str(error))
        target = network_log.address(request.host, request.port)
        try:
            server = await self._connect(request, target)
        except _Refused as refusal:
            network_log.record(self._launch.origin, target, allowed=False, note=str(refusal))
            return await self._reply(client, "403 Forbidden", f"{target} {refusal}")
        except (*BROKEN, *_CUT_SHORT, ValueError) as error:
            return await self._reply(client, "502 Bad Gateway", f"can't reach {target}: {error}")
        self._reached[request.host, request.port] = (
            "https" if request.method == "CONNECT" else "http"
        )
        async with server:
            if request.method == "CONNECT":
                await client.send(b"HTTP/1.1 200 Connection established\r\n\r\n")
                if reader.unread:
                    await server.send(reader.unread)
                return await splice(client, server)
            async with anyio.create_task_group() as group:
                group.start_soon(reader.pass_body, request, server)
                with suppress(*BROKEN):
                    async for data in server:
                        await client.send(data)
                group.cancel_scope.cancel()
        return None

    async def _reply(self, client: ByteStream, status: str, reason: str) -> None:
        body = f"koda's sandbox: {reason}\n".encode()
        head = f"HTTP/1.1 {status}\r\nContent-Length: {len(body)}\r\nConnection: close\r\n\r\n"
        await client.send(head.encode() + body)

    async def _admit(self, host: str, port: int) -> Sequence[str]:
        """The addresses that may be dialled. There are none for a name that does not resolve."""
        found = None
        if not self._policy.allows_host(host, port):
            # A lookup sends the name out, and a command could put a secret in a name. So only a
            # name that the user or a registry has given is looked up before the question.
            registry = ""
            if self._launch.ask_host:
                registry = await self._registry_naming(host, port)
                is_familiar = await anyio.to_thread.run_sync(self._is_familiar, host)
                if registry or is_familiar:
                    found = await self._look_up(host, port)
            # A registry cannot open a place on the user's own machine or network.
            if _PRIVATE_NAME.fullmatch(host) or not all(
                _ip(each).is_global or self._policy.allows_host(each, port) for each in found or ()
            ):
                registry = ""
            await self._ask(host, port, self._private_address(host, port, found or ()), registry)
            if not self._policy.allows_host(host, port):
                target = network_log.address(host, port)
                self._deny(Denial("network_hosts", target, "is not a granted host"))
                raise _Refused("is not a granted host")
        found = await self._look_up(host, port) if found is None else found
        if address := self._private_address(host, port, found):
            await self._ask(host, port, address)
        fit = [address for address in found if self._may_stand_for(host, address, port)]
        if found and not fit:
            reason = f"resolves to the private address {found[0]}"
            target = network_log.address(found[0], port)
            self._deny(Denial("network_hosts", target, f"{host} {reason}"))
            raise _Refused(reason)
        return fit

    def _is_familiar(self, host: str) -> bool:
        is_registry = registries.registry_of(host, self._workspace)[0]
        return bool(is_registry) or registries.is_in_hosts_file(host)

    async def _registry_naming(self, host: str, port: int) -> str:
        """Of the hosts reached so far, the registry that sends its downloads to this one."""
        async with self._consulting:
            for source in self._reached.keys() - self._consulted:
                self._consulted.add(source)
                target, get = network_log.address(*source), partial(self._get, *source)
                pages = partial(registries.index_pages, *source, self._command)
                for path in await anyio.to_thread.run_sync(pages):
                    url = f"{self._reached[source]}://{target}{path}"
                    with (
                        anyio.move_on_after(INDEX_PATIENCE_S),
                        suppress(*BROKEN, *_CUT_SHORT, ValueError, _Refused),
                    ):
                        if named := await registries.download_host(url, get):
                            self._named_by[named] = target
        return self._named_by.get((host, port), "")

    async def _get(self, host: str, port: int, path: str) -> str:
        """The start of the answer, with its head."""
        rest = b"HTTP/1.1\r\nUser-Agent: koda\r\nAccept: text/html, application/json\r\n"
        request = ProxyRequest(host, port, "GET", path, rest)
        is_plain = self._reached[host, port] == "http"
        first = request if is_plain else ProxyRequest(host, port, "CONNECT")
        answer = b""
        async with await self._connect(first, network_log.address(host, port)) as server:
            if not is_plain:
                tls = await anyio.to_thread.run_sync(_tls_settings)
                server = await TLSStream.wrap(
                    server, hostname=host, ssl_context=tls, standard_compatible=False
                )
                await server.send(request.head(to_proxy=False))
            with suppress(*BROKEN):
                while len(answer) < MAX_INDEX_BYTES:
                    answer += await server.receive()
        return answer.decode("latin-1")

    async def _ask(self, host: str, port: int, address: str, named_by: str = "") -> None:
        """A yes widens this launch's policy."""
        async with self._asking:
            ask, policy = self._launch.ask_host, self._policy
            is_open = policy.allows_host(host, port) and policy.allows_host(address or host, port)
            is_spent = (host, port, address) in self._asked or len(self._asked) >= MAX_QUESTIONS
            if not ask or is_open or is_spent:
                return
            self._asked.add((host, port, address))
            name, hosts = await anyio.to_thread.run_sync(
                registries.registry_of, host, self._workspace
            )
            pages = await anyio.to_thread.run_sync(
                registries.index_pages, host, port, self._command
            )
            target = network_log.address(host, port)
            also = [*hosts, *([network_log.address(address, port)] if address else [])]
            also = [entry for entry in also if entry != target]
            if await ask(
                HostRequest(host, port, address, name, tuple(also), bool(pages), named_by)
            ):
                self._policy = replace(policy, network_hosts=(*policy.network_hosts, target, *also))

    async def _look_up(self, host: str, port: int) -> Sequence[str]:
        with suppress(ValueError):
            return [str(ipaddress.ip_address(host))]
        with suppress(OSError):
            return ["127.0.0.1", "::1"] if host == "localhost" else await self._resolve(host, port)
        return []

    def _private_address(self, host: str, port: int, found: Sequence[str]) -> str:
        """The one to ask about. A link-local address, such as a cloud's metadata, never is."""
        if any(self._may_stand_for(host, address, port) for address in found):
            return ""
        return next(
            (
                each
                for each in found
                if not _ip(each).is_link_local and not _ip(each).is_unspecified
            ),
            "",
        )

    def _may_stand_for(self, host: str, address: str, port: int) -> bool:
        ip = _ip(address)
        if (
            ip.is_global
            or host in ("localhost", address)
            or self._policy.allows_host(address, port)
        ):
            return True
        is_nearer_still = ip.is_loopback or ip.is_link_local or ip.is_unspecified
        expected = self._launch.private_mirrors or bool(_PRIVATE_NAME.fullmatch(host))
        return expected and not is_nearer_still

    async def _connect(self, request: ProxyRequest, target: str) -> ByteStream:
        try:
            addresses = await self._admit(request.host, request.port)
        except anyio.get_cancelled_exc_class():
            network_log.record(
                self._launch.origin, target, allowed=False, note="ended while asking"
            )
            raise
        upstream = await anyio.to_thread.run_sync(_users_proxy, request)
        network_log.record(
            self._launch.origin, target, note="through your proxy" if upstream else ""
        )
        if upstream:
            return await self._chain(upstream, request)
        failure = OSError("its name does not resolve")
        for address in addresses:  # The name is not used again, as it might now resolve otherwise.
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

    async def _chain(self, upstream: SplitResult, request: ProxyRequest) -> ByteStream:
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
