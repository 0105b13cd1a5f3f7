"""Every address here is one that the test opened."""

import socket
import threading
from contextlib import aclosing
from dataclasses import replace

import pytest

from tests.support.model import Raw, ScriptedModel
from tests.support.model_client import complete
from tui.runtime.config.models import Config
from tui.runtime.config.presets import PRESETS
from tui.runtime.providers.discovery import Found, discover
from tui.runtime.providers.selection import connect
from tui.runtime.util import network_log


@pytest.fixture
def closed_url():
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{held.getsockname()[1]}/v1"


@pytest.fixture
def presets(closed_url):
    return {
        name: one if one.hosted else replace(one, url=closed_url, other_urls=())
        for name, one in PRESETS.items()
    }


def serving(server, *names):
    server.pages["/v1/models"] = {"data": [{"id": name} for name in names]}


async def test_with_nothing_set_up_nothing_is_found(presets):
    assert await discover(Config(), presets=presets) == []


async def test_keys_come_first_and_their_services_are_not_contacted(presets, server, monkeypatch):
    monkeypatch.setenv("GEMINI_API_KEY", "key-0123456789")
    presets["ollama"] = replace(presets["ollama"], url=server.url)
    serving(server, "llama3:8b", "nomic-embed-text", "\x1b[2J", "qwen3-coder:30b")
    hosted, running = await discover(Config(), presets=presets)
    assert (hosted.detail, hosted.models[0]) == (
        "key in GEMINI_API_KEY",
        "gemini:gemini-pro-latest",
    )
    models = "ollama:qwen3-coder:30b", "ollama:llama3:8b"
    assert running == Found("Ollama", f"at 127.0.0.1:{server.port}", models)
    assert all(entry.target.startswith("127.0.0.1:") for entry in network_log.read())
    assert "authorization" not in server.visits[0][1]
    assert connect(Config(), None, hosted.models[0]).endpoint.key == "key-0123456789"


async def test_a_service_lists_its_models_with_the_default_first(presets, server, monkeypatch):
    monkeypatch.setenv("ANTHROPIC_API_KEY", "key-0123456789")
    monkeypatch.setenv("ANTHROPIC_BASE_URL", server.url.removesuffix("/v1"))
    default = PRESETS["anthropic"].models[0]
    serving(server, "claude-other", default)
    (found,) = await discover(Config(), list_hosted=True, presets=presets)
    assert found.models == (f"anthropic:{default}", "anthropic:claude-other")
    assert server.visits[0][1]["x-api-key"] == "key-0123456789"


async def test_llama_cpp_is_found_and_used_on_its_second_port(presets, server, monkeypatch):
    presets["llamacpp"] = replace(presets["llamacpp"], other_urls=(server.url,))
    monkeypatch.setitem(PRESETS, "llamacpp", presets["llamacpp"])
    serving(server, "tiny.gguf")
    (found,) = await discover(Config(), presets=presets)
    async with aclosing(connect(Config(), None, found.models[0])) as provider:
        await complete(provider)
    assert server.requests[0].body["model"] == "tiny.gguf"


async def test_configured_servers_are_listed_once_and_a_silent_one_is_skipped(presets, server):
    with ScriptedModel() as work, ScriptedModel() as silent:
        silent.pages["/v1/models"] = Raw((threading.Event(),))
        presets["vllm"] = replace(presets["vllm"], url=silent.url)
        presets["lmstudio"] = replace(presets["lmstudio"], url=server.url)
        tables = [
            {"name": "work", "base_url": work.url},
            {"name": "keyless", "base_url": work.url, "api_key_env": "NOT_THERE"},
        ]
        found = await discover(Config(base_url=server.url, provider=tables), presets=presets)
    assert [one.models for one in found] == [("scripted",), ("work:scripted",)]
