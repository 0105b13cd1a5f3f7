"""A model behind an HTTP endpoint, in any of the protocols."""

from collections.abc import Iterator
from dataclasses import replace
from uuid import uuid4

import anyio

from tui.runtime.config.models import Price
from tui.runtime.protocol.agents import Effort
from tui.runtime.protocol.messages import AssistantMessage, Json, ToolCall, Usage
from tui.runtime.providers import catalog, quirks
from tui.runtime.providers.base import ContextOverflow, Listener, Reply, Request
from tui.runtime.providers.catalog import Rates
from tui.runtime.providers.dialects.anthropic import Anthropic, VertexAnthropic
from tui.runtime.providers.dialects.chat import Chat
from tui.runtime.providers.dialects.dialect import Dialect
from tui.runtime.providers.dialects.ollama import Ollama
from tui.runtime.providers.dialects.responses import Responses
from tui.runtime.providers.endpoints import Endpoint
from tui.runtime.providers.failures import Rejection, Transient
from tui.runtime.providers.probe import ModelReport, locate, probe_model
from tui.runtime.providers.quirks import Quirks
from tui.runtime.providers.repair import free_id, has_new_images
from tui.runtime.providers.reply_buffer import ReplyBuffer, joined
from tui.runtime.providers.schemas import wire_name
from tui.runtime.providers.transport import Transport

