"""Cases in which an undo could lose work, or leave a change in place without saying so."""

import gc
import os
import sqlite3
import subprocess
import sys
import time
from contextlib import closing
from pathlib import Path

import pytest

from tests.support.files import UndoRig, git, picture, plant
from tui.runtime.protocol import events
from tui.runtime.protocol.results import Uncovered
from tui.runtime.storage import session_file
from tui.runtime.undo import disk, restore, scan, states
from tui.runtime.undo.checkpoint_store import folder_of
from tui.runtime.undo.undo import Undo
from tui.runtime.workspace.workspace import Workspace


@pytest.fixture
def rig(workspace, project):
    plant(project, {"a": "a\n", "b": "b\n"})
    rig = UndoRig(workspace)
    rig.answers = [None] * 9  # as with no terminal
    return rig


def text(rig, *names):
    return "".join((rig.root / name).read_text() for name in names)


@pytest.mark.parametrize("source", ["app.py", "lib/app.py", "src/app.py"])
async def test_source_beside_a_virtual_environment_is_covered(rig, source):
    packages = "tool/lib/python3.12/site-packages"
    plant(rig.root, {"tool/pyvenv.cfg": "", "tool/CACHEDIR.TAG": "", f"{packages}/p.py": ""})
    plant(rig.root, {f"tool/{source}": "mine", f"tool/{source}.old": ""})
    await rig.turn(f"rm tool/{source} {packages}/p.py")
    assert rig.events[-1].not_covered == (Uncovered(packages, "changed", "packages"),)
    await rig.undo.undo()
    assert text(rig, f"tool/{source}") == "mine"


@pytest.mark.parametrize(
    ("command", "is_named"),
    [
        ("mkdir node_modules/.cache node_modules/.vite-temp node_modules/__pycache__", False),
        ("touch node_modules/scratch; rm node_modules/scratch", False),
        ("mkdir node_modules/q", True),
        ("mv node_modules/p node_modules/old; mkdir node_modules/p; rm -r node_modules/old", True),
    ],
)
async def test_packages_have_changed_only_if_something_was_installed(rig, command, is_named):
    plant(rig.root, {"node_modules/p/x.js": ""})
    await rig.turn(command)
    assert bool(rig.events[-1].not_covered) == is_named


async def test_a_plain_virtual_environment_is_left_whole(rig):
    await rig.turn("mkdir -p .venv/bin .venv/lib/python3.12; touch .venv/pyvenv.cfg .venv/bin/pip")
    assert rig.events[-1].changes == ()


async def test_a_small_file_overwritten_with_a_large_one_comes_back_and_is_redone(rig):
    await rig.turn(f"truncate -s {states.MAX_FILE_BYTES + 1} a")
    assert await rig.undo.undo() and text(rig, "a") == "a\n"
    assert await rig.undo.redo() and (rig.root / "a").stat().st_size > states.MAX_FILE_BYTES
    assert await rig.undo.undo() and not rig.questions


@pytest.mark.parametrize("script", ["truncate -s 60M a", "rm a; mkfifo a"])
async def test_what_redo_could_not_bring_back_is_replaced_only_on_a_yes(rig, monkeypatch, script):
    monkeypatch.setattr(disk, "MAX_NAMED_FILE_BYTES", 2**20)
    await rig.turn(script)
    rig.answers = [None, "y"]
    assert await rig.undo.undo() is False and "redo could not" in rig.questions[0].note
    assert await rig.undo.undo() and text(rig, "a") == "a\n"


@pytest.mark.parametrize(
    "script",
    [
        "touch out/x out/y out/z",
        "touch out/CACHEDIR.TAG",
        "mkdir -p out/lib/python3; touch out/pyvenv.cfg; rm -r out/keep",
    ],
)
async def test_a_folder_that_stops_being_covered_gets_its_files_back(rig, monkeypatch, script):
    monkeypatch.setattr(scan, "MAX_IGNORED_ENTRIES", 4)
    plant(rig.root, {".gitignore": "out", "out/bin/1": "1", "out/keep/2": "2"})
    await rig.turn(f"echo new > out/bin/1; rm out/keep/2; {script}")
    await rig.undo.undo()
    assert text(rig, "out/bin/1", "out/keep/2") == "12"


@pytest.mark.parametrize(
    ("script", "only_copy"),
    [
        ("mv node_modules/lib vendor", "vendor/src/x.js"),
        ("mv node_modules/lib/src vendor", "vendor/x.js"),
        ("mv node_modules packages", "packages/lib/src/x.js"),
        ("mv node_modules/lib/src/x.js x.js; echo >> x.js", "x.js"),
        ("mv node_modules/y.js a", "a"),
        ("mv ../outside here", "here"),
    ],
)
async def test_the_only_copy_of_a_moved_file_is_not_deleted_unasked(rig, script, only_copy):
    names = ("node_modules/lib/src/x.js", "node_modules/y.js", "../outside")
    plant(rig.root, dict.fromkeys(names, "patched"))
    time.sleep(0.03)  # Files are stamped by a clock with a coarse tick.
    await rig.turn(script)
    assert await rig.undo.undo() is False
    assert text(rig, only_copy).startswith("patched") and "moved" in rig.questions[0].note


