"""The one gate that every call passes.

A call runs only if its tool is offered, its arguments are valid, no deny rule or hook refuses it,
and its effect is either allowed or approved. What may change files runs under a checkpoint.
An MCP server starts outside any call, and passes `permit_server` instead.
"""

import json
import time
from collections.abc import Awaitable, Callable, Sequence
from contextlib import AbstractAsyncContextManager, nullcontext
from dataclasses import dataclass, field, replace
from difflib import get_close_matches
from functools import partial
from pathlib import Path

import anyio
from anyio import to_thread

from tui.runtime.config.store import ConfigStore
from tui.runtime.permissions import output
from tui.runtime.permissions.approvals import Approval, Approver
from tui.runtime.permissions.arguments import arguments_of
from tui.runtime.permissions.hooks import Hooks, PreparedCall
from tui.runtime.permissions.offer import Offer, offer
from tui.runtime.permissions.rules import ApprovalRules, judge_server
from tui.runtime.permissions.state import SessionState
from tui.runtime.protocol import events
from tui.runtime.protocol.agents import Agent, Mode, Role
from tui.runtime.protocol.bus import Bus
from tui.runtime.protocol.effects import (
    CallsServer,
    Effect,
    InstallReachesHost,
    ReadsPath,
    RunsCommand,
    StartsServer,
    written_files,
)
from tui.runtime.protocol.instructions import Instructions
from tui.runtime.protocol.messages import Json, ToolCall
from tui.runtime.protocol.questions import Answer, Ask, Question
from tui.runtime.protocol.results import ToolResult
from tui.runtime.protocol.tool import Action, CallContext, Refusal, Tool, ToolError, ToolSource
from tui.runtime.sandbox.sandbox import Sandbox
from tui.runtime.undo.undo import Undo
from tui.runtime.util.errors import explain
from tui.runtime.util.secrets import redact
from tui.runtime.util.text import clip, one_line

Delegate = Callable[[str, str, str | None], Awaitable[str]]
MAX_SUMMARY_CHARS = 2000


@dataclass(eq=False, repr=False)
class _Call:
    """One call on its way through the gate."""

    agent: Agent
    id: str
    name: str
    arguments: Json | ToolError  # An error is raised only after the tool is found to be offered.
    budget: int
    offered: Offer | None
    live: output.LiveOutput
    prepared: PreparedCall | None = None  # stays None for a call that hooks don't see
    read_only: list[Path] = field(default_factory=list)
    started: float | None = None  # stays None if it is never allowed to run

    def finished(self, result: ToolResult) -> events.CallFinished:
        seconds = round(time.monotonic() - self.started, 2) if self.started else 0
        return events.CallFinished(self.agent.id, self.id, result, seconds)


