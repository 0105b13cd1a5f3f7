"""One session's queue of commands: what runs at once, what waits, and what an interrupt drops."""

from collections import deque
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from functools import partial

import anyio
from anyio import to_thread
from anyio.abc import TaskGroup

from tui.runtime.config.store import ConfigStore
from tui.runtime.permissions import startup
from tui.runtime.protocol import commands, events
from tui.runtime.protocol.agents import Mode
from tui.runtime.protocol.bus import Bus
from tui.runtime.protocol.instructions import Instructions
from tui.runtime.protocol.tool import ToolSource
from tui.runtime.providers.selection import effort_in_use, import_client
from tui.runtime.sandbox.sandbox import Sandbox
from tui.runtime.session import Service, Session
from tui.runtime.util.errors import ConfigError, KodaError, explain
from tui.runtime.util.secrets import redact

# These would change the files or the history that a running turn relies on.
_ONLY_WHEN_IDLE = (
    commands.Undo,
    commands.Redo,
    commands.Rewind,
    commands.ApplyFiles,
    commands.Fork,
)
# These end in a moment, so the user is not told that the next command has to wait.
_BRIEF = (*_ONLY_WHEN_IDLE, commands.OpenSession, commands.Reload)
# An interrupt drops these from the queue. Changes of settings stay queued.
_WORK = (commands.Prompt, commands.RunShell, commands.RunTool, commands.Compact)
# A prompt sent after one of these is for another model, role or session than the turn under way.
_CHANGES_RECIPIENT = (commands.OpenSession, commands.SetModel, commands.SetRole)
Work = Callable[[], Awaitable[commands.Result | None]]
_INTERRUPTED = commands.Result("interrupted")
_MAY_CHANGE_STATUS = (events.Stored, events.ToolsChanged, events.SessionOpened, events.Progressed)


@dataclass(eq=False)
class Pending:
    """A command that has been sent. Awaiting `result` waits for its end."""

    command: commands.Command
    _result: commands.Result | None = None
    _ended: anyio.Event = field(default_factory=anyio.Event)

    def end(self, result: commands.Result) -> None:
        self._result = self._result or result
        self._ended.set()

    async def result(self) -> commands.Result:
        await self._ended.wait()
        assert self._result
        return self._result


