"""What each preset and each documented recipe sends, as a stand-in for its host receives it."""

import os
import re
import tomllib
from contextlib import aclosing
from pathlib import Path
from urllib.parse import urlsplit

import pytest

from tests.runtime.providers.test_official_sdks import fits, parameters
from tests.support.model import call, fail
from tests.support.model_client import READ, Heard, complete
from tests.support.model_hosts import standing_in_for
from tui.runtime.config.models import Config
from tui.runtime.config.presets import PRESETS
from tui.runtime.protocol.messages import Image, ToolMessage, UserMessage
from tui.runtime.providers import catalog
from tui.runtime.providers.selection import connect

KEY = "key-0123456789"
HOSTED = {name: preset for name, preset in PRESETS.items() if preset.hosted}
HOSTS = [urlsplit(preset.url).hostname for preset in HOSTED.values()]
HOSTS += ["eu.api.openai.com", "*.openai.azure.com", "*.services.ai.azure.com", "*.example.com"]
HOSTS += ["bedrock-mantle.us-east-1.api.aws", "aiplatform.googleapis.com"]
# The fields that a service documents beyond the types of the SDK that it is compatible with.
EXTENSIONS = {"gemini": {"extra_body"}, "deepseek": {"thinking"}, "openrouter": {"reasoning"}}
ADAPTIVE = {"type": "adaptive", "display": "summarized"}
BOUND = ADAPTIVE | {"block_binding": {"prefix_mismatch_behavior": "drop_block"}}
MEDIUM = {"effort": "medium"}
GPT = {"reasoning": MEDIUM | {"summary": "auto"}, "include": ["reasoning.encrypted_content"]}
THOUGHTS = {"thinking_config": {"thinking_level": "medium", "include_thoughts": True}}
PICTURED = [UserMessage("Look", images=(Image("image/png", "aGk="),))]


@pytest.fixture
def hosts(home, monkeypatch):
    for preset in HOSTED.values():
        monkeypatch.setenv(preset.key_variables[0], KEY)
    with standing_in_for(HOSTS, home, monkeypatch) as server:
        yield server


async def first_request(hosts, name, effort=None, **settings):
    async with aclosing(connect(Config(**settings), None, name)) as model:
        await complete(model, effort=effort)
    return hosts.requests[-1]


async def round_trip(hosts, config, name=None):
    hosts.script(call("read", path="a"))
    async with aclosing(connect(config, None, name)) as model:
        reply = await complete(model, PICTURED, heard := Heard())
        result = ToolMessage(reply.message.calls[0].id, "ok")
        await complete(model, [*PICTURED, reply.message, result], heard)
    assert (heard.retries, hosts.last_tool_result) == ([], "ok")
    return reply


@pytest.mark.parametrize(
    ("service", "name"), [(key, name) for key, preset in HOSTED.items() for name in preset.models]
)
async def test_each_presets_models_are_listed_and_their_requests_fit_the_sdks(service, name, hosts):
    reply = await round_trip(hosts, Config(), f"{service}:{name}")
    request, facts = hosts.requests[0], catalog.look_up(name, service)
    assert facts.name == catalog.normalise(name)
    assert ("aGk=" in str(request.body)) == facts.vision != bool(reply.notices)
    assert (reply.usage.cost is not None) == (name != "openrouter/auto")
    assert KEY in (request.headers.get("x-api-key") or request.headers["authorization"])
    if name == "openrouter/auto":  # its cache marks are an extension inside each message
        assert "cache_control" in request.messages[-1]["content"][-1]
        request.body["messages"] = []
    plain = {key: v for key, v in request.body.items() if key not in EXTENSIONS.get(service, ())}
    assert fits(plain, parameters(request.api))


@pytest.mark.parametrize(
    ("name", "api", "fields"),
    [
        ("claude-sonnet-5-6", "anthropic", {"max_tokens": 128_000, "thinking": BOUND}),
        ("claude-opus-5", "anthropic", {"thinking": BOUND, "output_config": MEDIUM}),
        (
            "claude-haiku-4-5",
            "anthropic",
            {"max_tokens": 64_000, "thinking": {"type": "enabled", "budget_tokens": 8_192}},
        ),
        ("gpt-6.2-sol", "responses", GPT),
        ("gpt-5.4", "responses", GPT),
        ("gpt-daybreak-blue-latest", "responses", GPT),
        ("gpt-4.1", "responses", {"reasoning": None, "include": None}),
        ("gemini-pro-latest", "chat", {"extra_body": {"google": THOUGHTS}}),
        (
            "deepseek-v4-pro",
            "chat",
            {"thinking": {"type": "enabled"}, "reasoning_effort": "high", "max_tokens": 384_000},
        ),
        (
            "anthropic/claude-sonnet-4.6",
            "anthropic",
            {"thinking": ADAPTIVE, "output_config": MEDIUM},
        ),
        ("openai/gpt-5.4", "chat", {"reasoning": MEDIUM}),
        ("grok-4.7", "responses", {"reasoning": MEDIUM, "include": GPT["include"]}),
        ("mistral-medium-latest", "chat", {"reasoning_effort": "high"}),
        ("groq:openai/gpt-oss-120b", "chat", {"reasoning_effort": "medium"}),
    ],
)
async def test_by_default_each_model_thinks_and_may_write_at_length(name, api, fields, hosts):
    request = await first_request(hosts, name)
    assert (request.api, {key: request.body.get(key) for key in fields}) == (api, fields)
    assert ("x-session-id" in request.headers) == (request.headers["host"] == "openrouter.ai")
    if "claude" in name:
        assert request.tools[READ.name]["eager_input_streaming"]
        assert ("interleaved" in request.headers.get("anthropic-beta", "")) == ("haiku" in name)