DIALECTS: dict[str, type[Dialect]] = {
    "chat": Chat,
    "responses": Responses,
    "anthropic": Anthropic,
    "ollama": Ollama,
}
STALE_REASONING = r"signature|encrypted|reasoning|thinking|different conversation|item with id"
WANTS_RESPONSES = r"tools with reasoning_effort|v1/responses|responses api|not a chat model"
CACHE_WRITE_MARKUP = 1.25  # on the price of input, at Anthropic and OpenAI alike
FULL_SHARE = 0.99  # of the window; a reply that was cut there was cut by the window, not the cap
MAX_ADJUSTMENTS = 8  # to one request, after rejections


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
        self._report = ModelReport()
        self._dialect = self._first_dialect()
        self._window = endpoint.context_window
        self._probed = self._answered = False
        self._probing = anyio.Lock()
        self._issued: set[str] = set()

    @property
    def parameters(self) -> int | None:
        """The model's size, if its server has told it. Known after `context_window`."""
        return self._report.parameters

    def effort(self, wanted: Effort | None) -> Effort | None:
        """The effort that a request for `wanted` gets, as a model may lack that level."""
        level = self._dialect.level(wanted)
        return quirks.LEVELS[level] if level else None

    async def aclose(self) -> None:
        await self._transport.aclose()

    async def context_window(self) -> int | None:
        if not self._probed:
            async with self._probing:
                if not self._probed:
                    await self._probe()
        return self._window or self._dialect.quirks.window

    async def complete(
        self, request: Request, listener: Listener, extra: Json | None = None
    ) -> Reply:
        """`extra` holds further fields for the request's body."""
        window = await self.context_window()  # which also settles the address and the protocol
        if not request.max_output_tokens:
            request = replace(request, max_output_tokens=self._max_output_tokens)
        if request.grammar and self._report.server == "llama.cpp":
            extra = {"grammar": request.grammar} | (extra or {})
        dialect, attempt = self._dialect, 0
        refused: list[tuple[bytes, object]] = []
        while True:
            draft = ReplyBuffer(listener)
            body, taken = dialect.encode(request, extra or {})
            headers = dialect.headers(request)
            try:
                await self._transport.stream(dialect.path, body, headers, dialect.reader(draft))
                break
            except Rejection as rejection:
                failure = rejection.meaning(self.endpoint)
                if isinstance(failure, ContextOverflow):
                    self._window = failure.window or self._window
                elif rejection.status == 500 or not isinstance(failure, Transient):
                    refused.append((body, headers))  # llama.cpp answers a bad request with 500
                    if adjusted := self._adjust(rejection, dialect, request, extra or {}, refused):
                        dialect, reason = adjusted
                        listener.retrying(reason, attempt + len(refused), 0)
                        continue
                if not isinstance(failure, Transient):
                    raise failure from None
                setback = failure
            except Transient as transient:
                setback = transient
            attempt += 1
            wait_s = setback.wait_after(attempt)
            listener.retrying(setback.cause, attempt, wait_s)
            await anyio.sleep(wait_s)
        if refused:  # an adjustment is kept only once it has worked
            self._dialect = dialect
        if not self._answered:  # LM Studio tells a model's context only once it is loaded
            self._answered, self._probed = True, bool(self._window) or self.endpoint.hosted
        used = draft.usage.input_tokens + draft.usage.output_tokens if draft.usage else 0
        if draft.stop == "length" and window and used >= window * FULL_SHARE:
            raise ContextOverflow("The model's context filled up as it wrote.", window)
        message = AssistantMessage(
            joined(draft.texts),
            joined(draft.thoughts),
            tuple(self._calls(draft, request, taken)),
            draft.stop or "end",
            dialect.origin,
            tuple(draft.replay),
        )
        blind = not dialect.quirks.images and has_new_images(request.messages)
        notices = (no_vision(self.model),) if blind else ()
        return Reply(message, self._priced(draft, dialect.quirks.rates), notices)

    # Choosing the protocol

    def _first_dialect(self) -> Dialect:
        """The protocol in which the model can both think and use the cache."""
        endpoint, report = self.endpoint, self._report
        behind = report.upstream if catalog.look_up(report.upstream) else self.model
        known = replace(quirks.known(endpoint, behind), **report.facts)
        facts, api = catalog.look_up(behind), endpoint.api
        if report.server == "ollama":
            api = "ollama"
        elif not endpoint.api_is_set and facts:
            is_gateway = report.server == "litellm" or endpoint.service == "openrouter"
            if is_gateway and facts.name.startswith("claude-"):
                api = "anthropic"
            elif report.server == "litellm" and catalog.writes_patches(behind):
                api = "responses"
        return self._new_dialect(api, known)

    def _new_dialect(self, api: str, known: Quirks) -> Dialect:
        is_vertex = api == "anthropic" and self.endpoint.is_vertex_publisher
        kind = VertexAnthropic if is_vertex else DIALECTS[api]
        origin = f"{api} {self.endpoint.address} {self.model}"
        return kind(self.model, known, origin, self.endpoint.extra_body)

    async def _probe(self) -> None:
        if self.endpoint.other_urls:
            self._transport.endpoint = self.endpoint = (await locate(self.endpoint))[0]
        if not (self._window and self.endpoint.service):
            report = await probe_model(self._transport, self.model)
            stated = report.facts.get("window")
            self._window = stated if report.server == "ollama" else self._window or stated
            if report != self._report and (report.server == "ollama" or not self._answered):
                self._report = report
                self._dialect = self._first_dialect()
        # A server of one's own may not have been started yet.
        self._probed = self._transport.reached or self.endpoint.hosted

    # Learning from a rejection

    def _adjust(
        self,
        rejection: Rejection,
        used: Dialect,
        request: Request,
        extra: Json,
        refused: list[tuple[bytes, object]],
    ) -> tuple[Dialect, str] | None:
        """A way to make the request that has not been refused yet, and the reason for it."""
        if len(refused) <= MAX_ADJUSTMENTS:
            for other, reason in self._alternatives(rejection, used, request):
                if (other.encode(request, extra)[0], other.headers(request)) not in refused:
                    return other, reason
        return None

    def _alternatives(
        self, rejection: Rejection, used: Dialect, request: Request
    ) -> Iterator[tuple[Dialect, str]]:
        may_switch = not self.endpoint.api_is_set and not isinstance(used, Ollama)
        if may_switch and isinstance(used, Chat) and rejection.says(WANTS_RESPONSES):
            yield self._new_dialect("responses", used.quirks), "The model needs the Responses API"
        level = used.level(request.effort)
        for changed, reason in quirks.lessons(used.quirks, rejection.text, level):
            yield type(used)(self.model, changed, used.origin, used.extra_body), reason
        if rejection.status in (200, 400, 404, 422) and rejection.says(STALE_REASONING):
            # Under a new origin, all reasoning so far counts as another model's and is left out.
            fresh = type(used)(self.model, used.quirks, uuid4().hex, used.extra_body)
            yield fresh, "The model can't read its earlier reasoning, so that is left out"
        unproven = not self._answered or type(used) is not type(self._dialect)
        if may_switch and unproven and not isinstance(used, Chat) and rejection.refuses_protocol:
            reason = "The server offers this model only in Chat Completions"
            yield self._new_dialect("chat", used.quirks), reason
            yield self._new_dialect("chat", replace(used.quirks, no_effort_with_tools=True)), reason

    # Reading the reply

    def _calls(self, draft: ReplyBuffer, request: Request, taken: set[str]) -> Iterator[ToolCall]:
        names = {wire_name(tool.name): tool.name for tool in request.tools} if draft.calls else {}
        for call in draft.calls:
            call_id = call.id if call.id not in self._issued else ""
            call_id = free_id(call_id, taken, uuid4())
            self._issued.add(call_id)
            name, arguments = joined([call.name]).strip(), joined(call.fragments).strip() or "{}"
            cut = draft.stop == "refusal" or (draft.stop == "length" and call is draft.calls[-1])
            yield ToolCall(call_id, names.get(name, name), arguments, cut)

    def _priced(self, draft: ReplyBuffer, tiers: tuple[Rates, ...]) -> Usage | None:
        """The service's own figure, else the user's prices, else the known ones."""
        if price := self._price:
            cached = price.input if price.cached_input is None else price.cached_input
            tiers = (Rates(price.input, price.output, cached, price.input * CACHE_WRITE_MARKUP),)
        usage = draft.usage
        if usage is None or usage.cost is not None or not tiers:
            return usage
        rates = [tiers[0], *(tier for tier in tiers if usage.input_tokens > tier.above)][-1]
        fresh = max(usage.input_tokens - usage.cached_tokens - draft.cache_writes, 0)
        cost = fresh * rates.input + usage.output_tokens * rates.output
        cost += usage.cached_tokens * rates.cache_read + draft.cache_writes * rates.cache_write
        return replace(usage, cost=cost / 1e6)


def no_vision(model: str) -> str:
    return f"{model} can't see images, so it got a note instead. Choose another with /model."
