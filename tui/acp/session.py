"""One koda session as an editor sees it: its updates in order, its questions and its settings."""

import asyncio
from collections.abc import Awaitable, Mapping, Sequence
from contextlib import suppress
from typing import Any, get_args

import anyio
from acp import Client, RequestError, schema
from pydantic import ValidationError

from tui.acp.mcp_servers import EditorServers
from tui.acp.prompts import SLASH_COMMANDS
from tui.acp.updates import Translator, Update
from tui.api import Koda
from tui.runtime.protocol import commands, events
from tui.runtime.protocol.agents import MAIN, Effort
from tui.runtime.protocol.questions import Answer, Question
from tui.runtime.util.errors import KodaError
from tui.runtime.util.text import one_line

MODES = {
    "ask": "Asks before each edit, and each command that can change things",
    "auto": "What /undo covers runs unasked",
    "plan": "Reads and plans, and changes nothing",
}
_KINDS: dict[str | None, schema.PermissionOptionKind] = {
    "allow_always": "allow_always",
    "reject": "reject_once",
}
_STOPS: dict[str, schema.StopReason] = {"length": "max_tokens", "refusal": "refusal"}


class EditorSession:
    def __init__(
        self,
        koda: Koda,
        client: Client,
        abilities: schema.ClientCapabilities,
        servers: Sequence[Any],
    ) -> None:
        self.koda, self._client = koda, client
        self._servers = EditorServers(koda, servers) if servers else None
        self.id = koda.options.resume or koda.session_id
        self._fills_forms = bool(abilities.elicitation and abilities.elicitation.form)
        shows_notices = bool(abilities.session and abilities.session.notices)
        self._translator = Translator(koda.workspace, shows_notices=shows_notices)
        self._outbox: asyncio.Queue[Update] = asyncio.Queue()
        self._started: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self._closing, self._is_known = asyncio.Event(), asyncio.Event()
        self._question: asyncio.Task[None] | None = None
        self._told: dict[type, Update] = {}
        self._has_begun = self._is_cancelled = False
        self._offering = anyio.CancelScope()
        self._last_stop, self._steps = "end", 0
        self._models: list[str] = []
        self._chosen: object = None  # the mode, the model and the effort that were last told

    async def open(self, *, replay: bool) -> None:
        """Raises ConfigError if koda can't start."""
        self.koda.subscribe(self._hear)
        self._running = asyncio.create_task(self._run())
        await self._started
        self._models = await self.koda.model_names()
        self._told = {type(update): update for update in self._settings()}
        self._tell_changes(self._commands())
        if replay:
            await self.replay(self.koda.past)
        elif handler := asyncio.current_task():
            # A client drops updates for a session until it has read the response that names it.
            later = asyncio.get_running_loop().call_later
            handler.add_done_callback(lambda _: later(0.01, self._is_known.set))

    async def replay(self, past: Sequence[events.Stored]) -> None:
        for update in (each for event in past for each in self._translator.replay(event)):
            self._outbox.put_nowait(update)
        self._is_known.set()
        await self._outbox.join()

    async def close(self) -> None:
        """Ends every command and server of the session, and saves it."""
        self._closing.set()
        self._offering.cancel()
        await asyncio.shield(self._running)

    async def _run(self) -> None:
        try:
            async with self.koda.running(self._send_updates):
                self._started.set_result(None)
                await self._closing.wait()
        except Exception as error:
            if self._started.done():
                raise
            self._started.set_exception(error)

    # From the editor

    async def prompt(self, reading: Awaitable[commands.Command]) -> schema.StopReason:
        self._is_cancelled, self._last_stop, self._steps = False, "end", 0
        self._is_known.set()
        try:
            command = await reading
            if not self._has_begun:
                self._has_begun = True
                await self._ask_about_the_project()
                self._has_begun = not self._is_cancelled  # a cancel is no answer, so ask again
            self._translator.notices_are_the_answer = not isinstance(command, commands.Prompt)
            result = None if self._is_cancelled else await self.koda.perform(command)
        except asyncio.CancelledError:  # the client sent $/cancel_request
            self.cancel()
            raise
        finally:
            self._translator.notices_are_the_answer = False
        if not self._closing.is_set():
            await self._outbox.join()
        if not result or result.outcome == "interrupted" or self._is_cancelled:
            return "cancelled"
        if self._last_stop in _STOPS:
            return _STOPS[self._last_stop]
        if result.outcome == "failed" and self._steps == self.koda.options.max_steps:
            return "max_turn_requests"
        if result.outcome == "failed":
            raise KodaError(result.error or "The turn failed.")
        return "end_turn"

    async def _ask_about_the_project(self) -> None:
        if self.koda.awaits_trust:
            await self.koda.perform(commands.Reload())
        if self._servers and not self._is_cancelled:
            with anyio.CancelScope() as self._offering:
                await self._servers.offer()

    def cancel(self) -> None:
        self._is_cancelled = True
        self._offering.cancel()
        self.koda.send(commands.Interrupt())

    async def set_option(self, name: str, value: Any) -> None:
        command: commands.Command
        if name == "mode" and value in MODES:
            command = commands.SetMode(value)
        elif name == "effort" and value in get_args(Effort):
            command = commands.SetEffort(value)
        elif name == "model" and isinstance(value, str):
            command = commands.SetModel(value)
        else:
            raise RequestError.invalid_params({"details": f"{name} can't be set to {value!r}."})
        if error := (await self.koda.perform(command)).error:
            raise KodaError(error)

    # To the editor

    def modes(self) -> schema.SessionModeState:
        modes = [schema.SessionMode(id=m, name=m.title(), description=MODES[m]) for m in MODES]
        return schema.SessionModeState(current_mode_id=self.koda.status.mode, available_modes=modes)

    def options(self) -> list[Any]:
        status, model = self.koda.status, self.koda.model_name
        levels = dict.fromkeys(get_args(Effort))
        return [
            _select("mode", "mode", status.mode, MODES),
            _select("model", "model", model, dict.fromkeys((model, *self._models))),
            *([_select("effort", "thought_level", status.effort, levels)] if status.effort else []),
        ]

    def _settings(self) -> list[Update]:
        return [
            schema.CurrentModeUpdate(current_mode_id=self.koda.status.mode),
            schema.ConfigOptionUpdate(config_options=self.options()),
        ]

    def _commands(self) -> Update:
        listed = {
            each.typed_name(SLASH_COMMANDS): (each.description, each.hint)
            for each in self.koda.commands()
            if each.for_user
        }
        return schema.AvailableCommandsUpdate(
            available_commands=[
                schema.AvailableCommand.model_validate(
                    {"name": name, "description": one_line(description, 300)}
                    | ({"input": {"hint": hint}} if hint else {})
                )
                for name, (description, hint) in (listed | SLASH_COMMANDS).items()
            ]
        )

    def _tell_changes(self, *updates: Update) -> None:
        for update in updates:
            if self._told.get(type(update)) != update:
                self._told[type(update)] = update
                self._outbox.put_nowait(update)

    def _hear(self, event: events.Event) -> None:
        match event:
            case events.QuestionAsked() if not self._started.done():
                # The client does not know the session yet, so the first prompt asks again.
                self.koda.send(commands.AnswerQuestion(event.id, None))
            case events.QuestionAsked():
                self._question = asyncio.create_task(self._ask(event.id, event.question))
            case events.QuestionClosed() if self._question:
                self._question.cancel()
            case events.ReplyFinished(agent, message) if agent == MAIN:
                self._last_stop, self._steps = message.stop, self._steps + 1
            case events.StatusChanged() if self._told:
                if self._chosen != (chosen := (event.mode, event.model, event.effort)):
                    self._chosen = chosen
                    self._tell_changes(*self._settings())
            case events.ToolsChanged() if self._told:
                self._tell_changes(self._commands())
        if not self._started.done() and not isinstance(event, events.Noticed):
            return  # These close the calls that a crash left open, and belong to the replay.
        for update in self._translator.live(event):
            self._outbox.put_nowait(update)

    async def _send_updates(self) -> None:
        await self._is_known.wait()
        while True:
            update = await self._outbox.get()
            with suppress(ConnectionError):  # the client has left, and the server is ending
                await self._client.session_update(self.id, update)
            self._outbox.task_done()

    async def _ask(self, number: int, question: Question) -> None:
        answer = None
        await self._is_known.wait()
        await self._outbox.join()
        with suppress(RequestError, ConnectionError, ValidationError):
            if question.form is None and not all(c.takes_text for c in question.choices):
                answer = await self._request_permission(number, question)
            elif self._fills_forms:
                answer = await self._elicit(question)
        self._question = None
        self.koda.send(commands.AnswerQuestion(number, answer))

    async def _request_permission(self, number: int, question: Question) -> Answer | None:
        options = [
            schema.PermissionOption(
                option_id=c.key,
                name=one_line(c.label, 300),
                kind=_KINDS.get(c.meaning, "allow_once"),
            )
            for c in question.choices
            if not c.takes_text
        ]
        call = self._translator.asking(number, question)
        outcome = (await self._client.request_permission(self.id, call, options)).outcome
        picked = outcome.option_id if isinstance(outcome, schema.AllowedOutcome) else None
        chosen = next((option for option in options if option.option_id == picked), None)
        if not self._translator.is_open(call.tool_call_id):
            status: Any = "completed" if chosen and chosen.kind != "reject_once" else "failed"
            self._outbox.put_nowait(
                schema.ToolCallProgress(tool_call_id=call.tool_call_id, status=status)
            )
        return Answer(chosen.option_id) if chosen else None

    async def _elicit(self, question: Question) -> Answer | None:
        form = question.form or {"properties": {"answer": {"type": "string"}}}
        mode = schema.ElicitationFormSessionMode.model_validate(
            {"sessionId": self.id, "requestedSchema": {"type": "object", **form}}
        )
        message = "\n".join(filter(None, (question.title, question.preview, question.note)))
        response = await self._client.create_elicitation(message, mode)
        if not isinstance(response, schema.AcceptElicitationResponse):
            return None
        values = response.model_dump(mode="json")["content"] or {}
        if question.form is None:
            return Answer(question.choices[0].key, str(values.get("answer", "")))
        return Answer("y", values=values)


def _select(name: str, category: str, current: str, values: Mapping[str, str | None]) -> Any:
    """`values` holds each value's description, if it has one."""
    return schema.SessionConfigOptionSelect(
        id=name,
        name=name.title(),
        category=category,
        current_value=current,
        options=[
            schema.SessionConfigSelectOption(value=value, name=value, description=description)
            for value, description in values.items()
        ],
    )
