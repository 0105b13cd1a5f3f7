"""Runs the user's `[[hook]]` commands at their events, and acts on what they answer.

A hook can refuse a call, rewrite its input, add context, or continue the turn. It can't approve
anything: the broker judges each call after its hooks have run.
"""

import os
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import asynccontextmanager, nullcontext, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Literal

import anyio
from anyio import to_thread
from anyio.abc import TaskGroup

from tui.runtime.config.models import Hook, HookEvent
from tui.runtime.config.store import ConfigStore
from tui.runtime.permissions import hook_protocol as protocol
from tui.runtime.permissions.deny import fits_rule
from tui.runtime.permissions.hook_protocol import HookReply, ToolUse
from tui.runtime.permissions.hook_transcript import HookTranscript
from tui.runtime.permissions.state import SessionState
from tui.runtime.protocol import events
from tui.runtime.protocol.agents import Agent
from tui.runtime.protocol.bus import Bus
from tui.runtime.protocol.effects import Effect, written_files
from tui.runtime.protocol.messages import AssistantMessage, Json
from tui.runtime.protocol.questions import NO, YES, Question, confirm
from tui.runtime.protocol.results import ToolResult
from tui.runtime.protocol.tool import Refusal
from tui.runtime.sandbox.sandbox import Sandbox
from tui.runtime.undo.undo import Undo
from tui.runtime.util import diffs
from tui.runtime.util.errors import KodaError
from tui.runtime.util.naming import quoted, some
from tui.runtime.util.secrets import redact
from tui.runtime.util.text import one_line
from tui.runtime.workspace.secret_files import is_secret

if TYPE_CHECKING:
    from tui.runtime.permissions.hook_process import HostAnswers

MAX_CONTINUATIONS = 8
IDLE_S = 60
MAX_COMPARED_BYTES = 2**20
MAX_DIFF_CHARS = 4_000
_MODES = {"ask": "default", "plan": "plan", "auto": "acceptEdits"}
# These can happen while a command runs under its own checkpoint, so they get a throwaway view.
_NEVER_WRITE = ("PermissionRequest", "Notification")
_GUARDS = ("PreToolUse", "UserPromptSubmit")


@dataclass(frozen=True)
class PreparedCall:
    """A call whose arguments are valid and whose effect is known."""

    agent: Agent
    id: str
    tool: str
    arguments: Json
    effect: Effect | None


@dataclass(frozen=True)
class Verdict:
    """What the step before a call wants, short of refusing it."""

    arguments: Json | None = None  # to use instead; the broker prepares and judges them afresh
    concern: str = ""  # why the user has to be asked, whatever the mode and the rules


@dataclass(frozen=True)
class _Run:
    hook: Hook
    reply: HookReply
    use: ToolUse | None

    @property
    def name(self) -> str:
        return f"The {self.hook.event} hook `{one_line(self.hook.command, 80)}`"


