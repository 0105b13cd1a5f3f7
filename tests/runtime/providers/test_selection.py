"""A session's choice of model and effort, and the providers that sessions share."""

import pytest

from tests.support.model import call, say
from tests.support.model_client import complete
from tui.runtime.config.store import ConfigStore
from tui.runtime.protocol import commands
from tui.runtime.protocol.options import Options
from tui.runtime.providers.selection import ModelChoice, ProviderPool


async def test_sessions_share_a_provider_until_the_last_lets_go(workspace, server):
    store, pool = ConfigStore(workspace, Options(base_url=server.url, model="m")), ProviderPool()
    first, second = (ModelChoice(store, lambda _: None, pool) for _ in range(2))
    shared = first.current(None)
    assert second.current(None) is shared is not second.provider("other")
    await complete(shared)
    await first.close_unused(None)
    await complete(shared)
    assert server.requests[0].port == server.requests[1].port
    await second.close_unused(None)
    assert first.current(None) is not shared


@pytest.mark.parametrize(
    ("current", "wish", "served"),
    [
        ("claude-opus-5-6", "~haiku", "claude-haiku-5-5"),
        ("anthropic:claude-opus-5-6", "~claude-sonnet-5", "claude-sonnet-5"),
        ("claude-opus-5-6", "~claude-3-5-haiku-20241022", "claude-haiku-5-5"),
        ("claude-opus-4-8", "~opus", "claude-opus-4-8"),
        ("gpt-5.4", "~haiku", "gpt-5.4"),
    ],
)
def test_an_imported_roles_model_never_changes_provider(
    current, wish, served, workspace, monkeypatch
):
    for name in ("ANTHROPIC_API_KEY", "OPENAI_API_KEY"):
        monkeypatch.setenv(name, "key-0123456789")
    monkeypatch.setenv("KODA_MODEL", current)
    choice = ModelChoice(ConfigStore(workspace), None, ProviderPool())
    assert choice.provider(wish).model == choice.current(wish).model == served


async def test_effort_is_the_users_then_the_roles_then_the_settings(koda, model, project):
    (project / ".koda/agents").mkdir(parents=True)
    (project / ".koda/agents/deep.md").write_text("---\ndescription: d\neffort: high\n---\nThink.")
    agent = await koda('effort = "low"')
    await agent.prompt()
    await agent.do(commands.SetRole("deep"))
    await agent.prompt()
    await agent.koda.perform(commands.SetEffort("off"))
    model.script(call("delegate", task="Look.", role="deep"), say("Seen."))
    await agent.prompt()
    sent = [request.body["reasoning_effort"] for request in model.requests]
    assert sent == ["low", "high", "none", "high", "none"]
    await agent.stop()
    assert (await koda(resume="last")).koda.status.effort == "off"