async def test_a_move_a_copy_or_an_install_among_covered_files_does_not_ask(rig):
    plant(rig.root, {"node_modules/p/x.js": "x"})
    time.sleep(0.03)
    await rig.turn("mv a c; mv b d; echo >> d; cp -p node_modules/p/x.js e; mkdir node_modules/q")
    await rig.undo.undo()
    assert (
        sorted(path.name for path in rig.root.iterdir()) == ["a", "b", "node_modules"]
        and not rig.questions
    )


@pytest.mark.parametrize("how", ["edit", "undo"])
async def test_what_another_koda_wrote_during_a_command_is_left_alone(rig, workspace, how):
    other = UndoRig(workspace)
    await other.turn("echo earlier > b")
    rig.prompt()
    async with rig.call():
        plant(rig.root, {"a": "agent\n"})
        if how == "undo":
            await other.undo.undo()
        else:
            async with other.call([rig.root / "b", rig.root / "new/c"]):
                plant(rig.root, {"b": "theirs\n", "new/c": "theirs\n"})
    theirs = picture(rig.root)
    assert [each.path for each in await rig.undo.versions()] == ["a"]
    assert await rig.undo.undo() and not rig.questions
    assert picture(rig.root) == theirs | {"a": (theirs["a"][0], b"a\n")}


@pytest.mark.parametrize("has_ended", [True, False])
async def test_what_another_kodas_command_may_have_written_is_asked_about(
    rig, workspace, has_ended
):
    other = UndoRig(workspace)
    running = other.call()
    rig.prompt()
    async with rig.call():
        plant(rig.root, {"a": "agent\n"})
        await running.__aenter__()
        plant(rig.root, {"b": "theirs\n"})
    if has_ended:
        await running.__aexit__(None, None, None)
    other.file.lock()
    assert await rig.undo.undo() is False
    assert text(rig, "a", "b") == "a\ntheirs\n" and "Another koda" in rig.questions[0].note
    other.file.close()


async def test_a_save_made_while_undo_is_writing_survives(rig, monkeypatch):
    await rig.turn("echo agent | tee a > b")
    write_draft = restore.Restorer._write_draft

    def save_meanwhile(*arguments):
        plant(rig.root, {"b": "mine, just now\n"})
        write_draft(*arguments)

    monkeypatch.setattr(restore.Restorer, "_write_draft", save_meanwhile)
    assert await rig.undo.undo() is False
    assert [path.read_text() for path in sorted(rig.root.iterdir())] == ["a\n", "mine, just now\n"]


SERVER = """
import sqlite3, sys
db = sqlite3.connect("app.db", isolation_level=None)
db.executescript(f"PRAGMA journal_mode = {sys.argv[1]}; CREATE TABLE t (x)")
print(flush=True)
input()
"""


@pytest.mark.parametrize("journal", ["WAL", "DELETE"])
async def test_a_database_that_a_server_holds_is_not_swapped_unasked(rig, journal):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", SERVER, journal], cwd=rig.root, **pipes) as server:
        server.stdout.readline()
        insert = (
            "import sqlite3; c = sqlite3.connect('app.db'); c.execute('INSERT INTO t VALUES (1)')"
        )
        await rig.turn(f'echo agent > a; {sys.executable} -c "{insert}; c.commit()"')
        held = {name: entry for name, entry in picture(rig.root).items() if "app.db" in name}
        assert await rig.undo.undo() is False
        assert picture(rig.root).items() >= held.items() and text(rig, "a") == "a\n"
        (question,) = rig.questions
        assert "has it open for writing" in question.note
        server.communicate(b"\n")


async def test_a_file_left_for_want_of_an_answer_stays_to_be_undone(rig):
    await rig.turn("echo agent | tee a > b")
    plant(rig.root, {"a": "mine\n"})
    rig.answers = [None, None, "n"]
    assert [await rig.undo.undo() for _ in range(4)] == [False, False, False, None]
    assert "You chose to leave a." in rig.notice
    await rig.undo.redo()
    assert text(rig, "a", "b") == "mine\nagent\n"


async def test_nothing_to_undo_names_where_changes_may_still_be(rig, workspace):
    await rig.turn("echo agent > a")
    later = UndoRig(workspace)
    await later.turn("echo x > ../outside")
    assert await later.undo.undo() is None
    assert "outside the workspace" in later.notice and f"--session {rig.file.id}" in later.notice


async def test_a_save_between_two_calls_can_be_gone_back_to(rig):
    await rig.turn("echo agent > a")
    plant(rig.root, {"a": "mine\n"})
    await rig.shell("echo again > a")
    rig.answers = ["1"]
    await rig.undo.undo()
    assert text(rig, "a") == "mine\n"


