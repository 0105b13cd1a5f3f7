"""The protocol's methods, and the life of the process that serves them."""

import asyncio
import json
import os
import signal
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import replace
from datetime import UTC, datetime
from functools import wraps
from pathlib import Path
from typing import Any, ParamSpec, TypeVar, cast

from acp import PROTOCOL_VERSION, Agent, Client, RequestError, run_agent, schema, stdio_streams
from anyio import to_thread

from tui import __version__, api
from tui.acp.prompts import command_of
from tui.acp.session import EditorSession
from tui.runtime.protocol import commands
from tui.runtime.protocol.options import Options
from tui.runtime.util.errors import KodaError, explain
from tui.runtime.util.secrets import redact
from tui.runtime.util.text import one_line

MAX_MESSAGE_BYTES = 64 * 2**20
MAX_SESSIONS = 64
SESSIONS_A_PAGE = 100
_INVALID_PARAMS, _INTERNAL_ERROR, _NOT_FOUND = -32602, -32603, -32002
P = ParamSpec("P")
T = TypeVar("T")


def _explained(method: Callable[P, Awaitable[T]]) -> Callable[P, Awaitable[T]]:
    """Editors show an error's message, which the SDK would replace with "Internal error"."""

    @wraps(method)
    async def call(*arguments: P.args, **keywords: P.kwargs) -> T:
        try:
            return await method(*arguments, **keywords)
        except (KodaError, OSError) as error:
            raise RequestError(_INTERNAL_ERROR, redact(explain(error))) from None

    return call


class Server:
    def __init__(self, options: Options) -> None:
        self._options = replace(options, chooses_model=False)
        self._abilities = schema.ClientCapabilities()
        self._sessions: dict[str, EditorSession] = {}
        self._opening = asyncio.Lock()  # two loads of one session must not both open its file

    def on_connect(self, client: Client) -> None:
        self._client = client

    async def initialize(
        self, client_capabilities: schema.ClientCapabilities | None = None, **_: Any
    ) -> schema.InitializeResponse:
        self._abilities = client_capabilities or self._abilities
        abilities = {
            "loadSession": True,
            "promptCapabilities": {"image": True, "embeddedContext": True},
            "mcpCapabilities": {"http": True},
            "sessionCapabilities": {k: {} for k in ("list", "resume", "close", "delete", "title")},
        }
        return schema.InitializeResponse(
            protocol_version=PROTOCOL_VERSION,
            agent_capabilities=schema.AgentCapabilities.model_validate(abilities),
            agent_info=schema.Implementation(name="koda", title="koda", version=__version__),
            auth_methods=[],
        )

    # Sessions

    @_explained
    async def new_session(
        self, cwd: str, mcp_servers: Sequence[Any] | None = None, **_: Any
    ) -> schema.NewSessionResponse:
        session = await self._open(cwd, None, mcp_servers, replay=False)
        return schema.NewSessionResponse(
            session_id=session.id, modes=session.modes(), config_options=session.options()
        )

    @_explained
    async def load_session(
        self, cwd: str, session_id: str, mcp_servers: Sequence[Any] | None = None, **_: Any
    ) -> schema.LoadSessionResponse:
        session = await self._open(cwd, session_id, mcp_servers, replay=True)
        return schema.LoadSessionResponse(modes=session.modes(), config_options=session.options())

    @_explained
    async def resume_session(
        self, cwd: str, session_id: str, mcp_servers: Sequence[Any] | None = None, **_: Any
    ) -> schema.ResumeSessionResponse:
        session = await self._open(cwd, session_id, mcp_servers, replay=False)
        return schema.ResumeSessionResponse(modes=session.modes(), config_options=session.options())

    async def _open(
        self, cwd: str, session_id: str | None, servers: Sequence[Any] | None, *, replay: bool
    ) -> EditorSession:
        folder = await to_thread.run_sync(_folder, cwd)
        async with self._opening:
            return await self._open_in(folder, session_id, servers or (), replay=replay)

    async def _open_in(
        self, folder: Path, session_id: str | None, servers: Sequence[Any], *, replay: bool
    ) -> EditorSession:
        if session_id is not None:
            known = self._sessions.get(session_id)
            if known and known.koda.workspace.root == folder:
                await known.replay(known.koda.past if replay else ())
                return known
            if known or not await to_thread.run_sync(api.find_session, session_id, folder):
                raise RequestError(_NOT_FOUND, f"There is no session {session_id} in {folder}.")
        if len(self._sessions) >= MAX_SESSIONS:
            raise KodaError(f"{MAX_SESSIONS} sessions are open, which is the limit. Close one.")
        options = replace(self._options, folder=folder, resume=session_id)
        koda = await to_thread.run_sync(api.Koda, options)
        session = EditorSession(koda, self._client, self._abilities, servers)
        self._sessions[session.id] = session
        try:
            await session.open(replay=replay)
        except BaseException:
            await self.close_session(session.id)
            raise
        return session

    @_explained
    async def list_sessions(
        self, cwd: str | None = None, cursor: str | None = None, **_: Any
    ) -> schema.ListSessionsResponse:
        if not (cursor or "0").isdecimal():
            raise RequestError(_INVALID_PARAMS, "That cursor was not given by session/list.")
        start, folder = int(cursor or 0), await to_thread.run_sync(_folder, cwd) if cwd else None
        found = await to_thread.run_sync(api.list_sessions, folder, start, SESSIONS_A_PAGE)
        sessions = [
            schema.SessionInfo(
                session_id=info.id,
                cwd=str(info.folder),
                title=one_line(info.title or "".join(info.prompts[:1]), 200),
                updated_at=datetime.fromtimestamp(info.modified, UTC).isoformat(),
            )
            for info in found
        ]
        following = str(start + len(found)) if len(found) == SESSIONS_A_PAGE else None
        return schema.ListSessionsResponse(sessions=sessions, next_cursor=following)

    async def close_session(self, session_id: str, **_: Any) -> schema.CloseSessionResponse:
        await self._sessions.pop(self._session(session_id).id).close()
        return schema.CloseSessionResponse()

    @_explained
    async def delete_session(self, session_id: str, **_: Any) -> schema.DeleteSessionResponse:
        if session_id in self._sessions:
            await self.close_session(session_id)
        if folder := await to_thread.run_sync(api.find_session, session_id):
            await to_thread.run_sync(api.delete_session, folder, session_id)
        return schema.DeleteSessionResponse()

    async def close(self) -> None:
        await asyncio.gather(*(session.close() for session in self._sessions.values()))

    def _session(self, session_id: str) -> EditorSession:
        if session_id not in self._sessions:
            raise RequestError(_NOT_FOUND, f"The session {session_id} is not open. Load it first.")
        return self._sessions[session_id]

    # In a session

    @_explained
    async def prompt(self, session_id: str, prompt: list[Any], **_: Any) -> schema.PromptResponse:
        session = self._session(session_id)
        command = to_thread.run_sync(command_of, prompt, session.koda.workspace)
        return schema.PromptResponse(stop_reason=await session.prompt(command))

    async def cancel(self, session_id: str, **_: Any) -> None:
        if session := self._sessions.get(session_id):
            session.cancel()

    @_explained
    async def set_session_mode(
        self, session_id: str, mode_id: str, **_: Any
    ) -> schema.SetSessionModeResponse:
        await self._session(session_id).set_option("mode", mode_id)
        return schema.SetSessionModeResponse()

    @_explained
    async def set_config_option(
        self, config_id: str, session_id: str, value: str | bool, **_: Any
    ) -> schema.SetSessionConfigOptionResponse:
        session = self._session(session_id)
        await session.set_option(config_id, value)
        return schema.SetSessionConfigOptionResponse(config_options=session.options())

    async def set_session_title(
        self, session_id: str, title: str, **_: Any
    ) -> schema.SetSessionTitleResponse:
        await self._session(session_id).koda.perform(commands.Rename(title))
        return schema.SetSessionTitleResponse(title=title)


