import json
import sys

import pytest

from tests.support.mcp import SERVER, entry, granted, offered
from tui.runtime.config.models import Grant
from tui.runtime.protocol import events
from tui.tools.mcp.prompts import allows_resource


@pytest.fixture
def library(served):
    return lambda *tools, **grant: served(*tools, flags=["--library"], **grant)


async def calls_so_far(agent):
    return json.loads((await agent.call("mcp__test__count")).result.text)["calls"] - 1


@pytest.mark.parametrize(
    ("typed", "values"),
    [
        ("/test:triage 7", {"issue": "7"}),
        ("/mcp__test__triage 7 very slow", {"issue": "7", "note": "very slow"}),
        ("/test:triage note=x 7", {"note": "x", "issue": "7"}),
    ],
)
async def test_a_granted_prompt_is_a_command(library, model, typed, values):
    agent = await library(prompts=["triage"])
    [command] = [each for each in agent.koda.commands() if each.kind == "mcp"]
    assert (command.name, command.hint) == ("test:triage", "issue [note]")
    await agent.prompt(typed)
    assert model.requests[0].user_texts == [f"triage {json.dumps(values)}"]
    assert offered(agent) == []


@pytest.mark.parametrize(
    ("typed", "said"),
    [("/test:plain", "koda mcp grant test --prompt plain"), ("/test:triage", "takes: issue")],
)
async def test_a_prompt_that_cannot_be_made_is_not_sent(library, model, typed, said):
    agent = await library("count", prompts=["triage"])
    assert (await agent.prompt(typed)).outcome == "failed"
    assert said in agent.notices
    assert not model.requests
    assert await calls_so_far(agent) == 0


async def test_only_granted_resources_are_listed_and_attached(library, model):
    agent = await library("count", resources=["notes://today", "issues://{number}"])
    mentions = [resource.mention for resource in agent.koda.resources()]
    assert mentions == ["test:notes://today", "test:issues://{number}"]
    await agent.prompt("See @test:notes://today, @test:issues://7 and @test:notes://diary.")
    sent = repr(model.requests[0].body)
    assert "the text of notes://today" in sent and "the text of issues://7" in sent
    assert "--resource notes://diary" in agent.all(events.CallRefused)[0].reason
    assert await calls_so_far(agent) == 2


async def test_the_newer_protocol_has_prompts_and_resources_too(koda, model):
    script = str(SERVER.with_name("mcp_modern.py"))
    grant = {"prompts": ["explain"], "resources": ["sums://*"]}
    agent = await granted(
        await koda(entry(command=sys.executable, args=["-I", script], grant=grant))
    )
    await agent.prompt("/test:explain it's @test:sums://21")
    sent = "\n".join(model.requests[0].user_texts)
    assert "Explain it's @test:sums://21." in sent and "Twice that is 42." in sent


async def test_a_headless_prompt_waits_for_its_server(koda, model):
    agent = await koda(entry("--library", grant={"prompts": ["plain"]}), attended=False)
    await agent.prompt("/test:plain")
    assert model.requests[0].user_texts == ["plain {}"]


async def test_a_grant_of_tools_opens_no_prompt_or_resource(koda):
    agent = await granted(await koda(entry("--library", grant={"tools": ["echo"]})))
    assert agent.koda.resources() == []
    assert all(command.kind != "mcp" for command in agent.koda.commands())


@pytest.mark.parametrize(
    ("granted_as", "uri", "allowed"),
    [
        ("file:///a/*", "file:///a/b/c", True),
        ("file:///a/*", "file:///ab", False),
        ("file:///a/*", "file:///a/../b", False),
        ("file:///a/*", "file:///a/%2e%2E%2fb", False),
        ("db://{table}/rows", "db://users/rows", True),
        ("db://{table}/rows", "db://users/x/rows", False),
        ("db://{+path}.md", "db://a.md/b.md", True),
        ("a://b", "a://bc", False),
    ],
)
def test_a_resource_grant_covers_what_it_says(granted_as, uri, allowed):
    assert allows_resource(Grant(server="a", resources=(granted_as,)), uri) == allowed
