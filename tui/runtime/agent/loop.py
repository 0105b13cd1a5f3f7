"""The agent's loop: ask the model, run its calls, and again until it answers."""

from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from dataclasses import InitVar, dataclass, replace
from functools import partial
from itertools import count, groupby

import anyio

from tui.runtime.agent import compaction
from tui.runtime.agent.call_repair import repair
from tui.runtime.agent.checks import Checks, request_to_fix
from tui.runtime.agent.context_window import MAX_RESULT_CHARS, Window
from tui.runtime.agent.history import History
from tui.runtime.agent.repeats import Repeats
from tui.runtime.agent.reply_markup import MarkupFilter
from tui.runtime.agent.stream import StreamEmitter
from tui.runtime.agent.system_prompt import system_prompt
from tui.runtime.agent.turn_facts import Facts
from tui.runtime.agent.turn_record import TurnRecord
from tui.runtime.config.store import ConfigStore
from tui.runtime.permissions.arguments import arguments_of
from tui.runtime.permissions.broker import Broker
from tui.runtime.permissions.offer import Offer
from tui.runtime.permissions.state import SessionState
from tui.runtime.protocol import events
from tui.runtime.protocol.agents import Agent, Effort
from tui.runtime.protocol.bus import Bus
from tui.runtime.protocol.instructions import Instructions
from tui.runtime.protocol.messages import AssistantMessage, Json, ToolCall
from tui.runtime.protocol.tool import ToolError
from tui.runtime.providers.base import ContextOverflow, Provider, Request
from tui.runtime.providers.selection import Preparable
from tui.runtime.util.errors import KodaError

MAX_PARALLEL_CALLS = 8
MAX_GUIDED_PARAMETERS = 8_500_000_000  # Models sold as "8B" are under it, and "9B" over.
OVERFLOW_RECOVERIES = 3
MAX_CONTINUATIONS = 3
MAX_EMPTY_RETRIES = 2
_GO_ON = "Your reply was cut at the output limit. Continue exactly where it stopped."
_WAS_EMPTY = "Your reply held no answer and no tool call. Go on with the task, or answer."


