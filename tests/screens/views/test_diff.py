import pytest

from tests.support.model import call, calls, say
from tests.support.views import (
    HOSTILE,
    MARKUP,
    SPELT,
    in_every_look,
    opened,
    row,
    survives_a_tiny_terminal,
)
from tui.screens.views import diff

CALC = "def add(a, b):\n    return a - b\n\n\ndef double(a):\n    return add(a, a)\n"
TEST = "from calc import add\n\n\ndef test_add():\n    assert add(2, 2) == 4\n"


@pytest.fixture
def change(model, project):
    (project / "calc.py").write_text(CALC)

    async def make(ui, *each):
        model.script(calls(*each), say("Done."))
        await ui.submit("Go.")
        for _ in each:
            await ui.answer("y")
        await ui.finished()
        return await opened(ui, "/diff", "Changes: ")

    return make


async def test_each_file_has_its_own_diff(console, change, snapshot):
    edit = call("edit_file", path="calc.py", old="a - b", new="a + b")
    ui = await change(await console(), edit, call("write_file", path="test_calc.py", content=TEST))
    await ui.see("return a + b")
    assert "2 files, +6 -1" in ui.text and row(ui, "test_calc.py")[1:] == ["+5", "-0"]
    await in_every_look(ui, snapshot)
    await ui.press("down")
    await ui.see("def test_add")
    assert "return a + b" not in ui.text
    await ui.type("zzz")
    await ui.gone("def test_add")


async def test_a_long_diff_scrolls_is_cut_and_is_copied_whole(small, change, monkeypatch):
    monkeypatch.setattr(diff, "MAX_LINES", 20)
    content = "".join(f"line {n}\n" for n in range(50))
    ui = await change(await small(), call("write_file", path="long.txt", content=content))
    await ui.see("line 0")
    await ui.press("pagedown", "pagedown")
    await ui.see("30 more lines")
    await ui.press("ctrl+y")
    assert "+line 49" in ui.app.clipboard


async def test_a_change_of_mode_is_shown_with_its_own_file(small, change):
    ui = await change(await small(), call("run_command", command="echo a > a; chmod +x calc.py"))
    await ui.see("+ a")
    assert "new mode" not in ui.text
    await ui.press("down")
    await ui.see("new mode")


async def test_paths_and_lines_are_literal(small, change):
    ui = await change(await small(), call("write_file", path=MARKUP + "a", content=HOSTILE))
    await ui.see(f"+ {SPELT}")
    assert row(ui, "]a")[0] == MARKUP + "a"
    await survives_a_tiny_terminal(ui, "[/bold]")


async def test_with_no_change_it_says_so(small, snapshot):
    ui = await opened(await small(), "/diff", "has changed no file")
    await ui.press("enter", "pagedown", "ctrl+y")
    await ui.matches(snapshot)
