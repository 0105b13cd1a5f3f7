import json

import pytest
import tomlkit

from tests.support.mcp import entry, granted
from tests.support.views import (
    HOSTILE,
    SPELT,
    closed,
    in_every_look,
    opened,
    row,
    survives_a_tiny_terminal,
)
from tui.runtime.inventory import ToolRow
from tui.runtime.protocol import events
from tui.runtime.protocol.commands import Reload
from tui.runtime.sandbox.launch import Tier
from tui.screens.views.tool_trial import trial_form

CONFIG = """
[[tools]]
name = "grep_todos"
description = "Find TODO comments matching a term."
command = "grep -rn 'TODO.*{term}' src"
args = ["term"]
mutating = false

[[tools]]
name = "format"
description = "Format every source file."
command = "touch formatted"
"""
NESTED = {
    "type": "object",
    "required": ["query"],
    "properties": {
        "query": {"type": "string", "description": "What to look for."},
        "limit": {"anyOf": [{"type": "integer"}, {"type": "null"}], "default": 10},
        "tags": {"type": "array", "items": {"type": "string"}},
        "exact": {"type": "boolean"},
    },
}


@pytest.fixture(autouse=True)
def sources(project):
    (project / "src").mkdir()
    (project / "src/a.py").write_text("# TODO: cache this\n# TODO: rename\n")


@pytest.fixture(autouse=True)
def steady_costs(monkeypatch):
    """Or a change to any tool's wording would change every picture."""
    monkeypatch.setattr("tui.runtime.inventory.tokens_of_tools", lambda s: 7 * len(s[0].name))


def sandboxed(ui):
    if ui.sandbox.tier == Tier.NONE:
        pytest.skip("needs a sandbox")
    return ui


async def test_every_tool_is_listed_with_who_gets_it(console, snapshot):
    ui = await opened(
        sandboxed(await console(CONFIG)), "/tools", "refuses a call to any other tool"
    )
    assert row(ui, "grep_todos")[:7] == ["grep_todos", "custom", "no", "✓", "–", "–", "70"]
    assert row(ui, "format")[:6] == ["format", "custom", "yes", "✓", "–", "–"]
    assert row(ui, "read_file").count("✓") == 3
    await in_every_look(ui, snapshot)


async def test_plan_mode_shows_what_it_withholds_and_tries_nothing(small, snapshot):
    ui = await opened(sandboxed(await small(CONFIG, plan=True)), "/tools", "in plan mode")
    await ui.press("enter")
    await ui.see("Plan mode withholds grep_todos")
    await ui.matches(snapshot)
    await ui.type("run_command")
    await ui.until(lambda: row(ui, "built-in")[3:6] == ["✓", "read", "✓"])


async def test_a_custom_tool_is_tried_with_no_model(small, model, snapshot):
    ui = await opened(await small(CONFIG), "/tools", "try it")
    await ui.press("enter")
    await ui.see("Try grep_todos")
    await ui.press("enter")
    await ui.see("This is required.")
    await ui.type("cache")
    await ui.matches(snapshot)
    await ui.press("enter", "enter")
    finished = await ui.wait_for(events.CallFinished)
    assert "cache this" in finished.result.text and "rename" not in finished.result.text
    await ui.see("cache this")
    assert ui.chat.is_active and not model.requests


async def test_a_tried_tool_still_asks(small, project):
    ui = await opened(await small(CONFIG), "/tools", "try it")
    await ui.press("down", "enter")
    await ui.see("It takes no arguments")
    await ui.press("enter")
    await ui.answer("n")
    await ui.wait_for(events.CallRefused)
    assert not (project / "formatted").exists()


async def test_a_doubled_enter_opens_one_form(small):
    ui = await opened(await small(CONFIG), "/tools", "try it")
    await ui.type("\r\r")
    await ui.see("Try grep_todos")
    await ui.press("escape")
    await ui.gone("Try grep_todos")


