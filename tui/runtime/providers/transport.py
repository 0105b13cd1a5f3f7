"""HTTP to one model server: a kept connection, bounded reads, and failures in koda's terms."""

import json
import ssl
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import aclosing, suppress
from functools import lru_cache
from itertools import count
from typing import Any
from uuid import uuid4

import anyio
import httpx2
from socksio import SOCKSError

from tui.runtime.protocol.messages import Json
from tui.runtime.providers.base import ProviderError
from tui.runtime.providers.credentials import Credentials
from tui.runtime.providers.dialects.anthropic import API_VERSION
from tui.runtime.providers.dialects.dialect import Reader
from tui.runtime.providers.endpoints import Endpoint
from tui.runtime.providers.failures import Rejection, Transient
from tui.runtime.providers.pace import Pace
from tui.runtime.util import http
from tui.runtime.util.secrets import redact
from tui.runtime.util.text import one_line

CONNECT_S = 10.0
HOSTED_STALL_S = 300.0
SELF_HOSTED_STALL_S = 1_800.0  # a CPU reads a long prompt in silence
MAX_REPLY_S = 4 * 3_600.0
DRAIN_S = 0.25
KEEP_ALIVE_S = 90.0
MAX_EVENT_BYTES = 16 * 2**20
MAX_EVENTS = 1_000_000
MAX_EMPTY_EVENTS = 150_000  # A gateway may send an empty one for each token of hidden reasoning.


class Transport:
    def __init__(self, endpoint: Endpoint) -> None:
        self.endpoint = endpoint
        self.reached = False
        self.was_loading = False  # llama.cpp refuses every page until it has loaded its model
        self._credentials = Credentials(endpoint)
        self._client: httpx2.AsyncClient | None = None
        self._opening = anyio.Lock()

    async def aclose(self) -> None:
        client, self._client = self._client, None
        if client:
            await client.aclose()

    async def page(self, path: str, timeout_s: float, body: Json | None = None) -> Json:
        """A JSON object from the server; empty if it has none there, or is slow."""
        with suppress(httpx2.HTTPError, SOCKSError, ProviderError, ValueError, RecursionError):
            client, url = await self._open(), self.endpoint.at(path)
            method, headers = "POST" if body else "GET", await self._credentials.headers()
            with anyio.move_on_after(timeout_s):
                async with client.stream(method, url, json=body, headers=headers) as response:
                    self.reached = True
                    page = json.loads(await _whole(response))
                    self.was_loading |= response.status_code == 503 and "Loading model" in str(page)
                    return page if response.is_success and isinstance(page, dict) else {}
        return {}

    async def stream(self, path: str, body: bytes, headers: dict[str, str], reader: Reader) -> None:
        """Feed a reply to `reader`. Raises Rejection, Transient or ProviderError."""
        credentials = await self._credentials.headers()
        try:
            await self._stream(path, body, _joined(headers, credentials), reader)
        except Rejection as rejection:
            if not (rejection.key_may_have_expired and self._credentials.expire(credentials)):
                raise
            renewed = await self._credentials.headers()
            await self._stream(path, body, _joined(headers, renewed), reader)

    async def _stream(
        self, path: str, body: bytes, headers: dict[str, str], reader: Reader
    ) -> None:
        client, address = await self._open(), self.endpoint.address
        headers = {"content-type": "application/json", **headers}
        request = client.build_request(
            "POST", _url(self.endpoint, path), content=body, headers=headers
        )
        try:
            with anyio.move_on_after(MAX_REPLY_S) as limit:
                async with aclosing(await _send(client, request)) as response:
                    self.reached = True
                    if not response.is_success:
                        text = await _whole(response)
                        raise Rejection(response.status_code, text, response.headers)
                    await self._feed(response, reader)
        except (httpx2.ConnectError, httpx2.ConnectTimeout, httpx2.ProxyError, SOCKSError) as error:
            raise self._unreachable(error) from None
        except httpx2.TimeoutException:
            cause = f"{address} sent nothing for {client.timeout.read:g} s"
            raise Transient(cause, attempts=2) from None
        except httpx2.SSEError:
            raise _too_large() from None
        except httpx2.HTTPError as error:
            hung_up = isinstance(error, httpx2.RemoteProtocolError) and "peer closed" in str(error)
            if reader.draft.stop is None and not hung_up:  # that is said below, in plain words
                raise Transient(f"The connection to {address} broke ({_said(error)})") from None
        if limit.cancelled_caught:
            raise ProviderError(f"{address} took hours over one reply. Try another model.")
        if reader.draft.stop is None:
            raise Transient(f"{address} stopped in the middle of the reply")

    async def _feed(self, response: httpx2.Response, reader: Reader) -> None:
        numbers, size, grew_at = count(1), 0, 0
        async with aclosing(self._events(response)) as events:
            async for data in events:
                if (number := next(numbers)) > MAX_EVENTS:
                    raise ProviderError(
                        f"The model's reply passed {MAX_EVENTS:,} events. "
                        "Set max_output_tokens in koda.toml to stop it sooner."
                    )
                if reader.draft.size > size:
                    size, grew_at = reader.draft.size, number
                elif number - grew_at > MAX_EMPTY_EVENTS:
                    raise ProviderError(
                        f"{self.endpoint.address} sent over {MAX_EMPTY_EVENTS:,} empty events in "
                        "a row. Restart that server, or choose another model."
                    )
                if data.strip() == "[DONE]":
                    reader.draft.stop = reader.draft.stop or "end"
                    break
                if data.strip() and self._read(data, reader):
                    break
            with anyio.move_on_after(DRAIN_S):  # only a finished response frees its connection
                async for _ in events:
                    pass

    def _read(self, data: str, reader: Reader) -> bool:
        try:
            event = json.loads(data, strict=False)
            if event.get("error") or "error" in (event.get("type"), event.get("object")):
                raise Rejection(200, data)
            return reader.read(event)
        except (ValueError, LookupError, TypeError, AttributeError, OverflowError, RecursionError):
            cause = f"{self.endpoint.address} sent something unreadable: {_said(data)}"
            raise Transient(cause, "Check api and base_url.", attempts=2) from None

    async def _events(self, response: httpx2.Response) -> AsyncGenerator[str]:
        kind = response.headers.get("content-type", "").partition(";")[0].strip().lower()
        if kind == "text/event-stream":
            pace = Pace()
            async for event in httpx2.EventSource(response, MAX_EVENT_BYTES):
                pause_s = pace.arrived()
                yield event.data
                if pause_s:
                    await anyio.sleep(pause_s)
                pace.waiting()
        elif kind == "application/x-ndjson":
            async for line in _lines(response):
                yield line
        elif kind == "application/json":
            yield await _whole(response)
        else:
            raise ProviderError(
                f"{self.endpoint.address} sent {one_line(kind) or 'something'} in place of a "
                "reply. Check base_url, which usually ends in /v1."
            )

    def _unreachable(self, error: Exception) -> Exception:
        cause = f"Can't connect to {self.endpoint.address} ({_said(error)})"
        fix = "Check the network, proxy settings and base_url."
        if self.endpoint.loopback:
            cause = f"Can't connect to {self.endpoint.address}"
            fix = "Start the model server, or correct base_url."
        if "CERTIFICATE_VERIFY" in str(error):
            return ProviderError(f"{cause}. Name the file of its authority in SSL_CERT_FILE.")
        # A server that has answered before may be restarting. Otherwise the URL is wrong.
        return Transient(cause, fix) if self.reached else ProviderError(f"{cause}. {fix}")

    async def _open(self) -> httpx2.AsyncClient:
        if self._client is None:
            async with self._opening:
                self._client = self._client or await anyio.to_thread.run_sync(self._make_client)
        return self._client

    def _make_client(self) -> httpx2.AsyncClient:
        """Blocks: it imports the transport, and may load certificates."""
        endpoint, headers = self.endpoint, {}
        if endpoint.api == "anthropic":
            headers["anthropic-version"] = API_VERSION
        if endpoint.service == "openrouter":  # keeps the steps on the host that holds their cache
            headers["x-session-id"] = uuid4().hex
        stall_s = HOSTED_STALL_S if endpoint.hosted else SELF_HOSTED_STALL_S
        options: dict[str, Any] = {
            "timeout": httpx2.Timeout(stall_s, connect=CONNECT_S),
            "limits": httpx2.Limits(keepalive_expiry=KEEP_ALIVE_S),
        }
        try:
            httpx2.URL(endpoint.url)
            plain = endpoint.url.startswith("http:")
            verify = (
                ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT) if plain else httpx2.create_ssl_context()
            )
            return http.client(
                "model", headers=headers, verify=verify, trust_env=not endpoint.loopback, **options
            )
        except (OSError, ValueError, ImportError, httpx2.InvalidURL) as error:
            raise ProviderError(
                f"Can't set up a connection to {endpoint.address}: {_said(error)}. "
                "Check base_url, the proxy variables and SSL_CERT_FILE."
            ) from None


