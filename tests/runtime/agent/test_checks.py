import pytest

from tests.support.model import call, say
from tui.runtime.protocol import commands, events
from tui.runtime.util.errors import ConfigError

CHECK = """
[[tools]]
name = "verify"
description = "Check the file."
command = "grep good a.txt || (echo not-good-yet; exit 1)"
mutating = false
check = true
"""


def runs(agent):
    return [e for e in agent.all(events.CallOpened) if e.tool == "verify"]


def write(content):
    return call("write_file", path="a.txt", content=content)


async def test_a_failed_check_goes_back_to_the_model(koda, model):
    agent = await koda(CHECK, yes=True)
    model.script(write("bad"), say("Done."), write("good"), say("Now done."))
    assert (await agent.prompt()).outcome == "done"
    assert "not-good-yet" in model.requests[2].user_texts[-1]
    assert [(e.source, e.by_user) for e in runs(agent)] == [("custom", False)] * 2
    summary = agent.all(events.TurnSummarized)[0]
    assert summary.text == "Changed a.txt · verify passed after the last edit"


async def test_a_check_that_keeps_failing_fails_the_turn(koda, model):
    agent = await koda(CHECK, yes=True)
    model.script(write("bad"))
    assert (await agent.prompt()).outcome == "failed"
    assert len(runs(agent)) == 4
    assert agent.all(events.TurnSummarized)[0].passed is False


async def test_no_check_runs_without_a_change_or_twice_for_one(koda, model):
    agent = await koda(CHECK, yes=True)
    await agent.prompt()
    assert not runs(agent)
    model.script(write("good"), call("verify"), say("Done."))
    await agent.prompt()
    assert len(runs(agent)) == 1


async def test_no_check_runs_once_the_mode_is_plan(koda, model):
    agent = await koda(CHECK, yes=True)
    agent.koda.subscribe(
        lambda e: isinstance(e, events.CallFinished) and agent.send(commands.SetMode("plan"))
    )
    model.script(write("bad"), say("Done."))
    assert (await agent.prompt()).outcome == "done"
    assert not runs(agent)


@pytest.mark.parametrize("instead", ["", "mutating = true", 'mutating = false\nargs = ["x"]'])
async def test_a_check_must_be_able_to_run_unasked(koda, instead):
    config = CHECK.replace("mutating = false", instead)
    with pytest.raises(ConfigError, match="check = true needs"):
        await koda(config.replace("a.txt", "{x}") if "args" in instead else config)
