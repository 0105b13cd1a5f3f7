"""The agent's loop: ask the model, run its calls, and again until it answers."""

from collections import Counter
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field
from itertools import groupby
from typing import Literal

import anyio

from tui.runtime import compaction, events
from tui.runtime.agents import Agent
from tui.runtime.broker import Broker, Ending, is_parallel
from tui.runtime.errors import KodaError
from tui.runtime.history import BYTES_PER_TOKEN, History, tokens_in, tokens_of_tools
from tui.runtime.messages import AssistantMessage, ToolCall, ToolSpec
from tui.runtime.offer import Offer
from tui.runtime.providers.base import ContextOverflow, Provider, Request
from tui.runtime.stage import Stage

MAX_RESULT_CHARS = 30_000
MIN_RESULT_CHARS = 600
MAX_PARALLEL_CALLS = 8
MAX_REPEATED_FAILURES = 4
MAX_REPEATED_RESULTS = 12
OVERFLOW_RECOVERIES = 3


@dataclass
class Narrator:
    """Turns what a provider hears into events, and keeps it in case the reply never finishes."""

    emit: events.Emit
    agent_id: str
    words: list[str] = field(default_factory=list)
    thoughts: list[str] = field(default_factory=list)

    def text(self, delta: str) -> None:
        self.words.append(delta)
        self.emit(events.TextStreamed(self.agent_id, delta))

    def reasoning(self, delta: str) -> None:
        self.thoughts.append(delta)
        self.emit(events.ReasoningStreamed(self.agent_id, delta))

    def progress(self, label: str, fraction: float | None) -> None:
        self.emit(events.Progressed(self.agent_id, label, fraction))

    def retrying(self, reason: str, attempt: int, wait_s: float) -> None:
        self.words.clear()
        self.thoughts.clear()
        self.emit(events.ReplyRetried(self.agent_id, reason, attempt, wait_s))

    def keep_partial(self) -> None:
        if self.words or self.thoughts:
            said = AssistantMessage("".join(self.words), "".join(self.thoughts), stop="interrupted")
            self.emit(events.ReplyFinished(self.agent_id, said))


@dataclass
class Loop:
    stage: Stage
    broker: Broker
    agent: Agent
    history: History
    provider: Provider
    window: int | None = None  # what the provider says, or what an overflow has shown
    _offered: Offer = field(default=Offer((), ()))  # in the latest request
    _overhead: tuple[str, Sequence[ToolSpec], int] = ("", (), 0)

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
        if (system, specs) != self._overhead[:2]:
            self._overhead = (system, specs, tokens_in(system) + tokens_of_tools(specs))
        return Request(
            system, self.history.messages, specs, self.stage.store.config.max_output_tokens
        )

    @property
    def tokens(self) -> int:
        return self.history.tokens(self._overhead[2])

    @property
    def room(self) -> int:
        """Tokens for the conversation itself."""
        window = self.window or 128_000
        return max(window - self._overhead[2], window // 8)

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
        overhead = self._overhead[2]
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
        if self.window and self.window - self.tokens < self.room * (1 - compaction.COMPACT_AT):
            await self.compact()
        for recoveries_left in range(OVERFLOW_RECOVERIES, -1, -1):
            try:
                return await self._stream()
            except ContextOverflow as overflow:
                await self._recover(overflow, recoveries_left)
        raise AssertionError("the last recovery raises")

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
        self.stage.emit(events.ReplyFinished(self.agent.id, reply.message, reply.usage))
        return reply.message

    async def _run_calls(self, calls: Sequence[ToolCall], repeats: "Repeats") -> None:
        """Neighbouring reads run together; everything else runs in order."""
        budget, offered = self.budget(len(calls)), self._offered
        limiter = anyio.Semaphore(MAX_PARALLEL_CALLS, fast_acquire=True)

        async def run(call: ToolCall, kind: Literal["read", "write"]) -> None:
            async with limiter:
                ending = await self.broker.run(self.agent, call, budget, offered=offered)
                repeats.note(call, kind, ending)

        for parallel, group in groupby(calls, lambda call: is_parallel(offered, call)):
            if parallel:
                async with anyio.create_task_group() as reads:
                    for call in group:
                        reads.start_soon(run, call, "read")
            else:
                for call in group:
                    await anyio.lowlevel.checkpoint_if_cancelled()
                    await run(call, "write")


class Repeats:
    """Notices a model that is going round in circles."""

    def __init__(self) -> None:
        self._failures: Counter[tuple[str, str]] = Counter()
        self._results: Counter[tuple[str, str, int]] = Counter()

    def note(self, call: ToolCall, kind: Literal["read", "write"], ending: Ending) -> None:
        if isinstance(ending, events.CallRefused) or ending.result.is_error:
            self._failures[call.name, call.arguments] += 1
            return
        result = (call.name, call.arguments, hash(ending.result.text))
        if kind == "write" and result not in self._results:  # something new may have changed
            self._failures.clear()
            self._results.clear()
        self._results[result] += 1

    def check(self) -> None:
        for (name, _), times in self._failures.items():
            if times >= MAX_REPEATED_FAILURES:
                raise KodaError(
                    f"Stopped: the same {name} call failed {times} times. Say what to try instead."
                )
        for (name, *_), times in self._results.items():
            if times >= MAX_REPEATED_RESULTS:
                raise KodaError(
                    f"Stopped: the same {name} call gave the same result {times} times. "
                    "Say what to do next."
                )
