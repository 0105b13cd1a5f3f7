"""The top-level agent in its conversation: turns, settings, forking and resuming."""

import json
import os
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Protocol

import anyio
from anyio import to_thread
from anyio.abc import TaskGroup

from tui.runtime.agent import subagents
from tui.runtime.agent.context_window import MAX_RESULT_CHARS, ContextReport, Window, context_report
from tui.runtime.agent.conversation import Conversation
from tui.runtime.agent.history import breakdown
from tui.runtime.agent.loop import Loop
from tui.runtime.agent.stream import StreamEmitter
from tui.runtime.agent.system_prompt import system_prompt
from tui.runtime.agent.turn_facts import Facts
from tui.runtime.agent.turn_record import TurnRecord
from tui.runtime.config.models import Config
from tui.runtime.config.store import ConfigStore
from tui.runtime.permissions.broker import Broker
from tui.runtime.permissions.budget import Budget
from tui.runtime.permissions.offer import Offer
from tui.runtime.permissions.state import SessionState
from tui.runtime.protocol import commands, events
from tui.runtime.protocol.agents import MAIN, Agent, Effort, Mode
from tui.runtime.protocol.bus import Bus
from tui.runtime.protocol.instructions import Instructions, find_role
from tui.runtime.protocol.messages import AssistantMessage, ToolCall
from tui.runtime.protocol.options import PICK_SESSION
from tui.runtime.protocol.questions import NO, YES, Choice, Question, confirm
from tui.runtime.protocol.results import GrantLine, as_told
from tui.runtime.protocol.tool import Refusal, Tool, ToolSource
from tui.runtime.providers.selection import ModelChoice, Preparable
from tui.runtime.sandbox.sandbox import Sandbox
from tui.runtime.sandbox.view.secret_index import linked_secrets
from tui.runtime.storage import export, session_file
from tui.runtime.undo.undo import Undo
from tui.runtime.util.errors import ConfigError, KodaError, explain
from tui.runtime.util.secrets import redact
from tui.runtime.util.text import one_line
from tui.runtime.workspace.mentions import read_call

MAX_TITLE_CHARS = 200
_HEAD_START_S = 0.1  # The first prompt goes to the model before any scan competes with it.
_LEAVE_UNSAVED = Question(
    "Leave this conversation unsaved?",
    (Choice(NO.key, "No, stay in it"), Choice(YES.key, "Yes, lose what is not saved")),
    note="It can't be written to disk. Free some space, or /export it to another place.",
)


class Service(Protocol):
    """The life cycle of what lies behind the tools: jobs, servers and files on disk."""

    def install_steps(self, config: Config) -> str:
        """For the trust prompt: what these settings would have koda install, and from where."""

    def use_role(self, name: str) -> None:
        """Runs the MCP servers that are granted to this role, and stops the others."""

    async def ready(self) -> None:
        """Before a turn: wait, within bounds, for tools that are still starting."""

    async def reload(self) -> None:
        """Follow the configuration as it is now."""

    async def run(self) -> None:
        """Runs background jobs and servers until it is cancelled."""

    async def reset(self) -> None:
        """The conversation has been replaced: drop what belonged to it."""


