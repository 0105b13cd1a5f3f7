import subprocess
import sys

import pytest
from textual.events import MouseMove, MouseScrollDown, MouseScrollUp
from textual.widgets import Static

from tests.widgets.transcript.scenes import (
    DIFF,
    MARKDOWN,
    call,
    delta,
    history,
    numbered,
    opened,
    prompt,
    reply,
    showing,
)
from tui.runtime.protocol import events
from tui.runtime.protocol.questions import Question
from tui.runtime.protocol.results import FileChange, GrantLine
from tui.widgets.transcript.reply import Reply
from tui.widgets.transcript.viewport import CACHED_ROWS

LONG_LINE = " ".join(f"word{n}" for n in range(30))


def rows(app):
    """Without the scrollbar."""
    return [row[: app.size.width - 1].rstrip() for row in app.text.split("\n")]


# What is shown


@pytest.mark.parametrize("text", ["[/bold]", "[@click=app.quit]x[/]", "\x1b]0;title\x07"])
async def test_foreign_text_is_literal_everywhere(text):
    grant = GrantLine("tools", "paths", "p", text)
    happened = (
        prompt(text),
        reply(text, reasoning=text),
        *call(text, text, text, outcome=text, notes=(text,)),
        events.FilesChanged(text, (FileChange(text, "1", "2"),)),
        opened("t", "c"),
        events.CallRefused("main", "c", "t", text, (grant,)),
        events.Noticed(text, "error"),
    )
    async with showing(*happened, size=(120, 30)) as app:
        assert app.text.count(text.replace("\x1b", "␛").replace("\x07", "␇")) == 12
        assert "\x1b" not in app.text


async def test_a_link_is_no_terminal_hyperlink():
    async with showing(reply("[here](https://example.org)")) as app:
        assert app.screen.get_style_at(*app.locate("here")).link is None


async def test_the_welcome_is_for_an_empty_session():
    async with showing() as app:
        assert "A coding agent" in app.text
        await app.play(prompt("Hello"))
        assert "A coding agent" not in app.text
        await app.play(events.SessionOpened("new"))
        assert "A coding agent" in app.text
        assert "Hello" not in app.text


async def test_a_retry_removes_the_void_text():
    async with showing(events.ReasoningStreamed("main", "hmm"), delta("half an ans")) as app:
        await app.shows("half an ans")
        await app.play(events.ReplyRetried("main", "Reset.", 1, 0.5), delta("A"), reply("Anew"))
        assert "half" not in app.text
        assert "hmm" not in app.text
        assert app.locate("Retry 1 in 0.5s: Reset.")[1] < app.locate("Anew")[1]


async def test_an_interrupted_answer_is_kept_and_marked_once():
    stopped = (reply("So far", stop="interrupted"), events.TurnFinished("interrupted"))
    async with showing(delta("So far"), *stopped) as app:
        assert (app.text.count("So far"), app.text.count("Interrupted")) == (1, 1)


async def test_an_answer_that_breaks_off_is_marked():
    async with showing(delta("So far"), events.TurnFinished("failed"), delta("Later")) as app:
        await app.shows("Later")
        assert app.locate("So far")[1] < app.locate("Cut short")[1] < app.locate("Later")[1]


async def test_a_card_follows_its_call_and_shows_no_change_before_it_is_made():
    begun, ended = call("edit_file", "calc.py", "Changed", outcome="+2 -1", diff=DIFF)
    asked = events.QuestionAsked(1, Question("Edit?", preview=DIFF, call_id="calc.py"))
    async with showing(prompt("Go"), begun, asked) as app:
        assert " ? edit_file calc.py · waiting for approval" in rows(app)
        assert "return" not in app.text
        await app.play(events.QuestionClosed(1), events.CallStarted("main", "calc.py"))
        assert " ● edit_file calc.py · running" in rows(app)
        await app.play(ended)
        assert " ✓ edit_file calc.py · +2 -1" in rows(app)
        assert "10 +     return a + b" in app.text


