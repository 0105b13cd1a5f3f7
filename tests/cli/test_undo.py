import os
import pty
import signal
import subprocess
import time

import pytest

from tests.support.files import UndoRig, picture, plant
from tests.support.program import KODA, run_koda, scripted
from tui.runtime.storage import session_file
from tui.runtime.util.text import read_settings


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGHUP, signal.SIGKILL])
async def test_after_a_signal_undo_can_be_finished_and_redone(workspace, project, number):
    plant(project, {f"d/{name:04}": "old" for name in range(1500)})
    before = picture(project)
    await UndoRig(workspace).turn("for file in d/*; do echo new >> $file; done")
    after = picture(project)
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen([KODA, "undo"], cwd=project, **pipes) as koda:
        # In a large undo each file is missing for a moment, which read_settings takes as empty.
        while read_settings(project / "d/0000") != "old" and koda.poll() is None:
            time.sleep(0.001)
        koda.send_signal(number)
        assert not koda.communicate()[1]
    assert run_koda(project, "undo").returncode == 0 and picture(project) == before
    assert run_koda(project, "undo", "--redo").returncode == 0 and picture(project) == after


async def test_undo_goes_back_through_sessions_in_the_order_of_their_changes(workspace, project):
    first, second, idle = (UndoRig(workspace) for _ in range(3))
    for rig, script in ((first, "touch 1"), (second, "touch 2"), (first, "touch 3")):
        await rig.turn(script)
    await idle.turn("touch gone")
    await idle.shell("rm gone")
    seen = []
    for flags in ([], [], [], ["--redo"], ["--redo"]):
        assert run_koda(project, "undo", *flags).returncode == 0
        seen.append("".join(sorted(picture(project))))
    assert seen == ["12", "1", "", "1", "12"]


async def test_an_undo_that_left_a_file_fails_until_a_terminal_answers(workspace, project):
    await UndoRig(workspace).turn("echo agent > a")
    plant(project, {"a": "mine"})
    done = run_koda(project, "undo")
    assert (done.returncode, "Left alone: a." in done.stdout) == (1, True)
    ours, theirs = pty.openpty()
    os.write(ours, b"what\nY\n")
    done = subprocess.run([KODA, "undo"], cwd=project, stdin=theirs, capture_output=True)
    os.close(ours), os.close(theirs)
    assert (done.returncode, picture(project)) == (0, {})


def test_undo_says_when_part_of_the_session_could_not_be_read(project, workspace, model):
    run_koda(project, *scripted(model), "-p", "Hello.")
    (path,) = session_file.folder_of(workspace).glob("*.jsonl")
    path.write_bytes(path.read_bytes() + b'{"type":"FilesCha')
    assert "Couldn't read line" in run_koda(project, "undo").stderr
