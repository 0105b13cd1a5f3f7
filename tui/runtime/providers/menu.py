"""What a front end needs in order to let the user choose a model."""

from dataclasses import dataclass

from anyio import to_thread
from pydantic import ValidationError

from tui.runtime.config.layers import OF_ONE_ENDPOINT
from tui.runtime.config.models import Config
from tui.runtime.config.parse import describe
from tui.runtime.config.store import ConfigStore
from tui.runtime.protocol.messages import Json
from tui.runtime.providers.discovery import MAX_NAME_CHARS, Found, discover
from tui.runtime.providers.endpoints import configured, is_built_in, resolve
from tui.runtime.util.errors import ConfigError, KodaError
from tui.runtime.workspace.workspace import shorten_home


@dataclass(frozen=True)
class NewServer:
    """A server that the user has described, and that is not in the configuration yet."""

    config: Config
    found: Found


class ModelMenu:
    def __init__(self, store: ConfigStore) -> None:
        self._store = store

    @property
    def default(self) -> str | None:
        return self._store.config.model

    @property
    def saved_in(self) -> str:
        return shorten_home(self._store.user_file)

    @property
    def has_own_server(self) -> bool:
        return bool(self._store.config.base_url)

    async def find(self, *, list_hosted: bool, local_ports: bool) -> list[Found]:
        return await discover(self._store.config, list_hosted, local_ports=local_ports)

    async def describe_built_in(self) -> str:
        from tui.runtime.providers.local import catalog

        return await to_thread.run_sync(catalog.describe)

    def fault_of(self, name: str) -> str:
        """Why this name leads to no model; empty if it leads to one."""
        if len(name) > MAX_NAME_CHARS:
            return f"A model's name has at most {MAX_NAME_CHARS} characters."
        try:
            if not is_built_in(self._store.config, name):
                resolve(self._store.config, name)
        except ConfigError as error:
            return str(error)
        return ""

    def is_same(self, name: str, other: str | None) -> bool:
        """A model has a name with and without its provider, and two servers may share a name."""
        if not name or not other or name == other:
            return name == other
        if not (name.endswith(other) or other.endswith(name)):
            return False
        config = self._store.config
        try:
            (here, model), (there, other_model) = resolve(config, name), resolve(config, other)
        except ConfigError:
            return False
        return (here.url, model) == (there.url, other_model)

    async def try_server(self, settings: Json, labels: dict[str, str]) -> NewServer:
        """Lists a server's models. An error calls a setting by its entry in `labels`."""
        try:
            config = Config.model_validate(settings)
        except ValidationError as error:
            fault = error.errors()[0]
            raise KodaError(f"{labels[str(fault['loc'][0])]}: {describe(fault)}") from None
        address = configured(config).address
        if config.model:
            return NewServer(config, Found("Your server", f"at {address}", (config.model,)))
        if found := await discover(config, list_hosted=True, presets={}):
            return NewServer(config, found[0])
        raise KodaError(
            f"{address} lists no models. Check the address and the key, or name the model."
        )

    async def save_server(self, server: NewServer, model: str) -> bool:
        """Makes it the default. Returns whether it is in force, as a flag may outrank it."""
        # Every setting of the last server is replaced, so that its key can't follow to this one.
        values = server.config.model_dump(include=set(OF_ONE_ENDPOINT))
        await to_thread.run_sync(lambda: self._store.set_values("user", model=model, **values))
        return self._store.config.base_url == server.config.base_url
