"""Effects that tools raise midway, put straight to the broker by a tool of the test's own."""

import pytest

from tui.runtime.protocol import events
from tui.runtime.protocol.effects import (
    OpensSecrets,
    ReachesHost,
    UsesGitKey,
    WritesFile,
    WritesFiles,
)
from tui.runtime.protocol.messages import ToolSpec
from tui.runtime.protocol.results import GrantLine, ToolResult
from tui.runtime.protocol.tool import Action, Tool


@pytest.fixture
def asker(koda, monkeypatch):
    async def start(**options):
        agent = await koda(**options)
        effects = []

        async def run():
            return ToolResult("Ran.")

        async def prepare(arguments, context):
            return Action(effects.pop(), run)

        async def is_allowed(effect, answers=""):
            effects.append(effect)
            return isinstance(await agent.call("probe", answers), events.CallFinished)

        tools = (Tool(ToolSpec("probe", "", {"type": "object"}), prepare),)
        monkeypatch.setattr(agent.toolbox, "tools", lambda: tools)
        agent.is_allowed = is_allowed
        return agent

    return start


def secrets(*names):
    return OpensSecrets(tuple(GrantLine("shell", "paths", f"~/project/{name}") for name in names))


@pytest.mark.parametrize(
    ("key", "first", "second"), [("y", True, False), ("a", True, True), ("n", False, False)]
)
async def test_the_secret_question_is_asked_once_for_a_project(asker, key, first, second):
    assert await (await asker(yes=True)).is_allowed(secrets(".env", "id_rsa"), key) == first
    later = await asker()
    assert await later.is_allowed(secrets(".env", "id_rsa")) == first
    assert await later.is_allowed(secrets("id_rsa", ".env")) == second


async def test_with_nobody_there_no_answer_about_a_secret_is_saved(asker):
    agent = await asker(yes=True, attended=False)
    assert not await agent.is_allowed(secrets(".env"))
    assert agent.all(events.CallRefused)[0].grants == secrets(".env").grants
    assert not agent.koda.permissions()


def host(name, *also, **more):
    first, *others = (GrantLine("shell", "network_hosts", f"{n}:443") for n in (name, *also))
    return ReachesHost(name, 443, first, also=tuple(others), **more)


async def test_a_registry_is_one_question_but_a_private_address_is_news(asker):
    agent = await asker()
    assert await agent.is_allowed(host("a.example", "b.example", registry="PyPI"), "a")
    assert await agent.is_allowed(host("b.example"))
    assert not await agent.is_allowed(host("a.example", "10.0.0.5", address="10.0.0.5"), "n")
    assert "10.0.0.5" in agent.questions[-1].note


async def test_several_files_get_the_strictest_verdict(asker, project):
    def files(*names):
        return WritesFiles(tuple(WritesFile(project / name, f"+{name}\n") for name in names))

    agent = await asker(yes=True)
    assert await agent.is_allowed(files("a", "b"))
    assert not await agent.is_allowed(files("a", "koda.toml"), "n")
    assert agent.questions[0].preview == "+a\n+koda.toml\n"
    assert agent.questions[0].note.startswith("koda.toml decides")


async def test_yes_answers_for_a_signature_but_not_for_a_push(asker):
    agent = await asker(yes=True)
    assert await agent.is_allowed(UsesGitKey("sign", "a key"))
    assert await agent.is_allowed(UsesGitKey("push", "one"), "a")
    assert await agent.is_allowed(UsesGitKey("push", "one"))
    assert not await agent.is_allowed(UsesGitKey("push", "another"), "n")
    meanings = [choice.meaning for choice in agent.questions[0].choices]
    assert meanings == ["allow_once", "allow_always", "allow_always", "reject", "reject"]