def _joined(own: dict[str, str], given: dict[str, str]) -> dict[str, str]:
    """The user's headers win, except that their beta flags add to the protocol's."""
    betas = [flags for headers in (own, given) if (flags := headers.get("anthropic-beta"))]
    return own | given | ({"anthropic-beta": ",".join(betas)} if betas else {})


@lru_cache(16)
def _url(endpoint: Endpoint, path: str) -> httpx2.URL:
    return httpx2.URL(endpoint.at(path))


async def _send(client: httpx2.AsyncClient, request: httpx2.Request) -> httpx2.Response:
    try:
        return await client.send(request, stream=True)
    except (httpx2.RemoteProtocolError, httpx2.ReadError, httpx2.WriteError):
        # The server closed a kept connection just as it was used, which llama.cpp often does.
        return await client.send(request, stream=True)


async def _whole(response: httpx2.Response) -> str:
    data = bytearray()
    async for chunk in response.aiter_bytes():
        data += chunk
        if len(data) > MAX_EVENT_BYTES:
            raise _too_large()
    return data.decode(errors="replace")


async def _lines(response: httpx2.Response) -> AsyncIterator[str]:
    """Unlike `aiter_lines`, this is bounded and doesn't break at U+2028."""
    pending = bytearray()
    async for chunk in response.aiter_bytes():
        pending += chunk
        if len(pending) > MAX_EVENT_BYTES:
            raise _too_large()
        if b"\n" in chunk:
            *lines, pending = pending.split(b"\n")
            for line in lines:
                yield line.decode(errors="replace")
    if pending.rstrip().endswith(b"}"):  # or else the server stopped in the middle of it
        yield pending.decode(errors="replace")


def _too_large() -> ProviderError:
    size = f"{MAX_EVENT_BYTES // 2**20} MiB"
    return ProviderError(f"The server sent over {size} in one piece. Check base_url.")


def _said(what: object) -> str:
    return one_line(redact(str(what)), 120) or type(what).__name__
