"""The key and the extra headers that go with every request to one endpoint."""

import os
import signal
import subprocess
import time
from contextlib import suppress
from pathlib import Path

import anyio
from anyio.abc import ByteReceiveStream

from tui.runtime.providers.base import ProviderError
from tui.runtime.providers.endpoints import Endpoint
from tui.runtime.util import secrets
from tui.runtime.util.errors import ConfigError, explain
from tui.runtime.util.text import one_line

COMMAND_TIMEOUT_S = 60.0
FAILURE_KEPT_S = 2.0  # the several requests of one step share a failure, and don't each rerun it
MAX_OUTPUT_BYTES = 32_768


class Credentials:
    def __init__(self, endpoint: Endpoint) -> None:
        self._endpoint = endpoint
        self._headers: dict[str, str] | None = None
        self._failure = ("", 0.0)
        self._fetching = anyio.Lock()

    async def headers(self) -> dict[str, str]:
        """Raises ProviderError if the key's command fails or a header can't be filled in."""
        if self._headers is not None:
            return self._headers
        async with self._fetching:
            if self._headers is None:
                message, until = self._failure
                if time.monotonic() < until:
                    raise ProviderError(message)
                try:
                    self._headers = await self._fetch()
                except (ConfigError, OSError) as error:
                    self._failure = explain(error), time.monotonic() + FAILURE_KEPT_S
                    raise ProviderError(explain(error)) from None
            return self._headers

    def expire(self, refused: dict[str, str]) -> bool:
        """Forget a key that was refused. Returns whether its command can make a new one."""
        if self._endpoint.key_command and self._headers is refused:
            self._headers = None
        return bool(self._endpoint.key_command)

    async def _fetch(self) -> dict[str, str]:
        endpoint, headers = self._endpoint, {}
        key = await _run(endpoint.key_command) if endpoint.key_command else endpoint.key
        if key:
            is_bearer = endpoint.key_header == "authorization"
            headers[endpoint.key_header] = f"Bearer {key}" if is_bearer else key
        for name, template in endpoint.headers:
            value = (await anyio.to_thread.run_sync(secrets.expand, template, name)).strip()
            if not (value.isascii() and value.isprintable()):
                raise ConfigError(f"The header {name} holds a character that HTTP can't carry.")
            headers[name.lower()] = secrets.remember_setting(name, value)
        return headers


async def _run(command: str) -> str:
    """The command is not sandboxed, so it starts in the home folder.

    In the workspace, a relative path could name a script that the agent has changed.
    """
    output, errors = bytearray(), bytearray()

    async def read(stream: ByteReceiveStream | None, kept: bytearray) -> None:
        assert stream
        async for chunk in stream:
            kept += chunk[: MAX_OUTPUT_BYTES + 1 - len(kept)]

    process = await anyio.open_process(
        command, stdin=subprocess.DEVNULL, cwd=Path.home(), start_new_session=True
    )
    async with process:
        try:
            with anyio.move_on_after(COMMAND_TIMEOUT_S) as limit:
                async with anyio.create_task_group() as readers:
                    readers.start_soon(read, process.stderr, errors)
                    await read(process.stdout, output)
                    if await process.wait() == 0:  # a daemon that it started may hold stderr open
                        readers.cancel_scope.cancel()
        finally:
            if process.returncode is None:
                with suppress(OSError):
                    os.killpg(process.pid, signal.SIGKILL)
    key = secrets.remember(output.decode("utf-8-sig", "replace").strip().removeprefix("Bearer "))
    if limit.cancelled_caught:
        fault = f"took over {COMMAND_TIMEOUT_S:g} s"
    elif process.returncode:
        said = one_line(secrets.redact(errors.decode(errors="replace")), 300).rstrip(".")
        fault = f"exited with status {process.returncode}{said and f': {said}'}"
    elif not key:
        fault = "printed nothing"
    elif len(output) > MAX_OUTPUT_BYTES or not (key.isascii() and key.isprintable()):
        fault = "printed more than the key"
    else:
        return key
    raise ConfigError(f"api_key_command {fault}. Run it in your home folder to check it.")
