import pytest

from tests.support.snapshots import assert_screen
from tests.widgets.transcript.scenes import call, delta, opened, prompt, reply, showing
from tui.runtime.protocol import events
from tui.runtime.protocol.questions import Question

TOOLS = ("read_file", "list_dir", "find_files", "search", "skill")


def started(n, task="Find where totals are computed", role="explorer"):
    return events.SubagentStarted(f"s{n}", f"c{n}", task, role, TOOLS, ("typecheck", "grep_todos"))


def team(size):
    happened = [prompt("Survey the project")]
    for n in range(size):
        happened += [opened("delegate", f"Part {n}"), events.CallStarted("main", f"Part {n}")]
        happened += [started(n), *call("search", f"total{n}", agent=f"s{n}", outcome="3 matches")]
    happened += [reply("They are in `calc.py`.", "s0"), events.SubagentFinished("s0", "done")]
    return happened + [events.SubagentFinished("s1", "failed")] * (size > 2)


@pytest.mark.parametrize("size", [1, 2, 3, 6])
async def test_panes(size, snapshot):
    async with showing(*team(size)) as app:
        await assert_screen(app.pilot, snapshot)


async def test_panes_light(snapshot):
    async with showing(*team(2), theme="koda-light", size=(100, 30)) as app:
        await app.panes.action_move(0)
        await assert_screen(app.pilot, snapshot)


async def test_a_subagents_words_go_to_its_pane_alone():
    async with showing(prompt("Go"), started(0), started(1), delta("from the second", "s1")) as app:
        await app.shows("from the second")
        assert app.text.count("from the second") == 1
        assert app.locate("from the second")[0] >= 40
        assert app.transcript.last_reply() == ""


async def test_panes_stay_until_the_next_prompt():
    async with showing(*team(2), events.TurnFinished("done")) as app:
        await app.play(events.PromptSubmitted(1, "also this", steering=True))
        assert app.text.count("Not given: typecheck, grep_todos") == 2
        await app.play(prompt("Next", 2))
        assert "Not given" not in app.text
        assert not app.panes.display


async def test_a_resumed_session_shows_the_last_turns_panes():
    past = (prompt("a"), started(0, "old task"), prompt("b", 2), started(1, "new task"))
    async with showing(events.SessionOpened("id", (*past, reply("Found it", "s1")))) as app:
        await app.shows("Found it")
        assert "new task" in app.text
        assert "old task" not in app.text


async def test_keys_move_between_panes_and_zoom_one(snapshot):
    async with showing(*team(6)) as app:
        await app.panes.action_move(0)
        await app.pilot.press("comma", "full_stop", "full_stop", "z", "c")
        assert app.text.count("Not given") == 1
        assert "total1" in app.text
        assert app.copied == ["total1"]
        await assert_screen(app.pilot, snapshot)
        await app.pilot.press("full_stop")
        assert "total2" in app.text
        assert app.text.count("Not given") == 1
        app.query_one("Input").focus()
        await app.play()
        assert app.text.count("Tools:") == 2
        assert "4 more subagents: 2 running, 1 done, 1 failed · Not given: typecheck" in app.text


async def test_panes_that_do_not_fit_can_be_reached():
    async with showing(*team(6), size=(40, 10)) as app:
        await app.panes.action_move(0)
        await app.pilot.press("comma")
        await app.shows("total5")
        assert app.query_one("Input").region.y == 9


async def test_a_subagents_question_marks_its_own_card():
    asked = events.QuestionAsked(1, Question("Read?", agent="s0", call_id=".env"))
    async with showing(started(0), opened("read_file", ".env", agent="s0"), asked) as app:
        await app.shows("read_file .env · waiting for approval")


async def test_markup_in_a_task_or_a_name_is_literal():
    odd = events.SubagentStarted("s", "c", "[/bold]\x1b[2J", "[b]r", ("[i]t",), ("[@click=x]y",))
    async with showing(odd) as app:
        for literal in ("[b]r: [/bold]␛[2J", "Tools: [i]t", "Not given: [@click=x]y"):
            assert literal in app.text


async def test_a_finished_pane_folds_to_a_row_that_names_what_was_withheld_and_can_be_opened():
    async with showing(*team(1)) as app:
        [row] = [row for row in app.text.splitlines() if "✓ done" in row]
        assert "Not given: typecheck, grep_todos" in row
        assert "calc.py" not in app.text
        await app.pilot.press("shift+tab")
        await app.shows("calc.py")
        app.query_one("Input").focus()
        await app.play()
        assert "calc.py" not in app.text
        await app.pilot.click(offset=app.locate("✓ done"))
        await app.shows("calc.py")


async def test_many_subagents_take_no_more_widgets_than_a_few():
    counts = []
    for size in (4, 256):
        async with showing(*team(size)) as app:
            await app.shows("more subagents")
            counts.append(len(app.query("*")))
    assert counts[0] == counts[1]


async def test_a_pane_keeps_up_while_another_is_zoomed():
    async with showing(*team(2)) as app:
        await app.panes.action_move(0)
        await app.pilot.press("z")
        await app.play(reply("Said out of sight", "s1"))
        await app.pilot.press("z")
        assert "Said out of sight" in app.text
