from tui.runtime.protocol import events
from tui.runtime.util.dirs import state_dir
from tui.widgets.composer import history
from tui.widgets.composer.draft import MAX_CHARS, PromptDraft
from tui.widgets.composer.mentions import MAX_MENTIONED


async def test_both_newline_keys_break_the_line_and_enter_sends_it_all(console, model):
    ui = await console()
    await ui.press("a", "ctrl+j", "b", "shift+enter", "left_shift", "c")
    await ui.turn("")
    assert "a\nb\nc" in model.requests[0].user_texts[-1]


async def test_up_recalls_earlier_runs_and_down_gives_the_draft_back(console):
    history.save(PromptDraft("from yesterday"))
    ui = await console()
    await ui.until(lambda: ui.chat.composer.history.entries)
    await ui.submit("/plan")
    await ui.type("unsent")
    await ui.press("up", "up", "up")
    assert ui.draft == "from yesterday"
    await ui.press("down", "down")
    assert ui.draft == "unsent"
    await ui.until(lambda: history.load()[-1] == PromptDraft("/plan"))


async def test_ctrl_r_finds_an_earlier_prompt_and_esc_keeps_the_draft(console):
    for text in ("fix the tests", "write docs", "run the tests"):
        history.save(PromptDraft(text))
    ui = await console()
    await ui.until(lambda: ui.chat.composer.history.entries)
    await ui.press("t", "ctrl+r", "z", "enter", "escape")
    assert ui.draft == "t"
    await ui.press("ctrl+r", *"ests", "ctrl+r", "enter")
    assert ui.draft == "fix the tests"
    assert not ui.all(events.PromptSubmitted)


async def test_a_history_that_cannot_be_written_is_reported_and_stops_nothing(console):
    (state_dir() / "history.jsonl").mkdir(parents=True)
    ui = await console()
    await ui.turn()
    await ui.see("The prompt history was not saved.")


async def test_a_completed_file_reaches_the_model_with_its_content(console, model, project):
    (project / "docs").mkdir()
    (project / "docs" / "release notes.md").write_text("The secret word is quince.")
    ui = await console()
    await ui.type("Read @relno")
    await ui.see("docs/release notes.md")
    await ui.press("enter")
    assert ui.draft == 'Read @"docs/release notes.md" '
    await ui.turn("")
    assert "quince" in str(model.requests[0].messages)


async def test_a_file_typed_in_full_is_sent_by_one_enter(console, model, project):
    (project / "a.py").write_text("quince")
    ui = await console()
    await ui.type("@a.py")
    await ui.see("› a.py")
    await ui.turn("")
    assert "quince" in str(model.requests[0].messages)


async def test_a_paste_names_no_files_and_runs_no_command(console, model, project):
    (project / "a.py").write_text("quince")
    ui = await console()
    await ui.paste("!touch made\n" + "see @a.py\n" * 20)
    await ui.turn("")
    assert "quince" not in str(model.requests[0].messages)
    assert not (project / "made").exists()


async def test_a_paste_past_the_limit_is_refused_and_the_draft_kept(console):
    ui = await console()
    await ui.type("kept")
    await ui.paste("x" * MAX_CHARS)
    await ui.see("Not pasted")
    assert ui.draft == "kept"


async def test_a_shell_command_runs_without_the_model(console, model):
    ui = await console()
    await ui.submit("!echo $((6 * 7))nd")
    await ui.see("42nd")
    assert not model.requests


async def test_a_tall_draft_scrolls_with_its_cursor_and_a_click_places_it(console):
    ui = await console(size=(40, 18))
    for number in range(20):
        await ui.type(f"row {number}.")
        await ui.press("ctrl+j")
    await ui.see("row 19.")
    await ui.press(*["up"] * 20)
    await ui.see("› row 0.")
    await ui.pilot.click(ui.chat.composer, offset=(7, 2))
    await ui.press("s")
    assert ui.draft.startswith("row 0.\nrows 1.")


async def test_a_draft_that_was_never_sent_is_in_the_history_at_the_next_start(console):
    ui = await console()
    await ui.type("half a thought")
    ui.app.exit()
    await ui.app._shutdown()
    assert history.load() == [PromptDraft("half a thought")]


async def test_a_prompt_that_names_too_many_files_is_given_back(console, model, project):
    names = [str(number) for number in range(MAX_MENTIONED + 1)]
    for name in names:
        (project / name).touch()
    ui = await console(typed=(text := " ".join(f"@{name}" for name in names) + " ."))
    await ui.press("enter")
    await ui.see("it names 101 files")
    assert ui.draft == text
    assert not model.requests
