"""From a model's name to its provider."""

from tui.runtime.config.models import Config
from tui.runtime.protocol.questions import Ask
from tui.runtime.providers.base import Provider
from tui.runtime.providers.endpoints import is_built_in, resolve
from tui.runtime.providers.remote import RemoteProvider
from tui.runtime.util.errors import ConfigError


def connect(config: Config, ask: Ask, model: str | None = None) -> Provider:
    """Nothing is contacted until the provider is used."""
    name = (model or config.model or "").strip()
    if not name:
        raise ConfigError("No model is chosen. Pass --model, or set model in koda.toml.")
    if is_built_in(config, name):
        from tui.runtime.providers.local.provider import LocalProvider

        return LocalProvider(name, config, ask)
    endpoint, served = resolve(config, name)
    price = config.prices.get(name) or config.prices.get(served)
    return RemoteProvider(endpoint, served, price, config.max_output_tokens)
