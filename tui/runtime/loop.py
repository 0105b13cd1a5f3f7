"""The agent's loop: ask the model, run its calls, and again until it answers."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field
from itertools import groupby
from typing import NamedTuple

import anyio

from tui.runtime import compaction, events
from tui.runtime.agents import Agent
from tui.runtime.broker import Broker, is_parallel
from tui.runtime.errors import KodaError
from tui.runtime.history import BYTES_PER_TOKEN, History, tokens_in, tokens_of_tools
from tui.runtime.messages import AssistantMessage, ToolCall, ToolSpec
from tui.runtime.narrator import Narrator
from tui.runtime.offer import Offer
from tui.runtime.providers.base import ContextOverflow, Provider, Request
from tui.runtime.repeats import Repeats
from tui.runtime.stage import Stage

MAX_RESULT_CHARS = 30_000
MIN_RESULT_CHARS = 600
MAX_PARALLEL_CALLS = 8
ASSUMED_WINDOW = 128_000
OVERFLOW_RECOVERIES = 3


class Overhead(NamedTuple):
    """What every request holds besides the conversation."""

    system: str = ""
    specs: Sequence[ToolSpec] = ()
    tokens: int = 0


@dataclass
class Loop:
    stage: Stage
    broker: Broker
    agent: Agent
    history: History
    provider: Provider
    window: int | None = None  # what the provider says, or what an overflow has shown
    _offered: Offer = field(default=Offer((), ()))  # in the latest request
    _overhead: Overhead = field(default=Overhead())

    async def run(
        self, steer: Callable[[], Awaitable[None]] | None = None, max_steps: int | None = None
    ) -> AssistantMessage:
        """Returns the answer. Raises KodaError if there can be none."""
        repeats = Repeats()
        steps = 0
        while max_steps is None or (steps := steps + 1) <= max_steps:
            reply = await self._ask_model()
            if not reply.calls:
                return reply
            await self._run_calls(reply.calls, repeats)
            repeats.check()
            if steer:
                await steer()
        raise KodaError(f"Stopped after {max_steps} steps with no answer. Give it a narrower task.")

    def request(self) -> Request:
        offer = self._offered = self.stage.offer(self.agent)
        system = self.stage.system_prompt(self.agent, offer)
        specs = [tool.spec for tool in offer.tools]
        if (system, specs) != (self._overhead.system, self._overhead.specs):
            self._overhead = Overhead(system, specs, tokens_in(system) + tokens_of_tools(specs))
        return Request(
            system, self.history.messages, specs, self.stage.store.config.max_output_tokens
        )

    @property
    def tokens(self) -> int:
        return self.history.tokens(self._overhead.tokens)

    @property
    def room(self) -> int:
        """Tokens for the conversation itself."""
        window = self.window or ASSUMED_WINDOW
        return max(window - self._overhead.tokens, window // 8)

    def budget(self, calls: int = 1) -> int:
        """Characters for each of this many results."""
        share = int(self.room * BYTES_PER_TOKEN / 3 / calls)
        return max(min(share, MAX_RESULT_CHARS), MIN_RESULT_CHARS)

    async def learn_window(self) -> None:
        told = await self.provider.context_window()
        self.window = min(filter(None, (told, self.window)), default=None)

    async def compact(self, focus: str = "") -> bool:
        self.request()
        self.stage.emit(events.Progressed(self.agent.id, "Compacting the conversation"))
        quiet = Narrator(self._only_progress, self.agent.id)
        overhead = self._overhead.tokens
        done = await compaction.compact(
            self.history, self.provider, quiet, self.room, overhead, focus
        )
        if done:
            self.stage.emit(done)
            self.stage.toolbox.forget_guidance()
        return done is not None

    def _only_progress(self, event: events.Event) -> None:
        if isinstance(event, events.Progressed | events.ReplyRetried):
            self.stage.emit(event)

    async def _ask_model(self) -> AssistantMessage:
        self.stage.deliver_context(self.agent)
        await self.learn_window()
        self.request()
        if self._is_nearly_full():
            await self.compact()
        for recoveries_left in range(OVERFLOW_RECOVERIES, -1, -1):
            try:
                return await self._stream()
            except ContextOverflow as overflow:
                await self._recover(overflow, recoveries_left)
        raise AssertionError("the last recovery raises")

    def _is_nearly_full(self) -> bool:
        # Against `room`, not the window: no summary helps where the tools alone nearly fill that.
        used = self.tokens - self._overhead.tokens
        return bool(self.window) and used > self.room * compaction.COMPACT_AT

    async def _recover(self, overflow: ContextOverflow, recoveries_left: int) -> None:
        known = overflow.window or self.window
        # If a request that seemed to fit didn't, the estimate was low: aim under its size.
        self.window = known if known and known < self.tokens else int(self.tokens * 0.75)
        if not recoveries_left or not await self.compact():
            self.window = known
            raise KodaError(
                f"The request (about {self.tokens:,} tokens) doesn't fit the model's context, and "
                f"compacting can't make it. Shorten it, or use a larger context. {overflow}"
            )

    async def _stream(self) -> AssistantMessage:
        narrator = Narrator(self.stage.emit, self.agent.id)
        try:
            reply = await self.provider.complete(self.request(), narrator)
        except BaseException:
            narrator.keep_partial()
            raise
        narrator.finish(reply.message, reply.usage)
        return reply.message

    async def _run_calls(self, calls: Sequence[ToolCall], repeats: Repeats) -> None:
        """Neighbouring reads run together; everything else runs in order."""
        budget, offered = self.budget(len(calls)), self._offered
        limiter = anyio.Semaphore(MAX_PARALLEL_CALLS, fast_acquire=True)

        async def run(call: ToolCall, may_write: bool = False) -> None:
            async with limiter:
                ending = await self.broker.run(self.agent, call, budget, offered=offered)
                repeats.note(call, ending, may_write=may_write)

        for parallel, group in groupby(calls, lambda call: is_parallel(offered, call)):
            if parallel:
                async with anyio.create_task_group() as reads:
                    for call in group:
                        reads.start_soon(run, call)
            else:
                for call in group:
                    await anyio.lowlevel.checkpoint_if_cancelled()
                    await run(call, may_write=True)