@dataclass(eq=False, repr=False)
class Loop:
    store: ConfigStore
    instructions: Instructions
    bus: Bus
    state: SessionState
    broker: Broker
    facts: Facts
    turn: TurnRecord
    # A subagent's loop is a copy of its parent's with the fields below replaced.
    agent: Agent
    history: History
    provider: Provider
    window_size: InitVar[int | None]

    def __post_init__(self, window_size: int | None) -> None:
        self.window = Window(self.history, window_size)
        self._prepare()

    @property
    def effort(self) -> Effort | None:
        """The user's choice outranks the top-level role's effort, but not a subagent's."""
        chosen, own = self.state.command_effort or self.state.chosen_effort, self.agent.role.effort
        preferred = own or chosen if self.agent.is_subagent else chosen or own
        return preferred or self.store.config.effort

    async def run(
        self, steer: Callable[[], Awaitable[None]] | None = None, max_steps: int | None = None
    ) -> AssistantMessage:
        """Returns the answer. Raises KodaError if there can be none."""
        repeats, checks = Repeats(), Checks(self.store, self.turn, self.broker, self.agent)
        for _ in range(max_steps) if max_steps else count():
            guided = await self._is_guided()
            reply = await (self._guided_answer() if guided else self._whole_reply())
            if reply.calls:
                await self._run_calls(reply.calls, repeats, self.window.budget(len(reply.calls)))
                repeats.check()
            elif reply.stop == "end" and (failures := await checks.failures(self.window.budget())):
                self.state.tell(self.agent, request_to_fix(failures))
            else:
                return reply
            if steer:
                await steer()
        raise KodaError(f"Stopped after {max_steps} steps with no answer. Give it a narrower task.")

    async def learn_window(self) -> None:
        self.window.limit_to(await self.provider.context_window())

    async def compact(self, focus: str = "", *, manual: bool = False) -> bool:
        if not await self.broker.hooks.may_compact(self.agent, focus, manual=manual):
            return False
        self._prepare()
        self.bus.emit(events.Progressed(self.agent.id, "Compacting the conversation"))
        quiet = StreamEmitter(self._only_progress, self.agent.id)
        done = await compaction.compact(self.history, self.provider, quiet, self.window, focus)
        if done:
            self.bus.emit(done)
            self.instructions.forget_folder_instructions()
            await self.broker.hooks.start_session(self.agent, "compact")
        self._prepare()  # a summary takes time, in which the mode may have changed
        return done is not None

    def _only_progress(self, event: events.Event) -> None:
        if isinstance(event, events.Progressed | events.ReplyRetried):
            self.bus.emit(event)

    def _prepare(self) -> None:
        """Settle what the next request holds besides the conversation."""
        self._offered = self.broker.offer(self.agent)
        self._system = system_prompt(
            self.store.workspace,
            self.agent,
            self.state.mode,
            self._offered,
            self.instructions,
            self.facts,
        )
        self.window.weigh(self._system, self._offered.specs)

    async def _is_guided(self) -> bool:
        if (chosen := self.store.config.guided) is not None:
            return chosen
        if isinstance(self.provider, Preparable):
            await self.provider.prepare(StreamEmitter(self.bus.emit, self.agent.id))
        await self.learn_window()
        return 0 < (self.provider.parameters or 0) < MAX_GUIDED_PARAMETERS

    async def _guided_answer(self) -> AssistantMessage:
        """koda leads a small model to its answer, and the calls on the way are run here."""
        from tui.runtime.agent.guided.guide import Project, Steps, Task, answer

        for message in self.state.take_messages(self.agent):
            self.bus.emit(message)
        self._prepare()
        steps = Steps(
            self.agent,
            self._offered,
            self.provider,
            self.bus.emit,
            self.state.budget,
            partial(self._run_calls, repeats=Repeats(), budget=MAX_RESULT_CHARS),
            self.instructions.project_prompt(()),
        )
        return await answer(
            steps,
            Project(self.store.workspace, self.broker.rules.deny.unreadable),
            Task.at_end_of(self.history.messages),
            is_plan=self.state.mode == "plan",
            schema=self._output_schema,
        )

    @property
    def _output_schema(self) -> Json | None:
        return None if self.agent.is_subagent else self.store.options.output_schema

    async def _whole_reply(self) -> AssistantMessage:
        """Asks again after an empty reply, and has the model go on after the output limit."""
        text, empty, cut = "", 0, 0
        while True:
            reply = await self._ask_model()
            text += reply.text
            if reply.calls:
                return reply
            if reply.stop == "length" and cut < MAX_CONTINUATIONS:
                cut += 1
                self.state.tell(self.agent, _GO_ON)
            elif reply.stop != "end" or text.strip():
                return replace(reply, text=text)
            elif empty < MAX_EMPTY_RETRIES:
                empty += 1
                self.state.tell(self.agent, _WAS_EMPTY)
            else:
                raise KodaError(
                    f"The model gave no answer in {empty + 1} tries. Ask again in other words, "
                    "or choose another model with /model."
                )

    async def _ask_model(self) -> AssistantMessage:
        self.state.budget.check(self.agent.id)
        await self.facts.gather()
        if not self.agent.is_subagent and (grants := self.facts.new_grants()):
            self.state.tell(self.agent, grants)
        for message in self.state.take_messages(self.agent):
            self.bus.emit(message)
        await self.learn_window()
        self._prepare()
        folder = self.state.saved_results
        if hidden := await compaction.hide_old_results(self.history, self.window, folder):
            self.bus.emit(hidden)
            self._prepare()  # saving takes time, in which the mode may have changed
        if self.window.is_nearly_full:
            await self.compact()
        recoveries_left = OVERFLOW_RECOVERIES
        while True:
            try:
                return await self._stream()
            except ContextOverflow as overflow:
                await self._recover(overflow, recoveries_left)
                recoveries_left -= 1

    async def _recover(self, overflow: ContextOverflow, recoveries_left: int) -> None:
        window = self.window
        known = overflow.window or window.size
        # If a request that seemed to fit didn't, the estimate was low: aim under its size.
        window.size = known if known and known < window.used else int(window.used * 0.75)
        if not recoveries_left or not await self.compact():
            window.size = known
            raise KodaError(
                f"The request (about {window.used:,} tokens) doesn't fit the model's context, and "
                f"compacting can't make it. Shorten it, or use a larger context. {overflow}"
            )

    async def _stream(self) -> AssistantMessage:
        emitter = StreamEmitter(self.bus.emit, self.agent.id)
        longest = self.store.config.max_output_tokens
        messages, tools = self.history.messages, self._offered.specs
        request = Request(self._system, messages, tools, longest, self.effort, self._output_schema)
        markup = MarkupFilter(emitter, self._offered)
        try:
            reply = await self.provider.complete(request, markup)
        except BaseException:
            emitter.keep_partial()
            raise
        for notice in reply.notices:
            self.bus.emit(events.Noticed(notice, "warning", self.agent.id))
        message = markup.finish(reply.message)
        emitter.finish(message, reply.usage)
        return replace(message, calls=tuple(repair(call, self._offered) for call in message.calls))

    async def _run_calls(
        self, calls: Sequence[ToolCall], repeats: Repeats, budget: int
    ) -> list[events.CallEnded]:
        """Neighbouring reads run together; everything else runs in order."""
        offered, endings = self._offered, dict[str, events.CallEnded]()
        limiter = anyio.Semaphore(MAX_PARALLEL_CALLS, fast_acquire=True)

        async def run(call: ToolCall, is_read: bool) -> None:
            async with limiter:
                ending = await self.broker.run(self.agent, call, budget, offered=offered)
                repeats.note(call, ending, may_write=not is_read)
                endings[call.id] = ending

        for are_reads, group in groupby(calls, lambda call: _is_parallel(offered, call)):
            if are_reads and len(calls) > 1:
                async with anyio.create_task_group() as reads:
                    for call in group:
                        reads.start_soon(run, call, True)
            else:
                for call in group:
                    await anyio.lowlevel.checkpoint_if_cancelled()
                    await run(call, are_reads)
        return [endings[call.id] for call in calls]


def _is_parallel(offered: Offer, call: ToolCall) -> bool:
    tool = offered.find(call.name)
    with suppress(ToolError):
        return tool is not None and tool.parallel(arguments_of(call))
    return False
