import shlex

import pytest

from tests.support.model import call, say
from tests.support.views import MARKUP, highlight, opened, row, survives_a_tiny_terminal
from tui.tools.shell.jobs import Job


@pytest.fixture
def start(model, monkeypatch):
    monkeypatch.setattr(Job, "seconds", 75)

    async def job(ui, command):
        model.script(call("run_command", command=command, background=True), say("Started."))
        await ui.submit("Start it.")
        await ui.answer("y")
        await ui.finished()

    return job


async def test_a_job_shows_its_state_and_output_and_can_be_stopped(console, start, snapshot):
    ui = await console()
    await start(ui, "echo 2 tests failed; exit 1")
    await start(ui, "echo Serving the site; echo Watching src; sleep 600")
    await opened(ui, "/jobs", "✗ exit 1")
    await ui.matches(snapshot)
    await ui.press("ctrl+x")
    await ui.see("■ stopped")
    assert not ui.toolbox.shell.jobs.running
    await highlight(ui, "down", 1)
    await ui.press("ctrl+x")
    await ui.see("Job 1 has ended already.")


async def test_the_output_is_live_literal_and_follows_its_end(small, start, project):
    ui = await small()
    later = f"seq 300; echo {shlex.quote(MARKUP)}-$((6*7))"
    await start(ui, f"echo up; until [ -e go ]; do sleep 0.05; done; {later}; sleep 600")
    await opened(ui, "/jobs", "1 running")
    (project / "go").touch()
    await ui.see(f"{MARKUP}-42")
    assert row(ui, "●")[:3] == ["1", "●", "running"]
    await survives_a_tiny_terminal(ui, "running")


async def test_with_none_it_says_how_one_starts(small, snapshot):
    ui = await opened(await small(), "/jobs", "No jobs.")
    await ui.press("enter", "ctrl+x")
    await ui.matches(snapshot)
