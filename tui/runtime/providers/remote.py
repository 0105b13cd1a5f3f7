"""A model behind an HTTP endpoint, in any of the protocols."""

from collections.abc import Iterator
from dataclasses import replace
from uuid import uuid4

import anyio

from tui.runtime.config.models import Price
from tui.runtime.protocol.agents import Effort
from tui.runtime.protocol.messages import AssistantMessage, Json, ToolCall, Usage
from tui.runtime.providers import quirks
from tui.runtime.providers.base import ContextOverflow, Listener, Reply, Request
from tui.runtime.providers.dialects.dialect import Dialect, dialect_of
from tui.runtime.providers.endpoints import Endpoint
from tui.runtime.providers.failures import Rejection, Transient
from tui.runtime.providers.probe import locate, survey
from tui.runtime.providers.repair import free_id
from tui.runtime.providers.reply_buffer import ReplyBuffer, joined
from tui.runtime.providers.schemas import wire_name
from tui.runtime.providers.transport import Transport

STALE_REASONING = r"signature|encrypted|reasoning|thinking|different conversation|item with id"
CACHE_WRITE_MARKUP = 0.25  # on the price of input, at Anthropic and OpenAI alike


class RemoteProvider:
    constrained = False

    def __init__(
        self,
        endpoint: Endpoint,
        model: str,
        price: Price | None = None,
        max_output_tokens: int | None = None,
    ) -> None:
        self.model, self.endpoint = model, endpoint
        self._price, self._max_output_tokens = price, max_output_tokens
        self._transport = Transport(endpoint)
        self._dialect = self._new_dialect(endpoint.api, quirks.known(endpoint.host, model))
        self._window = endpoint.context_window
        self._surveyed = self._answered = False
        self._surveying = anyio.Lock()
        self._issued: set[str] = set()

    async def aclose(self) -> None:
        await self._transport.aclose()

    def effort(self, wanted: Effort | None) -> Effort | None:
        return wanted

    async def context_window(self) -> int | None:
        if not self._surveyed:
            async with self._surveying:
                if not self._surveyed:
                    await self._survey()
        return self._window or self._dialect.quirks.window

    async def complete(
        self, request: Request, listener: Listener, extra: Json | None = None
    ) -> Reply:
        """`extra` holds further fields for the request's body."""
        await self.context_window()  # which also settles the address and the protocol
        if not request.max_output_tokens:
            request = replace(request, max_output_tokens=self._max_output_tokens)
        attempt = 0
        while True:
            attempt += 1
            dialect, draft = self._dialect, ReplyBuffer(listener)
            body, taken = dialect.encode(request, extra or {})
            try:
                reader = dialect.reader(draft)
                await self._transport.stream(dialect.path, body, dialect.headers(), reader)
                break
            except Rejection as rejection:
                setback = self._weigh(rejection, dialect, request)
            except Transient as transient:
                setback = transient
            wait_s = setback.wait_after(attempt)
            listener.retrying(setback.cause, attempt, wait_s)
            await anyio.sleep(wait_s)
        if not self._answered:  # LM Studio tells a model's context only once it is loaded
            self._answered, self._surveyed = True, bool(self._window) or self.endpoint.hosted
        message = AssistantMessage(
            joined(draft.texts),
            joined(draft.thoughts),
            tuple(self._calls(draft, request, taken)),
            draft.stop or "end",
            dialect.origin,
            tuple(draft.replay),
        )
        return Reply(message, self._priced(draft))

    def _new_dialect(self, api: str, known: quirks.Quirks) -> Dialect:
        return dialect_of(api)(self.model, known, f"{api} {self.endpoint.address} {self.model}")

    async def _survey(self) -> None:
        if self.endpoint.other_urls:
            self._transport.endpoint = self.endpoint = (await locate(self.endpoint))[0]
        if not (self._window and self.endpoint.preset_host):
            report = await survey(self._transport, self.model)
            if report.is_ollama:
                self._window = report.window
                sized = replace(self._dialect.quirks, window=report.window)
                self._dialect = self._new_dialect("ollama", sized)
            self._window = self._window or report.window
        # A server of one's own may not have been started yet.
        self._surveyed = self._transport.reached or self.endpoint.hosted

    def _weigh(self, rejection: Rejection, used: Dialect, request: Request) -> Transient:
        """How to go on after a rejection. Raises if there is no way."""
        meaning = rejection.meaning(self.endpoint)
        if isinstance(meaning, ContextOverflow):
            self._window = meaning.window or self._window
        elif rejection.status == 500 or not isinstance(meaning, Transient):  # llama.cpp says 500
            sent = used.encode(request, {})[0]
            for other, reason in self._alternatives(rejection, used):
                if other.encode(request, {})[0] != sent:
                    self._dialect = other
                    return Transient(reason, rejection.message, wait_s=0)
        if isinstance(meaning, Transient):
            return meaning
        raise meaning from None

    def _alternatives(self, rejection: Rejection, used: Dialect) -> Iterator[tuple[Dialect, str]]:
        for changed, reason in quirks.lessons(used.quirks, rejection.text):
            yield type(used)(self.model, changed, used.origin), reason
        if rejection.status in (200, 400, 404, 422) and rejection.says(STALE_REASONING):
            # Under a new origin, all reasoning so far counts as another model's and is left out.
            fresh = type(used)(self.model, used.quirks, uuid4().hex)
            yield fresh, "The model can't read its earlier reasoning, so that is left out"

    def _calls(self, draft: ReplyBuffer, request: Request, taken: set[str]) -> Iterator[ToolCall]:
        names = {wire_name(tool.name): tool.name for tool in request.tools} if draft.calls else {}
        for call in draft.calls:
            call_id = call.id if call.id not in self._issued else ""
            call_id = free_id(call_id, taken, uuid4())
            self._issued.add(call_id)
            name, arguments = joined([call.name]).strip(), joined(call.fragments).strip() or "{}"
            cut = draft.stop == "refusal" or (draft.stop == "length" and call is draft.calls[-1])
            yield ToolCall(call_id, names.get(name, name), arguments, cut)

    def _priced(self, draft: ReplyBuffer) -> Usage | None:
        usage, price = draft.usage, self._price
        if usage is None or usage.cost is not None or price is None:
            return usage
        fresh = usage.input_tokens - usage.cached_tokens + draft.cache_writes * CACHE_WRITE_MARKUP
        cached_price = price.input if price.cached_input is None else price.cached_input
        cost = fresh * price.input + usage.cached_tokens * cached_price
        return replace(usage, cost=(cost + usage.output_tokens * price.output) / 1e6)