class Runtime:
    def __init__(
        self,
        store: ConfigStore,
        sandbox: Sandbox,
        toolbox: ToolSource,
        instructions: Instructions,
        service: Service,
        bus: Bus,
    ) -> None:
        self._store = store
        self._sandbox = sandbox
        self._service = service
        self._bus = bus
        self._waiting: deque[Pending] = deque()
        self._under_way: list[Pending] = []  # a command, and the prompts that have joined its turn
        self.started = anyio.Event()
        self._wake: anyio.Event | None = None
        self._work: anyio.CancelScope | None = None  # of the command under way
        self._brief = False  # whether that is one of _BRIEF
        self._tasks: TaskGroup | None = None  # set once it has started
        self._last_status: events.StatusChanged | None = None
        self._last_queue: tuple[str, ...] = ()
        self._wanted_mode: Mode = "ask"  # Entering auto mode may have to wait for an answer.
        self.session = Session(store, sandbox, toolbox, instructions, service, bus)

        bus.subscribe(self._follow)

    @property
    def status(self) -> events.StatusChanged:
        session, loop = self.session, self.session.loop
        return events.StatusChanged(
            model=loop.provider.model if loop else "",
            mode=session.state.mode,
            role=session.agent.role.name,
            sandbox=self._sandbox.tier,
            busy=self._work is not None,
            tokens=loop.window.used if loop and loop.history.messages else 0,
            window=loop.window.size if loop else None,
            cost=session.conversation.cost,
            withheld=self._withheld_by_plan() if session.state.mode == "plan" else (),
            effort=effort_in_use(loop.provider, loop.effort) if loop else None,
        )

    def _withheld_by_plan(self) -> tuple[str, ...]:
        kept = set(self.session.offer("plan").names)
        return tuple(name for name in self.session.offer("ask").names if name not in kept)

    def send(self, command: commands.Command) -> Pending:
        pending = Pending(command)
        if isinstance(command, commands.SetMode):
            self._wanted_mode = command.mode
        working = self._work is not None and not self._brief
        match command:
            case commands.AnswerQuestion():
                self._bus.answer(command.id, command.answer)
                pending.end(commands.Result())
            case commands.Rename(title) if self._tasks:
                self.session.rename(title)
                pending.end(commands.Result())
            case commands.Interrupt():
                self._interrupt()
                pending.end(commands.Result())
            case commands.SetMode("ask" | "plan" as mode):
                self.session.set_mode(mode)
                pending.end(commands.Result())
            case commands.SetMode() | commands.SetEffort() | commands.AddGrants() if self._tasks:
                self._tasks.start_soon(self._perform_at_once, pending)
            case _ if working and isinstance(command, _ONLY_WHEN_IDLE):
                refusal = "koda is still working. Interrupt it first."
                self._bus.emit(events.Noticed(refusal, "warning"))
                pending.end(commands.Result("failed", refusal))
            case _:
                if working and isinstance(command, commands.OpenSession):
                    for prompt in self._last_queue:
                        self._bus.emit(events.Noticed(f"Not sent: {prompt}", "warning"))
                    self._interrupt()
                elif working and not isinstance(command, commands.Prompt):
                    self._bus.emit(events.Noticed("That comes next, when the work under way ends."))
                self._waiting.append(pending)
                if self._wake:
                    self._wake.set()
        self._report()
        return pending

    async def run(self) -> None:
        """Runs until it is cancelled. Raises ConfigError if koda can't start."""
        try:
            async with anyio.create_task_group() as tasks:
                await self._start(tasks)
                while True:
                    self._under_way = [pending := await self._next()]
                    self._brief = isinstance(pending.command, _BRIEF)
                    result = await self._busy(partial(self._perform, pending.command))
                    for each in self._under_way:
                        each.end(result)
        finally:
            for each in (*self._under_way, *self._waiting):
                each.end(_INTERRUPTED)
            with anyio.CancelScope(shield=True):
                await self.session.close()

    async def _start(self, tasks: TaskGroup) -> None:
        async with anyio.create_task_group() as starting:
            starting.start_soon(self._sandbox.detect)
            if self._store.options.needs_model:  # Without a model, no file can be read.
                starting.start_soon(import_client)
                await startup.check_folder(self._store.workspace, self._bus)
            await startup.check_trust(self._store, self._service.install_steps, self._bus)
        await self.session.start(tasks)
        if reverted := await self._sandbox.unreported_reverts():
            self._bus.emit(events.Noticed(reverted, "warning"))
        is_planning = self.session.state.mode == "plan" and not self._store.options.auto
        if self._store.start_mode == "auto" and not is_planning:
            self._wanted_mode = "auto"
            await self._enter_auto()
        self._tasks = tasks
        self.started.set()
        self._report()
        if self.session.needs_preparing and self._bus.attended:
            await self._busy(self.session.prepare_model)
        elif self.session.needs_preparing:
            await self.session.prepare_model()

    async def _next(self) -> Pending:
        while True:
            for pending in self._waiting:
                # A prompt stays in the queue until a model has been chosen.
                if self.session.loop or not isinstance(pending.command, commands.Prompt):
                    self._waiting.remove(pending)
                    return pending
            self._wake = anyio.Event()
            self._report()
            await self._wake.wait()

    async def _busy(self, work: Work) -> commands.Result:
        result = _INTERRUPTED
        try:
            with anyio.CancelScope() as self._work:
                self._report()
                result = await self._reporting(work)
        finally:
            self._work = None
        self._report()
        return result

    async def _perform_at_once(self, pending: Pending) -> None:
        try:
            pending.end(await self._reporting(partial(self._perform, pending.command)))
        finally:
            pending.end(_INTERRUPTED)

    async def _reporting(self, work: Work) -> commands.Result:
        try:
            return await work() or commands.Result()
        except Exception as error:  # whatever failed, the session goes on
            self._bus.emit(events.Noticed(reason := redact(explain(error)), "error"))
            return commands.Result("failed", reason)

    async def _perform(self, command: commands.Command) -> commands.Result | None:
        session = self.session
        match command:
            case commands.Prompt():
                return await session.turn(command, self._take_prompt)
            case commands.SetMode():
                await self._enter_auto()
            case commands.SetModel():
                await session.set_model(command.name, save=command.save)
            case commands.SetEffort():
                await session.set_effort(command.effort, save=command.save)
            case commands.SetRole():
                await session.set_role(command.name)
            case commands.Reload():
                await self._reload()
            case commands.AddGrants(grants):
                await session.add_grants(grants)
            case commands.RunTool():
                await session.run_for_user(command.call, tell_model=command.tell_model)
            case commands.RunShell():
                await session.run_shell(command.command)
            case commands.Compact():
                await session.compact(command.focus)
            case commands.Undo():
                await session.undo.undo()
            case commands.Redo():
                await session.undo.redo()
            case commands.Rewind():
                await session.rewind(command)
            case commands.ApplyFiles():
                await session.undo.apply_files(command.files, command.summary, command.expected)
            case commands.Fork():
                await session.fork(command.title)
            case commands.Rename():
                session.rename(command.title)
            case commands.OpenSession():
                await session.open(command.id)
        return None

    async def _enter_auto(self) -> None:
        if await startup.allows_auto(self._sandbox, self._bus) and self._wanted_mode == "auto":
            self.session.set_mode("auto")

    async def _reload(self) -> None:
        try:
            await to_thread.run_sync(self._store.reload)
        except ConfigError as error:
            raise KodaError(f"{error}\nThe settings in force are unchanged.") from None
        try:
            await startup.check_trust(self._store, self._service.install_steps, self._bus)
        finally:  # even if interrupted, as the roles and the model must follow what was loaded
            with anyio.CancelScope(shield=True):
                await self.session.reload()
        self._bus.emit(events.Noticed("Settings reloaded."))

    def _interrupt(self) -> None:
        for pending in [each for each in self._waiting if isinstance(each.command, _WORK)]:
            self._waiting.remove(pending)
            pending.end(_INTERRUPTED)
        if self._work:
            self._work.cancel()

    def _take_prompt(self) -> commands.Prompt | None:
        """Steering: takes the next queued prompt into the turn that is under way.

        It takes one at a time, so that the rest stay in the queue if this one is interrupted.
        """
        for pending in self._waiting:
            if isinstance(pending.command, _CHANGES_RECIPIENT):
                break
            if isinstance(pending.command, commands.Prompt):
                self._waiting.remove(pending)
                self._under_way.append(pending)
                return pending.command
        return None

    def _follow(self, event: events.Event) -> None:
        if isinstance(event, _MAY_CHANGE_STATUS):
            self._report()

    def _report(self) -> None:
        """Emits the queue and the status, if they have changed."""
        held = self._work or not self._tasks or not self.session.loop
        waiting = (pending.command for pending in self._waiting if held)
        prompts = (command for command in waiting if isinstance(command, commands.Prompt))
        if (queue := tuple(redact(p.shown or p.text) for p in prompts)) != self._last_queue:
            self._last_queue = queue
            self._bus.emit(events.QueueChanged(queue))
        if self._tasks and (status := self.status) != self._last_status:
            self._last_status = status
            self._bus.emit(status)
