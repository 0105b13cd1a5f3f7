"""What a server says about itself: its models, and the limits and abilities of one of them."""

import re
from contextlib import aclosing, suppress
from dataclasses import dataclass, field, replace
from typing import Any, Literal

import anyio

from tui.runtime.protocol.messages import Json
from tui.runtime.providers.catalog import Rates
from tui.runtime.providers.endpoints import Endpoint
from tui.runtime.providers.quirks import LEVELS
from tui.runtime.providers.transport import Transport

LOOPBACK_S, SURVEY_S = 1.0, 3.0
# LiteLLM is slow to describe many models, and without its answer Claude would lose the cache.
GATEWAY_PAGE, GATEWAY_S = "/v1/model/info", 15.0
LOADING_S, LOADING_POLL_S = 300.0, 0.25
MAX_MODELS = 2_000
OLLAMA_CONTEXT = 65_536
WINDOW_FIELDS = (
    "max_input_tokens",
    "max_model_len",
    "context_length",
    "context_window",
    "max_context_length",
)
COST_FIELDS = (
    "input_cost_per_token",
    "output_cost_per_token",
    "cache_read_input_token_cost",
    "cache_creation_input_token_cost",
)
OWN_PAGES = ("/props", "/api/v1/models", "/api/version", GATEWAY_PAGE)


@dataclass(frozen=True)
class ModelReport:
    facts: Json = field(default_factory=dict)  # fields of Quirks, where the server stated them
    server: Literal["ollama", "llama.cpp", "litellm", ""] = ""
    upstream: str = ""  # the model behind a gateway's alias, as PROVIDER/MODEL
    parameters: int | None = None


async def locate(endpoint: Endpoint) -> tuple[Endpoint, list[str]]:
    """The first of an endpoint's addresses that lists models, and their names."""
    for url in (endpoint.url, *endpoint.other_urls):
        tried = replace(endpoint, url=url)
        async with aclosing(Transport(tried)) as transport:
            entries = await _models(transport, LOOPBACK_S if tried.loopback else SURVEY_S)
        if entries:
            # Gemini lists its models under a folder, and takes them without it.
            folder = "models/" if tried.service else ""
            return tried, [entry["id"].removeprefix(folder) for entry in entries[:MAX_MODELS]]
    return endpoint, []


async def _models(transport: Transport, timeout_s: float) -> list[Json]:
    path = "models"
    if transport.endpoint.api == "anthropic" and "?" not in transport.endpoint.url:
        path += "?limit=1000"
    entries = _entries(await transport.page(path, timeout_s), "data")
    return [entry for entry in entries if isinstance(entry.get("id"), str)]


async def probe_model(transport: Transport, model: str) -> ModelReport:
    """It waits for a model that is loading, since its size decides how the first turn is run."""
    with anyio.move_on_after(LOADING_S):
        while True:
            transport.was_loading = False
            report = await _report(transport, model)
            if not transport.was_loading:
                return report
            await anyio.sleep(LOADING_POLL_S)
    return ModelReport()


async def _report(transport: Transport, model: str) -> ModelReport:
    endpoint = transport.endpoint
    if endpoint.api == "ollama":
        return await _ollama(transport, model)
    pages: dict[str, Json] = {}

    async def fetch(path: str) -> None:
        pages[path] = await transport.page(path, GATEWAY_S if path == GATEWAY_PAGE else SURVEY_S)

    async with anyio.create_task_group() as group:
        if not (endpoint.service or endpoint.cloud):
            for path in OWN_PAGES:  # each kind of server has one of these, and refuses the rest
                group.start_soon(fetch, path)
        listed = await _models(transport, SURVEY_S)
    maybe_ollama = "version" in pages.get("/api/version", ())
    if maybe_ollama and (report := await _ollama(transport, model)).server:
        return report
    entry = next((one for one in listed if one["id"] == model), {})
    facts = _listed_facts(entry)
    if "default_generation_settings" in (props := pages.get("/props", {})):
        entry = entry or (listed[0] if len(listed) == 1 else {})  # it answers to any name
        facts |= _stated(
            window=_size(_dig(props, "default_generation_settings", "n_ctx")),
            images=_flag(_dig(props, "modalities", "vision")),
            effort_style="llama.cpp",
        )
        return ModelReport(facts, "llama.cpp", parameters=_size(_dig(entry, "meta", "n_params")))
    for one in _entries(pages.get(GATEWAY_PAGE), "data"):
        if one.get("model_name") == model and "litellm_params" in one:
            info = one.get("model_info")
            facts |= _listed_facts(info if isinstance(info, dict) else {})
            named = _dig(info, "base_model") or _dig(one, "litellm_params", "model")
            return ModelReport(facts, "litellm", str(named or ""))
    for one in _entries(pages.get("/api/v1/models"), "models"):  # LM Studio
        for loaded in _entries(one, "loaded_instances"):
            if model in (one.get("key"), loaded.get("id")):
                facts |= _stated(
                    window=_size(_dig(loaded, "config", "context_length")),
                    images=_flag(_dig(one, "capabilities", "vision")),
                )
    return ModelReport(facts)


