"""Commands in, events out. The console and headless mode both drive this and nothing else."""

from collections import deque
from collections.abc import Awaitable, Callable
from functools import partial
from itertools import takewhile

import anyio
from anyio import to_thread
from anyio.abc import TaskGroup

from tui.runtime.config.store import ConfigStore
from tui.runtime.permissions import startup
from tui.runtime.protocol import commands, events
from tui.runtime.protocol.agents import Mode
from tui.runtime.protocol.bus import Bus
from tui.runtime.protocol.tool import Toolbox
from tui.runtime.sandbox.sandbox import Sandbox
from tui.runtime.session import Session
from tui.runtime.util.errors import ConfigError, KodaError, explain
from tui.runtime.util.secrets import redact

# These change files or history under a running turn's feet, and can't sensibly wait for its end.
_ONLY_WHEN_IDLE = (commands.Undo, commands.Redo, commands.Rewind)
# These end in a moment, so the next command waits its turn without a word.
_BRIEF = (*_ONLY_WHEN_IDLE, commands.OpenSession, commands.Reload)
# An interrupt drops the work that waits. A setting that waits is often why the user interrupts.
_WORK = (commands.Prompt, commands.RunShell, commands.RunTool, commands.Compact)
# A prompt sent after one of these is meant for another listener than the turn under way.
_CHANGES_RECIPIENT = (commands.OpenSession, commands.SetModel, commands.SetRole)
_MAY_CHANGE_STATUS = (events.Stored, events.ToolsChanged, events.SessionOpened, events.Progressed)


