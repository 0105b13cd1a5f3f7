"""The mouse, by the events that a terminal sends. Textual's pilot skips the app's part in them."""

import asyncio

from textual import events

from tests.support.model import call, calls, say
from tests.support.views import closed, opened
from tui.runtime.protocol.questions import NO, YES, Answer, Question
from tui.screens.dialogs.forms import Choose, FormScreen
from tui.screens.dialogs.picker import Item, Picker

FORM = {
    "properties": {
        "name": {"type": "string"},
        "colours": {"type": "array", "items": {"enum": ["red", "green"]}, "description": "Any."},
    }
}


async def place_of(ui, text):
    await ui.see(text)
    await ui.pilot.pause()
    y, line = next((y, line) for y, line in enumerate(ui.text.split("\n")) if text in line)
    return line.index(text), y


def mouse(kind, at, button=1):
    return kind(None, *at, 0, 0, button, shift=False, meta=False, ctrl=False)


async def click(ui, where, *, times=1, button=1):
    at = await place_of(ui, where) if isinstance(where, str) else where
    ui.app._click_chain_last_offset = None  # so that it is no double click with the last
    await ui._post(
        *(
            mouse(kind, at, button)
            for _ in range(times)
            for kind in (events.MouseDown, events.MouseUp)
        )
    )


async def wheel(ui, text, notches):
    at = await place_of(ui, text)
    kind = events.MouseScrollDown if notches > 0 else events.MouseScrollUp
    for _ in range(abs(notches)):
        await ui._post(mouse(kind, at, 0))


async def drag_over(ui, text):
    x, y = await place_of(ui, text)
    end = (x + len(text) - 1, y)
    await ui._post(mouse(events.MouseDown, (x, y)), mouse(events.MouseMove, end))
    await ui._post(mouse(events.MouseUp, end))


async def push(ui, screen):
    results = []
    ui.app.call_later(ui.app.push_screen, screen, results.append)
    await ui.see("Esc close")
    return results


def ask(ui, **fields):
    return asyncio.create_task(ui.koda.ask(Question("Go on?", (YES, NO), **fields)))


def numbered(count, **options):
    items = [Item(n, f"item {n}.", detail=f"about number {n}!") for n in range(count)]
    return Picker("Items", items, **options)


async def test_a_click_runs_a_suggested_command(console):
    ui = await console()
    await ui.type("/")
    await click(ui, "/auto")
    await ui.see(" AUTO ")
    assert ui.draft == ""


async def test_a_click_completes_a_file_and_sends_nothing(console, project):
    for name in ("notes", "notes.md"):
        (project / name).touch()
    ui = await console()
    await ui.type("see @notes")
    await click(ui, "notes.md")
    await ui.until(lambda: ui.draft == "see @notes.md ")


async def test_the_wheel_moves_through_suggestions(console):
    ui = await console()
    await ui.type("/")
    await wheel(ui, "/plan", 2)
    await ui.see("› /auto")


async def test_the_wheel_over_the_composer_scrolls_the_conversation(console, model):
    model.script(say("\n\n".join(f"Paragraph {n}." for n in range(40))))
    ui = await console()
    await ui.turn()
    await ui.see("Paragraph 39.")
    await wheel(ui, "Ask about the project", -3)
    await ui.gone("Paragraph 39.")


async def test_a_click_on_the_composer_takes_the_keys_back_from_a_search(console):
    ui = await console()
    await ui.press("ctrl+s", "x")
    await click(ui, "Ask about the project")
    await ui.gone("Find x")
    await ui.type("hello")
    assert ui.draft == "hello"


async def test_a_click_on_the_composer_unmarks_the_matches_of_a_finished_search(console, model):
    model.script(say("The needle."))
    ui = await console()
    await ui.turn()
    await ui.see("The needle.")

    def marked():
        rows = ui.app.chat.transcript.render_lines(ui.app.chat.transcript.size.region)
        return any(part.style.reverse for row in rows for part in row if "needle" in part.text)

    await ui.press("ctrl+s", *"needle", "enter")
    await ui.until(marked)
    await click(ui, "Ask about the project")
    await ui.until(lambda: not marked())


async def test_in_a_list_a_click_shows_the_detail_and_a_double_click_chooses(console):
    ui = await console()
    chosen = await push(ui, numbered(100))
    await wheel(ui, "item 3.", 15)
    await click(ui, "item 35.")
    await ui.see("about number 35!")
    assert not chosen
    await click(ui, "item 36.", times=3)
    await ui.until(lambda: chosen == [36])


