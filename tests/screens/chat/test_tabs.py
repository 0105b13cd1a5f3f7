import threading

import pytest

from tests.support.model import call, calls, say
from tests.support.views import closed
from tui.runtime.protocol import events
from tui.runtime.util.errors import KodaError
from tui.screens.chat import approval_keys
from tui.widgets.keys import Keys
from tui.widgets.strip import Rows
from tui.widgets.strips.tabs import LOOKS, TabLabel, TabRow
from tui.widgets.transcript.viewport import Viewport

EDIT = call("write_file", path="a.txt", content="from the task\n")


async def start_task(ui, prompt):
    before = ui.chat
    await ui.submit(f"/task {prompt}")
    await ui.until(lambda: ui.chat is not before and ui.chat.status, "the task to start")
    return ui.chat


async def finish_task(ui, prompt):
    task = await start_task(ui, prompt)
    await ui.finished()
    return task


async def test_each_tab_keeps_its_draft_mode_place_and_dialog(console, model):
    model.script(say("\n\n".join(f"Paragraph {n}." for n in range(60))))
    ui = await console()
    await ui.turn()
    assert "1 main" not in ui.text
    await ui.press("ctrl+home")
    await finish_task(ui, "Round tax")
    await ui.see("2 round-tax • done")
    await ui.type("in the task")
    await ui.press("shift+tab", "alt+1")
    await ui.see("Paragraph 0.")
    assert (ui.draft, ui.chat.mode) == ("", "ask")
    await ui.press("f1", "alt+n")
    assert (ui.draft, ui.chat.mode, ui.chat.is_active) == ("in the task", "plan", True)
    await ui.press("alt+p")
    await ui.see("─ Help ─")
    assert "koda --task round-tax" in ui.app.farewell()[1]


async def test_another_tabs_question_takes_no_keys_and_says_whose_it_is(
    console, model, project, snapshot, monkeypatch
):
    async def on_every_tier(*_):  # The note about other tiers has a path that differs in each run.
        return True

    monkeypatch.setattr("tui.runtime.sandbox.sandbox.Sandbox.can_copy_on_write", on_every_tier)
    model.script(calls(EDIT, text="Writing.", hold=(go := threading.Event())), say("Written."))
    ui = await console(size=(80, 24))
    task = await start_task(ui, "Write it")
    await ui.press("alt+1")
    go.set()
    await ui.see("write-it asks:")
    await ui.press("y")
    assert (ui.draft, task.tab_state) == ("y", "waiting")
    await ui.matches(snapshot, "from another tab")
    await ui.press("alt+w")
    await ui.armed()
    await ui.matches(snapshot, "in its own tab")
    with monkeypatch.context() as slowly:
        slowly.setattr(approval_keys, "PAUSE_S", 600)
        await ui.press("alt+1", "y", "alt+2")
        assert not task.asker.choices.armed  # It is read again before it takes an answer.
    await ui.press("alt+1", "alt+2")
    await ui.answer("y")
    await ui.finished()
    assert (task.koda.workspace.root / "a.txt").exists()
    assert not (project / "a.txt").exists()


async def test_an_approval_saved_in_a_task_is_listed_in_the_main_session(console, model):
    model.script(call("run_command", command="touch a", access="write"), say("Done."))
    ui = await console()
    await start_task(ui, "Touch it")
    await ui.answer("s")
    await ui.finished()
    await ui.press("alt+1")
    await ui.submit("/permissions")
    await ui.see("Ctrl+X revoke")
    assert "touch" in ui.text.partition("Permissions")[2]


async def test_a_hidden_tab_draws_nothing_and_catches_up(console, model, monkeypatch):
    model.script(say("Said out of sight.", hold=(go := threading.Event())))
    ui = await console()
    task = await start_task(ui, "Speak")
    await ui.press("alt+1")
    drawn, frame, redraw = [], Viewport.frame, Rows.refresh
    monkeypatch.setattr(Viewport, "frame", lambda v, **k: drawn.append(v) or frame(v, **k))
    monkeypatch.setattr(Rows, "refresh", lambda r, *a, **k: drawn.append(r) or redraw(r, *a, **k))
    go.set()
    await ui.see("2 speak • done")
    assert not {task.transcript.viewport, task.status_bar, task.activity} & set(drawn)
    await ui.pilot.click(offset=(18, 0))
    await ui.see("Said out of sight.")


