"""How messages reach a server: over a sandboxed process's pipes, or over logged HTTP."""

import json
import os
import shlex
import subprocess
import sys
import threading
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from typing import Any

import anyio
import httpx2
from anyio.abc import ByteReceiveStream
from anyio.streams.buffered import BufferedByteReceiveStream
from mcp.client import oauth
from mcp.client.sse import sse_client
from mcp.client.streamable_http import streamable_http_client
from mcp.shared.message import SessionMessage
from mcp_types import PARSE_ERROR, ErrorData, JSONRPCError, jsonrpc_message_adapter

from tui.runtime.config.models import McpServer
from tui.runtime.sandbox.launch import Process
from tui.runtime.util import dirs, http, secrets
from tui.runtime.util.errors import KodaError, explain, first_of
from tui.tools.mcp.stderr_buffer import StderrBuffer

MAX_MESSAGE = 32 * 2**20
GRACE_S = 1  # for a server to save its state once its input has closed
EXIT_PATIENCE_S = 3  # for its exit status, once its output has closed
_PARSED_IN_THREAD_FROM = 256 * 1024
_TOO_LARGE = f"it sent a message over {MAX_MESSAGE // 2**20} MB"
_TOO_DEEP = "nested over 200 deep"  # the limit of pydantic's parser
_GONE = (anyio.BrokenResourceError, anyio.ClosedResourceError, OSError)

Streams = tuple[Any, Any]


@asynccontextmanager
async def over_pipes(process: Process, tail: StderrBuffer) -> AsyncIterator[Streams]:
    """Raises KodaError in the block once the server exits, hangs up or sends too much at once."""
    stdin, stderr = process.stdin, process.stderr
    assert stdin
    assert stderr
    deliver, incoming = anyio.create_memory_object_stream[SessionMessage | Exception]()
    outgoing, to_send = anyio.create_memory_object_stream[SessionMessage]()

    async def read() -> None:
        lines = BufferedByteReceiveStream(process.stdout)
        try:
            while True:
                line = await lines.receive_until(b"\n", MAX_MESSAGE)
                is_large = len(line) > _PARSED_IN_THREAD_FROM
                message = await anyio.to_thread.run_sync(_parse, line) if is_large else _parse(line)
                if message:
                    await deliver.send(message)
                else:
                    tail.add(line + b"\n")
                    await anyio.lowlevel.checkpoint()
        except anyio.DelimiterNotFound:
            raise KodaError(_TOO_LARGE) from None
        except anyio.IncompleteRead:
            tail.add(lines.buffer)
        except _GONE:
            pass

    async def write() -> None:
        async for item in to_send:
            line = item.message.model_dump_json(by_alias=True, exclude_unset=True)
            with suppress(*_GONE):  # its exit is reported below, with the reason
                await stdin.send(line.encode() + b"\n")

    async def watch() -> None:
        async with anyio.create_task_group() as pipes:
            pipes.start_soon(_drain, stderr, tail)
            await read()
            with anyio.move_on_after(EXIT_PATIENCE_S) as patience:
                status = await process.wait()
            if patience.cancelled_caught:
                raise KodaError("it closed its output")
        raise KodaError(f"it exited with status {status}")

    with deliver, incoming, outgoing, to_send:
        try:
            async with anyio.create_task_group() as tasks:
                tasks.start_soon(watch)
                tasks.start_soon(write)
                yield incoming, outgoing
                tasks.cancel_scope.cancel()
        finally:
            with anyio.move_on_after(GRACE_S, shield=True), suppress(*_GONE):
                await stdin.aclose()
                await process.wait()


def _parse(line: bytes) -> SessionMessage | None:
    """Returns None for a line that is no message, such as a banner."""
    try:
        value = json.loads(line.decode("utf-8-sig", errors="replace"))
        # JSON can spell half of a surrogate pair, for which the SDK would drop the whole message.
        whole = json.dumps(value, ensure_ascii=False).encode(errors="replace")
    except ValueError:
        return None
    except RecursionError:
        raise KodaError(f"it sent a message {_TOO_DEEP}") from None
    with suppress(ValueError):
        return SessionMessage(jsonrpc_message_adapter.validate_json(whole, by_name=False))
    match value:
        case {"jsonrpc": _, "id": int(number)} if "method" not in value:
            # The call that this answers fails now, or else it would wait until its timeout.
            error = ErrorData(
                code=PARSE_ERROR, message=f"its answer is not JSON-RPC, or is {_TOO_DEEP}"
            )
            return SessionMessage(JSONRPCError(jsonrpc="2.0", id=int(number), error=error))
    return None


async def _drain(stream: ByteReceiveStream, tail: StderrBuffer) -> None:
    with suppress(*_GONE):
        async for chunk in stream:
            tail.add(chunk)


