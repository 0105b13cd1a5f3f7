import subprocess

import pytest

from tests.support.model import call, calls, say
from tests.support.views import (
    HOSTILE,
    MARKUP,
    SPELT,
    closed,
    in_every_look,
    opened,
    survives_a_tiny_terminal,
)
from tui.runtime.protocol import commands
from tui.runtime.protocol.results import FileContent

CALC = "def add(a, b):\n    return a - b\n" + "\n" * 8 + "def double(a):\n    return add(a, 1)\n"
FIXED = CALC.replace("a - b", "a + b").replace("a, 1", "a, a")
TEST = "from calc import add\n\n\ndef test_add():\n    assert add(2, 2) == 4\n"
COMMIT = "git init -q; git add -A; git -c user.name=A -c user.email=a@example.com commit -qm A"
FIX = (call("read_file", path="calc.py"), call("write_file", path="calc.py", content=FIXED))


@pytest.fixture
def change(model, project, console):
    (project / "calc.py").write_text(CALC)

    async def make(*each, ui=None, **options):
        ui = ui or await console(yes=True, **options)
        model.script(calls(*each), say("Done."))
        await ui.submit("Go.")
        await ui.finished()
        return await opened(ui, "/diff", "Changes in ")

    return make


async def test_files_lie_beside_their_hunks(change, snapshot):
    ui = await change(*FIX, call("write_file", path="test_calc.py", content=TEST))
    await ui.see("return a + b")
    assert "2 files, +7 -2" in ui.text
    await in_every_look(ui, snapshot)
    await ui.resize(160, 24)
    await ui.matches(snapshot, "side-by-side")
    await ui.press("right")
    await ui.see("def test_add")
    await ui.type("/calc.p\r")
    await ui.see("return a + b")


async def test_a_dropped_hunk_is_undone_and_the_model_hears_of_it(change, model, project):
    ui = await change(*FIX)
    await ui.press("n", "d")
    await ui.see("1 file, +1 -1")
    assert (project / "calc.py").read_text() == CALC.replace("a - b", "a + b")
    await ui.press("u")
    await ui.see("1 file, +2 -2")
    await ui.press("D")
    await ui.see("all of it has been undone")
    assert (project / "calc.py").read_text() == CALC
    await ui.press("escape")
    await ui.submit("Next.")
    await ui.finished()
    assert "The user dropped the changes to calc.py." in "".join(model.requests[-1].user_texts)


async def test_the_key_for_a_hunk_never_drops_more_than_one(change, project):
    ui = await change(*FIX)
    await ui.see("return a + b")
    await ui.type("jjjjj")  # The fifth step crosses the gap between the hunks.
    await ui.press("d")
    await ui.see("1 file, +1 -1")
    assert (project / "calc.py").read_text() == CALC.replace("a - b", "a + b")


async def test_undo_here_reverts_nothing_but_a_drop(change, project):
    ui = await change(*FIX)
    await ui.press("d")
    await ui.see("1 file, +1 -1")
    await ui.koda.perform(commands.ApplyFiles({"merged": FileContent(b"1\n")}, "A merge."))
    await ui.see("2 files")
    await ui.press("u")
    await ui.press("s")
    await ui.see("the last turn")
    assert (project / "merged").exists()


async def test_a_comment_stays_on_its_line_when_a_hunk_above_is_dropped(change, model):
    longer = call("write_file", path="calc.py", content="# one\n# two\n" + FIXED)
    ui = await change(FIX[0], longer)
    await ui.see("return a + b")
    await ui.type("njcWhy?\r")
    await ui.see("send 1 comment")
    await ui.press("p", "d")
    await ui.see("1 file, +1 -1")
    assert "┃ Why?" in ui.text.partition("return add(a, a)")[2].splitlines()[1]
    await ui.press("enter")
    await ui.finished()
    assert model.requests[-1].user_texts[-1].endswith("calc.py:12\n> return add(a, a)\nWhy?")


async def test_a_change_above_the_workspace_can_be_dropped(console, project):
    (project / "calc.py").write_text(CALC)
    subprocess.run(
        f"{COMMIT}; mkdir web; echo more >> calc.py", shell=True, cwd=project, check=True
    )
    ui = await opened(await console(folder=project / "web"), "/diff", "has changed no file")
    for title in ("the last turn", "../calc.py"):
        await ui.press("s")
        await ui.see(title)
    await ui.press("d")
    await ui.see("the same as the last commit")


async def test_a_file_saved_since_it_was_shown_is_not_overwritten(change, project):
    ui = await change(*FIX)
    await ui.see("return a + b")
    (project / "calc.py").write_text(FIXED + "# mine\n")
    await ui.press("d")
    await ui.see("# mine")
    assert (project / "calc.py").read_text() == FIXED + "# mine\n"


