"""The protocol, over stdio, in both generations."""

import json
import re
import sys

import pytest

from tests.support.harness import until
from tests.support.mcp import SERVER, entry, granted, offered
from tests.support.model import call, say
from tui.runtime.protocol import commands, events
from tui.runtime.protocol.messages import Image
from tui.runtime.protocol.questions import Answer
from tui.tools.mcp import client, results

PIXEL = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg=="  # noqa: E501
ODD = ["a.b", "a b", "a_b", "x" * 100, "x" * 101]


def text(words):
    return {"type": "text", "text": words}


async def test_odd_names_become_valid_and_each_calls_its_own_tool(served):
    agent = await served(*ODD, flags=["--odd"])
    assert all(re.fullmatch(r"[A-Za-z0-9_-]{1,64}", name) for name in offered(agent))
    assert [(await agent.call(name)).result.text for name in offered(agent)] == ODD


@pytest.mark.parametrize("api", ["chat", "responses", "anthropic"])
async def test_each_provider_accepts_unusual_schemas(koda, model, api):
    config = entry("--odd", grant={"tools": ["refers", "either", "bare"]})
    agent = await granted(await koda(config, api=api))
    assert (await agent.call("mcp__test__refers", at={"x": 1})).result.text == '{"at": {"x": 1}}'
    assert set(offered(agent)) <= set(model.requests[0].tool_names)
    assert not model.rejections


async def test_arguments_that_break_the_schema_are_not_sent(served):
    agent = await served("refers", "count", flags=["--odd"])
    assert (
        "at.x: 'one' is not of type"
        in (await agent.call("mcp__test__refers", at={"x": "one"})).result.text
    )
    assert json.loads((await agent.call("mcp__test__count")).result.text)["calls"] == 1


async def test_every_page_of_a_list_is_read(served):
    agent = await served("echo", "tool_19", flags=["--paged", "--many=20"])
    assert offered(agent) == ["mcp__test__echo", "mcp__test__tool_19"]


async def test_too_many_tools_are_refused_clearly(koda):
    agent = await koda(entry(f"--many={client.MAX_TOOLS}", grant={"tools": ["echo"]}))
    await until(lambda: "it lists over 2,000 tools" in agent.notices)


async def test_a_tool_with_an_endless_definition_is_left_out(served, monkeypatch):
    monkeypatch.setattr(client, "MAX_DEFINITION", 1000)
    agent = await served("echo", "count", flags=["--describe=" + "x" * 1000])
    assert offered(agent) == ["mcp__test__count"]
    assert "echo (its definition is over 1,000 characters)" in agent.notices


async def test_too_long_a_list_is_refused_clearly(koda, monkeypatch):
    monkeypatch.setattr(client, "MAX_LIST", 10_000)
    agent = await koda(entry("--many=100", "--paged", grant={"tools": ["echo"]}))
    await until(lambda: "it lists over 10,000 characters of tools" in agent.notices)


async def test_a_schema_that_is_not_json_leaves_out_only_its_tool(served):
    schema = '{"type": "object", "properties": {"n": {"maximum": Infinity}}}'
    agent = await served("echo", "count", flags=[f"--schema={schema}"])
    assert offered(agent) == ["mcp__test__count"]
    assert "echo (its schema holds NaN or Infinity)" in agent.notices


async def test_a_flood_on_stderr_and_a_banner_on_stdout_do_no_harm(served):
    agent = await served("echo", flags=["--flood"])
    tail = agent.toolbox.servers.connections["test"].tail
    await until(lambda: tail.text().endswith("the last line\n"))
    assert tail.written > 50_000_000 > 70_000 > len(tail.text())

    agent = await served("echo", flags=["--banner"])
    assert (await agent.call("mcp__test__echo")).result.text == "{}"
    assert "Welcome" in agent.toolbox.servers.connections["test"].tail.text()


async def test_what_a_description_hides_is_spelt_out_for_the_model(served):
    agent = await served("echo", flags=["--describe=Echo\U000e0041"])
    assert agent.runtime.session.offer().find("mcp__test__echo").spec.description == "Echo<U+E0041>"