async def test_auto_mode_is_said_to_ask_less(small):
    ui = await opened(await small(), "/tools", "read_file")
    assert "auto mode" not in ui.text
    ui.runtime.session.set_mode("auto")
    await ui.see("In auto mode")


async def test_a_built_in_is_not_tried(small):
    ui = await opened(await small(), "/tools", "read_file")
    await ui.press("enter")
    await ui.see("You can try a custom or MCP tool")


async def test_the_list_follows_a_reload(small, home):
    ui = await opened(await small(), "/tools", "read_file")
    ui.store.user_file.parent.mkdir(parents=True, exist_ok=True)
    ui.store.user_file.write_text(CONFIG)
    ui.chat.send(Reload())
    await ui.see("grep_todos")


async def test_an_mcp_tool_shows_its_grant_and_can_be_tried(console, snapshot):
    config = entry(grant={"tools": ["count", "gone"], "network_hosts": ["example.org"]})
    ui = await granted(sandboxed(await console(config + entry(name="idle"))))
    await opened(ui, "/tools", "reaches example.org")
    await ui.see("Withheld from test: gone (not listed). See /mcp.")
    await ui.see("idle has no grant")
    await ui.matches(snapshot)
    await ui.press("enter")
    await ui.see("Try mcp__test__count")
    await ui.press("enter")
    await ui.answer("y")
    assert not (await ui.wait_for(events.CallFinished)).result.is_error


async def test_a_broken_server_points_to_mcp(small):
    ui = await small(entry(command="/no/such/server", grant={"tools": ["a"]}))
    await opened(ui, "/tools", "test is not running")
    assert row(ui, "test is not running")[-2:] == ["See", "/mcp."]


async def test_nested_values_are_json_and_a_mistake_keeps_the_form(small, snapshot):
    ui, sent = await small(), []
    tool = ToolRow("search", "mcp", "no", True, False, False, False, 9, "Search notes.", NESTED, {})
    ui.app.push_screen(trial_form(tool, ui.chat.keys), sent.append)
    await ui.see("Try search")
    await ui.type("tea\r3\r[1\r\r\r")
    await ui.see("tags is not JSON")
    assert row(ui, "exact  ")[-2:] == ["left", "out"]
    await ui.matches(snapshot)
    await ui.press("shift+tab", "shift+tab")
    await ui.type("]\r\r\r")
    await ui.see("is not of type 'string'")
    await ui.press("shift+tab", "shift+tab", "ctrl+u")
    await ui.paste('["a"]')
    await ui.press("tab", "down", "down", "enter", "enter")
    await ui.until(lambda: sent)
    assert json.loads(sent[0].arguments) == {
        "query": "tea",
        "limit": 3,
        "tags": ["a"],
        "exact": False,
    }


@pytest.mark.parametrize(
    "schema",
    [
        {"properties": []},
        {"properties": {HOSTILE: True, "b": {"type": [], "enum": 1}}, "required": 1},
    ],
)
async def test_a_malformed_schema_still_gives_a_form(small, schema):
    ui = await small()
    tool = ToolRow("odd", "mcp", "no", True, False, False, False, 9, HOSTILE, schema, {})
    ui.app.push_screen(trial_form(tool, ui.chat.keys))
    await ui.see(SPELT)
    await survives_a_tiny_terminal(ui, "Send")


async def test_foreign_text_is_literal(console):
    tool = {"name": "odd", "description": HOSTILE, "command": f"echo '{HOSTILE}'"}
    ui = await opened(await console(tomlkit.dumps({"tools": [tool]})), "/tools", f"odd  {SPELT}")
    await ui.see(f"echo '{SPELT}'")


async def test_a_tiny_terminal_keeps_it_usable(console, snapshot):
    ui = await opened(sandboxed(await console(CONFIG, size=(40, 10))), "/tools", "grep_todos")
    await ui.matches(snapshot)
    await ui.press("escape")
    await closed(ui)
