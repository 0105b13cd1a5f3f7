"""The MCP servers that an editor names. Each is inert until the user grants it."""

from collections.abc import Sequence
from typing import Any

from acp import schema

from tui.api import Koda
from tui.runtime.util.errors import KodaError, explain


async def offer_servers(koda: Koda, servers: Sequence[Any]) -> None:
    """Asks whether to start each, and then whether to give it its tools and the project to read.

    A server of the same name in koda.toml stands instead, with the grant that it has there.
    """
    found = await koda.mcp.add_for_session({server.name: _entry(server) for server in servers})
    for note in found.notes:
        koda.notice(note)
    role = koda.status.role
    for server in found.servers:
        lists = {"paths": [] if server.url else [str(koda.workspace.top)]}
        try:
            if listing := await koda.mcp.list_offer(koda.mcp.new_grant(server.name, role, lists)):
                grant = koda.mcp.new_grant(server.name, role, lists | {"tools": [*listing.latest]})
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
