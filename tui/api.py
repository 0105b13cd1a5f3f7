"""All that a front end sees of koda: commands with results, events, and named queries.

A `Koda` is one session in one workspace. A process may hold several.
"""

import os
from collections.abc import AsyncIterator, Callable, Coroutine, Sequence
from contextlib import asynccontextmanager
from dataclasses import replace
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Literal

import anyio
from anyio import to_thread

from tui.runtime.agent.context_window import ContextReport as ContextReport
from tui.runtime.config.models import Config as Config
from tui.runtime.config.models import Grant as Grant
from tui.runtime.config.presets import header_variables, key_variables
from tui.runtime.config.store import ConfigStore
from tui.runtime.inventory import ToolRow as ToolRow
from tui.runtime.inventory import inventory
from tui.runtime.permissions import rules_in_force
from tui.runtime.permissions.rules_in_force import Permission as Permission
from tui.runtime.protocol import commands, events
from tui.runtime.protocol.agents import MAIN, Agent, Effort, Role
from tui.runtime.protocol.bus import Bus
from tui.runtime.protocol.instructions import PromptCommand, Resource
from tui.runtime.protocol.messages import Json
from tui.runtime.protocol.options import Options
from tui.runtime.protocol.questions import Answer, Ask, Question
from tui.runtime.protocol.results import FileVersions
from tui.runtime.providers.base import Listener as Listener
from tui.runtime.providers.base import Provider as Provider
from tui.runtime.providers.base import ProviderError as ProviderError
from tui.runtime.providers.base import Reply as Reply
from tui.runtime.providers.base import Request as Request
from tui.runtime.providers.selection import effort_in_use
from tui.runtime.runtime import Runtime
from tui.runtime.sandbox.sandbox import Sandbox
from tui.runtime.storage import session_file
from tui.runtime.storage.session_file import SessionInfo as SessionInfo
from tui.runtime.storage.session_file import encode as encode
from tui.runtime.util.errors import ConfigError, KodaError, explain, first_of
from tui.runtime.util.naming import counted
from tui.runtime.util.secrets import remember
from tui.runtime.workspace.workspace import Workspace
from tui.tools.mcp.entry_secrets import server_variables
from tui.tools.registry import Registry
from tui.tools.shell.jobs import Job as Job
from tui.tools.shell.jobs import Jobs as Jobs

if TYPE_CHECKING:
    from tui.doctor import Finding
    from tui.runtime.providers.discovery import Found as Found
    from tui.runtime.providers.menu import ModelMenu
    from tui.runtime.providers.menu import NewServer as NewServer
    from tui.runtime.tasks.admin import Apply, Tasks
    from tui.runtime.tasks.admin import TaskInfo as TaskInfo
    from tui.runtime.tasks.merge import MergePlan as MergePlan
    from tui.runtime.undo.saved import SavedUndo
    from tui.tools.importing.plan import ImportPlan
    from tui.tools.mcp.admin import McpAdmin as McpAdmin
    from tui.tools.mcp.admin import ServerRow as ServerRow
    from tui.tools.mcp.pins import ToolListing as ToolListing


Scope = Literal["task", "session", "turn", "tree"]


def list_sessions(folder: Path | None, start: int, count: int) -> list[SessionInfo]:
    """This and the next two functions block. With no folder, they look in every workspace."""
    return [*islice(session_file.listing(Workspace(folder) if folder else None, start), count)]


def find_session(session_id: str, folder: Path | None = None) -> Path | None:
    return session_file.locate(session_id, Workspace(folder) if folder else None)


def delete_session(folder: Path, session_id: str) -> None:
    session_file.delete(Workspace(folder), session_id)


def tasks_in(options: Options) -> "Tasks":
    from tui.runtime.tasks.admin import Tasks

    return Tasks(Workspace(options.folder.resolve()))


def applier(options: Options) -> "Apply":
    """Changes files for the user where no session is open, in a step that `koda undo` reverts."""
    bus = Bus(None, attended=False)
    undo = saved_undo(options, None, bus.emit, bus.ask, attended=False)
    return lambda change: undo.apply_files(change.files, change.summary, change.expected)


