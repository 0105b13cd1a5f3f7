"""Each burst arrives at once, as from a script or over a slow link."""

import asyncio

from tests.support.model import call, say
from tests.support.views import closed
from tui.runtime.protocol import events
from tui.runtime.providers import menu
from tui.runtime.providers.discovery import Found
from tui.screens.dialogs import key_queue

ECHO = '[[tools]]\nname = "shout"\ndescription = "Echo."\ncommand = "echo {word}"\nargs = ["word"]'


async def test_a_burst_goes_through_a_list_and_a_form_and_on_to_the_draft(console):
    ui = await console(f"{ECHO}\nmutating = false")
    await ui.type("/tools\rshout\rhello\r\rnext")
    assert "hello" in (await ui.wait_for(events.CallFinished)).result.text
    assert ui.draft == "next"


async def test_a_key_in_the_burst_reaches_the_dialog_that_enter_opens(console):
    ui = await console()
    await ui.turn("First")
    await ui.type("/rewind\r\rc again")
    await ui.wait_for(events.Rewound)
    assert ui.draft == "First again"


async def test_text_after_the_key_that_closes_a_dialog_is_the_draft(console):
    ui = await console()
    await ui.type("/help\rqhello")
    assert ui.draft == "hello"


async def test_the_theme_list_gets_the_keys_typed_behind_its_command(console):
    ui = await console()
    await ui.type("/theme\rkoda-light\rhello")
    assert (ui.app.theme, ui.draft) == ("koda-light", "hello")
    assert not ui.all(events.PromptSubmitted)


async def test_enter_waits_for_a_list_that_is_still_loading(console, monkeypatch):
    async def slowly(*_, **__):
        await asyncio.sleep(0.2)
        return [Found("Your server", "at here", ("scripted", "another"))]

    monkeypatch.setattr(menu, "discover", slowly)
    monkeypatch.setattr(key_queue, "PATIENCE_S", 60)
    ui = await console()
    await ui.type("/model\ranoth\r")
    await ui.until(lambda: ui.chat.status.model == "another")


async def test_a_list_that_never_loads_does_not_keep_the_keys(console, monkeypatch):
    monkeypatch.setattr(menu, "discover", lambda *_, **__: asyncio.Event().wait())
    monkeypatch.setattr(key_queue, "PATIENCE_S", 0.05)
    ui = await console()
    await ui.type("/model\r\r")
    await ui.press("escape")
    await closed(ui)


async def test_text_behind_an_instruction_is_the_next_draft(console, model):
    model.script(call("write_file", path="a.txt", content="x"), say("OK."))
    ui = await console()
    await ui.submit("Write it")
    await ui.armed()
    await ui.type("iname it b\rand then")
    await ui.finished()
    assert "name it b" in model.requests[-1].tool_results[0]
    assert ui.draft == "and then"


async def test_a_second_undo_waits_for_the_first(console, model, project):
    ui = await console()
    for name in "ab":
        model.script(call("write_file", path=name, content="x"), say("Written."))
        await ui.submit("Write it")
        await ui.answer("y")
        await ui.finished()
    await ui.submit("/undo")
    await ui.submit("/undo")
    await ui.until(lambda: not list(project.iterdir()), "both files to go")
    assert "still working" not in ui.text


async def test_a_prompt_does_not_overtake_the_skill_before_it(console, home):
    (folder := home / ".agents/skills/greet").mkdir(parents=True)
    (folder / "SKILL.md").write_text("---\nname: greet\ndescription: Greet.\n---\nSay hi.")
    ui = await console()
    await ui.type("/greet Bob\rsecond\r")
    await ui.until(lambda: len(ui.all(events.PromptSubmitted)) == 2)
    assert [e.shown or e.text for e in ui.all(events.PromptSubmitted)] == ["/greet Bob", "second"]
