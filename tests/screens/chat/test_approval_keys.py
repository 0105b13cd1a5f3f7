import asyncio
import threading

import pytest

from tests.support.model import call, say
from tui.runtime.protocol import events
from tui.runtime.protocol.questions import NO, YES, Answer, Choice, Question
from tui.screens.chat import approval_keys
from tui.widgets.approval import preview

CHOICES = (YES, Choice("a", "Always"), NO, Choice("i", "No, and say why", takes_text=True))
LONG = 600  # a pause that never ends within a test


def ask(ui, preview="touch marker", title="Run this command?", **fields):
    question = Question(
        title, **{"choices": CHOICES, "preview": preview, "syntax": "bash"} | fields
    )
    return asyncio.create_task(ui.koda.ask(question))


@pytest.mark.parametrize(("key", "content"), [("y", "new"), ("n", "keep")])
async def test_a_write_happens_only_after_a_yes(console, model, project, key, content):
    (notes := project / "notes.md").write_text("keep")
    model.script(call("edit_file", path="notes.md", old="keep", new="new"))
    ui = await console()
    await ui.submit("Rewrite my notes")
    await ui.armed()
    assert notes.read_text() == "keep"
    await ui.answer(key)
    await ui.finished()
    assert notes.read_text() == content


async def test_an_instruction_reaches_the_model(console, model, project):
    model.script(call("write_file", path="a.txt", content="x"))
    ui = await console()
    await ui.submit("Write it")
    await ui.answer("i")
    await ui.submit("yes, but name it b.txt")
    await ui.finished()
    assert "yes, but name it b.txt" in str(model.requests[-1].messages)
    assert not (project / "a.txt").exists()


async def test_keys_being_typed_go_on_into_the_draft(console, monkeypatch):
    monkeypatch.setattr(approval_keys, "PAUSE_S", LONG)
    ui = await console()
    await ui.type("tr")
    asking = ask(ui)
    await ui.see("Pause typing to answer")
    await ui.type("y an\r")
    assert (ui.draft, asking.done()) == ("try an", False)

    monkeypatch.setattr(approval_keys, "PAUSE_S", 0.01)
    await ui.type("d")
    await ui.answer("n")
    assert (await asking, ui.draft) == (Answer("n"), "try and")


async def test_a_word_begun_after_a_pause_is_not_an_answer(console, monkeypatch):
    monkeypatch.setattr(approval_keys, "ALONE_IN_A_DRAFT_S", LONG)
    ui = await console()
    await ui.type("fix it ")
    asking = ask(ui)
    await ui.armed()
    await ui.press("a", "n", "d")
    assert (ui.draft, asking.done()) == ("fix it and", False)


async def test_the_enter_that_ends_a_draft_picks_nothing(console):
    ui = await console()
    await ui.type("a thought")
    asking = ask(ui)
    await ui.armed()
    await ui.press("enter")
    assert (ui.draft, asking.done()) == ("a thought", False)
    await ui.press("up", "up", "enter")
    assert await asking == Answer("n")


async def test_enter_picks_the_first_choice_when_nothing_is_being_typed(console):
    ui = await console()
    asking = ask(ui)
    await ui.answer("enter")
    assert await asking == Answer("y")


async def test_a_paste_never_answers(console):
    ui = await console()
    asking = ask(ui)
    await ui.armed()
    await ui.paste("y\n")
    assert (ui.draft, asking.done()) == ("y\n", False)


async def test_the_key_that_answers_one_question_cannot_answer_the_next(console, monkeypatch):
    ui = await console()
    first, second = ask(ui), ask(ui, "touch second")
    await ui.armed()
    monkeypatch.setattr(approval_keys, "PAUSE_S", LONG)
    await ui.press("enter")
    await ui.see("touch second")
    await ui.press("enter", "enter")
    assert (await first, second.done()) == (Answer("y"), False)


async def test_a_click_answers(console):
    ui = await console()
    asking = ask(ui)
    await ui.armed()
    await ui.see("or a key to answer")
    row = next(y for y, line in enumerate(ui.text.split("\n")) if "Always" in line)
    await ui.pilot.click(offset=(8, row))
    assert await asking == Answer("a")


async def test_esc_interrupts_the_turn_or_else_dismisses(console, model, project):
    model.script(call("write_file", path="a.txt", content="x"))
    ui = await console()
    await ui.submit("Write it")
    await ui.see("Esc interrupt")
    await ui.press("escape")
    assert (await ui.wait_for(events.TurnFinished)).outcome == "interrupted"
    assert not (project / "a.txt").exists()

    await ui.until(lambda: not ui.chat.busy)
    asking = ask(ui)
    await ui.see("Esc dismiss")
    await ui.press("escape")
    assert await asking is None


async def test_tricks_that_hide_part_of_a_command_are_spelt_out(console):
    ui = await console()
    ask(ui, "echo a\rb \x1b[2K \u202ec" + "\n" * 201 + "touch d" + " " * 3000 + "; touch e\r\n")
    await ui.armed()
    for shown in ("a␍b ␛[2K <U+202E>c", "⟨200 blank lines⟩", "touch d ⟨3,000 spaces⟩ ; touch e␍"):
        assert shown in ui.text