@asynccontextmanager
async def over_http(
    server: McpServer, sign_in: Callable[[str], Awaitable[None]], tail: StderrBuffer
) -> AsyncIterator[Streams]:
    """The SDK follows a redirect only within the endpoint's origin, so headers stay there."""
    origin, signs_in = f"mcp:{server.name}", server.oauth or server.oauth_client

    async def learn_token(request: httpx2.Request) -> None:
        secrets.remember(request.headers.get("authorization", "").rpartition(" ")[2])

    async def bound(response: httpx2.Response) -> None:
        if response.status_code in (401, 403) and not signs_in:
            advice = "Check its headers, or set oauth = true to sign in."
            tail.add(f"HTTP error {response.status_code}. {advice}\n".encode())
        elif response.status_code == 429 or response.is_server_error:
            tail.add(f"HTTP error {response.status_code} {response.reason_phrase}\n".encode())
        if not response.headers.get("content-type", "").lower().startswith("text/event-stream"):
            response.stream = _Bounded(response)

    def build() -> tuple[str, httpx2.AsyncClient]:
        url = secrets.expand(server.url or "")
        auth = _browser_auth(server, origin, sign_in) if signs_in else None
        headers = {
            name: secrets.expand(value, name).strip() for name, value in server.headers.items()
        }
        client = http.client(
            origin,
            headers={"accept-encoding": "identity"} | headers,
            auth=auth,
            timeout=httpx2.Timeout(30, read=None),
            event_hooks={"request": [learn_token], "response": [bound]},
        )
        return url, client

    url, client = await anyio.to_thread.run_sync(build)
    limit = MAX_MESSAGE
    try:
        if httpx2.URL(url).path.rstrip("/").endswith("/sse"):  # the older SSE transport
            async with sse_client(
                url, httpx_client_factory=lambda *_, **__: client, max_sse_event_size=limit
            ) as streams:
                yield streams
        else:
            async with (
                client,
                streamable_http_client(
                    url, http_client=client, max_sse_event_size=limit
                ) as streams,
            ):
                yield streams
    except* oauth.PreRegistrationRequiredError as errors:
        refusal: Any = first_of(errors)
        callback = httpx2.URL(refusal.redirect_uri).copy_with(port=None)  # any port will do
        raise KodaError(
            "it needs a token in headers, or an oauth_client of yours with the issuer "
            f"{refusal.issuer} and the callback {callback}"
        ) from None
    except* oauth.OAuthError as errors:
        raise KodaError(str(first_of(errors))) from None
    except* httpx2.TransportError as errors:
        target, why = http.target(httpx2.URL(url)), explain(errors).rstrip(".")
        raise KodaError(f"the connection to {target} failed ({why})") from None


def _browser_auth(
    server: McpServer, origin: str, sign_in: Callable[[str], Awaitable[None]]
) -> oauth.BrowserAuth:
    client = None
    if own := server.oauth_client:
        secret = secrets.remember(secrets.expand(own.secret)) or None
        client = oauth.RegisteredClient(issuer=own.issuer, client_id=own.id, client_secret=secret)

    async def settings(_: object) -> oauth.ServerSettings:
        return oauth.ServerSettings(client=client)

    tokens = dirs.private(dirs.state_dir() / "oauth")
    return oauth.BrowserAuth(
        "koda",
        store=oauth.FileOAuthStore(tokens, encryption_key=None),
        server_settings=settings,
        http_client_factory=lambda: http.client(origin, timeout=30),
        open_url=sign_in,
    )


class _Bounded(httpx2.AsyncByteStream):
    """A response body. It is decompressed here, so that the limit applies to its real size."""

    def __init__(self, response: httpx2.Response) -> None:
        self._sent = httpx2.Response(200, headers=response.headers, stream=response.stream)
        response.headers.pop("content-encoding", None)

    async def __aiter__(self) -> AsyncIterator[bytes]:
        size = 0
        async for chunk in self._sent.aiter_bytes():
            if (size := size + len(chunk)) > MAX_MESSAGE:
                raise KodaError(_TOO_LARGE)
            yield chunk

    async def aclose(self) -> None:
        await self._sent.aclose()


def open_browser(url: str) -> None:
    """The `webbrowser` module is avoided, as it may print on the terminal or take it over."""
    opener = os.environ.get("BROWSER") or ("open" if sys.platform == "darwin" else "xdg-open")
    nowhere = subprocess.DEVNULL
    with suppress(OSError, ValueError):  # the question has shown the address to open by hand
        browser = subprocess.Popen(
            [*shlex.split(opener), url],
            stdin=nowhere,
            stdout=nowhere,
            stderr=nowhere,
            start_new_session=True,
        )
        threading.Thread(target=browser.wait, daemon=True).start()