async def test_comments_go_to_the_agent_as_one_prompt(change, model, snapshot):
    ui = await change(*FIX, size=(80, 24))
    await ui.type("jcCheck the types\r")
    await ui.see("send 1 comment")
    await ui.type("ncWhy?\r")
    await ui.see("send 2 comments")
    await ui.matches(snapshot)
    await ui.press("enter")
    await ui.finished()
    assert (
        model.requests[-1]
        .user_texts[-1]
        .endswith(
            "calc.py:2\n> return a + b\nCheck the types\n\n"
            "calc.py, removed line 12\n> return add(a, 1)\nWhy?"
        )
    )


async def test_closing_keeps_the_comments_as_a_draft(change, snapshot):
    ui = await change(*FIX, size=(80, 24))
    await ui.type("cLater")
    await ui.see("Later")
    await ui.matches(snapshot)
    await ui.press("enter")
    await ui.see("send 1 comment")
    await ui.press("escape")
    await closed(ui)
    assert "Later" in ui.chat.composer.draft.entry.text


async def test_the_scopes_are_the_session_the_turn_and_the_working_tree(change, project):
    subprocess.run(COMMIT, shell=True, cwd=project, check=True)
    (project / "mine.txt").write_text("by the user\n")
    ui = await change(*FIX)
    await ui.press("escape")
    await change(call("write_file", path="later.txt", content="x\n"), ui=ui)
    for title in ("this session: 2 files", "the last turn: 1 file", "the working tree: 3 files"):
        await ui.see(title)
        await ui.press("s")


async def test_outside_git_the_working_tree_says_why_not(change):
    ui = await change(*FIX)
    await ui.press("s")
    await ui.see("the last turn")
    await ui.press("s")
    await ui.see("not a git repository")


async def test_a_task_is_merged_or_shows_its_conflict(change, project, model, snapshot):
    ui = await change(*FIX, task="fix", size=(80, 24))
    await ui.press("m")
    await ui.see("Merge fix?")
    await ui.matches(snapshot, "question")
    await ui.press("n")
    (project / "calc.py").write_text(CALC.replace("a - b", "b + a"))
    await ui.press("m")
    await ui.see("fix is not merged: 1 conflict")
    await ui.matches(snapshot, "conflict")
    (project / "calc.py").write_text("# mine\n" + CALC)
    await ui.press("m")
    await ui.see("Merge fix?")
    await ui.press("y")
    await ui.until(lambda: (project / "calc.py").read_text() == "# mine\n" + FIXED, "the merge")


async def test_a_merge_that_is_typed_ahead_is_not_lost(change):
    ui = await change(*FIX, task="fix")
    await ui.press("escape")
    await ui.type("/diff\rm")
    await ui.see("Merge fix?")


async def test_a_conflict_that_arises_during_the_question_is_shown(change, project):
    ui = await change(*FIX, task="fix")
    await ui.press("m")
    await ui.see("Merge fix?")
    (project / "calc.py").write_text(CALC.replace("a - b", "b + a"))
    await ui.press("y")
    await ui.see("fix is not merged: 1 conflict")


@pytest.mark.parametrize(("key", "is_kept"), [("y", True), ("d", False)])
async def test_what_a_merge_leaves_out_is_kept_or_given_up(change, project, snapshot, key, is_kept):
    (project / ".gitignore").write_text("reports\n")
    report = call("write_file", path="reports/a.html", content="1")
    ui = await change(*FIX, report, task="fix", size=(80, 24))
    copy = ui.koda.workspace.root
    await ui.press("m")
    await ui.see("Not merged: reports/.")
    if is_kept:
        await ui.matches(snapshot)
    await ui.press(key)
    await ui.until(lambda: (project / "calc.py").read_text() == FIXED, "the merge")
    await (ui.see("Merged the task fix") if is_kept else ui.until(lambda: not copy.exists()))
    assert copy.exists() == is_kept


async def test_a_long_diff_scrolls_and_is_copied_whole(change):
    content = "".join(f"line {n}\n" for n in range(50))
    ui = await change(call("write_file", path="long.txt", content=content), size=(80, 24))
    await ui.see("line 0")
    await ui.press("pagedown", "pagedown", "pagedown")
    await ui.see("line 49")
    await ui.press("ctrl+y")
    await ui.until(lambda: "+line 49" in ui.app.clipboard, "the copy")


async def test_changes_that_have_no_lines_are_described(change, snapshot):
    ui = await change(call("run_command", command=r"printf '\0' > a; chmod +x calc.py"))
    await ui.see("A binary file.")
    await ui.matches(snapshot)
    await ui.press("tab")
    await ui.see("The mode changed from 644 to 755.")


async def test_paths_and_lines_are_literal(change):
    ui = await change(call("write_file", path=MARKUP + "a", content=HOSTILE))
    await ui.see(f"+ {SPELT}")
    assert MARKUP + "a" in ui.text
    await survives_a_tiny_terminal(ui, "[/bold]")


async def test_with_no_change_it_says_so(small, snapshot):
    ui = await opened(await small(), "/diff", "has changed no file")
    await ui.press("enter", "pagedown", "ctrl+y", "d", "D", "c", "n", "u")
    await ui.matches(snapshot)