async def test_markup_in_a_question_is_shown_literally(console):
    ui = await console()
    odd = "[/bold][@click=app.quit]x[/]"
    ask(ui, f"p{odd}", f"t{odd}", note=f"n{odd}", choices=(Choice("y", f"c{odd}"),))
    await ui.armed()
    assert all(start + odd in ui.text for start in "tpnc")


async def test_all_of_a_long_question_can_be_read_and_answered_at_40_by_10(console, model):
    model.script(say("Streaming away. " * 200, hold=threading.Event()))
    ui = await console()
    await ui.submit("Go")
    await ui.see("Streaming away.")
    steps = [f"step-{n:02}" for n in range(12)]
    title = "A title that is far too long for the border of so small a box?"
    asking = ask(ui, "\n".join(steps), title, note="The note comes last.")
    await ui.armed()
    await ui.resize(40, 10)
    await ui.see("A title that")
    seen = ui.text
    while "more below" in ui.text:
        await ui.press("pagedown")
        seen += ui.text
    assert all(part in seen for part in (*steps, "box?", "The note comes last."))
    assert all(choice.label in ui.text for choice in CHOICES)
    await ui.answer("a")
    assert await asking == Answer("a")


async def test_every_one_of_many_choices_can_be_reached_at_40_by_10(console):
    ui = await console(size=(40, 10))
    asking = ask(ui, "", choices=tuple(Choice(str(n), f"Option {n}.") for n in range(1, 13)))
    await ui.armed()
    assert "more" in ui.text
    await ui.press("up")
    await ui.see("Option 12.")
    await ui.press("enter")
    assert await asking == Answer("12")


async def test_a_question_is_answered_over_another_screen_which_stays_as_it_was(console):
    ui = await console()
    await ui.press("ctrl+p")
    await ui.type("them")
    asking = ask(ui)
    await ui.see("$ touch marker")
    await ui.armed()
    await ui.press("enter")  # meant for the palette
    assert not asking.done()
    await ui.answer("y")
    assert await asking == Answer("y")
    await ui.gone("touch marker")
    assert ui.app.screen.search.value == "them"


async def test_a_question_over_another_screen_follows_a_resize(console):
    ui = await console()
    await ui.submit("/help")
    asking = ask(ui, "\n".join(f"step-{n:02}" for n in range(12)))
    await ui.see("step-11")
    await ui.resize(100, 10)
    await ui.see("more below")
    assert "Run this command?" in ui.text
    await ui.answer("n")
    assert await asking == Answer("n")


async def test_a_screen_that_opens_or_closes_does_not_cover_a_question(console):
    ui = await console()
    asking = ask(ui)
    await ui.armed()
    ui.app.call_later(ui.chat.outbox.run_by_name, "help")
    await ui.see("List the commands")
    await ui.see("$ touch marker")
    ui.app.call_later(ui.app.pop_screen)
    await ui.gone("List the commands")
    ui.app.notify("[/bold] A server has failed.")
    await ui.see("[/bold] A server has failed.")
    assert all(part in ui.text for part in ("$ touch marker", "Always", "say why"))
    await ui.answer("n")
    assert await asking == Answer("n")


async def test_a_form_is_checked_before_it_is_sent(console):
    ui = await console()
    fields = {"age": {"type": "integer", "minimum": 18}, "pets": {"type": "boolean"}}
    asking = ask(ui, "", form={"properties": fields, "required": ["age"]})
    await ui.answer("y")
    await ui.submit("9")
    await ui.see("It must be at least 18.")
    await ui.type("9\r\r\r")
    assert await asking == Answer("y", values={"age": 99, "pets": True})


async def test_an_untrusted_project_is_shown_and_takes_effect_after_a_yes(console, model):
    config = '[[tools]]\nname = "lint"\ndescription = "Lint."\ncommand = "make lint"\n'
    ui = await console(config, trust=False, wait=False)
    await ui.see("make lint")
    await ui.answer("y")
    await ui.turn()
    assert "lint" in model.requests[0].tool_names


@pytest.mark.parametrize(
    ("preview", "syntax"),
    [("echo a\u200db", "bash"), ("--- a/f\n+++ b/f\n@@ -0,0 +1 @@\n+echo a\u200db\n", "diff")],
)
async def test_a_joiner_cannot_hide_the_character_after_it(console, preview, syntax):
    ui = await console()
    choices = (Choice("y", "c\u200dd"),)
    ask(ui, preview, "t\u200du", syntax=syntax, note="n\u200do", choices=choices)
    await ui.armed()
    assert ui.text.count("<U+200D>") == 4


async def test_a_large_preview_leaves_keys_working_and_is_not_answered_unseen(console, monkeypatch):
    colouring, highlight = threading.Event(), preview.highlight

    def held(*arguments):
        assert colouring.wait(30)
        return highlight(*arguments)

    monkeypatch.setattr(preview, "highlight", held)
    ui = await console()
    asking = ask(ui, "touch marker\n" * 1_000)
    await ui.see("Run this command?")
    await asyncio.sleep(4 * approval_keys.PAUSE_S)
    await ui.press("y")
    assert ui.draft == "y"
    colouring.set()
    await ui.see("$ touch marker")
    await ui.answer("n")
    assert await asking == Answer("n")
