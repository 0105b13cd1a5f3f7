"""Where a model's name leads, and which key may go there."""

import ipaddress
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from urllib.parse import urlsplit

from tui.runtime.config.models import Config
from tui.runtime.config.presets import PRESETS, Preset
from tui.runtime.util import secrets
from tui.runtime.util.errors import ConfigError
from tui.runtime.util.text import one_line

OLLAMA_PORT = 11434
# These may hold credentials, so they are only ever sent to the `base_url` that stands beside them.
PRIVATE_SETTINGS = ("api_key_env", "api_key_command", "api_key_header", "headers", "extra_body")
HOSTED = {urlsplit(preset.url).hostname: preset for preset in PRESETS.values() if preset.hosted}


@dataclass(frozen=True)
class Endpoint:
    url: str  # ends where /models would be added
    api: str = "chat"
    key: str = field(default="", repr=False)
    key_variable: str | None = None
    context_window: int | None = None
    other_urls: tuple[str, ...] = ()  # tried when nothing listens at `url`

    @property
    def host(self) -> str:
        return urlsplit(self.url).hostname or ""

    @property
    def address(self) -> str:
        """For messages: without the password or query that a URL may hold."""
        return urlsplit(self.url).netloc.rpartition("@")[2]

    @property
    def loopback(self) -> bool:
        try:
            number = ipaddress.ip_address(self.host)
        except ValueError:
            return self.host == "localhost" or self.host.endswith(".localhost")
        return number.is_loopback or number.is_unspecified

    @property
    def hosted(self) -> bool:
        return self.url.startswith("https:") and not self.loopback

    @property
    def preset_host(self) -> bool:
        return self.hosted and self.host in HOSTED

    def at(self, path: str) -> str:
        """The URL of `path`. One that starts with / is beside /v1, not under it."""
        parts = urlsplit(self.url)
        base = parts.path.removesuffix("/v1") if path.startswith("/") else f"{parts.path}/"
        return parts._replace(path=base + path).geturl()


def resolve(config: Config, name: str) -> tuple[Endpoint, str]:
    """The endpoint for MODEL or PROVIDER:MODEL, and the model's name there."""
    prefix, _, model = (part.strip() for part in name.partition(":"))
    if prefix.lower() in provider_names(config) and (model or not config.base_url):
        if not model:
            raise ConfigError(f"{prefix} is a provider. Name one of its models, as {prefix}:MODEL.")
        if name == config.model and not config.base_url:
            _refuse_another_key(config, prefix.lower())
        endpoint = named(config, prefix.lower())
        if config.base_url:  # the top-level settings describe that server, not this one
            return endpoint, model
    elif config.base_url:
        return configured(config), name
    else:
        provider = _infer(config, name)
        _refuse_another_key(config, provider)
        endpoint, model = named(config, provider), name
    if config.api and name == config.model and endpoint.api != "ollama":
        endpoint = replace(endpoint, api=config.api)
    return replace(endpoint, context_window=endpoint.context_window or config.context_window), model


def _refuse_another_key(config: Config, provider: str) -> None:
    """It may be another service's key; and to use the preset's may bill another account."""
    if not config.api_key_env or any(table.name.lower() == provider for table in config.provider):
        return
    preset = PRESETS[provider]
    own = (preset.key_variable,) if preset.key_variable else preset.key_variables
    if config.api_key_env not in own:
        address = f"as in ${preset.url_variable}" if preset.moved_to else f'= "{preset.url}"'
        raise ConfigError(
            f"api_key_env needs a base_url, so that {config.api_key_env} goes to one service "
            f"alone. If it is for {provider}, add base_url {address}."
        )


def is_built_in(config: Config, name: str) -> bool:
    """Whether the name is for the built-in model, which has no endpoint to resolve."""
    name = name.strip().lower()
    # A llama.cpp server names its models after their files, so only a path is sure to be ours.
    served = name.partition(":")[0] in provider_names(config) or (
        config.base_url and not name.startswith(("/", "~", "."))
    )
    return name == "local" or (name.endswith(".gguf") and not served)


def provider_names(config: Config) -> list[str]:
    return [*(table.name.lower() for table in config.provider), *PRESETS]


def configured(config: Config) -> Endpoint:
    """The server at `base_url`."""
    return _endpoint(config.base_url or "", config.api, config.api_key_env, config.context_window)


def named(config: Config, name: str, presets: Mapping[str, Preset] = PRESETS) -> Endpoint:
    """A [[provider]] table, else a preset."""
    for table in reversed(config.provider):
        if table.name.lower() == name:
            return _endpoint(table.base_url, table.api, table.api_key_env, table.context_window)
    preset = presets[name]
    # A gateway behind OPENAI_BASE_URL is surer to speak Chat Completions than Responses.
    api = None if preset.moved_to and preset.api == "responses" else preset.api
    endpoint = _endpoint(preset.moved_to or preset.url, api, preset.key_variable)
    variable = endpoint.key_variable or next(iter(preset.key_variables), None)  # to name on a 401
    return replace(endpoint, key_variable=variable, other_urls=preset.other_urls)


def _infer(config: Config, name: str) -> str:
    from difflib import get_close_matches

    for provider, preset in PRESETS.items():
        if preset.serves and re.match(preset.serves, name):
            return provider
    if PRESETS["openai"].moved_to:
        return "openai"
    prefix, colon, _ = name.partition(":")
    near = get_close_matches(prefix.lower(), provider_names(config), 1, 0.8) if colon else []
    shown = one_line(name, 80)
    hint = f"Did you mean {near[0]}:?" if near else f"Write it as in ollama:{shown},"
    raise ConfigError(
        f"koda can't tell who serves the model {shown}. {hint}"
        f"{' Else' if near else ' or'} give the server's address with --base-url."
    )


def _endpoint(
    url: str, api: str | None, key_variable: str | None, window: int | None = None
) -> Endpoint:
    try:
        parts = urlsplit(url)
        port = parts.port
        if parts.scheme not in ("http", "https") or not parts.hostname:
            raise ValueError
    except ValueError:
        shown = one_line(url.rpartition("@")[2])
        raise ConfigError(f"{shown} is not a URL. Write it as http://host:port/v1") from None
    secrets.remember(parts.password or "")
    path = re.sub(r"/(chat/completions|responses|messages)$", "", parts.path.rstrip("/"))
    api = api or ("anthropic" if path.endswith("/anthropic") else None)
    if (preset := HOSTED.get(parts.hostname)) and (parts.scheme, port or 443) == ("https", 443):
        key_variable = key_variable or preset.key_variable or preset.key_variables[0]
        api, path = api or preset.api, path or urlsplit(preset.url).path
    api = "ollama" if port == OLLAMA_PORT else api or "chat"
    if not path.endswith("/v1") and (api == "anthropic" or (not path and parts.scheme == "http")):
        path += "/v1"
    url = parts._replace(path=path, fragment="").geturl()
    return Endpoint(url, api, _key(key_variable, parts.hostname), key_variable, window)


def _key(variable: str | None, host: str) -> str:
    if variable is None:
        return ""
    key = secrets.remember(os.getenv(variable, "").strip())
    if not key:
        raise ConfigError(f"{variable} is not set. Export your key for {host} in it.")
    if not (key.isascii() and key.isprintable()):
        raise ConfigError(f"{variable} holds a character that no key has. Copy the key again.")
    return key