def read_output_schema(path: Path) -> Json:
    """Raises ConfigError if the file is no JSON Schema."""
    from tui.runtime.agent.output_schema import load_schema

    return load_schema(path)


def saved_undo(
    options: Options, session: str | None, show: events.Emit, ask: Ask, *, attended: bool
) -> "SavedUndo":
    """Undo, redo and `apply_files` for a saved session, with no model, tools or sandbox."""
    from tui.runtime.undo.saved import SavedUndo

    return SavedUndo(Workspace(options.folder.resolve()), session, show, ask, attended)


def plan_import(options: Options) -> "ImportPlan":
    """What other agents' settings would add to koda's. Nothing is written until `apply`."""
    from tui.tools.importing.plan import ImportPlan
    from tui.tools.importing.sources import source_files

    store = ConfigStore(Workspace(options.folder.resolve()), options)
    return ImportPlan(store, source_files(store), with_trust=True)


def check_health(options: Options) -> AsyncIterator["Finding"]:
    from tui.doctor import findings

    return findings(options)


def check_mcp_arguments(arguments: Json, schema: Json) -> None:
    """Raises KodaError if a server's tool would not take them. This blocks."""
    from tui.tools.mcp.schemas import validated

    validated(arguments, schema)


class ProjectTrust:
    """A project's settings, as they stood when this was made."""

    def __init__(self, options: Options) -> None:
        options = replace(options, trust=False, project_config=True)
        self._store = store = ConfigStore(Workspace(options.folder.resolve()), options)
        self.is_needed, self.is_given = store.awaits_trust, store.project_trusted

    def preview(self) -> str:
        return self._store.project.preview(Registry.install_steps)

    def give(self) -> None:
        self._store.trust(self._store.project)


@asynccontextmanager
async def mcp_admin(
    options: Options, ask: Ask, warn: Callable[[str], None]
) -> AsyncIterator["McpAdmin"]:
    """What `Koda.mcp` gives, outside a session. No server starts unless it is asked for a list."""
    from tui.tools.mcp.admin import McpAdmin
    from tui.tools.mcp.connection import Host

    store = ConfigStore(Workspace(options.folder.resolve()), replace(options, no_sandbox=False))
    if store.settings_await_trust:
        warn("The project's koda.toml is left out until you run `koda trust`.")
    sandbox = Sandbox(store.workspace)
    try:
        yield McpAdmin(Host(store, sandbox, lambda _: None, ask))
    finally:
        with anyio.CancelScope(shield=True):
            await sandbox.aclose()


