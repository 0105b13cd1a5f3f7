import threading

import pytest

from tests.support.model import call, say
from tests.support.views import MARKUP, closed, highlight, opened, rewind, survives_a_tiny_terminal
from tui.runtime.protocol import events


@pytest.fixture
async def ui(small, model):
    ui = await small()
    await ui.turn("What is in this project?")
    model.script(call("write_file", path="notes.md", content="new\n"), say("Written."))
    await ui.submit("Write the notes")
    await ui.answer("y")
    await ui.finished()
    await ui.turn("Thanks")
    await opened(ui, "/rewind", "1 file")
    await highlight(ui, "down", 2)
    return ui


async def test_each_prompt_shows_what_going_back_takes(ui, snapshot):
    await ui.see("notes.md")
    await ui.matches(snapshot, "list")
    await ui.press("enter")
    await ui.see("Rewind what?")
    await ui.matches(snapshot, "what")
    await ui.press("escape")
    await ui.gone("Rewind what?")
    await ui.press("escape")
    await closed(ui)
    assert len(ui.koda.prompts()) == 3 and not ui.draft


@pytest.mark.parametrize(
    ("key", "prompts", "file_stays", "draft"),
    [("b", 1, False, "Write the notes"), ("c", 1, True, "Write the notes"), ("f", 3, False, "")],
)
async def test_it_takes_back_what_was_chosen(ui, project, key, prompts, file_stays, draft):
    await rewind(ui, key)
    await ui.wait_for(events.FilesRestored if key == "f" else events.Rewound)
    await ui.until(lambda: not ui.chat.busy)
    assert len(ui.koda.prompts()) == prompts
    assert ((project / "notes.md").exists(), ui.draft) == (file_stays, draft)


async def test_a_long_paste_comes_back_whole(small):
    ui, pasted = await small(), f"{MARKUP}\n" * 30 + "end"
    await ui.paste(pasted)
    await ui.turn("")
    await opened(ui, "/rewind", "goes back")
    await rewind(ui, "c")
    await ui.until(lambda: ui.chat.composer.draft.entry.text == pasted)


async def test_it_waits_for_the_turn_to_end(small, model):
    ui, hold = await small(), threading.Event()
    model.script(say("Thinking", hold=hold))
    await opened(ui, MARKUP, "Thinking")
    await opened(ui, "/rewind", "Interrupt it first")
    hold.set()
    await ui.finished()
    await opened(ui, "/rewind", f"1  {MARKUP}")
    await survives_a_tiny_terminal(ui, "[/bold]")


async def test_with_no_prompt_there_is_nothing_to_rewind(small, snapshot):
    await (await opened(await small(), "/rewind", "Nothing to rewind")).matches(snapshot)


async def test_the_checklist_goes_back_with_the_conversation(console, model):
    ui = await console()
    for text in ("Early step", "Late step"):
        model.script(call("todo", items=[{"text": text}]), say("Listed."))
        await ui.turn()
    await ui.type("/rewind\r\rc")
    await ui.see("○ Early step")
    assert "○ Late step" not in ui.text
