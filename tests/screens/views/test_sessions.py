import os
import time

import pytest

from tests.support.views import (
    HOSTILE,
    SPELT,
    closed,
    highlight,
    in_every_look,
    opened,
    row,
    survives_a_tiny_terminal,
)
from tui.runtime.protocol import events
from tui.runtime.protocol.options import PICK_SESSION
from tui.runtime.storage import session_file


@pytest.fixture
def save(workspace):
    def write(name, hours_ago, *prompts):
        file = session_file.SessionFile(workspace)
        for turn, text in enumerate(prompts, 1):
            for event in (events.PromptSubmitted(turn, text), events.TurnFinished("done")):
                file.add(event)
        file.flush()
        file.close()
        path = file.path.rename(file.path.with_stem(name))
        os.utime(path, (time.time() - hours_ago * 3600,) * 2)
        return path

    return write


@pytest.fixture
def three(save):
    return [
        save("20300103-091500-aa01", 1.5, "Why does add() give wrong sums?", "Fix it, with a test"),
        save("20300102-140200-bb02", 26, "Upgrade to pydantic 2", "Now the Zebra module", "Commit"),
        save("20300101-101000-cc03", 75, "Explain how the retry logic works"),
    ]


async def test_the_newest_is_first_and_the_open_one_is_marked(three, console, snapshot):
    ui = await opened(await console(resume="aa01"), "/sessions", "Upgrade")
    assert row(ui, "wrong sums")[-3:] == ["2", "●", "open"]
    await in_every_look(ui, snapshot)


async def test_any_prompt_finds_its_session_and_enter_resumes_it(three, small):
    ui = await opened(await small(), "/sessions", "Upgrade")
    await ui.type("zebra")
    await ui.gone("wrong sums")
    await ui.see("Now the Zebra module")
    await ui.press("enter")
    assert (await ui.wait_for(events.SessionOpened)).id == three[1].stem


async def test_resume_with_no_id_opens_the_list(three, small):
    ui = await small(resume=PICK_SESSION)
    await ui.see("Upgrade")
    await ui.press("enter")
    await closed(ui)
    await ui.see("Fix it, with a test")


async def test_deleting_needs_a_yes(three, small, snapshot):
    ui = await opened(await small(), "/sessions", "Upgrade")
    await ui.press("ctrl+d")
    await ui.see("Delete this session?")
    await ui.matches(snapshot)
    await ui.press("enter")
    await ui.gone("Delete this session?")
    assert three[0].exists()
    await ui.press("ctrl+d", "y")
    await ui.see("Deleted.")
    assert [path.exists() for path in three] == [False, True, True] and "sums" not in ui.text


async def test_a_session_that_is_open_anywhere_is_not_deleted(three, small, workspace):
    elsewhere = session_file.resume(workspace, "bb02").file
    ui = await opened(await small(resume="aa01"), "/sessions", "Upgrade")
    await ui.press("ctrl+d")
    await ui.see("This is the open session")
    await highlight(ui, "down", three[1].stem)
    await ui.press("ctrl+d", "y")
    await ui.see("That session is open")
    elsewhere.close()
    assert all(path.exists() for path in three)


async def test_with_none_it_says_how_one_starts(small, snapshot):
    ui = await opened(await small(), "/sessions", "No session in this folder yet")
    await ui.press("enter", "ctrl+d")
    await ui.matches(snapshot)


async def test_prompts_are_literal_and_a_session_may_have_none(save, small):
    save("a", 1, HOSTILE)
    save("b", 2000)
    ui = await opened(await small(), "/sessions", SPELT)
    await ui.see("No prompt")
    await survives_a_tiny_terminal(ui, "[/bold]")