class Koda:
    """The constructor reads the configuration, so a console calls it in a thread."""

    def __init__(
        self, options: Options, sandbox: Sandbox | None = None, original: "Koda | None" = None
    ) -> None:
        """A task is merged through `original`, if that is open, so that its /undo reverts it."""
        self.workspace = Workspace(options.folder.resolve())
        self._original, self.is_running = original, False
        self._task = None
        if options.task is not None:
            from tui.runtime.tasks.open_task import OpenTask

            self._task = OpenTask(self.workspace, options.task)
            self.workspace, options = self._task.workspace, self._task.resuming(options)
        self.options = options
        try:
            self._store = ConfigStore(self.workspace, options)
        except (OSError, ConfigError) as error:
            if self._task:
                self._task.close()
            if isinstance(error, ConfigError):
                raise
            raise ConfigError(f"Can't read the configuration. {explain(error)}") from None
        for name in key_variables(self._store.config):  # one provider must not see another's key
            remember(os.environ.get(name, "").strip())
        self._sandbox = sandbox or Sandbox(
            self.workspace, enabled=not options.no_sandbox, withheld=self._secret_variables
        )
        self._bus = bus = Bus(self._record, attended=options.attended)
        self._toolbox = Registry(self._store, self._sandbox, bus)
        self._runtime = Runtime(
            self._store, self._sandbox, self._toolbox, self._toolbox.library, self._toolbox, bus
        )
        self._session = self._runtime.session
        if self._task:
            self._task.watch(self._sandbox, bus)

    def _record(self, event: events.Event) -> None:
        self._session.record(event)

    def _secret_variables(self) -> set[str]:
        config = self._store.config
        return key_variables(config) | header_variables(config) | server_variables(config)

    async def run(self) -> None:
        """Runs until it is cancelled. Raises ConfigError if koda can't start."""
        self.is_running = True
        try:
            if self._task:
                await self._task.start()
            await self._runtime.run()
        except BaseExceptionGroup as group:
            raise first_of(group) from None
        finally:
            self.is_running = False
            with anyio.CancelScope(shield=True):
                await self._sandbox.aclose()
                if self._task:
                    await to_thread.run_sync(self._task.close)

    @asynccontextmanager
    async def running(
        self, *beside: Callable[[], Coroutine[None, None, None]]
    ) -> AsyncIterator[None]:
        """Runs the session, and the tasks `beside` it, for the length of the block.

        Raises ConfigError if it can't start.
        """
        try:
            async with anyio.create_task_group() as tasks:
                for task in (self.run, *beside):
                    tasks.start_soon(task)
                await self._runtime.started.wait()
                yield
                tasks.cancel_scope.cancel()
        except BaseExceptionGroup as group:
            raise first_of(group) from None

    # Commands and events

    def send(self, command: commands.Command) -> None:
        self._runtime.send(command)

    async def perform(self, command: commands.Command) -> commands.Result:
        """Like `send`, but it waits for the command to end."""
        return await self._runtime.send(command).result()

    def subscribe(self, listener: events.Emit) -> Callable[[], None]:
        """Returns a function that unsubscribes the listener."""
        return self._bus.subscribe(listener)

    def notice(self, text: str, level: Literal["info", "warning", "error"] = "info") -> None:
        self._bus.emit(events.Noticed(text, level))

    async def ask(self, question: Question) -> Answer | None:
        """Asks a front end's own question, in the same queue as the runtime's questions."""
        return await self._bus.ask(question)

    # The conversation

    @property
    def status(self) -> events.StatusChanged:
        return self._runtime.status

    @property
    def session_id(self) -> str:
        return self._session.conversation.file.id

    @property
    def is_unsaved(self) -> bool:
        """Whether a part of the conversation could not be written to disk."""
        return self._session.conversation.unsaved

    @property
    def past(self) -> Sequence[events.Stored]:
        return self._session.conversation.events

    def prompts(self) -> list[events.PromptSubmitted]:
        return self._session.conversation.prompts()

    def context(self) -> ContextReport:
        return self._session.context(self.instruction_files())

    async def learn_window(self) -> None:
        """Asks the model's server for its limits, which otherwise waits for the first prompt."""
        if self._session.loop:
            await self._session.loop.learn_window()

    async def export(self, path: Path | None = None) -> Path:
        return await self._session.export(path)

    async def saved_sessions(self) -> list[SessionInfo]:
        return await to_thread.run_sync(list, session_file.listing(self.workspace))

    async def delete_session(self, session_id: str) -> None:
        await to_thread.run_sync(session_file.delete, self.workspace, session_id)

    # Changes and tasks

    def changed_files(self) -> dict[int, set[str]]:
        """By turn, the paths that it changed and that have not been undone."""
        return self._session.undo.changed_files()

    async def diff(self) -> str:
        return await self._session.undo.diff()

    async def changes(self, scope: Scope) -> list[FileVersions]:
        if scope == "tree":
            from tui.runtime.working_tree import uncommitted

            return await uncommitted(self.workspace, self._sandbox)
        if scope == "task":
            return [*await self.tasks.versions(self.task or "")]
        return await self._session.undo.versions(last_turn=scope == "turn")

    @property
    def task(self) -> str | None:
        return self._task.name if self._task else None

    @property
    def tasks(self) -> "Tasks":
        return tasks_in(self.options)

    async def merge(self, give_up: Sequence[str] = ()) -> "MergePlan":
        """Merges this task. If that leaves out no more than `give_up`, `TaskMerged` follows."""
        assert self._task
        if self.status.busy:
            raise KodaError("This task is still working. Wait for it, or interrupt it.")
        home = self._original if self._original and self._original.is_running else None
        if home and home.status.busy:
            raise KodaError("The main session is working in your files. Merge when it has ended.")
        plan = await self.tasks.merge(
            self._task.name, home.apply if home else applier(self.options)
        )
        if not plan.conflicts:
            done = f"Merged the task {self.task}: {counted(len(plan.files), 'file')}."
            is_kept = not set(plan.left_out) <= set(give_up)
            for session in dict.fromkeys((home or self, self) if is_kept else (home or self,)):
                session.notice(" ".join((done, *plan.notes)))
            if not is_kept:
                self._task.given_up = set(give_up)
                self._bus.emit(events.TaskMerged(self._task.name))
        return plan

    async def resolve_conflicts(self) -> None:
        """Has this task's agent reconcile its changes with the user's."""
        self.send(await self.tasks.hand_back_conflicts(self.task or "", self.apply))

    async def apply(self, change: commands.ApplyFiles) -> None:
        if (result := await self.perform(change)).outcome != "done":
            raise KodaError(result.error or "It was interrupted.")

    # Commands, skills and roles

    def commands(self) -> list[PromptCommand]:
        """A `Prompt` that starts with `/NAME` runs one of these."""
        return self._toolbox.library.commands()

    def resources(self) -> list[Resource]:
        """A `Prompt` that holds `@MENTION` attaches one of these."""
        return self._toolbox.library.resources()

    def instruction_files(self) -> list[tuple[str, str]]:
        """The name and text of each one in the system prompt."""
        return self._toolbox.library.loaded

    def instruction_problems(self) -> list[str]:
        return list(self._toolbox.library.problems)

    def roles(self) -> list[Role]:
        return list(self._toolbox.library.roles.values())

    def role_notes(self, role: Role) -> list[str]:
        """The parts of the role's file that koda ignores or treats differently."""
        return self._toolbox.library.role_notes.get(role.name, [])

    def tools_of(self, role: Role) -> tuple[str, ...]:
        return self._session.broker.offer(Agent(MAIN, role), "ask").names

    # Tools and settings

    @property
    def model_name(self) -> str:
        """The model's name, in the form that `--model` takes."""
        return self._session.models.name(self._session.agent.role.model) or ""

    @property
    def models(self) -> "ModelMenu":
        from tui.runtime.providers.menu import ModelMenu

        return ModelMenu(self._store)

    def use_provider(self, provider: Provider) -> None:
        """Uses a model of the front end's own. Call it before `run`."""
        self._session.models.adopt(provider)

    def effort_for(self, wanted: Effort) -> Effort | None:
        """The level that the model in use would get. None if it has no such control."""
        loop = self._session.loop
        return effort_in_use(loop.provider, wanted) if loop else None

    async def model_names(self) -> list[str]:
        """The models that can be used now. It tries no local port and no hosted service."""
        from tui.runtime.providers.discovery import known_models

        return await known_models(self.config)

    @cached_property
    def mcp(self) -> "McpAdmin":
        from tui.tools.mcp.admin import McpAdmin

        return McpAdmin(self._toolbox.servers.host, self._toolbox.servers)

    def tools(self) -> list[ToolRow]:
        return inventory(self._session)

    async def tools_ready(self) -> None:
        """Waits, within bounds, for the servers that are still starting."""
        await self._toolbox.ready()

    @property
    def is_constrained(self) -> bool:
        """Whether a decoding grammar holds the model to its tools, as well as the broker."""
        return bool(self._session.loop and self._session.loop.provider.constrained)

    @property
    def jobs(self) -> Jobs:
        return self._toolbox.shell.jobs

    @property
    def config(self) -> Config:
        return self._store.config

    @property
    def awaits_trust(self) -> bool:
        return self._store.awaits_trust

    def permissions(self) -> list[Permission]:
        return rules_in_force.permissions(self._store)

    async def revoke(self, permission: Permission) -> None:
        """Raises ConfigError."""
        await to_thread.run_sync(rules_in_force.revoke, self._store, permission)
        await self._session.reload_tools()

    async def save_settings(self, **values: object) -> None:
        """Writes to the user's own koda.toml."""
        await to_thread.run_sync(lambda: self._store.set_values("user", **values))
