"""The one gate. Offered? Arguments valid? Inside the grant? Approval needed?"""

import json
import time
from collections.abc import Awaitable, Callable
from contextlib import AbstractAsyncContextManager, nullcontext, suppress
from dataclasses import replace
from functools import partial

import anyio
from anyio import to_thread

from tui.runtime import events, output
from tui.runtime.agents import Agent
from tui.runtime.consent import Approval, Consent
from tui.runtime.effects import CallsServer, Effect, ReadsPath, RunsCommand, WritesFile
from tui.runtime.errors import ConfigError, explain
from tui.runtime.messages import Json, ToolCall
from tui.runtime.offer import Offer
from tui.runtime.questions import NO, Answer, Choice, Question
from tui.runtime.results import ToolResult
from tui.runtime.secrets import redact
from tui.runtime.stage import Stage
from tui.runtime.text import one_line
from tui.runtime.tool import CallContext, Refusal, Tool, ToolError

Delegate = Callable[[str, str, str | None], Awaitable[str]]
Ending = events.CallFinished | events.CallRefused


def arguments_of(call: ToolCall) -> Json:
    if call.truncated:
        raise ToolError("The call was cut off by the output limit and not run. Make a smaller one.")
    try:
        arguments = json.loads(call.arguments.strip() or "{}")
    except (ValueError, RecursionError) as error:
        raise ToolError(
            f"Not run: the arguments are not JSON ({error}). Send them again."
        ) from None
    if not isinstance(arguments, dict):
        raise ToolError("Not run: the arguments must be a JSON object. Send them again.")
    return arguments


def is_parallel(offered: Offer, call: ToolCall) -> bool:
    tool = offered.find(call.name)
    with suppress(ToolError):
        return tool is not None and tool.parallel(arguments_of(call))
    return False


class _Stopwatch:
    started: float | None = None  # stays None if the call is never allowed to run

    @property
    def seconds(self) -> float:
        return round(time.monotonic() - self.started, 2) if self.started else 0


