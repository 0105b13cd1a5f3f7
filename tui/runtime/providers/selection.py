"""Which model is in use, and the connections to all that have been."""

from typing import Protocol, runtime_checkable

from anyio import to_thread

from tui.runtime.config.layers import OF_ONE_ENDPOINT, names_its_provider
from tui.runtime.config.models import Config
from tui.runtime.config.store import ConfigStore
from tui.runtime.protocol.questions import Ask
from tui.runtime.providers.base import Listener, Provider
from tui.runtime.providers.connect import connect
from tui.runtime.util.errors import ConfigError

NO_MODEL = (
    "No model is set up. Run koda once to choose one, set a provider's key such as "
    "ANTHROPIC_API_KEY, or pass --model (with --base-url for your own server)."
)


@runtime_checkable
class Preparable(Protocol):
    async def prepare(self, listener: Listener) -> None:
        """Fetch and load the model."""


def _of_models(config: Config) -> object:
    unrelated = {"theme", "notify", "keys", "shell", "web", "tools", "mcp_server", "grant", "model"}
    return [value for name, value in config if name not in unrelated]


class ModelChoice:
    def __init__(self, store: ConfigStore, ask: Ask) -> None:
        self._store = store
        self._ask = ask
        self._chosen = store.options.model  # by a flag or /model, so it outranks a role's own
        self._open: dict[str, Provider] = {}
        self._made_with = _of_models(store.config)

    def provider(self, name: str) -> Provider:
        if name not in self._open:
            self._open[name] = connect(self._store.config, self._ask, name)
        return self._open[name]

    def name(self, of_role: str | None) -> str | None:
        return self._chosen or of_role or self._store.config.model

    def current(self, of_role: str | None) -> Provider | None:
        name = self.name(of_role)
        return self.provider(name) if name else None

    def adopt(self, provider: Provider) -> None:
        """Use one that no name leads to."""
        self._open[provider.model] = provider
        self._chosen = provider.model

    async def choose(self, name: str, *, save: bool) -> None:
        self.provider(name)
        self._chosen = name
        if save:
            config, values = self._store.config, {"model": name}
            if self._store.options.base_url and not names_its_provider(name, config):
                # All of it, or a key saved for the old server would be sent to this one.
                values |= config.model_dump(include=set(OF_ONE_ENDPOINT))
            await to_thread.run_sync(lambda: self._store.set_values("user", **values))

    async def discover(self) -> str:
        """For a run with nobody to choose: the first that a first run would offer."""
        from tui.runtime.providers.discovery import discover

        if base_url := self._store.config.base_url:
            raise ConfigError(f"Name the model to use at {base_url} with --model.")
        for found in await discover(self._store.config):
            if found.models:
                self._chosen = found.models[0]
                return self._chosen
        raise ConfigError(NO_MODEL)

    async def close_unused(self, keep: Provider | None) -> None:
        """A local model holds gigabytes, so it doesn't outstay its use."""
        for name, provider in list(self._open.items()):
            if provider is not keep:
                del self._open[name]
                await provider.aclose()

    async def follow_config(self) -> None:
        if (settings := _of_models(self._store.config)) != self._made_with:
            self._made_with = settings
            await self.close_unused(None)
