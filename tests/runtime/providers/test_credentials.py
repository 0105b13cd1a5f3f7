"""Keys, headers and extra fields reach the server that they were set for, and nothing else."""

import pytest

from tests.support.model import ScriptedModel, fail, say
from tests.support.model_client import complete
from tui.runtime.config.layers import merge
from tui.runtime.config.models import Config
from tui.runtime.protocol import events
from tui.runtime.providers import credentials
from tui.runtime.providers.base import ProviderError
from tui.runtime.providers.selection import connect
from tui.runtime.util.errors import ConfigError

COUNTING = "echo x >> runs; echo token-number-$(grep -c x runs)"
PRIVATE = {
    "headers": {"X-Team": "search"},
    "api_key_command": "echo token-0123456789",
    "extra_body": {"user": "me"},
}


async def test_the_command_runs_once_and_again_when_its_key_expires(provider, server, heard):
    model = provider(api_key_command=COUNTING)
    server.script(say("a"), say("b"), fail(401, "Token expired"))
    for _ in range(3):
        await complete(model, heard=heard)
    keys = [request.headers["authorization"][-1] for request in server.requests]
    assert (keys, heard.retries) == (["1", "1", "1", "2"], [])


async def test_a_new_key_that_is_refused_too_ends_the_request(provider, server):
    server.respond = lambda request: fail(401, f"Bad {request.headers['authorization']}")
    with pytest.raises(ProviderError, match=r"Bad Bearer \[redacted\].*api_key_command prints"):
        await complete(provider(api_key_command=COUNTING))
    assert len(server.requests) == 2


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("echo half-of-a-key; echo Log in first >&2; exit 3", "status 3: Log in first"),
        ("true", "printed nothing"),
        ("echo half-of-a-key; echo more", "more than the key"),
        ("sleep 30", "took over"),
    ],
)
async def test_a_failed_command_is_explained_without_its_output(
    command, cause, provider, server, monkeypatch
):
    if "sleep" in command:
        monkeypatch.setattr(credentials, "COMMAND_TIMEOUT_S", 0.05)
    with pytest.raises(ProviderError, match=cause) as caught:
        await complete(provider(api_key_command=command))
    assert "half-of" not in str(caught.value) and not server.requests and not server.visits


async def test_headers_and_extra_fields_join_the_request(provider, server, monkeypatch):
    monkeypatch.setenv("TEAM", "search")
    monkeypatch.setenv("KEY", "key-0123456789")
    settings = {"headers": {"X-Team": "${TEAM}"}, "api_key_env": "KEY", "api_key_header": "X-Key"}
    extra = {"service_tier": "flex", "reasoning": {"summary": "concise"}}
    await complete(provider("responses", extra_body=extra, **settings))
    (request,) = server.requests
    assert (request.headers["x-team"], request.headers["x-key"]) == ("search", "key-0123456789")
    assert "authorization" not in request.headers and request.body["service_tier"] == "flex"
    assert request.body["reasoning"] == {"effort": "medium", "summary": "concise"}


@pytest.mark.parametrize(("value", "cause"), [("${NOPE}", "NOPE. is not set"), ("a\nb", "X-Team")])
async def test_a_header_that_cant_be_sent_is_named(value, cause, provider):
    with pytest.raises(ProviderError, match=cause):
        await complete(provider(headers={"X-Team": value}))


@pytest.mark.parametrize("name", PRIVATE)
def test_a_private_setting_needs_an_address_and_never_follows_to_another(name, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "key-0123456789")
    own = {name: PRIVATE[name]}
    with pytest.raises(ConfigError, match=f"{name} needs a base_url"):
        connect(Config(**own), None, "gpt-5.4")
    there = Config(base_url="http://there.example/v1", headers={"X-Other": "1"})
    for under in (Config(**own), Config(base_url="http://here.example/v1", **own)):
        endpoint = connect(merge(under, there), None, "m").endpoint
        assert (endpoint.key_command, endpoint.extra_body) == (None, {})
        assert endpoint.headers == (("X-Other", "1"),)
    preset = connect(Config(base_url="http://here.example", **own), None, "openai:o3").endpoint
    assert (preset.key_command, preset.extra_body, preset.headers) == (None, {}, ())


async def test_a_redirect_takes_no_header_with_it(provider, server):
    with ScriptedModel() as other:
        server.script(fail(307, headers={"location": f"{other.url}/chat/completions"}))
        with pytest.raises(ProviderError, match="base_url"):
            await complete(provider(**PRIVATE))
        assert not other.requests


async def test_commands_see_neither_a_token_nor_a_headers_value(koda, model, monkeypatch):
    for name in ("TEAM", "ANTHROPIC_AUTH_TOKEN", "ANTHROPIC_CUSTOM_HEADERS"):
        monkeypatch.setenv(name, "unseen")
    monkeypatch.setenv("OTHER", "shown")
    agent = await koda(f'base_url = "{model.url}"\nheaders = {{X-Team = "${{TEAM}}"}}', yes=True)
    text = (await agent.call("run_command", command="env")).result.text
    assert "shown" in text and "unseen" not in text
    assert model.requests[0].headers["x-team"] == "unseen"


async def test_a_projects_command_is_shown_for_trust_and_not_run_before(koda, model, home):
    config = f'base_url = "{model.url}"\napi_key_command = "touch ran; echo key"'
    agent = await koda(config, trust=False, wait=False)
    asked = await agent.wait_for(events.QuestionAsked)
    assert "touch ran; echo key" in str(asked.question) and not (home / "ran").exists()
