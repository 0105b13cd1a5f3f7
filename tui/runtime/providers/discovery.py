"""Finds the models that can be used now, for the first run and for /model."""

import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass

import anyio

from tui.runtime.config.models import Config
from tui.runtime.config.presets import PRESETS, Preset
from tui.runtime.providers.endpoints import Endpoint, configured, named
from tui.runtime.providers.probe import locate
from tui.runtime.util.errors import ConfigError

MAX_NAME_CHARS = 300
NOT_FOR_CHAT = re.compile(
    r"embed|rerank|whisper|tts|dall-e|moderation|image|audio|realtime|transcribe|sora|veo-"
    r"|davinci|babbage",
    re.IGNORECASE,
)
FOR_CODE = re.compile(r"coder|devstral|codestral|gpt-oss", re.IGNORECASE)


@dataclass(frozen=True)
class Found:
    label: str
    detail: str
    models: tuple[str, ...]  # each as --model takes it, best first


@dataclass(frozen=True)
class _Candidate:
    label: str
    prefix: str
    endpoint: Endpoint
    offered: tuple[str, ...] = ()  # whether or not the server lists them


async def discover(
    config: Config,
    list_hosted: bool = False,
    presets: Mapping[str, Preset] | None = None,
    *,
    local_ports: bool = True,
) -> list[Found]:
    """What is configured, then the services with a key, then the servers that are running.

    A service that is known by its key alone is contacted only with `list_hosted`, and the
    usual ports of local servers are tried only with `local_ports`.
    """
    presets = PRESETS if presets is None else presets
    wanted = {name: preset for name, preset in presets.items() if preset.hosted or local_ports}
    candidates = _candidates(config, wanted)
    found: list[Found | None] = [None] * len(candidates)

    async def look(place: int, candidate: _Candidate) -> None:
        endpoint, names = candidate.endpoint, list(candidate.offered)
        if list_hosted or not (endpoint.hosted and names):
            endpoint, listed = await locate(endpoint)
            listed = sorted(filter(_usable, listed), key=lambda name: not FOR_CODE.search(name))
            names = [name for name in names if name in listed or not listed] + listed
        if names:
            key = f"key in {endpoint.key_variable}" if endpoint.key_variable else ""
            detail = key if endpoint.service else f"at {endpoint.address}"
            models = tuple(candidate.prefix + name for name in dict.fromkeys(names))
            found[place] = Found(candidate.label, detail, models)

    async with anyio.create_task_group() as group:
        for place, candidate in enumerate(candidates):
            group.start_soon(look, place, candidate)
    return [one for one in found if one]


async def known_models(config: Config) -> list[str]:
    """The models of the user's own servers, and of the services that have a key."""
    return [name for found in await discover(config, local_ports=False) for name in found.models]


def _candidates(config: Config, presets: Mapping[str, Preset]) -> list[_Candidate]:
    """A server that is set up wrongly is left out. Choosing it by name shows its error."""
    candidates = []
    if config.base_url:
        with suppress(ConfigError):
            candidates.append(_Candidate("Your server", "", configured(config)))
    tables = {table.name.lower(): table.name for table in config.provider}
    for name, label in tables.items():
        with suppress(ConfigError):
            candidates.append(_Candidate(label, f"{label}:", named(config, name)))
    taken = {candidate.endpoint.url for candidate in candidates}
    for name, preset in presets.items():
        if name not in tables:
            with suppress(ConfigError):
                endpoint = named(config, name, presets)
                offered = () if preset.moved_to and not endpoint.key else preset.models
                if endpoint.url not in taken:
                    candidates.append(_Candidate(preset.label, f"{name}:", endpoint, offered))
    return candidates


def _usable(name: str) -> bool:
    return 0 < len(name) <= MAX_NAME_CHARS and name.isprintable() and not NOT_FOR_CHAT.search(name)
