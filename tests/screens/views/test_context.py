import pytest

from tests.support.model import call, say
from tests.support.views import closed, in_every_look, opened, row, survives_a_tiny_terminal
from tui.runtime.agent.context_window import Window

PARTS = [
    ("System prompt", 420),
    ("Built-in tools", 1_380),
    ("MCP tools", 900),
    ("Your messages", 310),
    ("Replies and calls", 2_950),
    ("Tool results", 8_200),
]


@pytest.fixture
def steady(monkeypatch):
    """For a picture: the real figures move with every word of the system prompt."""

    def hold(ui):
        monkeypatch.setattr(ui.koda.runtime, "context_parts", lambda: PARTS)
        monkeypatch.setattr(Window, "compacts_at", 26_140)
        return ui

    return hold


async def test_the_window_and_its_parts_are_drawn(console, steady, snapshot):
    ui = steady(await console("context_window = 32000"))
    await opened(ui, "/context", "compaction starts at 26,140")
    await in_every_look(ui, snapshot)


async def test_an_unknown_window_says_what_to_set(small, steady, snapshot):
    ui = await opened(steady(await small()), "/context", "context_window")
    await ui.matches(snapshot)
    await survives_a_tiny_terminal(ui, "in use")


async def test_the_parts_are_the_runtimes_and_a_key_compacts(small, model, project):
    (project / "notes").write_text("word\n" * 500)
    model.script(call("read_file", path="notes"), say("Read."))
    ui = await small("context_window = 32000")
    await ui.turn()
    await opened(ui, "/context", f"{ui.koda.status.tokens:,} of 32,000 tokens")
    assert row(ui, "Tool results")[-2] == f"{dict(ui.koda.context_parts())['Tool results']:,}"
    await ui.press("c")
    await closed(ui)
    await ui.until(lambda: "compact" in ui.text.lower())
