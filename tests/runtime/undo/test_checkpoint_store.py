import gc
import os
import shutil
import sys
from pathlib import Path

import anyio
import pytest

from tests.support.files import UndoRig, picture, plant
from tui.runtime.storage import session_file
from tui.runtime.undo import disk, scan
from tui.runtime.undo.checkpoint_store import CheckpointStore, folder_of
from tui.runtime.util.errors import KodaError
from tui.runtime.workspace.workspace import Workspace


def megabytes(workspace):
    gc.collect()  # closes the stores that are out of use, as leaving koda would
    return sum(file.stat().st_size for file in folder_of(workspace).iterdir()) // 2**20


async def session_that_deletes(workspace, name):
    plant(workspace.root, {name: os.urandom(2**20)})
    rig = UndoRig(workspace)
    await rig.turn(f"rm {name}")
    return rig.file.id


async def test_pruning_keeps_exactly_what_saved_sessions_need(workspace, project):
    kept, dropped = [await session_that_deletes(workspace, name) for name in ("kept", "dropped")]
    assert megabytes(workspace) == 2
    copy = session_file.SessionFile(workspace)
    session_file.SessionFile(workspace, kept).path.rename(copy.path)
    copy.path.write_text(copy.path.read_text().replace('":', '": '))  # as a formatter would
    session_file.delete(workspace, dropped)
    await UndoRig(workspace).undo.warm()
    assert megabytes(workspace) == 1
    await UndoRig(workspace, copy.id).undo.undo()
    assert (project / "kept").stat().st_size == 2**20


async def test_pruning_keeps_the_checkpoint_of_a_call_that_crashed(workspace, project):
    file = session_file.SessionFile(workspace, await session_that_deletes(workspace, "f"))
    file.path.write_bytes(b"".join(file.path.read_bytes().splitlines(keepends=True)[:-1]))
    gc.collect()
    rig = UndoRig(workspace, file.id)
    rig.answers = ["y"]
    await rig.undo.undo()
    assert (project / "f").stat().st_size == 2**20


async def test_a_workspace_with_no_session_left_is_cleared(workspace, home):
    session_file.delete(workspace, await session_that_deletes(workspace, "f"))
    assert megabytes(workspace) == 1
    plant(home, {"other/f": ""})
    await UndoRig(Workspace(home / "other")).undo.warm()
    assert megabytes(workspace) == 0


async def test_a_second_koda_does_not_prune_from_under_the_first(workspace, project):
    plant(project, {"a": "precious"})
    first = UndoRig(workspace)
    await first.undo.warm()
    async with anyio.create_task_group() as group:
        for _ in range(3):
            group.start_soon(UndoRig(workspace).turn, "true")
    store = CheckpointStore(workspace)
    digest = store.put(os.urandom(2**20))  # as between a checkpoint and its event
    store.flush()
    CheckpointStore(workspace)
    assert len(store.get(digest)) == 2**20
    await first.turn("rm a")
    await first.undo.undo()
    assert (project / "a").read_text() == "precious"


async def test_only_the_user_can_read_the_store(workspace):
    await session_that_deletes(workspace, "f")
    assert not any(mode & 0o077 for mode, _ in picture(folder_of(workspace).parent).values())


async def test_a_store_inside_the_workspace_is_not_stored(home):
    rig = UndoRig(Workspace(home))
    await rig.turn("echo x > f")
    assert [change.path for change in rig.events[-1].changes] == ["f"]


async def test_a_lost_or_damaged_store_is_said_and_harms_no_file(workspace, project):
    plant(project, {"a": "old"})
    rig = UndoRig(workspace)
    await rig.turn("echo new > a")
    shutil.rmtree(folder_of(workspace))
    rig = UndoRig(workspace, rig.file.id)
    await rig.undo.undo()
    assert "missing" in rig.notice and (project / "a").read_text() == "new\n"
    shutil.rmtree(folder_of(workspace))
    plant(folder_of(workspace), {"store.sqlite": "junk" * 1000})
    with pytest.raises(KodaError, match="damaged"):
        await UndoRig(workspace).turn("rm a")


def test_a_scan_reads_only_what_changed_even_after_an_interruption(workspace, project, monkeypatch):
    plant(project, {f"{folder}/{folder}": folder for folder in "abcd"})
    read, save = [], disk.save
    monkeypatch.setattr(scan, "has_settled", lambda *_: True)
    monkeypatch.setattr(disk, "save", lambda *given: read.append(given[2]) or save(*given))

    def interrupt():
        if len(read) == 2:
            raise KeyboardInterrupt

    store = CheckpointStore(workspace)
    with pytest.raises(KeyboardInterrupt):
        scan.Scanner(project, store, interrupt).scan()
    store.flush()
    scanner = scan.Scanner(project, store, lambda: None)
    first = scanner.scan()
    assert scanner.scan() == first and len(read) == 4
    plant(project, {"a/a": "longer"})
    assert scanner.scan() != first and read[4:] == ["a"]


def test_an_edit_within_one_tick_of_a_coarse_clock_is_seen(workspace, project, monkeypatch):
    plant(project, {"f": "a"})
    changed_ns = (project / "f").stat().st_ctime_ns
    monkeypatch.setattr(disk, "identity", lambda info: (info.st_size, info.st_ino))
    monkeypatch.setattr(scan.time, "time_ns", lambda: changed_ns)
    scanner = scan.Scanner(project, CheckpointStore(workspace), lambda: None)
    first = scanner.scan()
    plant(project, {"f": "b"})
    assert scanner.scan() != first


EDITOR = """
import sys
from pathlib import Path
import anyio
from tests.support.files import UndoRig
from tui.runtime.workspace.workspace import Workspace

async def main(root, name):
    rig, file = UndoRig(Workspace(root)), root / name
    print("ready", flush=True)
    input()
    for number in range(1, 21):
        await rig.undo.warm()
        rig.prompt()
        async with rig.call([file]):
            file.write_text(str(number))
    for number in reversed(range(20)):
        await rig.undo.undo()
        assert file.read_text() == str(number), rig.notice

anyio.run(main, Path(sys.argv[1]), sys.argv[2])
"""


async def test_kodas_that_start_together_share_a_store_and_each_undoes_its_own(project):
    plant(project, dict.fromkeys("abc", "0"))
    repository = Path(__file__).parents[3]
    kodas = [
        await anyio.open_process([sys.executable, "-c", EDITOR, project, name], cwd=repository)
        for name in "abc"
    ]
    for koda in kodas:
        await koda.stdout.receive()
    for koda in kodas:
        await koda.stdin.send(b"\n")
    for koda in kodas:
        async with koda:
            assert await koda.wait() == 0, (await koda.stderr.receive()).decode()
    assert [file.read_text() for file in project.iterdir()] == ["0"] * 3


@pytest.mark.parametrize("options", [{}, {"attended": False, "yes": True}], ids=["console", "-p"])
async def test_the_first_checkpoint_is_taken_before_any_call_needs_it(koda, workspace, options):
    plant(workspace.root, {"a": "kept"})
    agent = await koda(**options)
    await agent.prompt()
    store = CheckpointStore(workspace)
    with anyio.fail_after(60):
        while not store.listing(""):
            await anyio.sleep(0.02)
    assert "a" in store.recall(store.listing(""))[1]
