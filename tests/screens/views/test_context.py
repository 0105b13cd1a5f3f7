from dataclasses import replace

import pytest

from tests.support.model import call, say
from tests.support.views import closed, in_every_look, opened, row, survives_a_tiny_terminal
from tui.runtime.protocol import events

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

    def hold(ui, **facts):
        real = ui.koda.context
        fixed = {"parts": PARTS, "compacts_at": 26_140, **facts}
        monkeypatch.setattr(ui.koda, "context", lambda: replace(real(), **fixed))
        return ui

    return hold


async def test_the_window_and_its_parts_are_drawn(console, steady, snapshot):
    ui = steady(await console("context_window = 32000"))
    await opened(ui, "/context", "compaction starts at 26,140")
    await in_every_look(ui, snapshot)


async def test_cost_cache_and_what_was_dropped_are_shown(console, steady, snapshot):
    summary = "The cart's total was off by one; it is fixed in shop/cart.py."
    ui = steady(
        await console("context_window = 32000"),
        instruction_files=[("AGENTS.md", 310)],
        cost=0.42,
        prompt_tokens=400_000,
        cached_tokens=364_000,
        hidden=[events.ResultsHidden((("a", ""), ("b", "")), 25_000, 12_000)],
        compactions=[events.Compacted(summary, 4, ("Fix the total.",), 26_300, 7_900)],
        dropped_replies=12,
        dropped_calls=[("read_file", 9), ("edit_file", 1)],
    )
    await opened(ui, "/context", "91% of the 400,000")
    await ui.matches(snapshot)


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
    assert row(ui, "Tool results")[-2] == f"{dict(ui.koda.context().parts)['Tool results']:,}"
    await ui.press("c")
    await closed(ui)
    await ui.until(lambda: "compact" in ui.text.lower())
