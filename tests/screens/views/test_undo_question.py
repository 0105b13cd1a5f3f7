from types import SimpleNamespace

from tests.support.model import call, say
from tests.support.views import opened
from tui.runtime.permissions import broker


async def test_undo_lists_what_a_command_changed_and_then_each_diff(
    small, model, project, snapshot, monkeypatch
):
    monkeypatch.setattr(broker, "time", SimpleNamespace(monotonic=lambda: 1))  # no time on its card
    (project / "calc.py").write_text("total = 1\n")
    ui = await small()
    command = "echo 'total = 2' > calc.py; echo built > build.log"
    model.script(call("run_command", command=command), say("Done."))
    await ui.submit("Build it")
    await ui.answer("y")
    await ui.finished()
    await opened(ui, "/undo", "Undo the changes to these 2 files?")
    await ui.matches(snapshot, "together")
    await ui.answer("e")
    await ui.see("Let undo delete build.log?")
    await ui.matches(snapshot, "each")
    await ui.answer("a")
    await ui.see("Undo restored calc.py")
    assert [file.read_text() for file in project.iterdir()] == ["total = 1\n"]
