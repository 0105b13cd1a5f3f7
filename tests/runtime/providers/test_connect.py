"""Naming a model contacts nothing, so these may name hosted services."""

import os
import re

import httpx2
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.model_client import complete
from tests.support.program import run_koda, scripted
from tui.runtime.config.models import Config
from tui.runtime.config.presets import PRESETS, key_variables
from tui.runtime.providers.endpoints import configured
from tui.runtime.providers.remote import DIALECTS, RemoteProvider
from tui.runtime.providers.selection import connect
from tui.runtime.util import secrets
from tui.runtime.util.errors import ConfigError

WORK = {"name": "Work", "base_url": "https://llm.example/v1", "api_key_env": "WORK_KEY"}


@pytest.fixture
def keys(monkeypatch):
    for name in key_variables(Config(provider=[WORK])):
        monkeypatch.setenv(name, f" value-of-{name}\n")


def connected(model=None, **settings):
    return connect(Config(model=model, **settings), None)


@pytest.mark.parametrize(
    ("name", "model", "url", "variable"),
    [
        (
            "claude-opus-5",
            "claude-opus-5",
            "https://api.anthropic.com/v1/messages",
            "ANTHROPIC_API_KEY",
        ),
        ("gpt-5.5", "gpt-5.5", "https://api.openai.com/v1/responses", "OPENAI_API_KEY"),
        (" OpenAI: o3 ", "o3", "https://api.openai.com/v1/responses", "OPENAI_API_KEY"),
        (
            "deepseek-flash",
            "deepseek-flash",
            "https://api.deepseek.com/chat/completions",
            "DEEPSEEK_API_KEY",
        ),
        ("gemini-3", "gemini-3", f"{PRESETS['gemini'].url}/chat/completions", "GOOGLE_API_KEY"),
        (
            "openrouter:a/b:free",
            "a/b:free",
            "https://openrouter.ai/api/v1/chat/completions",
            "OPENROUTER_API_KEY",
        ),
        ("ollama:qwen3:8b", "qwen3:8b", "http://localhost:11434/api/chat", None),
        (
            "llamacpp:/m/x.gguf",
            "/m/x.gguf",
            "http://localhost:8080/v1/chat/completions",
            "LLAMA_API_KEY",
        ),
        ("lmstudio:m", "m", "http://localhost:1234/v1/chat/completions", "LM_API_TOKEN"),
        ("vllm:m", "m", "http://localhost:8000/v1/chat/completions", None),
        ("work:m", "m", "https://llm.example/v1/chat/completions", "WORK_KEY"),
    ],
)
def test_a_name_leads_to_its_service_with_its_key(name, model, url, variable, keys):
    provider = connected(name, provider=[WORK])
    assert (provider.model, target(provider)) == (model, url)
    assert provider.endpoint.key == (f"value-of-{variable}" if variable else "")
    assert "value-of" not in secrets.redact(provider.endpoint.key) + repr(provider.endpoint)


def target(provider):
    return provider.endpoint.at(DIALECTS[provider.endpoint.api].path)


@pytest.mark.parametrize(
    ("base_url", "api", "url"),
    [
        ("http://box:8000", None, "http://box:8000/v1/chat/completions"),
        ("http://box/v1/chat/completions/", None, "http://box/v1/chat/completions"),
        ("https://box/x?api-version=1", "responses", "https://box/x/responses?api-version=1"),
        ("https://box", "anthropic", "https://box/v1/messages"),
        ("https://box/anthropic", None, "https://box/anthropic/v1/messages"),
        ("https://API.openai.com", None, "https://API.openai.com/v1/responses"),
        (
            "https://api.deepseek.com/anthropic",
            None,
            "https://api.deepseek.com/anthropic/v1/messages",
        ),
        ("https://localhost/v1", None, "https://localhost/v1/chat/completions"),
        ("http://box:11434/v1", "chat", "http://box:11434/api/chat"),
    ],
)
def test_a_base_url_is_taken_as_people_write_it(base_url, api, url, keys):
    assert target(connected("qwen3:8b", base_url=base_url, api=api)) == url


@pytest.mark.parametrize(
    "base_url",
    [
        "http://localhost:8080/v1",
        "http://api.openai.com/v1",
        "https://api.openai.com:8443/v1",
        "https://api.openai.com.example/v1",
        "https://api.openai.com@llm.example/v1",
    ],
)
@pytest.mark.parametrize("model", ["gpt-5.5", "claude-opus-5"])
def test_a_base_url_never_gets_another_providers_key(base_url, model, keys):
    assert connected(model, base_url=base_url).endpoint.key == ""


def test_a_key_never_follows_a_change_of_model_to_another_service(keys):
    config = Config(model="gpt-5.5", api_key_env="WORK_KEY")
    named = connect(config, None, "anthropic:claude-opus-5")
    assert named.endpoint.key == "value-of-ANTHROPIC_API_KEY"
    with pytest.raises(ConfigError, match='add base_url = "https://api'):
        connect(config, None, "claude-opus-5")
    assert connected("gpt-5.5", api_key_env="OPENAI_API_KEY").endpoint.key.endswith("_API_KEY")


@pytest.mark.parametrize(
    ("model", "variable"), [("openai:gpt-5.5", "WORK_KEY"), ("gemini-3", "GEMINI_API_KEY")]
)
def test_a_named_key_is_never_passed_over_for_another(model, variable, keys, monkeypatch):
    monkeypatch.setenv("GOOGLE_API_KEY", "another-account")
    with pytest.raises(ConfigError, match="api_key_env needs a base_url"):
        connect(Config(model=model, api_key_env=variable), None, model)