@pytest.mark.parametrize("key", ["n", None])
async def test_a_version_that_redo_left_can_be_redone_later(rig, key):
    await rig.turn("echo agent | tee a > b")
    plant(rig.root, {"a": "first\n"})
    rig.answers = ["y", key, "y", "1"]
    await rig.undo.undo()
    plant(rig.root, {"a": "second\n"})
    assert await rig.undo.redo() is False
    assert await rig.undo.redo() and text(rig, "a", "b") == "first\nagent\n"
    await rig.undo.undo()
    assert text(rig, "a") == "second\n"


async def test_an_opened_monorepo_is_covered_whole(project):
    plant(project, {"web/a": "a", "api/b": "b"})
    git(project, "init")
    rig, before = UndoRig(Workspace(project / "web")), picture(project)
    rig.undo = Undo(Workspace(rig.root), rig.emit, None, attended=False, repository_open=lambda: 1)
    await rig.turn("echo x > a; rm -r ../api; echo x > ../new")
    assert {c.path for c in rig.events[-1].changes} >= {"a", f"{project}/api/b"}
    assert await UndoRig(Workspace(rig.root), rig.file.id).undo.undo()
    assert picture(project) == before


async def test_appends_to_a_large_file_store_only_its_end_and_survive_pruning(workspace, project):
    plant(project, {"log": (start := os.urandom(8 * 2**20))})
    rig = UndoRig(workspace)
    for _ in range(10):
        await rig.turn("echo more >> log")
    session, rig = rig.file.id, None
    gc.collect()
    assert sum(file.stat().st_size for file in folder_of(workspace).iterdir()) < 10 * 2**20
    assert await UndoRig(workspace, session).undo.rewind(1)
    assert (project / "log").read_bytes() == start


async def test_a_session_and_a_store_of_the_first_format_open_whole(workspace, project):
    saved = Path(__file__).with_name("format-1")
    plant(session_file.folder_of(workspace), {"old.jsonl": (saved / "session.jsonl").read_bytes()})
    folder_of(workspace).mkdir(parents=True)
    with closing(sqlite3.connect(folder_of(workspace) / "store.sqlite")) as db:
        db.executescript((saved / "store.sql").read_text())
    plant(project, {"a": "second\n", "moved": "7"})
    for path in project.iterdir():
        path.chmod(0o644)
    rig = UndoRig(workspace, "old")
    assert all(isinstance(event, events.Stored) for event in rig.events)
    assert await rig.undo.redo() and text(rig, "a") == "third\n"
    rig.answers = ["n"]
    assert [await rig.undo.undo() for _ in range(3)] == [True, False, True]
    assert text(rig, "a", "moved", "long") == "first\n7" + "x" * 600_000


@pytest.mark.parametrize("answer", ["y", "n"])
async def test_a_file_in_place_of_a_folder_does_not_put_a_redo_out_of_reach(rig, answer):
    plant(rig.root, {"d/e/c": "old\n"})
    await rig.turn("echo kept > d/e/c")
    await rig.undo.undo()
    subprocess.run("rm -r d; echo mine > d", shell=True, cwd=rig.root, check=True)
    rig.answers = [answer, "y"]
    assert await rig.undo.redo() is (answer == "y")
    if answer == "n":
        assert text(rig, "d") == "mine\n" and "Could not" not in rig.notice
        rig.answers = ["y"] * 2
        assert await rig.undo.redo()
    assert text(rig, "d/e/c") == "kept\n"
    rig.answers = ["y"] * 9
    assert await rig.undo.undo() and text(rig, "d") == "mine\n"


async def test_undo_does_not_bring_back_the_temporary_file_of_another_kodas_undo(rig):
    plant(rig.root, {".koda-0123456789ab.tmp": ""})
    await rig.turn("rm a .koda-*")
    assert await rig.undo.undo() and sorted(picture(rig.root)) == ["a", "b"]


@pytest.mark.parametrize("obstacle", ["echo mine > d/c", "rm -r d; ln -s mine d"])
async def test_a_file_that_undo_is_stuck_on_does_not_hold_up_earlier_turns(rig, obstacle):
    plant(rig.root, {"d/c": "c\n"})
    await rig.turn("echo agent > a")
    await rig.turn("echo agent > d/c")
    subprocess.run(obstacle, shell=True, cwd=rig.root, check=True)
    rig.answers = ["y"] * 9 if "rm" in obstacle else [None] * 9
    assert await rig.undo.undo() is False and text(rig, "a") == "agent\n"
    assert await rig.undo.undo() is False and text(rig, "a") == "a\n"
    subprocess.run("rm -r d", shell=True, cwd=rig.root, check=True)
    rig.answers = ["y"]
    assert await rig.undo.undo() and text(rig, "d/c") == "c\n"
