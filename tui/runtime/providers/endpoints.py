"""Where a model's name leads, and which key may go there."""

import ipaddress
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from difflib import get_close_matches
from urllib.parse import urlsplit

from tui.runtime.config.layers import PRIVATE_SETTINGS
from tui.runtime.config.models import Config, Server
from tui.runtime.config.presets import PRESETS, Preset
from tui.runtime.protocol.messages import Json
from tui.runtime.util import secrets
from tui.runtime.util.errors import ConfigError
from tui.runtime.util.text import one_line

OLLAMA_PORT = 11434
SERVICES = {
    urlsplit(preset.url).hostname: name for name, preset in PRESETS.items() if preset.hosted
}
CLOUDS = {
    "azure": r".+\.(openai|cognitiveservices|services\.ai)\.azure\.(com|us)",
    "bedrock": r"bedrock-[a-z-]+\.[a-z0-9-]+\.(api\.aws|amazonaws\.com)",
    "vertex": r"([a-z0-9-]+-)?aiplatform\.([a-z.]+\.)?googleapis\.com",
}
OWN_FIELDS = frozenset({"messages", "input", "tools", "stream"})  # extra_body can't replace these


@dataclass(frozen=True)
class Endpoint:
    url: str  # ends where /models would be added
    api: str = "chat"
    key: str = field(default="", repr=False)
    key_variable: str | None = None
    context_window: int | None = None
    other_urls: tuple[str, ...] = ()  # tried when nothing listens at `url`
    api_is_set: bool = False  # by the user or the address, so koda never changes the protocol
    key_command: str | None = field(default=None, repr=False)
    key_header: str = "authorization"  # which alone carries the key as a bearer token
    headers: tuple[tuple[str, str], ...] = field(default=(), repr=False)  # may hold ${VAR}
    extra_body: Json = field(default_factory=dict, repr=False, hash=False)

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
        return urlsplit(self.url).scheme == "https" and not self.loopback

    @property
    def service(self) -> str:
        """The name of the preset whose own host this is, if any."""
        host = re.sub(r"^[a-z]+\.(?=api\.openai\.com$)", "", self.host)  # a regional host
        return SERVICES.get(host, "") if self.hosted else ""

    @property
    def cloud(self) -> str:
        return next((name for name, hosts in CLOUDS.items() if re.fullmatch(hosts, self.host)), "")

    @property
    def is_vertex_publisher(self) -> bool:
        """Vertex serves Claude under this path, with the model's name in the URL."""
        return urlsplit(self.url).path.endswith("/publishers/anthropic")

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
        endpoint = replace(endpoint, api=config.api, api_is_set=True)
    return replace(endpoint, context_window=endpoint.context_window or config.context_window), model