async def test_each_kind_of_result_is_passed_on_faithfully(served):
    agent = await served("reply")

    async def reply(**result):
        return (await agent.call("mcp__test__reply", result=result)).result

    failed = await reply(content=[text("No."), text("Really.")], isError=True)
    assert (failed.text, failed.is_error) == ("No.\nReally.", True)
    assert (await reply(content=[], structuredContent={"é": [1]})).text == '{"é": [1]}'
    assert (await reply(content=[text("1")], structuredContent={"result": 1})).text == "1"
    assert (await reply(content=[])).text == "(no content)"
    image = await reply(content=[{"type": "image", "mimeType": "image/png", "data": PIXEL}])
    assert image.images == (Image("image/png", PIXEL),)
    others = await reply(
        content=[
            {"type": "audio", "mimeType": "audio/wav", "data": "AAAA"},
            {"type": "resource", "resource": {"uri": "demo://a", "text": "inside"}},
            {"type": "resource_link", "uri": "demo://b", "name": "B"},
        ]
    )
    assert others.text.splitlines() == [
        "[audio, audio/wav, 3 bytes: left out, as a model can't take this type]",
        "[resource demo://a]",
        "inside",
        "[link: B demo://b]",
    ]
    assert "failed" in (await reply(content=[{"type": "unheard of"}])).text


async def test_a_3_mb_result_is_bounded_and_says_so(served, model):
    agent = await served("reply")
    ended = await agent.call(
        "mcp__test__reply", result={"content": [text("0123456789")]}, times=300_000
    )
    assert ended.result.dropped >= 3_000_000 - results.MAX_TEXT
    assert model.last_tool_result.startswith("0123456789")
    assert len(model.last_tool_result) < 200_000


@pytest.mark.parametrize(
    ("answer", "sent"),
    [
        (
            Answer("y", values={"name": "Ada"}),
            {"action": "accept", "content": {"name": "Ada", "age": 30}},
        ),
        (Answer("n"), {"action": "decline"}),
    ],
)
async def test_an_elicitation_is_a_form(served, answer, sent):
    agent = await served("interview")
    ended = await agent.call("mcp__test__interview", answers=[answer])
    assert json.loads(ended.result.text) == sent
    assert list(agent.questions[0].form["properties"]) == ["name", "age"]


async def test_an_interrupt_closes_the_servers_form(served, model):
    agent = await served("interview")
    model.script(call("mcp__test__interview"), say("Done."))
    agent.send(commands.Prompt("Go."))
    asked = await agent.wait_for(events.QuestionAsked)
    agent.send(commands.Interrupt())
    assert (await agent.wait_for(events.QuestionClosed)).id == asked.id


async def test_the_newer_generation_has_forms_progress_cancellation_and_list_changes(koda, model):
    tools = ["add", "greet", "hang", "await_cancellation", "redefine"]
    script = str(SERVER.with_name("mcp_modern.py"))
    agent = await granted(
        await koda(entry(command=sys.executable, args=["-I", script], grant={"tools": tools}))
    )
    assert agent.toolbox.servers.connections["test"].protocol == "2026-07-28"
    assert (await agent.call("mcp__test__add", a=1, b=2)).result.text == "3"
    greeted = await agent.call("mcp__test__greet", answers=[Answer("y", values={"name": "Ada"})])
    assert greeted.result.text == "Hello, Ada"

    model.script(call("mcp__test__hang"))
    agent.send(commands.Prompt("Go."))
    assert (await agent.wait_for(events.OutputStreamed)).text == "25% waiting\n"
    agent.send(commands.Interrupt())
    await agent.wait_for(events.StatusChanged, lambda status: not status.busy)
    assert (await agent.call("mcp__test__await_cancellation")).result.text == "cancelled"

    await agent.call("mcp__test__redefine")
    await until(lambda: "mcp__test__add" not in offered(agent))
