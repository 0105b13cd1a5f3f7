"""A server's prompts as slash commands, and its resources as `@` mentions.

Only the user starts either, and each is refused until the grant lists it.
"""

import json
import re
from collections.abc import Awaitable, Callable, Mapping
from urllib.parse import unquote

from tui.runtime.config.models import Grant
from tui.runtime.config.store import ConfigStore
from tui.runtime.protocol.events import CallRefused
from tui.runtime.protocol.instructions import PromptCommand, Resource, RunCall
from tui.runtime.protocol.messages import Json, ToolCall, ToolSpec
from tui.runtime.protocol.results import ToolResult
from tui.runtime.protocol.tool import Action, CallContext, Refusal, Tool
from tui.runtime.util.errors import KodaError
from tui.runtime.util.text import one_line
from tui.tools.instructions.skills import split_arguments
from tui.tools.mcp.connection import Connection

MAX_ATTACHED = 100
_MENTION = re.compile(r"(?<![^\s(])@([\w-]+):([A-Za-z][\w+.-]*:\S+)")
_WILDCARD = re.compile(r"(\{[^{}]*\}|\*\Z)")


def allows_resource(grant: Grant, uri: str) -> bool:
    """An entry is a URI, a template such as `notes://{name}`, or a prefix that ends in `*`."""
    climbs = ".." in re.split(r"[/\\:?=&#]", unquote(unquote(uri)))
    return uri in grant.resources or (not climbs and any(_matches(e, uri) for e in grant.resources))


def _matches(entry: str, uri: str) -> bool:
    first, *rest = _WILDCARD.split(entry)
    pattern = re.escape(first)
    for count, (wildcard, text) in enumerate(zip(rest[::2], rest[1::2], strict=True), 1):
        # As in RFC 6570, only a variable with an operator or `*` spans several path segments.
        filler = "[^/]+?" if re.fullmatch(r"\{\w+\}", wildcard) else ".*?"
        end = r"\Z" if count == len(rest) // 2 else ""
        pattern += f"(?>{filler}{re.escape(text)}{end})"  # atomic, so the time stays linear
    return bool(re.fullmatch(pattern, uri))


def _command_name(server: str, prompt: str) -> str:
    return re.sub(r"[^\w:-]+", "-", f"{server}:{prompt}").lower()