def _listed_facts(entry: Json) -> Json:
    """Reads one entry of a list of models, in the field names of any service."""
    can = entry.get("capabilities")
    modalities = _dig(entry, "architecture", "input_modalities")
    facts = _stated(
        window=_size(*map(entry.get, WINDOW_FIELDS)),
        output_cap=_size(
            entry.get("max_output_tokens"),
            entry.get("max_completion_tokens"),
            entry.get("max_input_tokens") and entry.get("max_tokens"),
        ),
        images=_flag(
            _dig(can, "image_input", "supported"),
            _dig(can, "vision"),
            entry.get("supports_vision"),
            "image" in modalities if isinstance(modalities, list) else None,
        ),
        adaptive=_flag(_dig(can, "thinking", "types", "adaptive", "supported")),
    )
    if _dig(can, "thinking", "supported") is False:
        facts["efforts"] = ()
    elif facts.get("adaptive"):
        levels = [level for level in LEVELS if _dig(can, "effort", level, "supported")]
        off = ["none"] if _dig(can, "thinking", "types", "disabled", "supported") else []
        facts |= {"efforts": (*off, *levels)} if levels else {}
    costs = [cost if type(cost := entry.get(name)) is float else 0.0 for name in COST_FIELDS]
    if 0 < costs[0] < 1:
        prices = [(cost if 0 < cost < 1 else costs[0]) * 1e6 for cost in costs]
        facts["rates"] = (Rates(prices[0], prices[1], prices[2], prices[3]),)
    return facts


async def _ollama(transport: Transport, model: str) -> ModelReport:
    """The context to ask for is the user's setting, else ample, and never over the model's own."""
    shown = await transport.page("/api/show", SURVEY_S, {"model": model})
    sizes: list[Any] = [OLLAMA_CONTEXT]
    sizes += map(int, re.findall(r"num_ctx\s+(\d{1,9})", str(shown.get("parameters"))))
    for loaded in _entries(await transport.page("/api/ps", SURVEY_S), "models"):
        if loaded.get("name") in (model, f"{model}:latest"):
            sizes.append(loaded.get("context_length"))
    wanted = transport.endpoint.context_window or max(filter(_size, sizes))
    family = _dig(shown, "model_info", "general.architecture")
    most = _size(_dig(shown, "model_info", f"{family}.context_length"))
    facts: Json = {"window": min(wanted, most or wanted), "output_cap": None, "rates": ()}
    if isinstance(can := shown.get("capabilities"), list):
        levels = ("low", "medium", "high") if family == "gptoss" else ("none", "medium")
        facts |= {"images": "vision" in can, "efforts": levels if "thinking" in can else ()}
    is_ollama = transport.endpoint.api == "ollama" or "model_info" in shown
    parameters = _size(_dig(shown, "model_info", "general.parameter_count"))
    return ModelReport(facts, "ollama" if is_ollama else "", parameters=parameters)


def _dig(value: Any, *keys: str) -> Any:
    with suppress(LookupError, TypeError):
        for key in keys:
            value = value[key]
        return value
    return None


def _entries(page: Any, key: str) -> list[Json]:
    found = _dig(page, key)
    return [entry for entry in found if isinstance(entry, dict)] if isinstance(found, list) else []


def _size(*values: object) -> int | None:
    return next((value for value in values if type(value) is int and value > 0), None)


def _flag(*values: object) -> bool | None:
    return next((value for value in values if isinstance(value, bool)), None)


def _stated(**facts: object) -> Json:
    return {name: value for name, value in facts.items() if value is not None}
