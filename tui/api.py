"""All that a front end sees of koda: commands with results, events, and named queries.

A `Koda` is one session in one workspace. A process may hold several.
"""

import os
from collections.abc import AsyncIterator, Callable, Coroutine, Sequence
from contextlib import asynccontextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Literal

import anyio
from anyio import to_thread

from tui.runtime.config.models import Config
from tui.runtime.config.presets import key_variables
from tui.runtime.config.store import ConfigStore
from tui.runtime.inventory import ToolRow as ToolRow
from tui.runtime.inventory import inventory
from tui.runtime.protocol import commands, events
from tui.runtime.protocol.bus import Bus
from tui.runtime.protocol.messages import Json
from tui.runtime.protocol.options import Options
from tui.runtime.protocol.questions import Answer, Ask, Question
from tui.runtime.runtime import Runtime
from tui.runtime.sandbox.sandbox import Sandbox
from tui.runtime.storage import session_file
from tui.runtime.storage.session_file import SessionInfo as SessionInfo
from tui.runtime.storage.session_file import encode as encode
from tui.runtime.util.errors import ConfigError, explain, first_of
from tui.runtime.util.secrets import remember, server_variables
from tui.runtime.workspace.workspace import Workspace
from tui.tools.registry import Registry
from tui.tools.shell.jobs import Job as Job
from tui.tools.shell.jobs import Jobs as Jobs

if TYPE_CHECKING:
    from tui.runtime.undo.saved import SavedUndo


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


class Koda:
    """The constructor reads the configuration, so a console calls it in a thread."""

    def __init__(self, options: Options, sandbox: Sandbox | None = None) -> None:
        self.options = options
        self.workspace = Workspace(options.folder.resolve())
        try:
            self.store = ConfigStore(self.workspace, options)
        except OSError as error:
            raise ConfigError(f"Can't read the configuration. {explain(error)}") from None
        for name in key_variables(self.store.config):  # one provider must not see another's key
            remember(os.environ.get(name, "").strip())
        self.sandbox = sandbox or Sandbox(
            self.workspace, enabled=not options.no_sandbox, withheld=self._secret_variables
        )
        self._bus = bus = Bus(attended=options.attended)
        self.toolbox = Registry(self.store, self.sandbox, bus)
        self.runtime = Runtime(self.store, self.sandbox, self.toolbox, bus)
        self._session = self.runtime.session

    def _secret_variables(self) -> set[str]:
        return key_variables(self.store.config) | server_variables(self.store.config)

    async def run(self) -> None:
        """Until cancelled. Raises ConfigError if koda can't start."""
        try:
            await self.runtime.run()
        except BaseExceptionGroup as group:
            raise first_of(group) from None
        finally:
            with anyio.CancelScope(shield=True):
                await self.sandbox.aclose()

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
                await self.runtime.started.wait()
                yield
                tasks.cancel_scope.cancel()
        except BaseExceptionGroup as group:
            raise first_of(group) from None

    # Commands and events

    def send(self, command: commands.Command) -> None:
        self.runtime.send(command)

    async def perform(self, command: commands.Command) -> commands.Result:
        """Like `send`, but it waits for the command to end."""
        return await self.runtime.send(command).result()

    def subscribe(self, listener: events.Emit) -> Callable[[], None]:
        """Returns the way to stop listening."""
        return self._bus.subscribe(listener)

    def notice(self, text: str, level: Literal["info", "warning", "error"] = "info") -> None:
        self._bus.emit(events.Noticed(text, level))

    async def ask(self, question: Question) -> Answer | None:
        """Puts a front end's own question in line with the runtime's."""
        return await self._bus.ask(question)

    # The conversation

    @property
    def status(self) -> events.StatusChanged:
        return self.runtime.status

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

    def context_parts(self) -> list[tuple[str, int]]:
        return self._session.context_parts()

    async def export(self, path: Path | None = None) -> Path:
        return await self._session.export(path)

    async def diff(self) -> str:
        return await self._session.undo.diff()

    async def saved_sessions(self) -> list[SessionInfo]:
        return await to_thread.run_sync(list, session_file.listing(self.workspace))

    async def delete_session(self, session_id: str) -> None:
        await to_thread.run_sync(session_file.delete, self.workspace, session_id)

    # Tools and settings

    def tools(self) -> list[ToolRow]:
        return inventory(self._session)

    async def tools_ready(self) -> None:
        """Waits, within bounds, for the servers that are still starting."""
        await self.toolbox.ready()

    @property
    def is_constrained(self) -> bool:
        """Whether a decoding grammar holds the model to its tools, as well as the broker."""
        return bool(self._session.loop and self._session.loop.provider.constrained)

    @property
    def jobs(self) -> Jobs:
        return self.toolbox.shell.jobs

    @property
    def config(self) -> Config:
        return self.store.config

    @property
    def awaits_trust(self) -> bool:
        return self.store.awaits_trust

    async def save_settings(self, **values: object) -> None:
        """Writes to the user's own koda.toml."""
        await to_thread.run_sync(lambda: self.store.set_values("user", **values))
