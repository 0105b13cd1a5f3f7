"""Reads a request to the proxy with h11, and writes it out again for the next hop."""

import re
from contextlib import suppress
from dataclasses import dataclass

import anyio
import h11
from anyio.abc import ByteReceiveStream, ByteSendStream

from tui.runtime.protocol.policy import split_host
from tui.runtime.util import network_log

MAX_HEAD_BYTES = 64 * 1024
BROKEN = (OSError, anyio.BrokenResourceError, anyio.ClosedResourceError, anyio.EndOfStream)
_URL = re.compile(r"http://([^/?#]+)([^#]*)(#.*)?", re.IGNORECASE)
_FOR_THE_PROXY = (
    b"host",
    b"connection",
    b"keep-alive",
    b"proxy-connection",
    b"proxy-authorization",
)


@dataclass(frozen=True)
class ProxyRequest:
    host: str
    port: int
    method: str
    path: str = ""
    rest: bytes = b""  # the version and the headers to pass on
    is_chunked: bool = False

    def head(self, *, to_proxy: bool, login: bytes = b"") -> bytes:
        target = network_log.address(self.host, self.port)
        if self.method == "CONNECT":
            start = f"CONNECT {target} HTTP/1.1\r\nHost: {target}".encode()
            return start + b"\r\n" + login + b"\r\n"
        target = target.removesuffix(":80")
        url = f"http://{target}{self.path}" if to_proxy else self.path
        last = f"Host: {target}\r\nConnection: close\r\n".encode()
        return f"{self.method} {url} ".encode() + self.rest + last + login + b"\r\n"


class RequestReader:
    """Reads one request and no more. A second one could name another host to the user's proxy."""

    def __init__(self, client: ByteReceiveStream) -> None:
        self._client = client
        self._parser = h11.Connection(h11.SERVER, MAX_HEAD_BYTES)

    @property
    def unread(self) -> bytes:
        """What the client sent after a CONNECT without waiting for the answer."""
        return self._parser.trailing_data[0]

    async def head(self) -> ProxyRequest:
        """Raises ValueError, or `anyio.EndOfStream` if the client leaves."""
        event = await self._next()
        if not isinstance(event, h11.Request):
            raise anyio.EndOfStream
        method, target = event.method.decode(), event.target.decode()
        if len(target) > MAX_HEAD_BYTES:
            raise ValueError("the request is too long")
        if method == "CONNECT":
            host, port = split_host(target)
            return ProxyRequest(host, port or 443, method)
        if not (url := _URL.fullmatch(target)):
            raise ValueError("a proxy takes CONNECT, or a whole http:// URL")
        names = {name for name, _ in event.headers}
        if names >= {b"content-length", b"transfer-encoding"}:
            raise ValueError("the length of its body is unclear")
        kept = (h for h in event.headers.raw_items() if h[0].lower() not in _FOR_THE_PROXY)
        rest = b"HTTP/%b\r\n" % event.http_version + b"".join(b"%b: %b\r\n" % h for h in kept)
        host, port = split_host(url[1])
        path = "/" + url[2].removeprefix("/")
        return ProxyRequest(host, port or 80, method, path, rest, b"transfer-encoding" in names)

    async def pass_body(self, request: ProxyRequest, server: ByteSendStream) -> None:
        with suppress(*BROKEN, ValueError):
            while isinstance(event := await self._next(), h11.Data):
                data = bytes(event.data)
                await server.send(
                    b"%x\r\n%b\r\n" % (len(data), data) if request.is_chunked else data
                )
            if request.is_chunked:
                await server.send(b"0\r\n\r\n")

    async def _next(self) -> object:
        try:
            while (event := self._parser.next_event()) is h11.NEED_DATA:
                self._parser.receive_data(await self._client.receive())
        except h11.RemoteProtocolError as error:
            raise ValueError(f"this is not a valid HTTP/1 request ({error})") from None
        return event