@pytest.mark.parametrize(
    ("name", "effort", "field", "value"),
    [
        ("claude-opus-5-6", "max", "output_config", {"effort": "max"}),
        ("claude-opus-5-6", "off", "output_config", {"effort": "low"}),
        ("claude-haiku-5-5", "off", "thinking", {"type": "disabled"}),
        ("claude-haiku-4-5", "off", "thinking", None),
        ("claude-haiku-4-5", "low", "thinking", {"type": "enabled", "budget_tokens": 2_048}),
        ("claude-haiku-4-5", "max", "thinking", {"type": "enabled", "budget_tokens": 32_000}),
        ("gpt-5.4", "off", "reasoning", {"effort": "none"}),
        ("gpt-5.4", "max", "reasoning", {"effort": "xhigh", "summary": "auto"}),
        ("gpt-6.2-sol", "off", "reasoning", {"effort": "low", "summary": "auto"}),
        ("gpt-4.1", "high", "reasoning", None),
        ("deepseek-v4-pro", "max", "reasoning_effort", "max"),
        ("deepseek-v4-pro", "off", "thinking", {"type": "disabled"}),
    ],
)
async def test_an_effort_becomes_the_nearest_level_that_the_model_has(
    name, effort, field, value, hosts
):
    assert (await first_request(hosts, name, effort)).body.get(field) == value


def recipes():
    page = (Path(__file__).parents[3] / "docs/gateways.md").read_text()
    blocks = re.findall(r"```toml\n(model = .*?)```", page, re.DOTALL)
    return {config["model"].partition(":")[0]: config for config in map(tomllib.loads, blocks)}


VERTEX = "/v1/projects/my-project/locations/global"
BEARER, TOKEN = ("authorization", f"Bearer {KEY}"), ("authorization", "Bearer token-0123456789")
EXPECTED = {
    "work": ("/v1/chat/completions", TOKEN),
    "azure": ("/openai/v1/responses", ("api-key", KEY)),
    "entra": ("/openai/v1/responses", TOKEN),
    "foundry": ("/anthropic/v1/messages", ("x-api-key", KEY)),
    "bedrock": ("/anthropic/v1/messages", BEARER),
    "bedrock-gpt": ("/openai/v1/responses", BEARER),
    "vertex": (f"{VERTEX}/publishers/anthropic/models/claude-opus-5-6:streamRawPredict", TOKEN),
    "vertex-gemini": (f"{VERTEX}/endpoints/openapi/chat/completions", TOKEN),
    "litellm": ("/v1/messages", BEARER),
}


@pytest.mark.parametrize("name", EXPECTED)
async def test_the_recipes_in_the_manual_work(name, hosts, home, monkeypatch):
    assert list(recipes()) == list(EXPECTED)
    for program in ("az", "gcloud", "work-token"):
        (home / program).write_text("#!/bin/sh\necho token-0123456789")
        (home / program).chmod(0o700)
    monkeypatch.setenv("PATH", f"{home}:{os.environ['PATH']}")
    monkeypatch.setenv("TEAM", "search")
    config = Config(**recipes()[name])
    monkeypatch.setenv(config.provider[0].api_key_env or "UNUSED", KEY)
    behind = {"model_name": "sonnet", "litellm_params": {"model": "anthropic/claude-sonnet-5-6"}}
    hosts.pages["/v1/model/info"] = {"data": [behind]}
    await round_trip(hosts, config)
    request, (path, (header, value)) = hosts.requests[0], EXPECTED[name]
    keys = {"authorization", "api-key", "x-api-key"} & set(request.headers)
    assert (request.path, keys, request.headers[header]) == (path, {header}, value)
    assert name == "work" or "medium" in str(request.body)


async def test_a_regional_openai_host_gets_responses(hosts, monkeypatch):
    assert (
        await first_request(hosts, "gpt-6.2-sol", base_url="https://eu.api.openai.com")
    ).path == ("/v1/responses")
    monkeypatch.setenv("OPENAI_BASE_URL", "https://eu.api.openai.com/v1")
    assert (await first_request(hosts, "gpt-6.2-sol")).api == "responses"


async def test_an_azure_deployment_without_responses_falls_back_on_chat(hosts):
    hosts.script(fail(400, "This model is not supported by Responses API."))
    request = await first_request(hosts, "mine", base_url="https://x.openai.azure.com")
    assert request.path == "/openai/v1/chat/completions"


async def test_a_gateways_token_and_headers_go_to_that_gateway_alone(hosts, monkeypatch):
    monkeypatch.setenv("ANTHROPIC_AUTH_TOKEN", "token-0123456789")
    monkeypatch.setenv("ANTHROPIC_BASE_URL", "https://llm.example.com")
    monkeypatch.setenv("ANTHROPIC_CUSTOM_HEADERS", "X-Team: search\nanthropic-beta: mine")
    headers = (await first_request(hosts, "claude-opus-5-6")).headers
    assert (headers["authorization"], headers["x-team"]) == (TOKEN[1], "search")
    assert KEY not in str(headers)
    assert headers["anthropic-beta"] == "thinking-binding-controls-2026-08-01,mine"
    for url in ("https://api.anthropic.com", "https://other.example.com"):
        sent = str((await first_request(hosts, "claude-opus-5-6", base_url=url)).headers)
        assert "token-" not in sent and "search" not in sent


@pytest.mark.parametrize("scheme", ["socks", "socks5h"])
async def test_each_spelling_of_a_socks_proxy_works(scheme, hosts, monkeypatch):
    monkeypatch.setenv("all_proxy", os.environ["all_proxy"].replace("socks5", scheme))  # noqa: SIM112
    assert (await first_request(hosts, "gpt-5.4")).headers["host"] == "api.openai.com"
