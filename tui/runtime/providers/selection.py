"""Which model a session uses, and the providers that the sessions of one process share."""

import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from importlib import import_module
from typing import Protocol, runtime_checkable

from anyio import to_thread

from tui.runtime.config.layers import OF_ONE_ENDPOINT, names_its_provider
from tui.runtime.config.models import Config
from tui.runtime.config.presets import PRESETS
from tui.runtime.config.store import ConfigStore
from tui.runtime.protocol.agents import Effort
from tui.runtime.protocol.questions import Answer, Ask, Question
from tui.runtime.providers import catalog
from tui.runtime.providers.base import Listener, Provider
from tui.runtime.providers.endpoints import is_built_in, resolve
from tui.runtime.util.errors import ConfigError

NO_MODEL = (
    "No model is set up. Run koda once to choose one, set a provider's key such as "
    "ANTHROPIC_API_KEY, or pass --model (with --base-url for your own server)."
)
_CLAUDE_WISH = re.compile(r"~(sonnet|opus|haiku|fable|claude-[\w.-]+)")
_FAMILIES = {name.split("-")[1]: name for name in PRESETS["anthropic"].models}


@runtime_checkable
class Preparable(Protocol):
    async def prepare(self, listener: Listener) -> None:
        """Fetch and load the model."""


async def import_client() -> None:
    """The HTTP client is slow to import, so a session loads it while the sandbox starts."""
    for name in ("tui.runtime.providers.remote", "httpcore2"):
        await to_thread.run_sync(import_module, name)


def connect(config: Config, ask: Ask, model: str | None = None) -> Provider:
    """A provider of the caller's own. Nothing is contacted until it is used."""
    return _recipe(config, model)[1](ask)


def effort_in_use(provider: Provider, wanted: Effort | None) -> Effort | None:
    """The effort that requests will ask for. None if the model has no such control."""
    from tui.runtime.providers.remote import RemoteProvider

    return provider.effort(wanted) if isinstance(provider, RemoteProvider) else None


def _recipe(config: Config, model: str | None) -> tuple[object, Callable[[Ask], Provider]]:
    """The settings that define a model's provider, and a function that makes it."""
    name = (model or config.model or "").strip()
    if not name:
        raise ConfigError("No model is chosen. Pass --model, or set model in koda.toml.")
    if is_built_in(config, name):
        from tui.runtime.providers.local.provider import LocalProvider

        settings = (name, config.context_window, config.max_output_tokens)
        return settings, partial(LocalProvider, name, config)
    from tui.runtime.providers.remote import RemoteProvider

    endpoint, served = resolve(config, name)
    price = config.prices.get(name) or config.prices.get(served)
    arguments = (endpoint, served, price, config.max_output_tokens)
    return arguments, lambda _: RemoteProvider(*arguments)


@dataclass(eq=False)
class _Shared:
    settings: object
    provider: Provider = field(init=False)
    users: list[Ask] = field(default_factory=list)

    async def ask(self, question: Question) -> Answer | None:
        """The session that took the provider last is the one that is about to prepare it."""
        return await self.users[-1](question)


class ProviderPool:
    """Sessions with the same settings share one provider, which closes when the last lets go."""

    def __init__(self) -> None:
        self._shared: list[_Shared] = []

    def acquire(self, config: Config, name: str, ask: Ask) -> Provider:
        settings, make = _recipe(config, name)
        shared = next((one for one in self._shared if one.settings == settings), None)
        if shared is None:
            shared = _Shared(settings)
            shared.provider = make(shared.ask)
            self._shared.append(shared)
        shared.users.append(ask)
        return shared.provider

    async def release(self, provider: Provider, ask: Ask) -> None:
        if shared := next((one for one in self._shared if one.provider is provider), None):
            shared.users.remove(ask)
            if shared.users:
                return
            self._shared.remove(shared)
        await provider.aclose()


_POOL = ProviderPool()


def _claude_for(wish: str, in_use: str) -> str:
    """Old files name retired models, so one that the catalogue lacks stands for its family."""
    if (facts := catalog.look_up(wish, "anthropic")) and facts.name == catalog.normalise(wish):
        return wish
    family = next((name for name in _FAMILIES if name in wish), "")
    return in_use if family in in_use else _FAMILIES[family]


def _model_settings(config: Config) -> object:
    """Not by `model_dump`, which would build the schema of every table before the first reply."""
    names = (*OF_ONE_ENDPOINT, "provider", "prices", "max_output_tokens")
    return [getattr(config, name) for name in names]


class ModelChoice:
    """One session's choice of model, and the providers that it holds."""

    def __init__(self, store: ConfigStore, ask: Ask, pool: ProviderPool = _POOL) -> None:
        self._store, self._ask, self._pool = store, ask, pool
        self._chosen = store.options.model  # by a flag or /model, so it outranks a role's own
        self._open: dict[str, Provider] = {}
        self._made_with = _model_settings(store.config)

    def provider(self, name: str) -> Provider:
        name = self._for_role(name) or ""
        if name not in self._open:
            self._open[name] = self._pool.acquire(self._store.config, name, self._ask)
        return self._open[name]

    def name(self, of_role: str | None) -> str | None:
        return self._chosen or self._for_role(of_role) or self._store.config.model

    def for_command(self, name: str, of_role: str | None) -> Provider:
        return self.provider(self._for_role(name, self.name(of_role)) or name)

    def _for_role(self, name: str | None, current: str | None = None) -> str | None:
        """A file of Claude Code's asks for "~haiku" or the like, which never changes provider."""
        if not (wish := _CLAUDE_WISH.fullmatch(name or "")):
            return name
        config = self._store.config
        current = current or self._chosen or config.model
        with suppress(ConfigError):
            if current and not is_built_in(config, current):
                endpoint, served = resolve(config, current)
                if endpoint.service == "anthropic":
                    return current.removesuffix(served) + _claude_for(wish[1], served)
        return current

    def current(self, of_role: str | None) -> Provider | None:
        name = self.name(of_role)
        return self.provider(name) if name else None

    def adopt(self, provider: Provider) -> None:
        """Use a provider that no name leads to."""
        self._open[provider.model] = provider
        self._chosen = provider.model

    async def choose(self, name: str, *, save: bool) -> None:
        self.provider(name)
        self._chosen = name
        if save:
            config, values = self._store.config, {"model": name}
            if self._store.options.base_url and not names_its_provider(name, config):
                # All are replaced, or a key saved for the old server would be sent to this one.
                values |= config.model_dump(include=set(OF_ONE_ENDPOINT))
            await to_thread.run_sync(lambda: self._store.set_values("user", **values))

    async def discover(self) -> str:
        """Choose the first model that a first run would offer, as nobody is there to ask."""
        from tui.runtime.providers.discovery import discover

        if base_url := self._store.config.base_url:
            raise ConfigError(f"Name the model to use at {base_url} with --model.")
        for found in await discover(self._store.config):
            if found.models:
                self._chosen = found.models[0]
                return self._chosen
        raise ConfigError(NO_MODEL)

    async def close_unused(self, keep: Provider | None) -> None:
        """Let go of every other provider, since a local model holds gigabytes of memory."""
        for name, provider in list(self._open.items()):
            if provider is not keep:
                del self._open[name]
                await self._pool.release(provider, self._ask)

    async def follow_config(self) -> None:
        if (settings := _model_settings(self._store.config)) != self._made_with:
            self._made_with = settings
            await self.close_unused(None)
