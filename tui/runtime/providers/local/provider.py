"""The built-in model as a provider."""

from dataclasses import dataclass, replace
from uuid import uuid4

import anyio

from tui.runtime.config.models import Config
from tui.runtime.protocol.messages import AssistantMessage, Json, ToolCall
from tui.runtime.protocol.questions import Ask
from tui.runtime.providers.base import Listener, ProviderError, Reply, Request
from tui.runtime.providers.endpoints import Endpoint
from tui.runtime.providers.local import catalog, prompt
from tui.runtime.providers.local.child import Child
from tui.runtime.providers.local.grammar import reply_schema, without_references
from tui.runtime.providers.local.launch import ModelLauncher
from tui.runtime.providers.local.markers import Markers
from tui.runtime.providers.local.reply import ReplyReader
from tui.runtime.providers.remote import RemoteProvider
from tui.runtime.providers.reply_buffer import DraftCall

MAX_OUTPUT_TOKENS = 8192  # ends a small model's loop; max_output_tokens overrides it
TEMPERATURE = 0.1  # It is low, since whether to call or to answer is often a near thing.
SETTINGS: Json = {
    "return_progress": True,
    "chat_template_kwargs": {"enable_thinking": False},  # minutes for each step, on a CPU
}


@dataclass(frozen=True)
class _Running:
    child: Child
    chat: RemoteProvider
    markers: Markers


class LocalProvider:
    constrained = True

    def __init__(self, name: str, config: Config, ask: Ask) -> None:
        self._launcher = ModelLauncher(name.strip(), config.context_window, ask)
        self._window = config.context_window
        self._max_output_tokens = config.max_output_tokens or MAX_OUTPUT_TOKENS
        self._running: _Running | None = None
        self._starting = anyio.Lock()
        self._launch: anyio.CancelScope | None = None

    @property
    def model(self) -> str:
        return self._launcher.model

    @property
    def parameters(self) -> int | None:
        return self._running.chat.parameters if self._running else None

    async def context_window(self) -> int:
        self._window = self._window or await anyio.to_thread.run_sync(catalog.context_size)
        return self._window

    async def prepare(self, listener: Listener) -> None:
        """Ask, download and load now, so that the first prompt need not wait for it."""
        await self._ready(listener)

    async def complete(self, request: Request, listener: Listener) -> Reply:
        restarted = False
        while True:
            running = await self._ready(listener)
            try:
                return await _complete(running, request, listener)
            except ProviderError:
                if running.child.status is None:
                    raise
            cause = f"The model's process ended: {running.child.last_words()}"
            if restarted:
                raise ProviderError(
                    f"{cause}. Free some memory, set a smaller context_window, or choose another "
                    "model with /model."
                )
            restarted = True
            listener.retrying(cause, 1, 0)

    async def aclose(self) -> None:
        if self._launch:
            self._launch.cancel()
        with anyio.CancelScope(shield=True):
            async with self._starting:
                await self._stop()

    async def _ready(self, listener: Listener) -> _Running:
        async with self._starting:
            if self._running and self._running.child.status is not None:
                cause = self._running.child.last_words()
                listener.progress(f"Restarting the model, since its process ended: {cause}", None)
                await self._stop()
            if self._running is None:
                with anyio.CancelScope() as self._launch:
                    self._running = await self._start(listener)
            if self._running is None:
                raise ProviderError("The model was closed before it had started.")
            return self._running

    async def _start(self, listener: Listener) -> _Running:
        server = await self._launcher.launch(listener.progress)
        self._window = server.window
        endpoint = Endpoint(f"{server.url}/v1", key=server.key, context_window=server.window)
        chat = RemoteProvider(endpoint, "local", None, self._max_output_tokens)
        await chat.context_window()  # This also learns the model's size.
        return _Running(server.child, chat, Markers(server.template))

    async def _stop(self) -> None:
        running, self._running = self._running, None
        if running:
            with anyio.CancelScope(shield=True):
                await running.child.end()
                await running.chat.aclose()


async def _complete(running: _Running, request: Request, listener: Listener) -> Reply:
    def write() -> tuple[Request, Json]:
        shape = reply_schema(request.tools, is_answer_empty=request.output_schema is not None)
        schema = {"name": "reply", "schema": shape}
        grammar = {"response_format": {"type": "json_schema", "json_schema": schema}}
        rendered = prompt.render(request, running.markers)
        if request.output_schema:
            rendered = replace(rendered, output_schema=without_references(request.output_schema))
        if request.temperature is None:
            rendered = replace(rendered, temperature=TEMPERATURE)
        return rendered, grammar if request.tools else {}

    rendered, grammar = await anyio.to_thread.run_sync(write)
    relay = _Relay(listener, running.child, is_json=bool(grammar))
    reply = await running.chat.complete(rendered, relay, SETTINGS | grammar)
    message = relay.message(reply.message)
    if grammar and request.output_schema is not None and not message.calls:
        # The model has chosen to answer, so now the answer's own schema is the grammar.
        return await _complete(running, replace(request, tools=()), listener)
    return replace(reply, message=message)


class _Relay:
    """Hears the model's raw output, and passes on what it means."""

    def __init__(self, listener: Listener, child: Child, *, is_json: bool) -> None:
        self._listener, self._child, self._is_json = listener, child, is_json
        self.reasoning, self.progress = listener.reasoning, listener.progress
        self._begin()

    def _begin(self) -> None:
        self._reader = ReplyReader()
        self._answer: list[str] = []
        self._call: DraftCall | None = None

    def text(self, delta: str) -> None:
        self._say(self._reader.feed(delta) if self._is_json else delta)
        if self._reader.tool:
            self._call = self._call or DraftCall("", self._reader.tool)
            self._call.grow(delta, self._listener)

    def retrying(self, reason: str, attempt: int, wait_s: float) -> None:
        if self._child.status is not None:
            raise ProviderError(reason)  # no wait brings it back
        self._begin()
        self._listener.retrying(reason, attempt, wait_s)

    def _say(self, text: str) -> None:
        if text:
            self._answer.append(text)
            self._listener.text(text)

    def message(self, raw: AssistantMessage) -> AssistantMessage:
        self._say(self._reader.finish())
        meant = AssistantMessage("".join(self._answer), raw.reasoning, (), raw.stop, prompt.ORIGIN)
        usual = prompt.answer_text(meant.text)
        if self._reader.tool:
            arguments, whole = self._reader.arguments()
            call = ToolCall(uuid4().hex[:12], self._reader.tool, arguments, truncated=not whole)
            meant, usual = replace(meant, calls=(call,)), prompt.call_text(call)
        if self._is_json and raw.stop == "end" and raw.text != usual:
            # The server's cache holds the model's own spacing, so the next prompt must too.
            return replace(meant, replay=({"text": raw.text},))
        return meant
