"""What a server says about itself: its models, and the context that it gives one."""

import re
from contextlib import aclosing, suppress
from dataclasses import dataclass, replace
from typing import Any

import anyio

from tui.runtime.protocol.messages import Json
from tui.runtime.providers.endpoints import Endpoint
from tui.runtime.providers.transport import Transport

LOOPBACK_S, SURVEY_S = 1.0, 3.0
MAX_MODELS = 2_000
OLLAMA_CONTEXT = 65_536
WINDOW_FIELDS = ("max_input_tokens", "max_model_len", "context_length", "context_window")


@dataclass(frozen=True)
class Report:
    window: int | None = None
    is_ollama: bool = False


async def locate(endpoint: Endpoint) -> tuple[Endpoint, list[str]]:
    """The first of an endpoint's addresses that lists models, and their names."""
    for url in (endpoint.url, *endpoint.other_urls):
        tried = replace(endpoint, url=url)
        async with aclosing(Transport(tried)) as transport:
            entries = await _models(transport, LOOPBACK_S if tried.loopback else SURVEY_S)
        if entries:
            # Gemini lists its models under a folder, and takes them without it.
            folder = "models/" if tried.preset_host else ""
            return tried, [entry["id"].removeprefix(folder) for entry in entries[:MAX_MODELS]]
    return endpoint, []


async def _models(transport: Transport, timeout_s: float) -> list[Json]:
    path = "models"
    if transport.endpoint.api == "anthropic" and "?" not in transport.endpoint.url:
        path += "?limit=1000"
    entries = _entries(await transport.page(path, timeout_s), "data")
    return [entry for entry in entries if isinstance(entry.get("id"), str)]


async def survey(transport: Transport, model: str) -> Report:
    endpoint = transport.endpoint
    if endpoint.api == "ollama":
        return await _ollama(transport, model)
    pages: dict[str, Json] = {}

    async def fetch(path: str) -> None:
        pages[path] = await transport.page(path, SURVEY_S)

    async with anyio.create_task_group() as group:
        if not endpoint.preset_host:  # each server has its own page, and says 404 to the others
            for path in ("/props", "/api/v1/models", "/api/version"):
                group.start_soon(fetch, path)
        listed = [one for one in await _models(transport, SURVEY_S) if one["id"] == model]
    maybe_ollama = "version" in pages.get("/api/version", ())
    if maybe_ollama and (report := await _ollama(transport, model)).is_ollama:
        return report
    sizes = [_dig(pages, "/props", "default_generation_settings", "n_ctx")]
    for entry in _entries(pages.get("/api/v1/models"), "models"):
        for loaded in _entries(entry, "loaded_instances"):
            if model in (entry.get("key"), loaded.get("id")):
                sizes.append(_dig(loaded, "config", "context_length"))
    sizes += [entry.get(name) for entry in listed for name in WINDOW_FIELDS]
    return Report(next(filter(_is_size, sizes), None))


async def _ollama(transport: Transport, model: str) -> Report:
    """The context to ask for: what the user set, else ample, and never past the model's own."""
    shown = await transport.page("/api/show", SURVEY_S, {"model": model})
    sizes: list[Any] = [OLLAMA_CONTEXT]
    sizes += map(int, re.findall(r"num_ctx\s+(\d{1,9})", str(shown.get("parameters"))))
    for loaded in _entries(await transport.page("/api/ps", SURVEY_S), "models"):
        if loaded.get("name") in (model, f"{model}:latest"):
            sizes.append(loaded.get("context_length"))
    wanted = transport.endpoint.context_window or max(filter(_is_size, sizes))
    family = _dig(shown, "model_info", "general.architecture")
    most = _dig(shown, "model_info", f"{family}.context_length")
    is_ollama = transport.endpoint.api == "ollama" or "model_info" in shown
    return Report(min(wanted, most) if _is_size(most) else wanted, is_ollama)


def _dig(value: Any, *keys: str) -> Any:
    with suppress(LookupError, TypeError):
        for key in keys:
            value = value[key]
        return value
    return None


def _entries(page: Any, key: str) -> list[Json]:
    found = _dig(page, key)
    return [entry for entry in found if isinstance(entry, dict)] if isinstance(found, list) else []


def _is_size(value: object) -> bool:
    return type(value) is int and value > 0
