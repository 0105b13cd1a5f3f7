"""Puts the runtime, the tools and the sandbox together."""

import os

import anyio

from tui.runtime.config.presets import key_variables
from tui.runtime.config.store import ConfigStore
from tui.runtime.protocol.bus import Bus
from tui.runtime.protocol.options import Options
from tui.runtime.runtime import Runtime
from tui.runtime.sandbox.sandbox import Sandbox
from tui.runtime.util.errors import ConfigError, explain, first_of
from tui.runtime.util.secrets import remember, server_variables
from tui.runtime.workspace.workspace import Workspace
from tui.tools.registry import Registry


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
        bus = Bus(attended=options.attended)
        self.toolbox = Registry(self.store, self.sandbox, bus)
        self.runtime = Runtime(self.store, self.sandbox, self.toolbox, bus)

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
