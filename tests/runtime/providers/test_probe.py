import json
import threading

import anyio
import pytest

from tests.support.model import Raw, fail
from tests.support.model_client import complete
from tui.runtime.providers import probe

LM_STUDIO = {"key": "qwen3", "loaded_instances": [{"config": {"context_length": 7000}}]}


def ollama(most=262_144, parameters="", loaded=()):
    info = {"general.architecture": "qwen3", "qwen3.context_length": most}
    return {
        "/api/version": {"version": "0.20.0"},
        "/api/show": {"model_info": info, "parameters": parameters},
        "/api/ps": {"models": [{"name": "qwen3:latest", "context_length": n} for n in loaded]},
    }


@pytest.mark.parametrize(
    "pages",
    [
        {"/props": {"default_generation_settings": {"n_ctx": 7000}}},
        {"/api/v1/models": {"models": [{"key": "other", "loaded_instances": [{}]}, LM_STUDIO]}},
        {"/v1/models": {"data": [{"id": "qwen3", "max_model_len": 7000}]}},
        {"/v1/models": {"data": [{"id": "qwen3", "context_length": 7000}]}},
        {"/v1/models": {"data": [{"id": "qwen3", "max_input_tokens": 7000}]}},
    ],
)
async def test_the_window_is_the_servers_own_and_is_asked_for_once(pages, provider, server):
    server.pages |= pages
    model = provider()
    assert await model.context_window() == 7000
    asked = len(server.visits)
    await complete(model)
    assert (await model.context_window(), len(server.visits)) == (7000, asked)
    assert await provider(context_window=5000).context_window() == 5000


async def test_a_model_that_loads_on_demand_is_asked_again_once_loaded(provider, server):
    model = provider()
    await complete(model)
    server.pages["/api/v1/models"] = {"models": [LM_STUDIO]}
    assert await model.context_window() == 7000


@pytest.mark.parametrize(
    "page", [[1], {"data": 5}, {"data": [None, {"id": 1}]}, fail(200, body="<html>"), fail(500)]
)
async def test_nonsense_falls_back_on_the_catalogue(page, provider, server):
    server.pages = dict.fromkeys(("/v1/models", "/props", "/api/v1/models", "/api/version"), page)
    assert await provider(model="claude-opus-5").context_window() == 1_000_000
    assert await provider().context_window() is None


async def test_a_model_that_is_loading_is_waited_for(provider, server):
    async def load():
        while [path for path, _ in server.visits].count("/props") < 2:
            await anyio.sleep(0.01)
        server.pages["/props"] = {"default_generation_settings": {"n_ctx": 7000}}

    server.pages["/props"] = fail(503, "Loading model")
    async with anyio.create_task_group() as group:
        group.start_soon(load)
        assert await provider().context_window() == 7000


async def test_a_silent_server_is_not_waited_for(provider, server, monkeypatch):
    monkeypatch.setattr(probe, "SURVEY_S", 0.05)
    server.pages["/props"] = Raw((threading.Event(),))
    assert await provider().context_window() is None


@pytest.mark.parametrize(
    ("pages", "configured", "window"),
    [
        (ollama(loaded=[4096]), None, 65_536),
        (ollama(most=8192), None, 8192),
        (ollama(parameters="stop x\nnum_ctx    100000"), None, 100_000),
        (ollama(loaded=[131_072]), None, 131_072),
        (ollama(), 16_000, 16_000),
        (ollama(most=8192), 16_000, 8192),
    ],
)
async def test_ollama_on_any_port_is_told_its_context_and_not_to_truncate(
    pages, configured, window, provider, server
):
    server.pages |= pages
    model = provider("chat", context_window=configured)
    await complete(model)
    (request,) = server.requests
    assert (request.api, request.body["truncate"], request.body["shift"]) == (
        "ollama",
        False,
        False,
    )
    assert request.body["options"]["num_ctx"] == await model.context_window() == window


async def test_another_server_with_a_version_page_is_not_taken_for_ollama(provider, server):
    server.pages["/api/version"] = {"version": "1"}
    await complete(provider())
    assert server.requests[0].api == "chat"


async def test_a_gateway_that_is_slow_to_describe_its_models_is_waited_for(
    provider, server, monkeypatch
):
    monkeypatch.setattr(probe, "SURVEY_S", 0.05)
    info = {"model_name": "qwen3", "litellm_params": {}, "model_info": {"max_input_tokens": 7000}}
    ready = threading.Event()
    server.pages["/v1/model/info"] = Raw((ready, json.dumps({"data": [info]}).encode()))
    threading.Timer(0.5, ready.set).start()
    assert await provider().context_window() == 7000
