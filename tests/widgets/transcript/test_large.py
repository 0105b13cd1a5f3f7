"""Blocks that would hold up the keys if they were laid out on the event loop."""

import threading

import pytest
from textual.geometry import Offset
from textual.selection import Selection

from tests.widgets.transcript.scenes import call, delta, numbered, prompt, reply, showing
from tui.runtime.protocol import events
from tui.runtime.util.diffs import unified
from tui.widgets.transcript import rows
from tui.widgets.transcript.blocks import MAX_SHOWN_CHARS, Prompt
from tui.widgets.transcript.reply import Reply
from tui.widgets.transcript.viewport import Place

LINES = 1_500
LIST = numbered("- item", LINES)
ANSWERS = {
    "paragraph": numbered("word", LINES).replace("\n", " "),
    "list": LIST,
    "table": "a|b\n-|-\n" + numbered("cell|", LINES),
    "table of short rows": "a|" * 14 + "\n" + "-|" * 14 + "\n" + "x\n" * 200,
    "fence": f"```python\n{numbered('x =', LINES)}\n```",
    "one line": f"```\n{'x' * 20_000}\n```",
}
OUTPUT = numbered("a line of output, number", 3_000)
OTHERS = {
    "output": call("run_command", "seq", OUTPUT),
    "diff": call("write_file", "a.py", diff=unified("a.py", None, OUTPUT.encode())),
    "prompt": (prompt(OUTPUT),),
    "thought": (reply("", reasoning=OUTPUT),),
}


@pytest.fixture
def on_the_loop(monkeypatch):
    """The length of each text that has been wrapped on the event loop."""
    lengths, visible = [], rows.visible

    def counted(text):
        if threading.current_thread() is threading.main_thread():
            lengths.append(len(text))
        return visible(text)

    monkeypatch.setattr(rows, "visible", counted)
    return lengths


@pytest.mark.parametrize("kind", ANSWERS)
async def test_a_large_answer_is_laid_out_and_wrapped_anew_off_the_loop(kind, on_the_loop):
    async with showing(prompt("Go")) as app:
        on_the_loop.clear()
        await app.play(reply(ANSWERS[kind] + "\n\nThe end."))
        await app.shows("The end.")
        await app.pilot.resize_terminal(60, 24)
        app.theme = "koda-light"
        await app.laid_out()
        assert "The end." in app.text
        assert sum(on_the_loop) <= len("Go")


@pytest.mark.parametrize("ending", ["", "\n\nThe end, at long last."])
async def test_a_large_element_closes_off_the_loop_and_looks_as_if_it_had_come_whole(
    ending, on_the_loop
):
    table = ANSWERS["table"] + " and a wider cell"
    async with showing(prompt("Go")) as app:
        for start in range(0, len(table), 2_000):
            await app.play(delta(table[start : start + 2_000]))
            await app.laid_out()
        on_the_loop.clear()
        await app.play(delta(ending) if ending else reply(table))
        await app.laid_out()
        assert not on_the_loop
        whole = Reply()
        whole.finish(table + ending)
        assert app.transcript.viewport.rows(1)[1:] == whole.lay_out(app.transcript.viewport.width)


@pytest.mark.parametrize("kind", OTHERS)
async def test_a_large_block_expands_off_the_loop_and_is_shown_from_its_start(kind, on_the_loop):
    async with showing(*OTHERS[kind]) as app:
        await app.laid_out()
        app.transcript.focus()
        await app.pilot.press("enter")
        await app.laid_out()
        assert "number 1 " in app.text.replace("\n", " ")
        await app.pilot.press("end")
        assert "number 3000" in app.text
        assert sum(on_the_loop) < len(OUTPUT) / 10


async def test_the_keys_work_and_text_arrives_while_a_thread_is_at_it(monkeypatch):
    go_on, lay_out = threading.Event(), Reply.lay_out

    def held(*arguments):
        laid_out = lay_out(*arguments)
        go_on.wait()
        return laid_out

    monkeypatch.setattr(Reply, "lay_out", held)
    async with showing(delta(LIST)) as app:
        await app.pilot.press(*"typed")
        await app.play(reply(LIST + "\n- last of all"))
        assert "typed" in app.text
        assert "item" not in app.text
        go_on.set()
        await app.shows("last of all")


async def test_scrolling_up_into_a_large_answer_comes_to_its_end():
    async with showing(reply(LIST), reply(numbered("- later", 30))) as app:
        app.transcript.action_page_up()
        before = app.transcript.viewport.blocks[1].is_ready(app.transcript.viewport.width)
        await app.laid_out()
        assert not before
        assert app.locate(f"item {LINES}")[1] == app.locate("later 1")[1] - 2


async def test_a_resize_keeps_the_place_in_a_large_answer():
    async with showing(reply(ANSWERS["paragraph"])) as app:
        await app.laid_out()
        app.transcript.scroll_rows(-80)
        await app.play()
        middle = app.text.split("\n")[5].split()[2:4]
        await app.pilot.resize_terminal(50, 24)
        await app.laid_out()
        assert set(middle) <= set(app.text.split())


async def test_a_large_block_that_gets_its_rows_late_does_not_undo_a_scroll():
    async with showing(prompt("Go"), *OTHERS["output"], reply(numbered("- later", 30))) as app:
        app.transcript.clicked(Place(1, 0))
        assert app.transcript.unready
        app.transcript.action_scroll_end()
        app.transcript.action_scroll_home()
        await app.laid_out()
        assert "Go" in app.text


async def test_a_search_reads_the_history_off_the_event_loop(monkeypatch):
    async with showing(prompt("needle"), reply(numbered("- later", 90))) as app:
        readers = set()

        def text(_):
            readers.add(threading.current_thread())
            return "hay"

        monkeypatch.setattr(Prompt, "text", property(text))
        assert await app.transcript.find("later 90") == (1, 1)
        assert readers
        assert threading.main_thread() not in readers


@pytest.mark.parametrize("hidden", [False, True])
async def test_search_reaches_into_a_large_block_that_has_not_been_seen(hidden):
    large = call("run_command", "seq", OUTPUT) if hidden else [reply(OUTPUT)]
    async with showing(*large, reply(numbered("- later", 30))) as app:
        assert await app.transcript.find("number 1234") == (1, 1)
        await app.shows("number 1234")


async def test_a_selection_across_a_large_block_that_has_not_been_seen_has_its_text():
    async with showing(prompt("Go"), reply(LIST), reply(numbered("- later", 30))) as app:
        _, end = app.screen.get_widget_and_offset_at(*app.locate("later 30"))
        assert LIST in app.transcript.get_selection(Selection(Offset(0, 0), end))[0]


@pytest.mark.parametrize("kind", ["text", "reasoning"])
async def test_past_the_limit_the_rest_is_named_and_can_be_copied(kind):
    text = "x" * (MAX_SHOWN_CHARS + 1_234)
    said = reply(text) if kind == "text" else reply("", reasoning=text)
    async with showing(said, events.Noticed("After")) as app:
        app.transcript.focus()
        await app.pilot.press("c", "enter")
        await app.laid_out()
        await app.pilot.press("end")
        assert "1,234 more characters" in app.text
        assert app.copied == [text]