async def test_a_failing_status_outlasts_a_long_command_on_a_tiny_screen():
    async with showing(*call("run_command", LONG_LINE * 9, exit_code=137), size=(40, 10)) as app:
        assert "exit 137" in " ".join(app.text.split())


async def test_a_rewind_removes_the_later_turns():
    async with showing(history(3), events.Rewound(2)) as app:
        assert "Answer 1" in app.text
        assert "question 2" not in app.text


async def test_a_new_theme_repaints_what_is_there():
    async with showing(reply("Hello")) as app:
        dark = app.screen.get_style_at(*app.locate("Hello"))
        for theme in ("koda-light", "ansi-dark", "nord"):
            app.theme = theme
            await app.play()
            now = app.screen.get_style_at(*app.locate("Hello"))
            assert now.color != dark.color
            assert now.bgcolor != dark.bgcolor


# Scrolling


async def test_the_view_holds_still_when_scrolled_up_and_follows_again_at_the_end():
    async with showing(history(20), delta(numbered("- early", 40))) as app:
        await app.shows("early 40")
        app.transcript.action_page_up()
        await app.play()
        held = rows(app)
        whole = numbered("- early", 40) + "\n" + numbered("- late", 60)
        await app.play(delta("\n" + numbered("- late", 60)), reply(whole), events.Noticed("Done"))
        assert rows(app) == held
        for _ in range(5):
            app.transcript.action_page_down()
        await app.play(events.Noticed("Newest"))
        assert "Newest" in app.text


async def test_scrolling_up_through_unseen_history_moves_row_by_row():
    async with showing(history(200)) as app:
        app.transcript.action_page_up()
        await app.play()
        for _ in range(12):
            before = rows(app)
            await app.pilot._post_mouse_events([MouseScrollUp], offset=(10, 10))
            assert rows(app)[2:23] == before[:21]
        await app.pilot._post_mouse_events([MouseScrollDown], offset=(10, 10))
        assert rows(app) == before


async def test_the_scrollbar_reaches_any_part_of_the_history():
    async with showing(history(1000)) as app:
        await app.drag((79, 22), (79, 11))
        await app.play()
        assert 400 < int(app.text.partition("question ")[2].partition("?")[0]) < 600


async def test_a_long_session_lays_out_only_what_is_seen(monkeypatch):
    laid_out, lay_out = [], Reply.lay_out_if_quick
    monkeypatch.setattr(Reply, "lay_out_if_quick", lambda *a: laid_out.append(1) or lay_out(*a))
    async with showing(history(10_000)) as app:
        assert "Answer 10000" in app.text
        app.transcript.action_scroll_home()
        await app.play()
        assert "question 1?" in app.text
        assert 0 < len(laid_out) < 20


async def test_reading_a_whole_session_keeps_a_bounded_number_of_rows():
    async with showing(history(1000)) as app:
        for _ in range(340):
            app.transcript.action_page_up()
        await app.play()
        assert "question 1?" in app.text
        assert sum(len(b._rows or ()) for b in app.transcript.viewport.blocks) <= CACHED_ROWS


async def test_a_stream_causes_no_layout_and_leaves_no_timer(monkeypatch):
    async with showing(history(20)) as app:
        layouts = []
        monkeypatch.setattr(app.screen, "_refresh_layout", lambda *a, **k: layouts.append(1))
        for n in range(3):
            await app.play(delta(numbered(f"- part{n}", 30) + "\n"))
            await app.shows(f"part{n} 30")
        await app.play()
        assert not layouts
        assert not [
            timer for timer in app.transcript._timers if timer._task and not timer._task.done()
        ]


async def test_resizing_mid_stream_loses_nothing():
    async with showing(prompt("Go"), delta(MARKDOWN[:200])) as app:
        for size, part in (((40, 10), MARKDOWN[200:300]), ((3, 2), ""), ((80, 24), MARKDOWN[300:])):
            await app.pilot.resize_terminal(*size)
            await app.play(delta(part))
        await app.play(reply(MARKDOWN))
        resized = rows(app)
    async with showing(prompt("Go"), reply(MARKDOWN)) as app:
        assert resized == rows(app)


