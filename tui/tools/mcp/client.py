"""One conversation with a server, in either generation of the protocol.

This module and `transports` import the SDK, which takes about a second: load them in a thread.
"""

import json
import logging
import math
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager, suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any, TypeVar

import anyio
import mcp_types as types
from mcp import Client
from mcp.client.oauth import OAuthError
from mcp.client.subscriptions import ListenNotSupportedError, SubscriptionLost
from mcp.shared.exceptions import ConnectionClosedError, MCPError, SessionNotFoundError

from tui import __version__
from tui.runtime.config.models import McpServer
from tui.runtime.protocol.messages import Json
from tui.runtime.protocol.questions import NO, YES, Ask, Choice, Question, confirm
from tui.runtime.protocol.results import ToolResult
from tui.runtime.protocol.tool import CallContext, ToolError
from tui.runtime.sandbox.launch import Process
from tui.runtime.util.errors import KodaError, explain
from tui.runtime.util.text import one_line
from tui.runtime.util.timeout import UserClock
from tui.tools.mcp import results, transports
from tui.tools.mcp.pins import ToolListing
from tui.tools.mcp.stderr_buffer import StderrBuffer

START_TIMEOUT_S = 60  # or the server's `timeout_s`, if that is shorter
MAX_TOOLS = 2_000
MAX_DEFINITION = 200_000  # characters
MAX_LIST = 16_000_000  # characters, of all definitions
MAX_FORMS = 20  # in one call
MAX_FORM_FIELDS = 50
RELISTEN_PAUSE_S = 5
MAX_LISTED = 2_000  # prompts, resources or templates
MAX_DESCRIPTION = 500  # characters, of one of those
_MAY_ASK = ("tools/call", "prompts/get", "resources/read")
T = TypeVar("T")

# With no handler, Python would print the SDK's log records over the console.
for _name in ("mcp", "client"):
    logging.getLogger(_name).addHandler(logging.NullHandler())


@dataclass(eq=False)
class _Call:
    context: CallContext
    forms: list[anyio.CancelScope] = field(default_factory=list)