def test_a_gateways_key_is_not_pointed_at_the_service_behind_it(keys, monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", "https://gateway.example/v1")
    with pytest.raises(ConfigError, match=r"add base_url as in \$OPENAI_BASE_URL\.$"):
        connected("qwen", api_key_env="WORK_KEY")


def test_a_local_server_that_wants_a_key_is_known_by_its_variable():
    endpoint = connected("lmstudio:m").endpoint
    assert (endpoint.key, endpoint.key_variable) == ("", "LM_API_TOKEN")


def test_a_presets_own_host_gets_its_key(keys):
    endpoint = connected("m", base_url="https://openrouter.ai/api/v1").endpoint
    assert endpoint.key == "value-of-OPENROUTER_API_KEY"


def test_leaving_the_configured_server_leaves_its_settings_behind(keys):
    config = Config(
        model="m", base_url=WORK["base_url"], api="chat", api_key_env="WORK_KEY", context_window=9
    )
    endpoint = connect(config, None, "anthropic:claude-opus-5").endpoint
    assert (endpoint.api, endpoint.context_window) == ("anthropic", None)
    assert endpoint.key == "value-of-ANTHROPIC_API_KEY"


async def test_a_services_own_variable_moves_it(server, keys, monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", server.url)
    provider = connected("qwen3", prices={"qwen3": {"input": 1, "output": 1}})
    assert (await complete(provider)).usage.cost > 0
    await provider.aclose()
    assert server.requests[0].api == "chat"
    assert server.requests[0].headers["authorization"] == "Bearer value-of-OPENAI_API_KEY"


@pytest.mark.parametrize(
    ("value", "address"), [("box", "box:11434"), ("box:9", "box:9"), ("http://box:9/", "box:9")]
)
def test_ollama_host_is_read_as_ollama_reads_it(value, address, monkeypatch):
    monkeypatch.setenv("OLLAMA_HOST", value)
    assert target(connected("ollama:m")) == f"http://{address}/api/chat"


@pytest.mark.parametrize(
    ("model", "settings", "environment", "told"),
    [
        (None, {}, {}, "No model is chosen"),
        ("qwen3:8b", {}, {}, "ollama:qwen3:8b"),
        ("antropic:claude", {}, {}, "Did you mean anthropic:"),
        ("openai:", {}, {}, "openai:MODEL"),
        ("claude-opus-5", {}, {"OPENAI_API_KEY": "k"}, "ANTHROPIC_API_KEY is not set"),
        ("gpt-5.5", {}, {"OPENAI_API_KEY": "“k”"}, "Copy the key again"),
        ("gpt-5.5", {}, {"OPENAI_BASE_URL": "http://box:port"}, "not a URL"),
        ("m", {"base_url": "http://box", "api_key_env": "NOT_THERE"}, {}, "NOT_THERE is not set"),
    ],
)
def test_a_model_that_cannot_be_used_says_why(model, settings, environment, told, monkeypatch):
    for name, value in environment.items():
        monkeypatch.setenv(name, value)
    with pytest.raises(ConfigError, match=told):
        connected(model, **settings)


async def test_a_gguf_is_the_built_in_models_unless_a_server_has_it(project):
    (project / "m.gguf").write_bytes(b"GGUF")
    assert connected(" ~/My Models/B.GGUF ").constrained
    assert not connected("llamacpp:m.gguf").constrained
    assert connected("Local", base_url="http://box").constrained
    assert connected(str(project / "m.gguf"), base_url="http://box").constrained
    assert isinstance(connected("m.gguf", base_url="http://box"), RemoteProvider)


def test_every_variable_that_may_hold_a_key_is_known():
    found = key_variables(Config(api_key_env="MINE", provider=[WORK]))
    assert found >= {"MINE", "WORK_KEY", "GEMINI_API_KEY", "LM_API_TOKEN", "OPENAI_API_KEY"}


def test_a_plain_reply_imports_nothing_that_it_does_not_use(server, project):
    done = run_koda(project, *scripted(server), "-p", "Hi", env=os.environ | {"PYTHONVERBOSE": "1"})
    loaded = re.findall(r"(?m)^import '([\w.]+)'", done.stderr)
    unwanted = re.compile(
        r"tui.runtime.providers.(local.provider|discovery)|PIL|bs4|yaml|ddgs"
        r"|tui.tools.(connectors|web.(access|pages|engines))"
    )
    assert (done.stdout, list(filter(unwanted.match, loaded))) == ("Done.\n", [])
    assert "tui.runtime.providers.dialects.chat" in loaded


urls = st.tuples(
    st.sampled_from(["https://", "http://", "HTTPS://", "//", ""]),
    st.lists(
        st.sampled_from(
            ["api.openai.com", "localhost", "box", "[::1]", "443", "v1", *":@/.?#\\[ é"]
        ),
        max_size=6,
    ).map("".join),
).map("".join)


@given(url=urls)
def test_any_address_is_refused_or_gets_a_key_only_if_it_is_that_keys_own_host(url, keys):
    try:
        endpoint = configured(Config.model_construct(base_url=url))
        sent_to = httpx2.URL(endpoint.at("models"))
    except (ConfigError, httpx2.InvalidURL):
        return
    own = (sent_to.scheme, sent_to.host, sent_to.port or 443) == ("https", "api.openai.com", 443)
    assert endpoint.key == ("value-of-OPENAI_API_KEY" if own else "")