def _refuse_another_key(config: Config, provider: str) -> None:
    """Without a `base_url`, a key or header may be meant for a service other than this preset."""
    if any(table.name.lower() == provider for table in config.provider):
        return
    preset = PRESETS[provider]
    own = (preset.key_variable,) if preset.key_variable else preset.key_variables
    for name in PRIVATE_SETTINGS:
        if (value := getattr(config, name)) and value not in own:
            what = value if name == "api_key_env" else "it"
            address = f"as in ${preset.url_variable}" if preset.moved_to else f'= "{preset.url}"'
            raise ConfigError(
                f"{name} needs a base_url, so that {what} goes to one service alone. "
                f"If it is for {provider}, add base_url {address}."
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
    return _endpoint(config.base_url or "", config)


def named(config: Config, name: str, presets: Mapping[str, Preset] = PRESETS) -> Endpoint:
    """A [[provider]] table, else a preset."""
    for table in reversed(config.provider):
        if table.name.lower() == name:
            return _endpoint(table.base_url, table)
    preset = presets[name]
    has_token = bool(preset.moved_to and os.getenv(preset.token_variable, "").strip())
    lines = (line.partition(":") for line in os.getenv(preset.headers_variable, "").splitlines())
    settings = Server.model_construct(
        # A gateway behind OPENAI_BASE_URL is more likely to speak Chat Completions than Responses.
        api=preset.api if preset.api in ("anthropic", "ollama") else None,
        api_key_env=preset.token_variable if has_token else preset.key_variable,
        api_key_header="authorization" if has_token else None,
        headers={name.strip(): value for name, _, value in lines if value},
    )
    endpoint = _endpoint(preset.moved_to or preset.url, settings)
    variable = endpoint.key_variable or next(iter(preset.key_variables), None)  # to name on a 401
    return replace(endpoint, key_variable=variable, other_urls=preset.other_urls)


def _infer(config: Config, name: str) -> str:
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


def _endpoint(url: str, settings: Server) -> Endpoint:
    try:
        parts = urlsplit(url)
        port = parts.port
        if parts.scheme not in ("http", "https") or not parts.hostname:
            raise ValueError
    except ValueError:
        shown = one_line(url.rpartition("@")[2])
        raise ConfigError(f"{shown} is not a URL. Write it as http://host:port/v1") from None
    secrets.remember(parts.password or "")
    if clash := OWN_FIELDS.intersection(settings.extra_body or ()):
        raise ConfigError(f"extra_body can't set {min(clash)}, which koda writes. Remove it.")
    if settings.api_key_env and settings.api_key_command:
        raise ConfigError(f"{parts.hostname} has both api_key_env and api_key_command. Keep one.")
    place, headers = Endpoint(url), settings.headers or {}
    path = re.sub(r"/(chat/completions|responses|messages)$", "", parts.path.rstrip("/"))
    api: str | None = settings.api or ("anthropic" if path.endswith("/anthropic") else None)
    api_is_set, variable = bool(api), settings.api_key_env
    if (preset := PRESETS.get(place.service)) and port in (None, 443):
        has_key = {"authorization", "x-api-key"} & {name.lower() for name in headers}
        if not (variable or has_key or settings.api_key_command):
            variable = preset.key_variable or preset.key_variables[0]
        api, path = api or preset.api, path or urlsplit(preset.url).path
        api_is_set = api_is_set or api != "chat"
    elif place.cloud in ("azure", "bedrock") and path in ("", "/openai", "/openai/v1"):
        api, path = api or "responses", "/anthropic" if api == "anthropic" else "/openai/v1"
    api = "ollama" if port == OLLAMA_PORT else api or "chat"
    under_v1 = api == "anthropic" and not path.endswith("/publishers/anthropic")
    if not path.endswith("/v1") and (under_v1 or (not path and parts.scheme == "http")):
        path += "/v1"
    key = _key(variable, parts.hostname)
    return Endpoint(
        parts._replace(path=path, fragment="").geturl(),
        api,
        key,
        variable,
        settings.context_window,
        api_is_set=api_is_set,
        key_command=settings.api_key_command,
        key_header=(settings.api_key_header or _key_header(place, api, key)).lower(),
        headers=tuple(headers.items()),
        extra_body=settings.extra_body or {},
    )


def _key_header(place: Endpoint, api: str, key: str) -> str:
    """A key that a command prints, or a JSON web token, is an access token and not an API key."""
    is_api_key = bool(key) and not key.startswith("eyJ")
    if api != "anthropic":
        return "api-key" if place.cloud == "azure" and is_api_key else "authorization"
    if place.cloud in ("bedrock", "vertex") or place.service == "openrouter":
        return "authorization"
    return "x-api-key" if is_api_key or place.service else "authorization"


def _key(variable: str | None, host: str) -> str:
    if variable is None:
        return ""
    key = secrets.remember(os.getenv(variable, "").strip())
    if not key:
        raise ConfigError(f"{variable} is not set. Export your key for {host} in it.")
    if not (key.isascii() and key.isprintable()):
        raise ConfigError(f"{variable} holds a character that no key has. Copy the key again.")
    return key
