import json
from dataclasses import asdict

import pytest

from tests.support.views import HOSTILE, SPELT, in_every_look, opened, row, survives_a_tiny_terminal
from tui.runtime.util import dirs, network_log
from tui.runtime.util.network_log import LogEntry

NOON = 1_893_499_200
DAY = [
    ("model", "api.anthropic.com:443", True, ""),
    ("run_command", "pkg.test:443", True, ""),
    ("mcp:notes", "telemetry.example.com:443", False, "is not in network_hosts"),
    ("run_command", "*", True, "ran outside the sandbox"),
    ("web_fetch", "docs.python.org:443", True, ""),
]
pytestmark = pytest.mark.usefixtures("utc")


def write(entries):
    made = (LogEntry(NOON + 7 * n, *entry) for n, entry in enumerate(entries))
    text = "".join(json.dumps(asdict(entry)) + "\n" for entry in made)
    (dirs.private(dirs.state_dir()) / "connections.jsonl").write_text(text)


async def test_the_newest_is_first_and_refusals_stand_out(console, snapshot):
    write(DAY)
    ui = await opened(await console(), "/log", "5 connections, 1 refused")
    assert ui.text.index("docs.python.org") < ui.text.index("api.anthropic.com")
    assert "refused" in row(ui, "telemetry")
    await ui.press("down", "down")
    await in_every_look(ui, snapshot)


async def test_it_narrows_by_words_and_to_refusals(small):
    write(DAY)
    ui = await opened(await small(), "/log", "5 connections")
    await ui.press("tab")
    await ui.see("1 of 5")
    assert "telemetry" in ui.text and "pkg." not in ui.text
    await ui.press("tab")
    await ui.type("RUN_command pkg.")
    await ui.see("run_command → pkg.test:443")
    await ui.type("zzz")
    await ui.see("Nothing matches.")


async def test_every_entry_of_a_long_log_can_be_reached(small):
    write(("model", f"host{n}:443", True, "") for n in range(20_000))
    ui = await opened(await small(), "/log", "20,000 connections")
    assert "model → host19999:443" in ui.text
    await ui.press("ctrl+end")
    await ui.see("model → host0:443")
    await ui.type("host1234:")
    await ui.see("1 of 20,000")


async def test_an_empty_log_says_so_and_can_be_read_again(small, snapshot):
    ui = await opened(await small(), "/log", "No connection has been made.")
    await ui.matches(snapshot)
    network_log.record("model", HOSTILE, note=HOSTILE)
    await ui.press("ctrl+r")
    await ui.see(f"model → {SPELT}")
    await survives_a_tiny_terminal(ui, "[/bold]")


async def test_a_log_that_cannot_be_read_says_why(small):
    (dirs.private(dirs.state_dir()) / "connections.jsonl").mkdir()
    await opened(await small(), "/log", "Can't read the log. Is a directory")