class Hooks:
    def __init__(
        self, store: ConfigStore, sandbox: Sandbox, bus: Bus, undo: Undo, state: SessionState
    ) -> None:
        self._store, self._sandbox, self._bus = store, sandbox, bus
        self._undo, self._state = undo, state
        self._source: str | None = "startup"  # of the SessionStart event, until that has run
        self._hosts: HostAnswers | None = None
        self._last_change = ""  # what the hooks after the latest call changed, in words
        self._idle: anyio.CancelScope | None = None
        self._one_checkpoint = anyio.Lock()  # parallel calls must not record one change twice
        self._transcript, self._one_update = HookTranscript(store.workspace), anyio.Lock()
        bus.subscribe(self._transcript.apply)

    # Around a call

    async def before(self, call: PreparedCall) -> Verdict:
        """Raises Refusal."""
        if self._state.budget.stop_reason:
            raise Refusal("Not run: a hook has ended the turn.")
        runs, _ = await self._at_call("PreToolUse", call)
        _refuse_if_blocked(runs)
        concerns = [f"{run.name} asks you: {run.reply.ask}" for run in runs if run.reply.ask]
        concerns += (f"{run.name} {run.reply.failure}" for run in runs if run.reply.failure)
        arguments = None
        for run in runs:
            if run.use and (updated := run.reply.updated_input) not in (None, run.use.input):
                if not run.use.is_whole:
                    raise Refusal(f"{run.name} rewrites edits, so make them one at a time.")
                arguments = protocol.arguments_from(call.tool, call.arguments, updated or {})
                self._notice(f"{run.name} rewrote this call.", call.agent, "info")
        return Verdict(arguments, "\n".join(concerns))

    async def before_asking(self, call: PreparedCall) -> None:
        """Raises Refusal."""
        runs, _ = await self._at_call("PermissionRequest", call)
        _refuse_if_blocked(runs)

    async def after(self, call: PreparedCall, result: ToolResult) -> ToolResult:
        event: HookEvent = "PostToolUseFailure" if result.is_error else "PostToolUse"
        if not self._hooks(event):
            return result
        edited = [file.path for file in written_files(call.effect)]
        before = await to_thread.run_sync(_contents, edited)
        runs, changed = await self._at_call(event, call, result)
        # A hook that keeps a log changes it at every call, which is worth telling only once.
        is_repeated, self._last_change = changed == self._last_change, changed
        if is_repeated and not any(self._store.workspace.show(path) in changed for path in edited):
            changed = ""
        if changed and (diff := await to_thread.run_sync(self._diff_since, before)):
            self._state.tell(call.agent, f"After your edit, a hook made this change:\n{diff}")
        notes = [f"{run.name} says: {run.reply.block}" for run in runs if run.reply.block]
        notes += [changed] if changed else []
        for run in runs:
            if run.reply.updated_output is not None:
                result = replace(result, text=run.reply.updated_output)
        return replace(result, notes=(*result.notes, *notes)) if notes else result

    def _diff_since(self, before: dict[Path, bytes]) -> str:
        """Empty if it is too long to be worth the model's context."""
        show, now = self._store.workspace.show, _contents(list(before))
        diff = "".join(diffs.unified(show(path), before[path], now.get(path)) for path in before)
        return diff if len(diff) <= MAX_DIFF_CHARS else ""

    # Around a turn

    async def check_prompt(self, agent: Agent, prompt: str) -> None:
        """Raises Refusal if the prompt is not to be sent. The first one starts the session."""
        if source := self._source:
            self._source = None
            await self.start_session(agent, source)
        runs, _ = await self._at("UserPromptSubmit", agent, prompt=redact(prompt))
        for run in runs:
            if reason := run.reply.block or run.reply.stop:
                raise Refusal(f"{run.name} dropped the prompt: {reason}")
        for run in runs:
            if run.reply.failure:
                note = redact(f"{run.name} {run.reply.failure}")
                question = Question("Send the prompt unchecked?", (YES, NO), note=note)
                if not await confirm(self._bus.ask, question):
                    raise Refusal(f"The prompt was not sent. {note}")
        self._tell(agent, runs, plain_output=True)

    async def until_done(
        self, agent: Agent, answer: Callable[[], Awaitable[AssistantMessage]]
    ) -> AssistantMessage:
        """Has the agent answer, and again for as long as a stop hook asks for more."""
        event: HookEvent = "SubagentStop" if agent.is_subagent else "Stop"
        names = (agent.role.name,) if agent.is_subagent else ()
        for number in range(MAX_CONTINUATIONS + 1):
            reply = await answer()
            runs, changed = await self._at(
                event, agent, names, stop_hook_active=number > 0, last_assistant_message=reply.text
            )
            if changed:
                self._state.tell(agent, changed)
            reasons = [f"{run.name} says: {run.reply.block}" for run in runs if run.reply.block]
            if not reasons or any(run.reply.stop for run in runs):
                break
            if number == MAX_CONTINUATIONS:
                self._notice(f"Stopping, although {reasons[0]}", agent)
                break
            self._notice("\n".join(reasons), agent, "info")
            self._state.tell(agent, "\n".join(["You are not done yet.", *reasons]))
        return reply

    async def may_compact(self, agent: Agent, focus: str, *, manual: bool) -> bool:
        trigger = "manual" if manual else "auto"
        runs, _ = await self._at(
            "PreCompact", agent, (trigger,), trigger=trigger, custom_instructions=focus
        )
        blocking = [run for run in runs if run.reply.block]
        for run in blocking:
            self._notice(f"{run.name} stopped the compaction: {run.reply.block}", agent)
        return not blocking

    # Around a session

    async def start_session(self, agent: Agent, source: str) -> None:
        if not agent.is_subagent:
            runs, _ = await self._at("SessionStart", agent, (source,), source=source)
            self._tell(agent, runs, plain_output=True)

    async def end_session(self, reason: str, next_source: str = "startup") -> None:
        """Does nothing for a conversation that never had a prompt."""
        started, self._source = self._source is None, next_source
        if started:
            await self._at("SessionEnd", Agent(), (reason,), reason=reason)

    def notify_in(self, tasks: TaskGroup) -> None:
        """Starts the Notification hooks, in `tasks`, whenever koda waits for the user."""

        async def notify(kind: str, message: str, after_s: float = 0) -> None:
            if after_s:
                with anyio.CancelScope() as self._idle:
                    await anyio.sleep(after_s)
                if self._idle.cancel_called:
                    return
            await self._at(
                "Notification", Agent(), (kind,), notification_type=kind, message=message
            )

        def follow(event: events.Event) -> None:
            if isinstance(event, events.PromptSubmitted):
                if self._idle:
                    self._idle.cancel()
            elif not self._bus.attended or not self._store.config.hook:
                return
            elif isinstance(event, events.QuestionAsked):
                tasks.start_soon(notify, "permission_prompt", f"koda asks: {event.question.title}")
            elif isinstance(event, events.TurnFinished) and event.outcome != "interrupted":
                tasks.start_soon(notify, "idle_prompt", "koda is waiting for your input", IDLE_S)

        self._bus.subscribe(follow)

    # Running them

    def _hooks(self, event: HookEvent) -> list[Hook]:
        """Equal entries, as in the user's file and the project's, run once."""
        return [hook for hook in dict.fromkeys(self._store.config.hook) if hook.event == event]

    async def _at(
        self, event: HookEvent, agent: Agent, names: tuple[str, ...] = (), **fields: object
    ) -> tuple[list[_Run], str]:
        hooks = [hook for hook in self._hooks(event) if protocol.matches(hook.matcher, names)]
        return await self._run_all(event, agent, [[(hook, None, fields) for hook in hooks]])

    async def _at_call(
        self, event: HookEvent, call: PreparedCall, result: ToolResult | None = None
    ) -> tuple[list[_Run], str]:
        if not (hooks := self._hooks(event)):
            return [], ""
        store = self._store

        def plan() -> list[list[tuple[Hook, ToolUse | None, Json]]]:
            wanted = [
                hook
                for hook in hooks
                if not hook.condition
                or fits_rule(hook.condition, store, call.tool, call.arguments, call.effect)
            ]
            rounds: list[list[tuple[Hook, ToolUse | None, Json]]] = []
            for use in protocol.tool_uses(call.tool, call.arguments, call.effect, store.workspace):
                fields: Json = {
                    "tool_name": use.names[0],
                    "tool_input": use.input,
                    "tool_use_id": call.id,
                }
                if result and result.is_error:
                    fields["error"] = redact(result.text)
                elif result:
                    fields["tool_response"] = protocol.tool_response(
                        use, result, redact(result.text)
                    )
                rounds.append(
                    [(h, use, fields) for h in wanted if protocol.matches(h.matcher, use.names)]
                )
            return rounds

        return await self._run_all(event, call.agent, await to_thread.run_sync(plan))

    async def _run_all(
        self,
        event: HookEvent,
        agent: Agent,
        rounds: Sequence[Sequence[tuple[Hook, ToolUse | None, Json]]],
    ) -> tuple[list[_Run], str]:
        """The hooks of one round run in parallel. Also returns what they changed, in words."""
        if not any(rounds):
            return [], ""
        from tui.runtime.permissions.hook_process import HostAnswers, run_hook

        state = self._state
        hosts = self._hosts = self._hosts or HostAnswers(self._bus)
        may_write = state.mode != "plan" and not agent.is_subagent and event not in _NEVER_WRITE
        async with self._one_update:
            common = await to_thread.run_sync(self._common_input, event, agent)
        runs: dict[tuple[int, int], _Run] = {}

        async def run(place: tuple[int, int], hook: Hook, use: ToolUse | None, more: Json) -> None:
            reply = await run_hook(
                hook, common | more, self._store, self._sandbox, hosts, may_write=may_write
            )
            runs[place] = _Run(hook, reply, use)

        changes: list[str] = []
        try:
            async with self._checkpointed(changes) if may_write else nullcontext():
                for number, round_ in enumerate(rounds):
                    async with anyio.create_task_group() as group:
                        for index, each in enumerate(round_):
                            group.start_soon(run, (number, index), *each)
        except KodaError as error:  # no checkpoint could be saved, so none of them has run
            hook, use, _ = next(filter(None, rounds))[0]
            runs[0, 0] = _Run(hook, HookReply(failure=f"could not start: {error}"), use)
        ordered = [runs[place] for place in sorted(runs)]
        self._report(event, agent, ordered)
        changed = f"A {event} hook changed {some(changes)}. Read a file again before you edit it."
        return ordered, changed if changes else ""

    @asynccontextmanager
    async def _checkpointed(self, changes: list[str]) -> AsyncIterator[None]:
        """Hooks get a checkpoint of their own, which tells their changes from the call's."""
        call_id = f"hook-{os.urandom(4).hex()}"

        def listen(event: events.Event) -> None:
            if isinstance(event, events.FilesChanged) and event.call_id == call_id:
                changes.extend(quoted(change.path) for change in event.changes)

        stop_listening = self._bus.subscribe(listen)
        try:
            async with self._one_checkpoint, self._undo.checkpointed(call_id):
                yield
        finally:
            stop_listening()

    def _common_input(self, event: HookEvent, agent: Agent) -> Json:
        """Also brings the transcript up to date, so it blocks."""
        state = self._state
        transcript = self._sandbox.tmp.base / "transcript.jsonl"  # out of the commands' reach
        self._transcript.update(transcript)
        common = {
            "session_id": state.session_id,
            "transcript_path": str(transcript),
            "cwd": str(self._store.workspace.root),
            "hook_event_name": event,
            "permission_mode": _MODES[state.mode],
        }
        if agent.is_subagent:
            common |= {"agent_id": agent.id, "agent_type": agent.role.name}
        return common

    def _report(self, event: HookEvent, agent: Agent, runs: list[_Run]) -> None:
        """Acts on the parts of an answer that mean the same at every event."""
        for run in runs:
            reply = run.reply
            if reply.message:
                self._notice(f"{run.name}: {reply.message}", agent)
            if reply.failure and event not in _GUARDS:
                self._notice(f"{run.name} {reply.failure}", agent)
            if reply.block and event in ("SessionStart", "SessionEnd"):
                self._notice(f"{run.name} says: {reply.block}", agent)
            if reply.stop and event in ("Stop", "SubagentStop"):
                self._notice(f"{run.name} ended the turn: {reply.stop}", agent, "info")
            elif reply.stop and "ToolUse" in event:
                self._state.budget.stop_reason = f"{run.name} ended the turn: {reply.stop}"
        if event not in ("SessionStart", "UserPromptSubmit"):
            self._tell(agent, runs, plain_output=False)

    def _tell(self, agent: Agent, runs: list[_Run], *, plain_output: bool) -> None:
        for run in runs:
            if text := run.reply.context or (run.reply.output if plain_output else ""):
                self._state.tell(agent, f"From a {run.hook.event} hook:\n{text}")

    def _notice(
        self, text: str, agent: Agent, level: Literal["info", "warning"] = "warning"
    ) -> None:
        self._bus.emit(events.Noticed(redact(text), level, agent.id))


def _contents(paths: list[Path]) -> dict[Path, bytes]:
    """A hook could have put a link in a file's place, which must not be followed."""
    found = {}
    for path in paths:
        with suppress(OSError):
            is_plain = path.resolve() == path and path.is_file() and not is_secret(path)
            if is_plain and path.stat().st_size <= MAX_COMPARED_BYTES:
                found[path] = path.read_bytes()
    return found


def _refuse_if_blocked(runs: list[_Run]) -> None:
    for run in runs:
        if reason := run.reply.block or run.reply.stop:
            raise Refusal(f"{run.name} refused this call: {reason}")