async def test_the_view_keeps_its_place_while_a_docked_widget_comes_and_goes():
    docked = Static(numbered("line", 12))
    async with showing(history(30), extra=[docked]) as app:
        for shown in (False, True, False):
            docked.display = shown
            await app.play(events.Noticed(f"Shown: {shown}"))
            assert app.transcript.viewport.following
        app.transcript.action_page_up()
        await app.play()
        top = rows(app)[:8]
        for shown in (True, False):
            docked.display = shown
            await app.play()
            assert rows(app)[:8] == top


# Selecting and copying


async def test_dragging_to_the_edge_scrolls_and_goes_on_selecting():
    async with showing(history(30)) as app:
        await app.pilot.mouse_down(offset=(30, app.locate("Answer 30")[1]))
        app.screen._forward_event(MouseMove(None, 3, 0, 0, -5, 1, False, False, False))
        while app.transcript.viewport.top.block > 44:
            await app.pilot.pause()
        await app.pilot.hover(offset=(3, 5))
        await app.pilot.mouse_up(offset=(3, 5))
        assert "question 25?" in app.screen.get_selected_text()
        assert app.screen.get_selected_text().endswith("Answer 30.")


async def test_a_selection_is_the_source_without_bars_or_wrapping():
    output = f"{LONG_LINE}\n\tindented 漢字\nlast"
    async with showing(prompt("Go"), *call("run_command", "make", output)) as app:
        assert await app.drag((0, app.locate("word0")[1]), (70, app.locate("last")[1])) == output


async def test_a_selection_spans_blocks_and_survives_what_comes_after():
    async with showing(history(500)) as app:
        x, y = app.locate("two")
        chosen = await app.drag((x + 1, y + 4), app.locate("question 499"))
        assert chosen
        await app.play(prompt("More", 501), reply(MARKDOWN))
        app.transcript.action_scroll_home()
        assert app.screen.get_selected_text() == chosen
        await app.pilot.resize_terminal(60, 24)
        await app.play()
        assert not app.screen.get_selected_text()


async def test_a_copied_list_keeps_its_markers_and_code_its_indentation():
    text = "Steps:\n\n1. One\n   - inner\n2. Two\n\n```py\nif a:\n\tb()\n```"
    async with showing(prompt("Go"), reply(text)) as app:
        chosen = await app.drag(app.locate("Steps"), (5, 20))
        assert chosen == text.replace("```py\n", "").removesuffix("\n```")


async def test_a_selection_counts_wide_characters_rightly():
    async with showing(reply("漢字漢字 abc")) as app:
        x, y = app.locate("漢")
        assert await app.drag((x + 4, y), (x + 10, y)) == "漢字 ab"


async def test_a_double_click_selects_a_word_and_not_the_history():
    async with showing(history(50), reply("See src/calc.py now")) as app:
        await app.pilot.double_click(app.transcript, offset=app.locate("calc"))
        assert app.screen.get_selected_text() == "src/calc.py"


async def test_a_click_expands_a_card_and_leaves_the_focus_alone():
    async with showing(*call("read_file", "a.py", "the contents")) as app:
        focused = app.focused
        await app.pilot.click(offset=app.locate("a.py"))
        assert "the contents" in app.text
        assert app.focused is focused


# The keyboard


async def test_keys_step_between_cards_expand_them_and_copy():
    text = "Run:\n\n```sh\nmake\n```\n\n- or\n\n  ```\n  just\n  ```"
    output = numbered("line", 60)
    happened = (
        prompt("Go"),
        *call("run_command", "seq", output),
        events.Noticed("Hm"),
        reply(text),
    )
    async with showing(*happened) as app:
        app.transcript.focus()
        await app.pilot.press("c", "2", "3", "shift+left", "c", "enter")
        assert app.copied == [text, "just", output]
        assert rows(app)[1:3] == ["▌✓ run_command seq", "▌  │ line 1"]
        await app.pilot.press("pagedown", "enter", "left", "y")
        assert "55 earlier lines" in app.text
        assert app.copied[-1] == "Go"