class Broker:
    def __init__(self, stage: Stage, delegate: Delegate) -> None:
        self._stage = stage
        self._delegate = delegate
        self.consent = Consent(stage)
        self._one_approval = anyio.Lock()
        self._asking: anyio.CancelScope | None = None

    def reconsider(self) -> None:
        """The mode or the grants have changed, and with them perhaps the open approval."""
        if self._asking:
            self._asking.cancel()

    async def run(
        self,
        agent: Agent,
        call: ToolCall,
        budget: int,
        *,
        offered: Offer | None = None,
        own: Tool | None = None,
    ) -> Ending:
        """Opens the call and ends it, whatever happens.

        `offered` is what the model had when it made the call; without it, the call is the user's.
        `own` is a tool for the user alone.
        """
        emit = self._stage.emit
        self._open(agent, call, own, by_user=offered is None)
        live = output.LiveOutput(lambda text: emit(events.OutputStreamed(agent.id, call.id, text)))
        clock = _Stopwatch()
        ending: Ending

        def finished(result: ToolResult) -> Ending:
            return events.CallFinished(agent.id, call.id, result, clock.seconds)

        try:
            tool = own or self._offered(agent, call, offered)
            result = await self._perform(agent, call, tool, budget, live, clock)
            with anyio.CancelScope(shield=True):  # it has happened, so its result must be told
                ending = finished(await output.fit(result, budget, self._stage.saved_results))
        except anyio.get_cancelled_exc_class():
            said = (
                "Interrupted by the user." if clock.started else "Not run: interrupted by the user."
            )
            text = f"{live.tail[-budget:]}\n{said}".strip()
            emit(finished(ToolResult(text, is_error=True, outcome="interrupted")))
            raise
        except Refusal as refusal:
            reason = redact(str(refusal))
            ending = events.CallRefused(agent.id, call.id, call.name, reason, refusal.grants)
        except Exception as error:  # a tool's own fault must not end the conversation
            ending = finished(
                ToolResult(output.clip(redact(explain(error)), budget), is_error=True)
            )
        finally:
            live.close()
        emit(ending)
        return ending

    def _open(self, agent: Agent, call: ToolCall, own: Tool | None, by_user: bool) -> None:
        known = own or next((t for t in self._stage.toolbox.tools() if t.name == call.name), None)
        source, summary = known.source if known else "built-in", ""
        with suppress(ToolError):
            given = arguments_of(call)
            if source == "built-in" and isinstance(path := given.get("path"), str):
                given["path"] = self._stage.workspace.shorten(path)
            summary = known.summary(given) if known else ""
        shown = redact(summary)[:2000]
        self._stage.emit(events.CallOpened(agent.id, call.id, call.name, source, shown, by_user))

    async def _perform(
        self,
        agent: Agent,
        call: ToolCall,
        tool: Tool,
        budget: int,
        live: output.LiveOutput,
        clock: _Stopwatch,
    ) -> ToolResult:
        stage = self._stage

        async def ask(question: Question) -> Answer | None:
            return await stage.bus.ask(replace(question, agent=agent.id, call_id=call.id))

        context = CallContext(
            agent,
            call.id,
            stage.workspace,
            budget,
            live.write,
            partial(self._permit, agent, call),
            ask,
            stage.emit,
            partial(self._delegate, call.id),
        )
        action = await tool.prepare(arguments_of(call), context)
        if action.effect:
            await self._permit(agent, call, action.effect)
        async with self._covering(call, action.effect):
            if action.effect:  # a checkpoint takes time, in which the mode may have changed
                self._still_allowed(agent, call, action.effect)
            stage.emit(events.CallStarted(agent.id, call.id))
            clock.started = time.monotonic()
            result = await action.run()
        if isinstance(action.effect, ReadsPath | WritesFile):
            with anyio.CancelScope(shield=True):
                if isinstance(action.effect, WritesFile):
                    await stage.sandbox.vouch([action.effect.path])
                if guidance := await stage.toolbox.guidance(agent, action.effect.path):
                    stage.pending_context(agent).append(guidance)
        return result

    def _offered(self, agent: Agent, call: ToolCall, then: Offer | None = None) -> Tool:
        """The tool as the model knew it, provided that it is still on offer."""
        offer = self._stage.offer(agent)
        if offer.find(call.name) and (tool := (then or offer).find(call.name)):
            return tool
        name = one_line(call.name, 80) or "A call with no name"
        if not any(tool.name == call.name for tool in offer.withheld):
            raise Refusal(f"{name} is not one of the offered tools.")
        if agent.is_subagent:
            raise Refusal(f"{name} is not offered to a subagent.")
        if self._stage.mode == "plan":
            raise Refusal(f"{name} is not offered in plan mode.")
        raise Refusal(f"{name} is not offered to the {agent.role.name} agent.")

    def _still_allowed(self, agent: Agent, call: ToolCall, effect: Effect | None) -> None:
        self._offered(agent, call)
        if self._stage.mode == "plan" and _changes_things(effect):
            raise Refusal('Plan mode changes nothing. Only access = "read" runs.')

    async def _judge(self, agent: Agent, call: ToolCall, effect: Effect) -> Approval | None:
        self._still_allowed(agent, call, effect)
        if isinstance(effect, CallsServer):
            from tui.runtime.grants import check_arguments

            await to_thread.run_sync(check_arguments, effect, agent.role.name)
        return self.consent.judge(effect)

    async def _permit(self, agent: Agent, call: ToolCall, effect: Effect) -> None:
        if not await self._judge(agent, call, effect):
            return
        async with self._one_approval:
            # Judged afresh: an "always" for the call before it may have answered this one too.
            while approval := await self._judge(agent, call, effect):
                if approval.by_yes and self._stage.store.options.yes:
                    return
                with anyio.CancelScope() as self._asking:
                    answer = await self._stage.bus.ask(_question(approval, agent, call))
                if not self._asking.cancelled_caught:
                    await self._follow(approval, answer)
                    return

    async def _follow(self, approval: Approval, answer: Answer | None) -> None:
        match answer:
            case Answer("y"):
                pass
            case Answer("a") if approval.always:
                self.consent.rules.update(approval.rules)
            case Answer("s") if approval.save:
                try:
                    await self._stage.add_grants(approval.grants)
                except ConfigError as error:  # the yes still stands
                    self._stage.emit(events.Noticed(f"The grant is not saved. {error}", "warning"))
            case None if not self._stage.bus.attended:
                wanted = f"{approval.title} {approval.note}".strip()
                hint = " --yes would allow it." if approval.by_yes else ""
                raise Refusal(f"Nobody is here to approve: {wanted}{hint}", approval.grants)
            case Answer(text=instruction) if instruction.strip():
                raise Refusal(f"The user said no, and: {instruction.strip()}")
            case _:
                raise Refusal("The user said no.")

    def _covering(
        self, call: ToolCall, effect: Effect | None
    ) -> AbstractAsyncContextManager[object]:
        undo, workspace = self._stage.undo, self._stage.workspace
        match effect:
            case WritesFile(path):
                return undo.covering(call.id, [path])
            case (
                RunsCommand(access="read", policy=policy)
                | CallsServer(sandboxed=True, policy=policy)
            ) if policy:
                root = workspace.root
                writable = (path.resolve() for path in policy.write_paths)
                if not any(p.is_relative_to(root) or root.is_relative_to(p) for p in writable):
                    return nullcontext()
                return undo.covering(call.id)
            case RunsCommand() | CallsServer():
                return undo.covering(call.id)
        return nullcontext()


def _changes_things(effect: Effect | None) -> bool:
    if isinstance(effect, RunsCommand):
        return effect.access != "read" or effect.policy is None
    return isinstance(effect, WritesFile | CallsServer)


def _question(approval: Approval, agent: Agent, call: ToolCall) -> Question:
    choices = [Choice("y", "Yes, once")]
    if approval.always:
        choices.append(Choice("a", f"Always in this session: {approval.always}"))
    if approval.save:
        choices.append(Choice("s", approval.save))
    choices += [NO, Choice("i", "No, and say what to do instead", takes_text=True)]
    preview = redact(approval.preview)
    return Question(
        approval.title,
        tuple(choices),
        preview,
        approval.syntax,
        approval.note,
        None,
        agent.id,
        call.id,
    )
