"""Sends the web tools' requests through the sandbox's proxy, to one permitted host at a time."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from urllib.parse import urlsplit

import anyio
import httpx2
from anyio.abc import SocketAttribute, SocketStream

from tui import __version__
from tui.runtime.protocol.effects import ReachesHost
from tui.runtime.protocol.policy import Policy, canonical_host
from tui.runtime.protocol.results import GrantLine
from tui.runtime.protocol.tool import CallContext, Refusal, ToolError
from tui.runtime.sandbox.launch import Denial, Launch
from tui.runtime.sandbox.network import proxy
from tui.runtime.sandbox.network.requests import BROKEN
from tui.runtime.util import network_log

MAX_URL_CHARS = 8_000
MAX_PAGE_BYTES = 5 * 2**20
MAX_REDIRECTS = 10
TIMEOUT_S = 60


def reaching(url: str, detail: str = "") -> ReachesHost:
    if len(url) > MAX_URL_CHARS:
        raise ToolError(f"The URL is over {MAX_URL_CHARS:,} characters. Use a shorter one.")
    try:
        parts = urlsplit(url)
        host = canonical_host(parts.hostname or "")
        usual = {"http": 80, "https": 443}[parts.scheme]
        port = parts.port or usual
    except (ValueError, KeyError):
        raise ToolError(f"{url[:200]!r} is not an http:// or https:// URL.") from None
    if parts.username is not None:
        raise ToolError("Leave the name and password out of the URL.")
    line = GrantLine("web", "network_hosts", network_log.address(host, port))
    return ReachesHost(host, port, line, detail or url)


async def permit(origin: str, to: ReachesHost, context: CallContext) -> None:
    try:
        await context.permit(to)
    except Refusal:
        network_log.record(origin, to.grant.value, allowed=False, note="is not a granted host")
        raise


@asynccontextmanager
async def proxy_to(origin: str, to: ReachesHost) -> AsyncIterator[str]:
    """The URL of a proxy that leads to this permitted host and nowhere else.

    The proxy logs the request, and refuses a public name that resolves to a private address.
    """
    denials: list[Denial] = []
    launch = Launch((), origin, Policy(network_hosts=(to.grant.value,)), "absent")
    gate = proxy.Proxy(launch, proxy.resolve, denials.append)

    async def attend(client: SocketStream) -> None:
        with suppress(*BROKEN):
            async with client:
                await gate.serve(client)

    failure: ToolError | None = None
    async with (
        await anyio.create_tcp_listener(local_host="127.0.0.1") as listener,
        anyio.create_task_group() as serving,
    ):
        serving.start_soon(listener.serve, attend)
        with anyio.move_on_after(TIMEOUT_S) as patience:
            try:
                yield f"http://127.0.0.1:{listener.extra(SocketAttribute.local_port)}"
            except ToolError as error:
                failure = error
        serving.cancel_scope.cancel()
    if denials:
        raise Refusal(f"Not fetched from {denials[0].target}: {denials[0].reason}.")
    if failure:
        raise failure
    if patience.cancelled_caught:
        raise ToolError(f"{to.host} gave no whole answer in {TIMEOUT_S} s.")


@dataclass(frozen=True)
class Page:
    url: str
    status: int
    media_type: str
    charset: str | None
    body: bytes


async def get(origin: str, url: str, context: CallContext, detail: str = "") -> Page:
    """Follows redirects, putting each one's host to the broker."""
    tls = await anyio.to_thread.run_sync(httpx2.create_ssl_context)
    headers = {"user-agent": f"koda/{__version__}", "accept": "text/markdown, text/html, */*;q=0.8"}
    permitted = set()
    for _ in range(MAX_REDIRECTS + 1):
        host = reaching(url, detail)
        if host.grant not in permitted:
            await permit(origin, host, context)
            permitted.add(host.grant)
        async with proxy_to(origin, host) as through:
            try:
                async with (
                    httpx2.AsyncClient(
                        proxy=through, verify=tls, trust_env=False, timeout=None
                    ) as web,
                    web.stream("GET", url, headers=headers) as response,
                ):
                    if not response.next_request:
                        media_type = response.headers.get("content-type", "").partition(";")[0]
                        kind, charset = media_type.strip().lower(), response.charset_encoding
                        return Page(url, response.status_code, kind, charset, await _body(response))
                    url, detail = str(response.next_request.url), ""
            except (httpx2.HTTPError, httpx2.InvalidURL) as error:
                raise ToolError(f"Can't fetch from {host.host}: {error}") from None
    raise ToolError(f"Gave up after {MAX_REDIRECTS} redirects.")


async def _body(response: httpx2.Response) -> bytes:
    body = bytearray()
    async for part in response.aiter_bytes():
        body += part
        if len(body) > MAX_PAGE_BYTES:
            raise ToolError(f"The page is over {MAX_PAGE_BYTES >> 20} MiB. Fetch a smaller one.")
    return bytes(body)