def _folder(cwd: str) -> Path:
    if not (os.path.isabs(cwd) and os.path.isdir(cwd)):  # noqa: PTH112, PTH117
        raise RequestError(_INVALID_PARAMS, f"cwd must be the absolute path of a folder: {cwd!r}")
    return Path(cwd).resolve()


async def _screen(stdin: asyncio.StreamReader, screened: asyncio.StreamReader) -> None:
    """The SDK has no limit on a message's size, and dies of one that is nested too deeply.

    It answers a line that is not JSON with an error, so such a message is replaced with one.
    """
    is_too_long = False
    try:
        while True:
            try:
                line = await stdin.readuntil()
                json.loads(b"" if is_too_long else line)
            except asyncio.LimitOverrunError as overrun:
                is_too_long = bool(await stdin.readexactly(overrun.consumed))
                continue
            except (ValueError, RecursionError):
                line = b"not JSON\n" if line.strip() or is_too_long else line
            is_too_long = False
            screened.feed_data(line)
    except (asyncio.IncompleteReadError, ConnectionError):
        screened.feed_eof()


async def serve(options: Options) -> None:
    """Until the client closes stdin, or a signal comes."""
    stdin, stdout = await stdio_streams(MAX_MESSAGE_BYTES)
    os.dup2(2, 1)  # The SDK has its own descriptor, and nothing else may write to the client.
    server, screened = Server(options), asyncio.StreamReader(2 * MAX_MESSAGE_BYTES)
    screening = asyncio.create_task(_screen(stdin, screened))
    serving = asyncio.create_task(run_agent(cast(Agent, server), stdout, screened))
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        asyncio.get_running_loop().add_signal_handler(number, serving.cancel)
    await asyncio.wait([serving])
    screening.cancel()
    await server.close()
    if not serving.cancelled():
        serving.result()