@pytest.mark.parametrize(("command", "state"), [("true", "passed"), ("false", "failed")])
async def test_a_tab_shows_the_result_of_its_checks(console, model, command, state):
    tool = f'name = "lint"\ndescription = "Lint."\ncommand = "{command}"\nmutating = false'
    model.script(EDIT, say("Done."))
    ui = await console(f"[[tools]]\n{tool}\ncheck = true\n", yes=True)
    await finish_task(ui, "Fix")
    await ui.see(f"checks {state}")


async def test_merging_closes_the_tab(console, model, project):
    model.script(EDIT, say("Done."))
    ui = await console(yes=True)
    task = await finish_task(ui, "Write it")
    await task.koda.merge()
    await ui.see("Merged the task write-it")
    await ui.until(lambda: not task.koda.workspace.root.exists() and not task.is_attached)
    assert (project / "a.txt").exists()
    assert "1 main" not in ui.text


async def test_a_merge_waits_for_the_main_session(console, model, project):
    model.script(EDIT, say("Done."), say("Slowly.", hold=(go := threading.Event())))
    ui = await console(yes=True)
    task = await finish_task(ui, "Write it")
    await ui.press("alt+1")
    await ui.submit("Go on")
    await ui.see("Slowly.")
    with pytest.raises(KodaError, match="The main session is working"):
        await task.koda.merge()
    go.set()


async def test_merging_the_only_tab_returns_to_the_project(console, model, project):
    model.script(EDIT, say("Done."))
    ui = await console(yes=True, task="solo")
    await ui.see("This is the task solo")
    await ui.turn()
    await ui.koda.merge()
    await ui.until(lambda: ui.chat.status and not ui.koda.task)
    await ui.turn("Next")
    assert ui.koda.workspace.root == project


async def test_tasks_are_listed_reopened_and_dropped_after_a_question(console, model, snapshot):
    model.script(EDIT, say("It is written."))
    ui = await console(yes=True, size=(80, 24))
    await finish_task(ui, "Write it")
    await ui.press("alt+1")
    await ui.submit("/task")
    await ui.see("• done")
    await ui.see("Files changed")
    await ui.press("ctrl+x")
    await ui.see("closed")
    await ui.matches(snapshot, "list")
    await ui.press("enter")
    await ui.see("It is written.")
    await ui.submit("/task")
    await ui.see("Files changed")
    await ui.press("ctrl+d")
    await ui.see("lost for good: a.txt")
    await ui.matches(snapshot, "drop")
    await ui.press("y")
    await ui.see("Dropped the task write-it.")
    assert not await ui.koda.tasks.list()


async def test_a_task_that_cannot_start_gives_its_prompt_back(console, project):
    ui = await console()
    (project / "koda.toml").write_text("not toml")
    await ui.submit("/task Fix it")
    await ui.see("The task fix-it could not start.")
    assert ui.draft == "/task Fix it"
    assert not ui.all(events.PromptSubmitted)
    assert not await ui.koda.tasks.list()


async def test_quitting_warns_of_a_turn_in_another_tab(console, model):
    model.script(say("Slowly.", hold=(go := threading.Event())))
    ui = await console()
    task = await start_task(ui, "Speak")
    await ui.until(lambda: task.busy)
    await ui.press("alt+1", "ctrl+d")
    await ui.see("Quitting ends 1 working session (speak).")
    go.set()


async def test_the_row_shows_every_state(console, snapshot):
    ui = await console()
    await ui.submit("/task")
    await ui.see("No tasks.")
    await ui.matches(snapshot, "no tasks")
    await ui.press("escape")
    await closed(ui)
    names = (None, "tax", "docs", "login", "lint", "cart", "api", "css")
    ui.chat.tab_row.show([TabLabel(n, s, not n) for n, s in zip(names, LOOKS, strict=True)])
    await ui.matches(snapshot, "row")


@pytest.mark.parametrize("count", [2, 9, 30])
def test_the_row_names_the_shown_tab_at_every_width(count):
    states = list(LOOKS)
    row = TabRow(Keys())
    row.show([TabLabel(f"task-number-{n}", states[n % 8], n == count - 1) for n in range(count)])
    for width in range(40, 200, 7):
        [drawn] = row.draw(width)
        assert drawn.cell_length == width
        assert f" {count} task-number-{count - 1} " in drawn.plain
