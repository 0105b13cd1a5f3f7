"""An undo or a redo that dies at any point can be finished, and can be reversed."""

import itertools
import os
from contextlib import contextmanager, suppress

import anyio
import pytest

from tests.support.files import UndoRig, picture, plant
from tui.runtime.protocol import events
from tui.runtime.undo import journal, restore

WRITING_CALLS = ("write", "rename", "unlink", "rmdir", "mkdir", "fchmod", "symlink")
SCRIPT = """
echo new > a; rm b; mkdir b; echo x > b/x; rm -r d; echo x > d; ln -s a link
chmod 755 locked; echo new > locked/f; chmod 555 locked; mkdir -m 500 shut
"""


class Killed(BaseException):
    pass


@contextmanager
def mortal(monkeypatch, number):
    """From this system call on, nothing more reaches the disk or the session. Yields the deaths."""
    calls, deaths, recover = itertools.count(), [], journal.Journal.recover

    class Mortal:
        def __getattr__(self, name):
            if name in WRITING_CALLS and next(calls) >= number:
                deaths.append(name)
                raise Killed
            return getattr(os, name)

    async def recover_if_alive(*arguments):
        if not deaths:
            await recover(*arguments)

    with monkeypatch.context() as patch, suppress(Killed):
        patch.setattr(restore, "os", Mortal())
        patch.setattr(journal.Journal, "recover", recover_if_alive)
        yield deaths


@pytest.mark.parametrize("then", ["undo", "redo"])
@pytest.mark.parametrize("action", ["undo", "redo"])
async def test_death_at_each_system_call_loses_nothing(workspace, monkeypatch, action, then):
    monkeypatch.setattr(restore, "MAX_REPLACED_ATOMICALLY", 0 if action == then else 100)
    root, rig = workspace.root, UndoRig(workspace)
    plant(root, {"a": "a", "b": "b", "d/c": "c", "locked/f": "f"})
    (root / "locked").chmod(0o555)
    wanted = {"undo": picture(root)}
    await rig.turn(SCRIPT)
    wanted["redo"] = picture(root)
    for number in itertools.count():
        await getattr(rig.undo, "undo" if action == "redo" else "redo")()
        with mortal(monkeypatch, number) as deaths:
            await getattr(rig.undo, action)()
        if not deaths:
            break
        rig = UndoRig(workspace, rig.file.id)
        for step in (then, "undo" if then == "redo" else "redo"):
            await getattr(rig.undo, step)()
            assert picture(root) == wanted[step], (number, step)
    assert number > 10


async def test_resuming_clears_up_after_a_killed_undo_and_says_so(koda, workspace, monkeypatch):
    plant(workspace.root, {"a": "old"})
    rig = UndoRig(workspace)
    await rig.turn("rm a")
    with mortal(monkeypatch, 1):
        await rig.undo.undo()
    rig.file.close()
    assert list(workspace.root.glob(".koda-*"))
    assert "An undo was interrupted" in (await koda(resume=rig.file.id)).notices
    assert not list(workspace.root.glob(".koda-*"))


async def test_an_interrupt_stops_a_long_undo_which_shows_its_progress(workspace, project):
    plant(project, {f"f{number}": "old" for number in range(1200)})
    before, rig = picture(project), UndoRig(workspace)
    await rig.turn("rm f*")
    apply = rig.undo.apply
    with anyio.CancelScope() as scope:
        rig.undo.apply = lambda e: scope.cancel() if isinstance(e, events.Progressed) else apply(e)
        await rig.undo.undo()
    assert 0 < len(picture(project)) < 1200 and "interrupted" in rig.notice
    assert await rig.undo.undo() and picture(project) == before
    assert await rig.undo.redo() and not picture(project)
