"""The MCP servers that an editor names. Each is inert until the user grants it."""

from collections.abc import Sequence
from typing import Any

import anyio
from acp import schema

from tui.api import Koda
from tui.runtime.util.errors import KodaError, explain


class EditorServers:
    """A server of the same name in koda.toml stands instead, with the grant that it has there."""

    def __init__(self, koda: Koda, servers: Sequence[Any]) -> None:
        self._koda = koda
        self._entries = {server.name: _entry(server) for server in servers}
        self._unanswered: list[tuple[str, bool]] = []  # each one's name, and whether it is remote

    async def offer(self) -> None:
        """After a cancel, the next call goes on with the server that was being asked about."""
        if self._entries:
            with anyio.CancelScope(shield=True):
                found = await self._koda.mcp.add_for_session(self._entries)
            self._entries = {}
            self._unanswered = [(server.name, bool(server.url)) for server in found.servers]
            for note in found.notes:
                self._koda.notice(note)
        while self._unanswered:
            await self._offer(*self._unanswered[0])
            await anyio.lowlevel.checkpoint()
            self._unanswered.pop(0)

    async def _offer(self, name: str, is_remote: bool) -> None:
        """Asks whether to start it, and then whether to grant its tools and the project to read."""
        koda, role = self._koda, self._koda.status.role
        lists = {"paths": [] if is_remote else [str(koda.workspace.top)]}
        try:
            if listing := await koda.mcp.list_offer(koda.mcp.new_grant(name, role, lists)):
                grant = koda.mcp.new_grant(name, role, lists | {"tools": [*listing.latest]})
                await koda.mcp.grant(grant)
        except (KodaError, OSError) as error:
            koda.notice(explain(error), "warning")


def _entry(server: Any) -> dict[str, Any]:
    if isinstance(server, schema.McpServerStdio):
        variables = {each.name: each.value for each in server.env}
        return {"command": server.command, "args": server.args, "env": variables}
    if isinstance(server, schema.HttpMcpServer | schema.SseMcpServer):
        headers = {each.name: each.value for each in server.headers}
        return {"type": server.type, "url": server.url, "headers": headers}
    return {}