async def test_a_list_that_is_refreshed_stays_where_the_wheel_took_it(console):
    ui = await console()
    await push(ui, picker := numbered(100))
    await wheel(ui, "item 3.", 15)
    # With a detail as before: a list that changes its height goes back to the highlight.
    things = [Item(n, f"thing {n}.", detail="about a thing") for n in range(100)]
    ui.app.call_later(picker.set_items, things)
    await ui.see("about a thing")
    await ui.pilot.pause()
    await ui.see("thing 35.")


async def test_a_small_list_takes_one_click_and_closes_on_one_outside(console):
    ui = await console()
    chosen = await push(ui, numbered(3, small=True))
    await click(ui, "item 2.")
    await ui.until(lambda: chosen == [2])
    chosen = await push(ui, numbered(3, small=True))
    await click(ui, (0, 0))
    await ui.until(lambda: chosen == [None])


async def test_a_double_click_does_not_answer_the_choice_that_it_opens(console):
    ui = await console()
    chosen = await push(ui, Choose("Sure?", "", (NO, YES)))
    at = await place_of(ui, YES.label)
    await ui._post(events.Click(ui.app.screen, *at, 0, 0, 1, False, False, False, *at, chain=2))
    assert not chosen
    await click(ui, at)
    await ui.until(lambda: chosen == [YES.key])


async def test_text_dragged_over_in_a_dialog_is_copied(console):
    ui = await console()
    await push(ui, numbered(1))
    await drag_over(ui, "about number")
    await ui.until(lambda: ui.app.clipboard == "about number", "the copy")


async def test_a_click_on_a_changed_file_does_not_scroll_past_its_start(console, model):
    lines = "".join(f"line {n}.\n" for n in range(99))
    writes = (call("write_file", path=name, content=lines) for name in ("one", "two"))
    model.script(calls(*writes), say("Done."))
    ui = await console(yes=True)
    await ui.turn()
    await opened(ui, "/diff", "Changes in this session")
    await click(ui, "two")
    await ui.see("two  2 of 2")
    await ui.see("line 0.")
    await wheel(ui, "line 5.", 3)
    await ui.gone("line 0.")
    await drag_over(ui, "line 12.")
    await ui.until(lambda: ui.app.clipboard.startswith("line 12"), "the copy")


async def test_only_the_main_button_answers_a_question(console):
    ui = await console()
    asking = ask(ui)
    await ui.armed()
    await click(ui, YES.label, button=3)
    await click(ui, f"{NO.key}  {NO.label}")
    assert await asking == Answer(NO.key)


async def test_a_preview_is_scrolled_and_copied_from_without_an_answer(console):
    ui = await console()
    asking = ask(ui, preview="".join(f"step {n}.\n" for n in range(99)))
    await ui.armed()
    await wheel(ui, "step 3.", 10)
    await ui.see("↑ 20 above")
    await drag_over(ui, "step 25.")
    await ui.until(lambda: ui.app.clipboard.startswith("step 25"), "the copy")
    assert not asking.done()


async def test_no_click_answers_a_question_that_has_only_just_appeared(console, monkeypatch):
    ui = await console()
    monkeypatch.setattr("tui.screens.chat.approval_keys.PAUSE_S", 600)
    asking = ask(ui)
    await click(ui, YES.label)
    await ui.press("escape")
    assert await asking is None


async def fill_in(ui):
    await ui.type("Ada")
    for text in ("colours", "green", "Any.", "Send"):
        await click(ui, text)
    return {"name": "Ada", "colours": ["green"]}


async def test_a_servers_form_is_filled_in_by_clicks(console):
    ui = await console()
    asking = ask(ui, form=FORM)
    await ui.armed()
    await click(ui, "Fill it in")
    await ui.see("Send")
    values = await fill_in(ui)
    assert await asking == Answer(YES.key, values=values)


async def test_a_dialogs_form_is_filled_in_by_clicks_and_survives_one_outside(console):
    async def accept(values):
        return values

    ui = await console()
    sent = await push(ui, FormScreen("Form", "What it is for.", FORM, accept, ui.chat.keys))
    await click(ui, (0, 0))
    values = await fill_in(ui)
    await closed(ui)
    await ui.until(lambda: sent == [values])