class Runtime:
    def __init__(self, store: ConfigStore, sandbox: Sandbox, toolbox: Toolbox, bus: Bus) -> None:
        self._store = store
        self._sandbox = sandbox
        self._toolbox = toolbox
        self._bus = bus
        self._waiting: deque[commands.Command] = deque()
        self._wake: anyio.Event | None = None
        self._work: anyio.CancelScope | None = None  # of the command under way
        self._brief = False  # whether that is one of _BRIEF
        self._tasks: TaskGroup | None = None  # set once it has started
        self._last_status: events.StatusChanged | None = None
        self._last_queue: tuple[str, ...] = ()
        self._wanted_mode: Mode = "ask"  # the latest asked for; auto mode may take a question
        self.session = session = Session(store, sandbox, toolbox, bus)

        self.subscribe, self.emit, self.ask = bus.subscribe, bus.emit, bus.ask
        self.offer, self.context_parts = session.offer, session.context_parts
        self.prompts, self.export, self.diff = session.prompts, session.export, session.undo.diff
        bus.subscribe(self._follow)

    @property
    def session_id(self) -> str:
        return self.session.conversation.file.id

    @property
    def constrained(self) -> bool:
        return bool(self.session.loop and self.session.loop.provider.constrained)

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
        )

    def _withheld_by_plan(self) -> tuple[str, ...]:
        kept = set(self.offer("plan").names)
        return tuple(name for name in self.offer("ask").names if name not in kept)

    def send(self, command: commands.Command) -> None:
        if isinstance(command, commands.SetMode):
            self._wanted_mode = command.mode
        working = self._work is not None and not self._brief
        match command:
            case commands.AnswerQuestion():
                self._bus.answer(command.id, command.answer)
            case commands.Interrupt():
                self._interrupt()
            case commands.SetMode("ask" | "plan" as mode):
                self.session.set_mode(mode)
            case commands.SetMode() | commands.AddGrants() if self._tasks:
                self._tasks.start_soon(self._reporting, partial(self._perform, command))
            case _ if working and isinstance(command, _ONLY_WHEN_IDLE):
                self.emit(events.Noticed("koda is still working. Interrupt it first.", "warning"))
            case _:
                if working and isinstance(command, commands.OpenSession):
                    for prompt in self._last_queue:
                        self.emit(events.Noticed(f"Not sent: {prompt}", "warning"))
                    self._interrupt()
                elif working and not isinstance(command, commands.Prompt):
                    self.emit(events.Noticed("That comes next, when the work under way ends."))
                self._waiting.append(command)
                if self._wake:
                    self._wake.set()
        self._report()

    async def run(self) -> None:
        """Until cancelled. Raises ConfigError if koda can't start."""
        try:
            async with anyio.create_task_group() as tasks:
                await self._start(tasks)
                while True:
                    command = await self._next()
                    self._brief = isinstance(command, _BRIEF)
                    await self._busy(partial(self._perform, command))
        finally:
            with anyio.CancelScope(shield=True):
                await self.session.close()

    async def _start(self, tasks: TaskGroup) -> None:
        async with anyio.create_task_group() as starting:
            starting.start_soon(self._sandbox.detect)
            if self._store.options.needs_model:  # listing the tools opens nothing to anyone
                await startup.check_folder(self._store.workspace, self._bus)
            await startup.check_trust(self._store, self._toolbox, self._bus)
        await self.session.start(tasks)
        if taken_back := await self._sandbox.unreported_reverts():
            self.emit(events.Noticed(taken_back, "warning"))
        self._tasks = tasks
        self._report()
        if self.session.needs_preparing and self._bus.attended:
            await self._busy(self.session.prepare_model)
        elif self.session.needs_preparing:
            await self.session.prepare_model()

    async def _next(self) -> commands.Command:
        while True:
            for index, command in enumerate(self._waiting):
                # A prompt waits, in view, until there is a model to take it.
                if self.session.loop or not isinstance(command, commands.Prompt):
                    del self._waiting[index]
                    return command
            self._wake = anyio.Event()
            self._report()
            await self._wake.wait()

    async def _busy(self, work: Callable[[], Awaitable[None]]) -> None:
        try:
            with anyio.CancelScope() as self._work:
                self._report()
                await self._reporting(work)
        finally:
            self._work = None
        self._report()

    async def _reporting(self, work: Callable[[], Awaitable[None]]) -> None:
        try:
            await work()
        except Exception as error:  # whatever failed, the session goes on
            self.emit(events.Noticed(redact(explain(error)), "error"))

    async def _perform(self, command: commands.Command) -> None:
        session = self.session
        match command:
            case commands.Prompt():
                await session.turn(command, self._take_prompt)
            case commands.SetMode():
                await self._enter_auto()
            case commands.SetModel():
                await session.set_model(command.name, save=command.save)
            case commands.SetRole():
                await session.set_role(command.name)
            case commands.Reload():
                await self._reload()
            case commands.AddGrants(grants):
                await session.state.add_grants(grants)
                await session.reload_tools()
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
            case commands.OpenSession():
                await session.open(command.id)

    async def _enter_auto(self) -> None:
        if await startup.allows_auto(self._sandbox, self._bus) and self._wanted_mode == "auto":
            self.session.set_mode("auto")

    async def _reload(self) -> None:
        try:
            await to_thread.run_sync(self._store.reload)
        except ConfigError as error:
            raise KodaError(f"{error}\nThe settings in force are unchanged.") from None
        try:
            await startup.check_trust(self._store, self._toolbox, self._bus)
        finally:  # even if interrupted, as the roles and the model must follow what was loaded
            with anyio.CancelScope(shield=True):
                await self.session.reload()
        self.emit(events.Noticed("Settings reloaded."))

    def _interrupt(self) -> None:
        self._waiting = deque(c for c in self._waiting if not isinstance(c, _WORK))
        if self._work:
            self._work.cancel()

    def _take_prompt(self) -> commands.Prompt | None:
        """One at a time, so that the rest stay in the queue if this one is interrupted."""
        for command in takewhile(lambda c: not isinstance(c, _CHANGES_RECIPIENT), self._waiting):
            if isinstance(command, commands.Prompt):
                self._waiting.remove(command)
                return command
        return None

    def _follow(self, event: events.Event) -> None:
        if isinstance(event, _MAY_CHANGE_STATUS):
            self._report()

    def _report(self) -> None:
        """Tell of the queue and the status, if they have changed."""
        held = self._work or not self._tasks or not self.session.loop
        prompts = (c for c in self._waiting if held and isinstance(c, commands.Prompt))
        if (queue := tuple(redact(p.shown or p.text) for p in prompts)) != self._last_queue:
            self._last_queue = queue
            self.emit(events.QueueChanged(queue))
        if self._tasks and (status := self.status) != self._last_status:
            self._last_status = status
            self.emit(status)