class Broker:
    def __init__(
        self,
        store: ConfigStore,
        sandbox: Sandbox,
        toolbox: ToolSource,
        instructions: Instructions,
        bus: Bus,
        undo: Undo,
        state: SessionState,
        delegate: Delegate,
    ) -> None:
        self._store, self._sandbox, self._toolbox = store, sandbox, toolbox
        self._instructions, self._bus, self._undo = instructions, bus, undo
        self._state, self._delegate = state, delegate
        self._tools: Sequence[Tool] = ()
        self._offers: dict[tuple[Role, bool, Mode, str], Offer] = {}
        self.rules = ApprovalRules(store, sandbox, state)
        self.approver = Approver(store, bus.emit)
        self.hooks = Hooks(store, sandbox, bus, undo, state)

    def offer(self, agent: Agent, mode: Mode | None = None) -> Offer:
        """Cached until the tools change, since each call is checked against it several times."""
        if (tools := self._toolbox.tools()) is not self._tools:
            self._tools, self._offers = tools, {}
        mode, model = mode or self._state.mode, self._state.model
        if (key := (agent.role, agent.is_subagent, mode, model)) not in self._offers:
            self._offers[key] = offer(tools, agent, mode, model)
        return self._offers[key]

    async def run(
        self,
        agent: Agent,
        asked: ToolCall,
        budget: int,
        *,
        offered: Offer | None = None,
        own: Tool | None = None,
    ) -> events.CallEnded:
        """Opens the call and ends it, whatever happens.

        `offered` is what the model had when it made the call; without it, the call is the user's.
        `own` is a tool for the user alone.
        """
        call = self._open(agent, asked, budget, offered, own)
        ending: events.CallEnded
        try:
            result = await self._perform(call, own or self._offered(call), hooked=not own)
            with anyio.CancelScope(shield=True):  # the call ran, so its result must be reported
                ending = call.finished(await output.fit(result, budget, self._state.saved_results))
        except anyio.get_cancelled_exc_class():
            said = "Interrupted" if call.started else "Not run: interrupted"
            text = f"{call.live.tail[-budget:]}\n{said} by the user.".strip()
            self._bus.emit(call.finished(ToolResult(text, is_error=True, outcome="interrupted")))
            raise
        except Refusal as refusal:
            reason, instead = redact(str(refusal)), redact(refusal.instruction)
            ending = events.CallRefused(
                agent.id, call.id, call.name, reason, refusal.grants, instead
            )
        except Exception as error:  # a tool's own fault must not end the conversation
            text = clip(redact(explain(error)), budget)
            ending = call.finished(ToolResult(text, is_error=True))
        finally:
            call.live.close()
        self._bus.emit(ending)
        return ending

    def _open(
        self, agent: Agent, asked: ToolCall, budget: int, offered: Offer | None, own: Tool | None
    ) -> _Call:
        emit, summary = self._bus.emit, ""
        known = own or next((t for t in self._toolbox.tools() if t.name == asked.name), None)
        source = known.source if known else "built-in"
        arguments: Json | ToolError
        try:
            arguments = shown = arguments_of(asked)
            if source == "built-in" and isinstance(path := shown.get("path"), str):
                shown = shown | {"path": self._store.workspace.shorten(path)}
            summary = redact(known.summary(shown))[:MAX_SUMMARY_CHARS] if known else ""
        except ToolError as error:
            arguments = error
        emit(events.CallOpened(agent.id, asked.id, asked.name, source, summary, not offered))
        live = output.LiveOutput(lambda text: emit(events.OutputStreamed(agent.id, asked.id, text)))
        return _Call(agent, asked.id, asked.name, arguments, budget, offered, live)

    async def _perform(self, call: _Call, tool: Tool, *, hooked: bool) -> ToolResult:
        if isinstance(call.arguments, ToolError):
            raise call.arguments
        if not (root := self._store.workspace.root).is_dir():
            raise ToolError(f"The workspace {root} is gone. Restore it, or start koda elsewhere.")
        if self._store.answers.is_stale:
            await to_thread.run_sync(self._store.load_answers)
        action = await self._prepare(call, tool, call.arguments, hooked)
        concern = ""
        if call.prepared:
            verdict = await self.hooks.before(call.prepared)
            concern = verdict.concern
            if verdict.arguments is not None:
                action = await self._prepare(call, tool, verdict.arguments, hooked)
        approved = bool(action.effect or concern) and await self._permit(
            call, action.effect, concern
        )
        async with self._checkpointed(call, action.effect, approved):
            if action.effect:  # a checkpoint takes time, in which the mode may have changed
                self._require_allowed(call, action.effect)
            self._bus.emit(events.CallStarted(call.agent.id, call.id))
            call.started = time.monotonic()
            try:
                result = await action.run()
            except ToolError as error:
                result = ToolResult(str(error), is_error=True)
        if not result.is_error:
            with anyio.CancelScope(shield=True):
                await self._follow_up(call.agent, action.effect)
        return await self.hooks.after(call.prepared, result) if call.prepared else result

    async def _prepare(self, call: _Call, tool: Tool, arguments: Json, hooked: bool) -> Action:
        self.rules.deny.check_call(tool.name, arguments)
        action = await tool.prepare(arguments, self._context(call))
        if hooked:
            call.prepared = PreparedCall(call.agent, call.id, tool.name, arguments, action.effect)
        return action

    def _context(self, call: _Call) -> CallContext:
        shell = self._store.config.shell.policy
        granted = (*shell.paths, *shell.write_paths)
        return CallContext(
            call.agent,
            call.id,
            self._store.workspace,
            call.budget,
            call.live.write,
            partial(self._permit, call),
            partial(self._ask, call),
            self._bus.emit,
            partial(self._delegate, call.id),
            self._undo.watching,
            self.rules.deny.unreadable,
            call.read_only,
            past=self._state.past,
            tell=partial(self._state.tell, call.agent),
            locate=partial(self._sandbox.tmp.locate, granted=granted),
        )

    def _offered(self, call: _Call) -> Tool:
        """Returns the tool in the form that the model was offered, if it is still offered."""
        current = self.offer(call.agent)
        if current.find(call.name) and (tool := (call.offered or current).find(call.name)):
            return tool
        name = one_line(call.name, 80) or "A call with no name"
        if not any(tool.name == call.name for tool in current.withheld):
            nearest = get_close_matches(name.lower(), current.names, n=1, cutoff=0.5)
            hint = f" The nearest is {nearest[0]}." if nearest else ""
            raise Refusal(f"{name} is not one of the offered tools.{hint}")
        if call.agent.is_subagent:
            raise Refusal(f"{name} is not offered to a subagent.")
        if self._state.mode == "plan":
            raise Refusal(f"{name} is not offered in plan mode.")
        raise Refusal(f"{name} is not offered to the {call.agent.role.name} agent.")

    def _require_allowed(self, call: _Call, effect: Effect) -> None:
        self._offered(call)
        if self._state.mode == "plan" and _changes_things(effect):
            raise Refusal('Plan mode changes nothing. Only access = "read" runs.')

    async def _permit(self, call: _Call, effect: Effect | None, concern: str = "") -> bool:
        """Returns whether the user was asked. A hook's `concern` forces the question."""

        async def judge() -> Approval | None:
            approval = await self._judge(call, effect) if effect else None
            if not concern or not call.prepared:
                return approval
            approval = approval or _plain_approval(call.prepared)
            return replace(
                approval, note=f"{concern}\n{approval.note}".strip(), always="", by_yes=False
            )

        async def ask(question: Question) -> Answer | None:
            if call.prepared:
                await self.hooks.before_asking(call.prepared)
            return await self._ask(call, question)

        return await self.approver.obtain(judge, ask, by_user=not call.offered)

    async def _judge(self, call: _Call, effect: Effect) -> Approval | None:
        self._require_allowed(call, effect)
        if isinstance(effect, ReadsPath):  # A read is judged too quickly to be worth a thread.
            return self.rules.judge(effect, call.agent)
        mode, judge = self._state.mode, partial(self.rules.judge, effect, call.agent)
        approval = await to_thread.run_sync(judge, abandon_on_cancel=True)
        # It may have scanned the workspace, which takes long enough for the mode to change.
        return approval if self._state.mode == mode else await self._judge(call, effect)

    async def _ask(self, call: _Call, question: Question) -> Answer | None:
        return await self._bus.ask(replace(question, agent=call.agent.id, call_id=call.id))

    def _checkpointed(
        self, call: _Call, effect: Effect | None, approved: bool
    ) -> AbstractAsyncContextManager[None]:
        undo, root = self._undo, self._store.workspace.root
        if files := written_files(effect):
            paths = [file.path for file in files if not self.rules.files.is_scratch(file.path)]
            return undo.checkpointed(call.id, paths) if paths else nullcontext()
        match effect:
            case (
                RunsCommand(access="read", policy=policy)
                | CallsServer(sandboxed=True, policy=policy)
            ) if policy:
                writable = (path.resolve() for path in policy.write_paths)
                if not any(p.is_relative_to(root) or root.is_relative_to(p) for p in writable):
                    return nullcontext()
                return undo.checkpointed(call.id)
            case RunsCommand() as command if not approved:  # auto mode relies on undo to cover it
                return undo.checkpointed(
                    call.id, approve_uncovered=partial(self._approve_uncovered, call, command)
                )
            case RunsCommand() | CallsServer():
                return undo.checkpointed(call.id)
        return nullcontext()

    async def _approve_uncovered(
        self, call: _Call, command: RunsCommand, uncovered: tuple[str, ...]
    ) -> bool:
        """Asks about the paths that the command may need, and keeps the others read-only."""
        asked = tuple(path for path in uncovered if self.rules.needs_approval(command, path))
        if self._state.mode == "auto":
            root = self._store.workspace.root
            call.read_only += (root / path for path in uncovered if path not in asked)
        effect = replace(command, uncovered=asked)
        if waits := bool(await self._judge(call, effect)):
            await self._permit(call, effect)
        return waits

    async def _follow_up(self, agent: Agent, effect: Effect | None) -> None:
        if written := [file.path for file in written_files(effect)]:
            await self._sandbox.accept_changes(written)
        for path in [effect.path] if isinstance(effect, ReadsPath) else written:
            if instructions := await self._instructions.folder_instructions(agent, path):
                self._state.tell(agent, instructions)


async def permit_server(
    effect: StartsServer | InstallReachesHost, store: ConfigStore, emit: events.Emit, ask: Ask
) -> bool:
    """Returns whether the user was asked. Raises Refusal, which is Declined after a no.

    It needs no session, because `koda mcp` installs servers too.
    """

    async def judge() -> Approval | None:
        return judge_server(effect, store)

    return await Approver(store, emit).obtain(judge, ask, by_user=True)


def _plain_approval(call: PreparedCall) -> Approval:
    title = f"Run {call.tool}?"
    if isinstance(call.effect, RunsCommand):
        return Approval(title, call.effect.command, "bash")
    if files := written_files(call.effect):
        return Approval(title, "".join(file.diff for file in files), "diff")
    return Approval(title, json.dumps(call.arguments, indent=2, ensure_ascii=False), "json")


def _changes_things(effect: Effect) -> bool:
    if isinstance(effect, RunsCommand):
        return effect.access != "read" or effect.policy is None
    return isinstance(effect, CallsServer) or bool(written_files(effect))