class Session:
    def __init__(
        self,
        store: ConfigStore,
        sandbox: Sandbox,
        toolbox: ToolSource,
        instructions: Instructions,
        service: Service,
        bus: Bus,
    ) -> None:
        self._store, self._sandbox, self._toolbox = store, sandbox, toolbox
        self._instructions, self._service, self._bus = instructions, service, bus
        self._emit, self._ask = bus.emit, bus.ask
        self.models = ModelChoice(store, bus.ask)
        self._warmed = False
        self.agent = Agent()
        self.loop: Loop | None = None  # None until there is a model
        self.undo = Undo(
            store.workspace,
            bus.emit,
            bus.ask,
            store.options.record,
            attended=bus.attended,
            repository_open=lambda: store.repository_open,
        )
        self.conversation = Conversation(session_file.SessionFile(store.workspace), (), bus.emit)
        mode: Mode = "plan" if store.start_mode == "plan" else "ask"
        self.state = SessionState(
            mode,
            store.options.effort,
            Budget(store.options),
            self.conversation.file.id,
            self.conversation.file.results,
            lambda: self.conversation.events,
        )
        self._facts, self._turn = Facts(store, sandbox), TurnRecord(store)
        self.broker = Broker(
            store, sandbox, toolbox, instructions, bus, self.undo, self.state, self._delegate
        )
        bus.subscribe(self.state.budget.apply)
        bus.subscribe(self._turn.apply)

    # Starting, switching and closing

    async def start(self, tasks: TaskGroup) -> None:
        self._tasks = tasks
        options = self._store.options
        await self._service.reload()
        if options.resume not in (None, PICK_SESSION):
            await self._open(options.resume)
        if options.agent:
            self._take_role(options.agent)
        tasks.start_soon(self._service.run)
        self.broker.hooks.notify_in(tasks)
        if options.plan:
            self.set_mode("plan")
        if options.needs_model:
            await self._first_model()

    async def _first_model(self) -> None:
        can_choose = self._store.options.attended and self._store.options.chooses_model
        try:
            self._connect()
            if not self.loop and not can_choose:
                self._emit(events.Noticed(f"Using {await self.models.discover()}."))
                self._connect()
        except ConfigError as error:
            if not can_choose:
                raise
            self._emit(events.Noticed(str(error), "error"))

    async def open(self, wanted: str | None) -> None:
        if wanted == self.conversation.file.id:
            return
        self.conversation.catch_up()
        if self.conversation.unsaved and not await confirm(self._ask, _LEAVE_UNSAVED):
            return
        with anyio.CancelScope(shield=True):  # An interrupt must not leave it half switched.
            await self._open(wanted)
            try:
                self._connect()  # This comes first, so no model can get the old history.
            finally:  # the old conversation's jobs end even if this one has no model
                await self._service.reset()
                await self._sandbox.reset()

    async def fork(self, title: str) -> None:
        """Jobs and the mode carry on, as only the place where the conversation is saved changes."""
        self.conversation.catch_up()
        if not self.prompts() or self.conversation.unsaved:
            raise KodaError("There is no saved conversation to fork yet.")
        original = self.conversation.file
        self.conversation.file = await to_thread.run_sync(original.fork)
        self.state.session_id = self.conversation.file.id
        original.close()
        back = f"koda --resume {original.id}"
        self._emit(events.Noticed(f"This is now a fork. The original stays as it was: {back}"))
        if title.strip():
            self.rename(title)

    def rename(self, title: str) -> None:
        self._emit(events.SessionRenamed(title := redact(one_line(title, MAX_TITLE_CHARS))))
        self._emit(events.Noticed(f"Renamed to {title}." if title else "The name is removed."))

    async def close(self) -> None:
        with suppress(KodaError):  # no checkpoint could be saved for the hooks
            await self.broker.hooks.end_session("prompt_input_exit")
        self.conversation.close()
        await self.models.close_unused(None)

    async def _open(self, wanted: str | None) -> None:
        workspace = self._store.workspace
        if wanted:
            saved = await to_thread.run_sync(session_file.resume, workspace, wanted)
        else:
            saved = session_file.Resumed(session_file.SessionFile(workspace), [], [])
        opened = await to_thread.run_sync(Conversation, saved.file, saved.events, self._emit)
        await self.broker.hooks.end_session("clear", "resume" if wanted else "clear")
        await self.undo.stop_watching()  # A job's last changes belong to the old conversation.
        self.conversation.close()
        self.conversation = opened
        self.state.session_id, self.state.saved_results = saved.file.id, saved.file.results
        self.state.drop_messages()
        self._facts.forget()
        self.broker.rules.forget()
        self._emit(events.SessionOpened(saved.file.id, tuple(opened.events)))
        for event in saved.events:
            self.undo.apply(event)
        for event in list(opened.loose_ends()):
            self._emit(event)
        await self.undo.recover()
        for warning in saved.warnings:
            self._emit(events.Noticed(warning, "warning"))
        if settings := opened.settings:
            # A saved session never switches auto mode on; only the user's own setting keeps it on.
            stays_auto = self.state.mode == self._store.start_mode == "auto"
            self.state.mode = "plan" if settings.mode == "plan" else "auto" if stays_auto else "ask"
            self.state.chosen_effort = self._store.options.effort or settings.effort
        self._keep_role(settings.role if settings else self.agent.role.name)

    def record(self, event: events.Event) -> None:
        """Saves the event. The bus calls this before any listener."""
        self.conversation.record(event)
        if isinstance(event, events.Stored | events.SessionOpened):
            self.undo.apply(event)

    # Settings

    def set_mode(self, mode: Mode) -> None:
        self.state.mode = mode
        self.broker.approver.reconsider()
        self._save_settings()

    async def set_effort(self, effort: Effort | None, *, save: bool) -> None:
        self.state.chosen_effort = effort
        self._save_settings()
        if save:
            await to_thread.run_sync(lambda: self._store.set_values("user", effort=effort))
            self._emit(events.Noticed("Saved as the default effort."))

    async def set_role(self, name: str) -> None:
        self._take_role(name)
        self._connect()
        await self.prepare_model()

    async def set_model(self, name: str, *, save: bool) -> None:
        try:
            await self.models.follow_config()  # /model may just have saved another server
            await self.models.choose(name, save=save)
            if save:
                self._emit(events.Noticed(f"Saved {name} as the default model."))
        finally:  # a choice that can't be saved still holds for now
            self._connect()
        await self.prepare_model()

    async def add_grants(self, lines: tuple[GrantLine, ...]) -> None:
        await to_thread.run_sync(self._store.add_grants, lines)
        for line in lines:
            if line.table != "grant":
                self._emit(events.Noticed(f"Saved for this project: {line}"))
                continue
            in_project = self._store.scope_for(line) == "project"
            if in_project:  # The sandbox would otherwise blame a running command, and revert it.
                await self._sandbox.accept_changes([self._store.project_file])
            whose = "the project's" if in_project else "your"
            self._emit(events.Noticed(f"Added to {whose} koda.toml: {line}"))
        await self.reload_tools()

    async def reload(self) -> None:
        await self.reload_tools()
        await self.models.follow_config()
        self._keep_role(self.agent.role.name)
        self._connect()

    async def reload_tools(self) -> None:
        await self._service.reload()
        self.broker.approver.reconsider()
        self._emit(events.ToolsChanged())

    @property
    def needs_preparing(self) -> bool:
        return bool(self.loop and isinstance(self.loop.provider, Preparable))

    async def prepare_model(self) -> None:
        """Fetch and load a local model now, rather than under the first prompt."""
        await self.models.close_unused(self.loop.provider if self.loop else None)
        if self.loop and isinstance(self.loop.provider, Preparable):
            await self.loop.provider.prepare(StreamEmitter(self._emit, MAIN))
            await self.loop.learn_window()

    def _take_role(self, name: str) -> None:
        if (role := find_role(self._instructions, name)) is None:
            known = ", ".join((MAIN, *self._instructions.roles))
            raise ConfigError(f"There is no agent named {name}. There are: {known}.")
        self.agent = Agent(MAIN, role)
        self._service.use_role(role.name)
        self._save_settings()

    def _keep_role(self, name: str) -> None:
        if not find_role(self._instructions, name):
            self._emit(events.Noticed(f"The role {name} is gone; back to main.", "warning"))
            name = MAIN
        self._take_role(name)

    def _save_settings(self) -> None:
        state = self.state
        settings = events.SettingsChanged(state.mode, self.agent.role.name, state.chosen_effort)
        if settings != (self.conversation.settings or events.SettingsChanged("ask", MAIN)):
            self._emit(settings)

    def _connect(self) -> None:
        before, self.loop = self.loop, None
        if provider := self.models.current(self.agent.role.model):
            self.state.model = provider.model
            history = self.conversation.history
            window = before.window.size if before and before.provider is provider else None
            self.loop = Loop(
                self._store,
                self._instructions,
                self._bus,
                self.state,
                self.broker,
                self._facts,
                self._turn,
                self.agent,
                history,
                provider,
                window,
            )

    # Work

    async def turn(
        self, prompt: commands.Prompt, next_queued: Callable[[], commands.Prompt | None]
    ) -> commands.Result:
        usual = self.loop
        assert usual and self.loop
        number = self.conversation.last_turn + 1

        async def steer() -> None:
            while later := next_queued():
                try:
                    await self._submit(later, number, steering=True)
                except Refusal as refusal:  # a hook dropped it, and the turn goes on
                    self._emit(events.Noticed(redact(str(refusal)), "warning"))

        outcome: events.Outcome = "interrupted"
        answer, reason = AssistantMessage(), ""
        try:
            await self._submit(prompt, number)
            await self._service.ready()
            await self.loop.learn_window()
            self._emit(
                events.Progressed(MAIN, "Waiting for the model")
            )  # This also updates the status.
            answering = partial(self._answer, self.loop, steer)
            answer = await self.broker.hooks.until_done(self.agent, answering)
            outcome = "done" if answer.stop == "end" else "failed"
        except Exception as error:
            outcome, reason = "failed", redact(explain(error))
            self._emit(events.Noticed(reason, "error"))
        finally:
            self.loop, self.state.model = usual, usual.provider.model  # a command may have its own
            self.state.command_effort = None
            planned = outcome == "done" and self.state.mode == "plan" and bool(answer.text)
            self._emit(self._turn.summary())
            self._emit(events.TurnFinished(outcome, planned))
        self._tasks.start_soon(to_thread.run_sync, self.conversation.file.sync)
        return commands.Result(outcome, reason)

    async def _answer(self, loop: Loop, steer: Callable[[], Awaitable[None]]) -> AssistantMessage:
        if (schema := self._store.options.output_schema) is None:
            return await loop.run(steer)
        from tui.runtime.agent import output_schema  # jsonschema is slow to import

        async def ask(text: str) -> AssistantMessage:
            self.state.tell(self.agent, text)
            return await loop.run(steer)

        first = await ask(output_schema.instruction(schema))
        value = await output_schema.fitting_value(schema, first, ask)
        self._emit(events.AnswerValidated(value))
        return AssistantMessage(json.dumps(value))

    async def _submit(self, prompt: commands.Prompt, turn: int, *, steering: bool = False) -> None:
        await self.broker.hooks.check_prompt(self.agent, prompt.text)
        prompt = await self._instructions.expand(prompt, self.run_for_user)
        if not steering:
            await self._follow_command(prompt)
        for message in self.state.take_messages(self.agent):
            self._emit(message)
        text, shown = redact(prompt.text), redact(prompt.shown)
        self._emit(events.PromptSubmitted(turn, text, shown, steering, prompt.images))
        options = self._store.options
        if not self._warmed and (options.attended or options.yes or self.state.mode == "auto"):
            self._warmed = True
            self._tasks.start_soon(self._warm_up)
        for path in prompt.files:
            found = await to_thread.run_sync(read_call, path, self._store.workspace.root)
            tool, arguments = found or ("read_file", {"path": path})
            call = ToolCall("", tool, json.dumps(arguments))
            await self.run_for_user(call, tell_model=True, share=len(prompt.files))
        for call in prompt.calls:
            ending = await self.run_for_user(call, tell_model=True)
            if isinstance(ending, events.CallRefused):
                raise Refusal(ending.reason)

    async def _follow_command(self, prompt: commands.Prompt) -> None:
        """Takes a command's effort and model, unless that model would need a compaction."""
        self.state.command_effort = prompt.effort
        if not prompt.model or not self.loop:
            return
        provider = self.models.for_command(prompt.model, self.agent.role.model)
        if provider is not self.loop.provider:
            loop = replace(self.loop, provider=provider, window_size=None)
            await loop.learn_window()
            if loop.window.is_nearly_full:
                kept = f"The conversation is too long for {provider.model}, so the model stays."
                self._emit(events.Noticed(kept))
            else:
                self.loop, self.state.model = loop, provider.model

    async def _warm_up(self) -> None:
        """While the model thinks, does what the first read and the first command would wait for."""
        await anyio.sleep(_HEAD_START_S)
        with suppress(OSError):  # The call that needs the index reports any fault.
            await to_thread.run_sync(linked_secrets, self._store.workspace, abandon_on_cancel=True)
        await self.undo.warm()

    async def run_for_user(
        self, call: ToolCall, *, tell_model: bool = False, share: int = 1, own: Tool | None = None
    ) -> events.CallEnded:
        call = replace(call, id=f"user-{os.urandom(4).hex()}")
        budget = self.loop.window.budget(share) if self.loop else MAX_RESULT_CHARS
        ending = await self.broker.run(self.agent, call, budget, own=own)
        if tell_model and isinstance(ending, events.CallFinished):
            did = "their own shell" if own is self._toolbox.user_shell else call.name
            told = f"The user ran {did} with {call.arguments}:\n{as_told(ending.result)}"
            self.state.tell(self.agent, told, ending.result.images)
        return ending

    async def run_shell(self, command: str) -> None:
        shell = self._toolbox.user_shell
        call = ToolCall("", shell.name, json.dumps({"command": command}, ensure_ascii=False))
        await self.run_for_user(call, tell_model=True, own=shell)

    async def compact(self, focus: str) -> None:
        if self.loop:
            await self.loop.learn_window()
        if not self.loop or not await self.loop.compact(focus, manual=True):
            self._emit(events.Noticed("The conversation is too short to gain by compacting."))

    async def rewind(self, command: commands.Rewind) -> None:
        start = len(self.conversation.events)
        if command.files and not await self.undo.rewind(command.turn):
            return
        if command.conversation:
            said = [e for e in self.conversation.events[start:] if isinstance(e, events.Noticed)]
            # Rewound drops every later event, so undo's notices are emitted again after it.
            for event in (events.Rewound(command.turn), *said):
                self._emit(event)
            self.state.drop_messages()
            self._facts.forget()
            self._instructions.forget_folder_instructions()
            self._connect()

    async def _delegate(self, call_id: str, task: str, role: str | None) -> str:
        if not self.loop:
            raise KodaError("A subagent needs a model. Choose one with /model.")
        return await subagents.delegate(self.loop, self.models.provider, call_id, task, role)

    # Queries

    def offer(self, mode: Mode | None = None, subagent: bool = False) -> Offer:
        return self.broker.offer(Agent("subagent") if subagent else self.agent, mode)

    def prompts(self) -> list[events.PromptSubmitted]:
        return self.conversation.prompts()

    def context(self, files: Sequence[tuple[str, str]]) -> ContextReport:
        offer = self.offer()
        system = system_prompt(
            self._store.workspace,
            self.agent,
            self.state.mode,
            offer,
            self._instructions,
            self._facts,
        )
        conversation = self.conversation
        history = conversation.history
        parts = breakdown(system, offer.tools, history.messages)
        window = self.loop.window if self.loop else Window(history)
        return context_report(parts, files, window, history, conversation.events, conversation.cost)

    async def export(self, path: Path | None = None) -> Path:
        name = self.conversation.file.id
        target = self._store.workspace.root / (path or Path(f"koda-{name}.md")).expanduser()
        return await to_thread.run_sync(export.save, target, name, tuple(self.conversation.events))