async def test_all_cards_expand_at_once_and_so_do_later_ones():
    async with showing(*call("read_file", "a", "first text")) as app:
        app.transcript.action_expand_all()
        await app.play(*call("read_file", "b", "second text"))
        assert app.text.count(" text") == 2
        app.transcript.action_expand_all()
        await app.play()
        assert " text" not in app.text


async def test_a_pasted_prompt_is_short_until_expanded():
    paste = numbered("row", 5000)
    async with showing(events.PromptSubmitted(1, paste, "[5,000 lines]")) as app:
        assert "row" not in app.text
        app.transcript.focus()
        await app.pilot.press("enter", "end")
        assert "row 5000" in app.text


async def test_a_prompt_that_is_cut_says_so():
    async with showing(prompt("\n" * 9_000 + "the end")) as app:
        assert "the rest of the prompt" in app.text


async def test_keys_can_be_rebound():
    async with showing(reply("Hello")) as app:
        app.set_keymap({"transcript.copy": "x"})
        app.transcript.focus()
        await app.pilot.press("c", "x")
        assert app.copied == ["Hello"]


async def test_the_last_reply_and_the_last_code_are_at_hand():
    async with showing(reply("```\na\n```\n\n~~~\nb\n~~~"), reply("Done."), reply("")) as app:
        assert app.transcript.last_reply() == "Done."
        assert app.transcript.code_blocks() == ["a", "b"]


async def test_the_scrollbar_stays_at_the_end_when_the_screen_is_laid_out_after_a_stream():
    async with showing(history(1000)) as app:
        await app.play(reply(numbered("- more", 40)))
        app.screen.refresh(layout=True)
        await app.play()
        bar = app.transcript.vertical_scrollbar
        assert bar.position + bar.window_size == bar.window_virtual_size


async def test_search_reaches_unseen_history_and_goes_round():
    async with showing(history(1000)) as app:
        assert await app.transcript.find("QUESTION 77") == (11, 11)
        await app.shows("question 779?")
        assert await app.transcript.action_find(1) == (1, 11)
        await app.shows("question 77?")
        assert app.screen.get_style_at(*app.locate("question 77?")).reverse
        app.transcript.focus()
        await app.pilot.press("N", "N")
        assert app.screen.get_style_at(*app.locate("question 778")).reverse
        assert app.screen.get_style_at(*app.locate("question 779")).underline
        assert await app.transcript.find("(nowhere") == await app.transcript.find("") == (0, 0)
        assert not app.screen.get_style_at(*app.locate("question 778")).reverse


async def test_search_opens_the_card_that_hides_the_match():
    async with showing(*call("run_command", "seq", numbered("line", 500))) as app:
        assert await app.transcript.find("line 250") == (1, 1)
        await app.shows("line 250")


async def test_search_sees_text_that_came_later():
    async with showing(reply("needle")) as app:
        assert await app.transcript.find("needle") == (1, 1)
        await app.play(reply("another needle"))
        assert await app.transcript.action_find(1) == (2, 2)


# Start-up


def test_a_plain_reply_needs_no_parser_no_lexer_and_no_subagent_pane():
    probe = """
import sys, tui.widgets.subagents
from tui.widgets.transcript.reply import Reply
reply = Reply()
reply.add("Hello! What shall I do?")
print(reply.rows(80)[1].text, *sys.modules)
"""
    said = subprocess.check_output([sys.executable, "-c", probe], text=True)
    assert said.startswith("Hello! What shall I do?")
    unwanted = {"markdown_it", "pygments", "pydantic", "tui.widgets.subagent_pane"}
    assert not unwanted & set(said.split())