class PromptsAndResources:
    def __init__(
        self,
        store: ConfigStore,
        connections: Mapping[str, Connection],
        refresh: Callable[[], Awaitable[None]],
    ) -> None:
        self._store, self._connections, self._refresh = store, connections, refresh

    def commands(self) -> list[PromptCommand]:
        found = []
        for server, connection in sorted(self._connections.items()):
            for name in connection.grant.prompts:
                listed = connection.listing.prompts.get(name, {})
                wanted = listed.get("arguments", {}).items()
                hint = " ".join(each if is_needed else f"[{each}]" for each, is_needed in wanted)
                description = one_line(listed.get("description") or f"A prompt of {server}")
                hint = one_line(hint if listed else "[arguments]", 40)
                found.append(
                    PromptCommand(_command_name(server, name), "mcp", description, hint, server)
                )
        return found

    def resources(self) -> list[Resource]:
        return [
            Resource(f"{server}:{uri}", one_line(description))
            for server, connection in sorted(self._connections.items())
            for uri, description in connection.listing.resources.items()
            if allows_resource(connection.grant, uri) and uri.isprintable() and " " not in uri
        ]

    async def fetch_prompt(self, command: str, arguments: str, run: RunCall) -> ToolResult | None:
        """None if `command` names no server. Claude Code's `mcp__SERVER__PROMPT` works too."""
        if command.startswith("mcp__"):
            command = command.removeprefix("mcp__").replace("__", ":", 1)
        prefix, _, typed = command.partition(":")
        names = (each.name for each in self._store.config.mcp_server)
        if not typed or not (server := next((n for n in names if n.lower() == prefix.lower()), "")):
            return None

        async def fetch(context: CallContext) -> ToolResult:
            def granted(grant: Grant) -> str:
                matching = (p for p in grant.prompts if _command_name(server, p) == command.lower())
                return next(matching, "")

            connection, check = await self._open(server, granted, f"--prompt {typed}")
            name = granted(connection.grant)
            wanted = connection.listing.prompts.get(name, {}).get("arguments", {})
            values = _values(command, wanted, arguments)
            return await connection.request(
                lambda link: link.get_prompt(name, values, context), values, check
            )

        call = ToolCall(
            "", f"{server} prompt", json.dumps({"prompt": f"{typed} {arguments}".strip()})
        )
        ending = await run(call, own=_users_tool(call.name, fetch))
        if isinstance(ending, CallRefused) or ending.result.is_error:
            why = ending.reason if isinstance(ending, CallRefused) else ending.result.text
            raise KodaError(f"/{command} was not sent. {why}")
        return ending.result

    async def attach_resources(self, text: str, run: RunCall) -> None:
        known = {server.name for server in self._store.config.mcp_server}
        named = [pair for pair in dict.fromkeys(_MENTION.findall(text)) if pair[0] in known]
        if len(named) > MAX_ATTACHED:
            raise KodaError(f"Not sent: a prompt may name {MAX_ATTACHED} resources at most.")
        for server, written in named:
            await self._attach(server, written, run, len(named))

    async def _attach(self, server: str, written: str, run: RunCall, share: int) -> None:
        running = self._connections.get(server)
        is_exact = running and written in (*running.listing.resources, *running.grant.resources)
        uri = written if is_exact else written.rstrip(".,;:!?)'\"")

        async def read(context: CallContext) -> ToolResult:
            connection, check = await self._open(
                server, lambda grant: allows_resource(grant, uri), f"--resource {uri}"
            )
            return await connection.request(
                lambda link: link.read_resource(uri, context), uri, check
            )

        call = ToolCall("", f"{server} resource", json.dumps({"uri": uri}))
        await run(call, tell_model=True, share=share, own=_users_tool(call.name, read))

    async def _open(
        self, server: str, is_granted: Callable[[Grant], object], option: str
    ) -> tuple[Connection, Callable[[], None]]:
        """The connection once it has started, and a check that the grant still holds."""
        await self._refresh()
        connection = self._connections.get(server)

        def check() -> None:
            if not connection or connection.is_stopped or not is_granted(connection.grant):
                raise Refusal(f"The grant does not list it. Run: koda mcp grant {server} {option}")

        check()
        assert connection
        await connection.settled.wait()
        return connection, check


def _users_tool(name: str, act: Callable[[CallContext], Awaitable[ToolResult]]) -> Tool:
    """The user asked for it by name, so there is no effect to approve."""

    async def prepare(_: Json, context: CallContext) -> Action:
        return Action(None, lambda: act(context))

    return Tool(ToolSpec(name, "", {}), prepare, source="mcp")


def _values(command: str, wanted: dict[str, bool], typed: str) -> dict[str, str]:
    """From `name=value`, and from words in order. The last argument takes all that is left."""
    values, words = {}, []
    for word in split_arguments(typed):
        name, equals, value = word.partition("=")
        if equals and name in wanted:
            values[name] = value
        else:
            words.append(word)
    free = [name for name in wanted if name not in values]
    if len(wanted) == len(free) == 1 and words[1:]:
        words = [typed.strip()]  # prose keeps its quotes and line breaks
    elif free and words[len(free) :]:
        words[len(free) - 1 :] = [" ".join(words[len(free) - 1 :])]
    values |= dict(zip(free, words, strict=False))
    missing = any(is_needed and name not in values for name, is_needed in wanted.items())
    if missing or words[len(free) :]:
        takes = ", ".join(n if is_needed else f"{n} (optional)" for n, is_needed in wanted.items())
        raise KodaError(f"/{command} takes: {one_line(takes) or 'no arguments'}.")
    return values