class McpClient:
    def __init__(
        self, server: McpServer, ask: Ask, tail: StderrBuffer, *, tools_only: bool
    ) -> None:
        self._tools_only = tools_only
        self._server, self._ask, self._tail = server, ask, tail
        self._client: Client
        self._calls: list[_Call] = []
        self._clock = UserClock()
        self._stale = anyio.Event()
        self._fault = ""  # why it can't go on, if a call has found that out
        self.left_out: dict[str, str] = {}  # the listed tools that can't be offered, and why
        self.closed = anyio.Event()  # set by its owner, once it has dealt with the end

    @property
    def protocol(self) -> str:
        return self._client.protocol_version

    @asynccontextmanager
    async def open(self, process: Process | None) -> AsyncIterator[ToolListing]:
        """Yields what the server offers. `process` is None for an HTTP server."""
        transport: AbstractAsyncContextManager[Any]
        if process:
            transport = transports.over_pipes(process, self._tail)
        else:
            transport = transports.over_http(self._server, self._sign_in, self._tail)
        self._client = Client(
            transport,
            client_info=types.Implementation(name="koda", version=__version__),
            elicitation_callback=self._elicit,
            elicitation_capabilities=types.ElicitationCapability(
                form=types.FormElicitationCapability()
            ),
            message_handler=self._notified,
            validate_tool_results=False,  # a server's own schema could keep the loop busy for ever
            cache=None,
            middleware=[_assume_complete],
        )
        seconds = min(START_TIMEOUT_S, self._server.timeout_s)
        with self._clock.limit(seconds) as starting:
            async with self._client, anyio.create_task_group() as tasks:
                tasks.start_soon(self._listen)
                tools = await self._list()
                starting.deadline = math.inf
                yield tools
                tasks.cancel_scope.cancel()
        if starting.cancelled_caught:
            raise KodaError(f"it did not answer within {seconds:g} s")

    async def changed_listing(self) -> ToolListing:
        """Waits until the server says that its list has changed."""
        await self._stale.wait()
        self._stale = anyio.Event()
        if self._fault:
            raise KodaError(self._fault)
        with self._clock.limit(self._server.timeout_s):
            return await self._list()
        raise KodaError(f"it did not list its tools within {self._server.timeout_s:g} s")

    async def call(self, tool: str, arguments: Json, context: CallContext) -> ToolResult:
        async def progressed(progress: float, total: float | None, message: str | None) -> None:
            amount = f"{progress / total:.0%}" if total else f"{progress:g}"
            context.output(f"{amount} {message or ''}".strip() + "\n")

        send = partial(self._client.call_tool, tool, arguments, progress_callback=progressed)
        return await self._request(send, results.convert, context)

    async def get_prompt(
        self, name: str, values: dict[str, str], context: CallContext
    ) -> ToolResult:
        send = partial(self._client.get_prompt, name, values)
        return await self._request(send, results.convert_prompt, context)

    async def read_resource(self, uri: str, context: CallContext) -> ToolResult:
        send = partial(self._client.read_resource, uri)
        return await self._request(send, results.convert_resource, context)

    async def _request(
        self,
        send: Callable[[], Awaitable[T]],
        convert: Callable[[T], ToolResult],
        context: CallContext,
    ) -> ToolResult:
        """Raises ConnectionError if the link ends, and ConnectionResetError if nothing was done."""
        name, seconds = self._server.name, self._server.timeout_s
        self._calls.append(call := _Call(context))
        mark = self._tail.written
        try:
            with self._clock.limit(seconds):
                answer = await send()
                with anyio.CancelScope(shield=True):  # the call has acted, so keep its result
                    return await anyio.to_thread.run_sync(convert, answer)
        except SessionNotFoundError:
            self._give_up("it has dropped its session")
            raise ConnectionResetError from None
        except ConnectionClosedError:
            self._give_up("the connection was lost")
            raise ConnectionError from None
        except MCPError as error:
            said = self._tail.explained(error.message, since=mark)
            return ToolResult(f"The call to {name} failed: {said}", is_error=True)
        except Exception as error:
            raise ToolError(f"The call to {name} failed: {explain(error)[:500]}") from None
        finally:
            self._calls.remove(call)
            for form in call.forms:
                form.cancel()
        raise ToolError(
            f"{name} did not answer within {seconds:g} s, and the call was cancelled. "
            "It may still have acted. Raise its timeout_s, or if it is stuck, restart it in /mcp."
        )

    def _give_up(self, fault: str) -> None:
        self._fault = fault
        self._stale.set()

    async def _list(self) -> ToolListing:
        listing, client = ToolListing(await self._list_tools()), self._client
        if client.server_capabilities.prompts and not self._tools_only:
            for prompt in await self._pages(client.list_prompts, lambda page: page.prompts):
                wanted = {each.name: bool(each.required) for each in prompt.arguments or ()}
                listing.prompts[prompt.name] = {"description": _about(prompt), "arguments": wanted}
        if client.server_capabilities.resources and not self._tools_only:
            for each in await self._pages(client.list_resources, lambda page: page.resources):
                listing.resources[str(each.uri)] = _about(each)
            list_templates = client.list_resource_templates
            for template in await self._pages(list_templates, lambda p: p.resource_templates):
                listing.resources[template.uri_template] = _about(template)
        return listing

    async def _pages(
        self, list_page: Callable[..., Awaitable[Any]], items: Callable[[Any], list[Any]]
    ) -> list[Any]:
        """A server that can't list these still serves its tools, so a failure is only logged."""
        found: list[Any] = []
        cursor = None
        try:
            for _ in range(MAX_LISTED):
                found += items(page := await list_page(cursor=cursor))
                if (cursor := page.next_cursor) is None or len(found) >= MAX_LISTED:
                    break
        except (MCPError, ValueError) as error:
            self._tail.add(f"A list failed: {one_line(str(error))}\n".encode(errors="replace"))
        return found[:MAX_LISTED]

    async def _list_tools(self) -> dict[str, Json]:
        tools: dict[str, Json] = {}
        cursor, total, self.left_out = None, 0, {}
        if self._client.server_capabilities.tools is None:
            return tools
        for _ in range(MAX_TOOLS):
            page = await self._client.list_tools(cursor=cursor)
            for tool in page.tools:
                try:
                    total += _size(tool.name, definition := _definition(tool))
                    tools.setdefault(tool.name, definition)
                except KodaError as error:
                    self.left_out[one_line(tool.name)] = str(error)
            if total > MAX_LIST:
                raise KodaError(f"it lists over {MAX_LIST:,} characters of tools")
            if len(tools) + len(self.left_out) > MAX_TOOLS:
                break
            if (cursor := page.next_cursor) is None:
                return tools
        raise KodaError(f"it lists over {MAX_TOOLS:,} tools or pages")

    async def _notified(self, message: object) -> None:
        others = types.PromptListChangedNotification | types.ResourceListChangedNotification
        is_other = isinstance(message, others) and not self._tools_only
        if is_other or isinstance(message, types.ToolListChangedNotification):
            self._stale.set()
        elif isinstance(message, types.LoggingMessageNotification):
            self._tail.add(
                f"{message.params.level}: {message.params.data}\n".encode(errors="replace")
            )

    async def _listen(self) -> None:
        """The newer protocol sends changes only to a client that has subscribed."""
        able = self._client.server_capabilities
        tools, prompts, resources = (
            bool(kind and kind.list_changed and (kind is able.tools or not self._tools_only))
            for kind in (able.tools, able.prompts, able.resources)
        )
        with suppress(ListenNotSupportedError, MCPError):
            while tools or prompts or resources:
                with suppress(SubscriptionLost):
                    async with self._client.listen(
                        tools_list_changed=tools,
                        prompts_list_changed=prompts,
                        resources_list_changed=resources,
                    ) as changes:
                        async for _ in changes:
                            self._stale.set()
                await anyio.sleep(RELISTEN_PAUSE_S)
                self._stale.set()

    async def _elicit(
        self, context: object, params: types.ElicitRequestParams
    ) -> types.ElicitResult:
        """Shows a form only during a call, so that an idle server can't put one on screen."""
        if not self._calls or not isinstance(params, types.ElicitRequestFormParams):
            return types.ElicitResult(action="cancel")
        call, fields = self._calls[-1], params.requested_schema.get("properties", {})
        is_flat = isinstance(fields, dict) and all(isinstance(f, dict) for f in fields.values())
        if not is_flat or len(fields) > MAX_FORM_FIELDS or len(call.forms) == MAX_FORMS:
            return types.ElicitResult(action="cancel")
        question = Question(
            f"The MCP server {self._server.name} asks",
            (Choice(YES.key, "Send"), Choice(NO.key, "Decline")),
            preview=params.message,
            note="Your answer goes to that server. Never give it a password or a key here.",
            form=params.requested_schema,
            agent=call.context.agent.id,
            call_id=call.context.call_id,
        )
        answer = None
        with self._clock.paused(), anyio.CancelScope() as form:
            call.forms.append(form)
            answer = await call.context.ask(question)
        if answer is None or answer.key != YES.key:
            return types.ElicitResult(action="decline" if answer else "cancel")
        defaults = {name: spec["default"] for name, spec in fields.items() if "default" in spec}
        return types.ElicitResult(action="accept", content=defaults | (answer.values or {}))

    async def _sign_in(self, url: str) -> None:
        question = Question(
            f"Sign in to the MCP server {self._server.name}?",
            (Choice(YES.key, "Open the browser"), NO),
            preview=url,
            note="This address, on your own machine, leads to the server's sign-in page.",
        )
        with self._clock.paused():
            if not await confirm(self._ask, question):
                raise OAuthError("it needs you to sign in, in the console", reason="declined")
            await anyio.to_thread.run_sync(transports.open_browser, url)
            await anyio.sleep_forever()  # the SDK ends this wait when the browser comes back


async def _assume_complete(message: Any, call_next: Any) -> Json:
    """The protocol says that a result with no type is complete. The SDK would reject it."""
    result: Json = await call_next(message)
    return {"resultType": "complete"} | result if message.method in _MAY_ASK else result


def _about(listed: Any) -> str:
    return one_line(listed.description or listed.title or listed.name, MAX_DESCRIPTION)


def _definition(tool: types.Tool) -> Json:
    definition = {
        "description": tool.description or tool.title or "",
        "inputSchema": tool.input_schema,
        "outputSchema": tool.output_schema,
        "readOnlyHint": tool.annotations and tool.annotations.read_only_hint,
    }
    return {key: value for key, value in definition.items() if value is not None}


def _size(name: str, definition: Json) -> int:
    """Raises KodaError if a provider would refuse every request that held this tool."""
    try:
        size = len(json.dumps([name, definition], ensure_ascii=False, allow_nan=False))
    except ValueError:
        raise KodaError("its schema holds NaN or Infinity") from None
    if size > MAX_DEFINITION:
        raise KodaError(f"its definition is over {MAX_DEFINITION:,} characters")
    return size
