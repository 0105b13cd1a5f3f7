"""A server's granted tools, as tools like any other."""

import hashlib
import json
import re
from collections.abc import Awaitable, Callable

from anyio import to_thread

from tui.runtime.protocol.effects import CallsServer
from tui.runtime.protocol.messages import Json, ToolSpec
from tui.runtime.protocol.policy import Policy
from tui.runtime.protocol.results import ToolResult
from tui.runtime.protocol.tool import Action, CallContext, Refusal, Tool
from tui.runtime.util.text import visible
from tui.tools.mcp.connection import Connection
from tui.tools.mcp.setup.plan import describe_policy

MAX_NAME = 64
_DIGEST = 8


def tool_name(server: str, tool: str) -> str:
    """Returns a name that every provider takes. It depends on no other tool, so it is stable."""
    plain = f"mcp__{server}__{tool}"
    could_be_another = "__" in f"{server}_" or re.search(rf"_[0-9a-f]{{{_DIGEST}}}\Z", plain)
    clean = re.sub(r"[^A-Za-z0-9_-]", "_", plain)
    if clean == plain and len(plain) <= MAX_NAME and not could_be_another:
        return plain
    digest = hashlib.sha256(json.dumps([server, tool]).encode()).hexdigest()[:_DIGEST]
    short = re.sub(r"[^A-Za-z0-9_-]", "_", f"mcp__{server[:24]}__{tool}")
    return f"{short[: MAX_NAME - _DIGEST - 1]}_{digest}"


def offered_tools(connection: Connection, refresh: Callable[[], Awaitable[None]]) -> list[Tool]:
    """`refresh` catches up with the configuration on disk."""
    server, policy = connection.server, connection.policy
    why_not = "no: it runs elsewhere" if server.url else "no: sandbox = false"
    details = (
        ("server", server.name),
        ("grant", describe_policy(policy)),
        ("sandboxed", "yes" if connection.is_sandboxed else why_not),
    )
    return [
        _tool(connection, name, policy, details, refresh)
        for name in dict.fromkeys(connection.grant.tools)
        if not connection.listing.pin_mismatch(name)
    ]


def _tool(
    connection: Connection,
    name: str,
    policy: Policy,
    details: tuple[tuple[str, str], ...],
    refresh: Callable[[], Awaitable[None]],
) -> Tool:
    server, grant = connection.server, connection.grant
    definition = connection.listing.latest[name]
    schema = definition["inputSchema"]
    read_only, sandboxed = name in grant.read_only, connection.is_sandboxed

    def check() -> None:
        if connection.is_stopped or (read_only and name not in connection.grant.read_only):
            raise Refusal(f"The grant for {server.name} has changed since this call was made.")
        if connection.listing.latest and connection.listing.latest.get(name) != definition:
            raise Refusal(f"{server.name} has changed {name} since this call was made.")

    async def prepare(raw: Json, context: CallContext) -> Action:
        arguments = await to_thread.run_sync(_validated, raw, schema)

        async def run() -> ToolResult:
            await refresh()
            check()
            return await connection.request(
                lambda link: link.call(name, arguments, context), arguments, check
            )

        effect = CallsServer(server.name, name, arguments, schema, policy, read_only, sandboxed)
        return Action(effect, run)

    if read_only:
        asks = "no: read_only"
    elif sandboxed and not policy.write_paths and not policy.network_hosts:
        asks = "no"
    else:
        asks = "yes"
    return Tool(
        # Invisible characters are spelt out, so the model reads only what the user can see.
        ToolSpec(tool_name(server.name, name), visible(definition["description"]), schema),
        prepare,
        source="mcp",
        asks=asks,
        details=details,
        roles=frozenset({grant.agent}),
        summary=_summary,
    )


def _validated(arguments: Json, schema: Json) -> Json:
    """Runs in a thread, and so does the import of jsonschema."""
    from tui.tools.mcp.schemas import validated

    return validated(arguments, schema)


def _summary(arguments: Json) -> str:
    values = list(arguments.values())
    if len(values) == 1 and isinstance(values[0], str):
        return values[0]
    return " ".join(f"{k}={json.dumps(v, ensure_ascii=False)}" for k, v in arguments.items())
