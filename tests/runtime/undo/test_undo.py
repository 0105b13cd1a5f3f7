import os
import subprocess

import anyio
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from tests.support.files import UndoRig, file_size_limit, git, picture, plant
from tests.support.harness import until
from tui.runtime.protocol import commands, events
from tui.runtime.undo import scan, states
from tui.runtime.util.errors import KodaError
from tui.runtime.workspace.workspace import Workspace


@pytest.fixture
def rig(workspace, project):
    plant(project, {"a": "a\n", "b": "b\n", "d/c": "c\n"})
    return UndoRig(workspace)


def text(rig, *names):
    return "".join((rig.root / name).read_text() for name in names)


@pytest.mark.parametrize(
    "script",
    [
        "echo new > n; echo changed > a; rm b",
        "rm -r d; mkdir -p x/y/empty; echo n > x/y/n",
        "chmod 755 a; chmod 700 d",
        "rm -r a d; mkdir a; echo x > a/x; echo x > d",
        "rm a; ln -s b a; ln -s nowhere dangling",
        "mv d e; ln -s e d",
        "mkdir locked; echo x > locked/x; chmod 555 locked",
        "touch -r a b; echo z > a; touch -r b a",
        "echo x > 'sp ace:*\"'; echo x > \"$(printf 'n\\nl\\377')\"; echo x > ./-rf",
    ],
)
async def test_a_commands_changes_are_undone_and_redone_without_git(rig, workspace, script):
    before = picture(rig.root)
    await rig.turn(script)
    after = picture(rig.root)
    resumed = UndoRig(workspace, rig.file.id)
    await resumed.undo.undo()
    assert picture(rig.root) == before != after
    await resumed.undo.redo()
    assert picture(rig.root) == after


PATHS = st.sampled_from(["a", "b", "a/a", "a/b", "b/a", "a/a/a"])
STEPS = ["echo 1 >{}", "echo 2 >>{}", "rm -rf {}", "mkdir -p {}", "ln -s b {}", "chmod 750 {}"]
STEP = st.builds(str.format, st.sampled_from([*STEPS, "mv {} b", "mv a {}"]), PATHS)
ACTS = st.tuples(st.sampled_from(["command", "job", "edit"]), STEP)


@given(turns=st.lists(st.lists(ACTS, min_size=1, max_size=4), min_size=1, max_size=3))
def test_any_turns_beside_a_job_can_be_rewound_and_redone(tmp_path_factory, turns):
    async def act(rig, who, step):
        if who == "command":
            await rig.shell(f"({step}) 2>/dev/null || :")
        elif who == "job":
            subprocess.run(["sh", "-c", step], cwd=rig.root, capture_output=True)
        else:
            async with rig.call([rig.root / "edited"]):
                plant(rig.root, {"edited": step})

    async def check():
        rig = UndoRig(Workspace(tmp_path_factory.mktemp("any").resolve()))
        plant(rig.root, {"a/a": "x"})
        before = picture(rig.root)
        rig.prompt()
        async with rig.undo.watching():
            for acts in turns:
                for who, step in acts:
                    await act(rig, who, step)
                rig.prompt()
            after = picture(rig.root)
            rig.answers = ["y"] * 20
            await rig.undo.rewind(1)
            assert picture(rig.root) == before
        assert not await rig.undo.diff()
        await rig.undo.redo()
        assert picture(rig.root) == after

    anyio.run(check)


NAMES = st.sampled_from(["a", "a.b", "a b", "b", "é\n", os.fsdecode(b"\xff"), "x:y"])
FILES = st.tuples(st.sampled_from([0o644, 0o755, 0o400]), st.binary(max_size=2))
LINKS = st.sampled_from(["a", "..", "b/a"])
TREES = st.recursive(
    st.dictionaries(NAMES, FILES | LINKS, max_size=3),
    lambda trees: st.dictionaries(
        NAMES, FILES | LINKS | st.tuples(st.sampled_from([0o755, 0o700, 0o555]), trees), max_size=3
    ),
)


def grow(folder, tree):
    """Make the folder hold just this tree."""
    subprocess.run(
        "chmod -R u+w . && find . -mindepth 1 -delete", shell=True, cwd=folder, check=True
    )
    pending, modes = [(folder / name, entry) for name, entry in tree.items()], []
    for path, entry in pending:
        if isinstance(entry, str):
            path.symlink_to(entry)
            continue
        mode, content = entry
        modes.append((path, mode))
        if isinstance(content, bytes):
            path.write_bytes(content)
        else:
            path.mkdir()
            pending += [(path / name, inner) for name, inner in content.items()]
    for path, mode in modes:
        path.chmod(mode)


@example(trees=[{"a": (0o555, {"b": (0o400, b"1")})}, {"a": (0o555, {"b": (0o400, b"2")})}])
@given(trees=st.lists(TREES, min_size=2, max_size=3))
def test_any_tree_comes_back_from_any_other(tmp_path_factory, trees):
    async def check():
        rig = UndoRig(Workspace(tmp_path_factory.mktemp("trees").resolve()))
        grow(rig.root, trees[0])
        pictures = [picture(rig.root)]
        for tree in trees[1:]:
            rig.prompt()
            async with rig.call():
                grow(rig.root, tree)
            if picture(rig.root) != pictures[-1]:
                pictures.append(picture(rig.root))
        for expected in reversed(pictures[:-1]):
            await rig.undo.undo()
            assert picture(rig.root) == expected
        for expected in pictures[1:]:
            await rig.undo.redo()
            assert picture(rig.root) == expected

    anyio.run(check)


async def test_undo_steps_back_through_the_turns_that_changed_files(rig):
    await rig.turn("echo 1 > a")
    await rig.turn("echo 2 > a")
    rig.prompt(steering=True)
    await rig.shell("echo 2 > b")
    await rig.turn("mkdir __pycache__; : > __pycache__/a.pyc")
    rig.emit(events.Rewound(1))
    seen = []
    for step in (rig.undo.undo,) * 3 + (rig.undo.redo,) * 3:
        await step()
        seen.append(text(rig, "a", "b").replace("\n", ""))
    assert seen == ["1b", "ab", "ab", "1b", "22", "22"]
    assert rig.notice == "Nothing to redo."


async def test_rewind_keeps_earlier_turns_and_redo_outlives_new_work(rig):
    for number in "123":
        await rig.turn(f"echo {number} > a")
    await rig.undo.rewind(2)
    await rig.turn("echo 4 > b")
    await rig.undo.redo()
    assert text(rig, "a", "b") == "3\n4\n"
    await rig.undo.undo()
    assert text(rig, "a", "b") == "2\n4\n"


async def saved_during_a_command(workspace, answers):
    rig = UndoRig(workspace, attended=True)
    rig.prompt()
    async with rig.call():
        plant(rig.root, {"a": "agent\n", "b": "mine\n"})
        (rig.root / "d/c").unlink()
    rig.answers = list(answers)
    await rig.undo.undo()
    return rig


@pytest.mark.parametrize(("answers", "result"), [("y", "a\nb\nc\n"), ("eyn", "a\nmine\nc\n")])
async def test_what_changed_during_a_command_is_listed_before_it_is_undone(
    rig, workspace, answers, result
):
    rig = await saved_during_a_command(workspace, answers)
    assert rig.questions[0].preview == "overwrite a\noverwrite b"
    assert text(rig, "a", "b", "d/c") == result


@pytest.mark.parametrize("answer", ["n", None])
async def test_an_undo_that_is_called_off_changes_nothing_and_can_be_had_later(
    rig, workspace, answer
):
    rig = await saved_during_a_command(workspace, [answer])
    assert text(rig, "a", "b") == "agent\nmine\n" and not (rig.root / "d/c").exists()
    rig.answers = [answer, "y"]
    assert not await rig.undo.rewind(1)
    assert await rig.undo.rewind(1)
    assert text(rig, "a", "b", "d/c") == "a\nb\nc\n"


async def test_an_undo_that_can_lose_no_content_does_not_ask(rig, workspace):
    before, rig = picture(rig.root), UndoRig(workspace, attended=True)
    await rig.turn("rm a; chmod 755 b; mkdir e")
    async with rig.call([rig.root / "d/c"]):
        plant(rig.root, {"d/c": "edited"})
    await rig.undo.undo()
    assert picture(rig.root) == before and not rig.questions


async def test_a_script_is_told_of_every_file_that_undo_took(rig):
    await rig.turn("for n in $(seq 10 30); do echo x > $n; done")
    await rig.undo.undo()
    assert ", ".join(map(str, range(10, 31))) in rig.notice and "--redo" in rig.notice


async def test_what_changes_beside_a_job_is_asked_about_but_not_the_agents_edits(rig):
    rig.prompt()
    async with rig.undo.watching():
        plant(rig.root, {"a": "job\n"})
        async with rig.call([rig.root / "d/c"]):
            plant(rig.root, {"d/c": "agent\n"})
        plant(rig.root, {"b": "mine\n"})
    plant(rig.root, {"later": "mine\n"})
    rig.answers = ["y", "n"]
    await rig.undo.undo()
    assert all("background job" in question.note for question in rig.questions)
    assert text(rig, "a", "b", "d/c", "later") == "a\nmine\nc\nmine\n"


async def test_a_job_stays_covered_through_an_undo(rig):
    rig.prompt()
    async with rig.undo.watching():
        plant(rig.root, {"a": "job\n"})
        assert "+job" in await rig.undo.diff()
        rig.answers = [lambda: plant(rig.root, {"b": "job\n"}) or "y", "y"]
        await rig.undo.undo()
        await rig.undo.undo()
    assert text(rig, "a", "b") == "a\nb\n"


async def test_a_job_that_was_running_when_koda_was_killed_can_be_undone(rig, workspace):
    rig.prompt()
    async with rig.undo.watching():
        (rig.root / "a").unlink()
        resumed = UndoRig(workspace, rig.file.id)
        resumed.answers = ["y"]
        await resumed.undo.undo()
        assert text(rig, "a") == "a\n"


async def test_git_keeps_its_index_its_stash_and_every_byte(rig):
    for line in ("init", "add a", "commit -m one", "stash -u", "stash apply", "add b", "init d"):
        git(rig.root, *line.split())
    before = picture(rig.root)
    await rig.turn("echo x > a; rm b d/c")
    await rig.undo.undo()
    assert picture(rig.root) == before


async def test_the_users_edit_to_another_file_is_left_alone(rig):
    await rig.turn("echo agent > a")
    plant(rig.root, {"b": "mine\n"})
    await rig.shell("echo agent > d/c")
    await rig.undo.undo()
    assert text(rig, "a", "b", "d/c") == "a\nmine\nc\n"


@pytest.mark.parametrize(("key", "result"), [("y", "a\n"), ("n", "mine\n"), (None, "mine\n")])
async def test_the_users_edit_to_the_same_file_asks(rig, key, result):
    await rig.turn("echo agent > a; echo agent > b")
    plant(rig.root, {"a": "mine\n"})
    rig.answers = [key]
    await rig.undo.undo()
    assert "-mine\n+a\n" in rig.questions[0].preview
    assert text(rig, "a", "b") == result + "b\n"
    await rig.undo.redo()
    assert text(rig, "a", "b") == "mine\nagent\n"


async def test_the_users_edit_between_two_calls_asks_and_is_not_in_the_diff(rig):
    await rig.turn("echo one >> a")
    plant(rig.root, {"a": "a\none\nmine\n"})
    await rig.shell("echo two >> a")
    added = [line for line in (await rig.undo.diff()).split("\n") if line[:1] == "+" != line[1:2]]
    assert added == ["+one", "+two"]
    rig.answers = ["n"]
    await rig.undo.undo()
    assert "mine" in text(rig, "a") and "Left alone: a." in rig.notice


async def test_an_edit_made_while_the_question_is_open_survives(rig):
    await rig.turn("echo agent > a; echo agent > b")
    plant(rig.root, {"a": "mine\n"})
    rig.answers = [lambda: plant(rig.root, {"b": "late\n"}) or "y"]
    await rig.undo.undo()
    assert text(rig, "a", "b") == "a\nlate\n"


async def test_a_turn_that_nobody_answered_for_can_be_undone_later(rig):
    await rig.turn("echo agent | tee a > b")
    plant(rig.root, {"a": "mine\n", "b": "mine\n"})
    rig.answers = [None, "a"]
    await rig.undo.undo()
    await rig.undo.undo()
    assert text(rig, "a", "b") == "a\nb\n"


async def test_a_new_folder_stays_if_the_user_put_a_file_in_it(rig):
    await rig.turn("mkdir new; echo x > new/x")
    plant(rig.root, {"new/mine": "mine"})
    await rig.undo.undo()
    assert list(picture(rig.root / "new")) == ["mine"] and "new (it holds" in rig.notice


async def test_undo_never_writes_through_a_link(rig, home):
    await rig.turn("rm d/c")
    (rig.root / "d").rename(home / "elsewhere")
    (rig.root / "d").symlink_to(home / "elsewhere")
    await rig.undo.undo()
    assert not picture(home / "elsewhere") and "link is in the way" in rig.notice


async def test_small_ignored_files_come_back_and_the_rest_is_owned_up_to(rig, monkeypatch):
    monkeypatch.setattr(scan, "MAX_IGNORED_ENTRIES", 3)
    small = {".env": "KEY=1", "var/db.sqlite": "rows", ".gitignore": ".env\nvar\nbuild"}
    plant(rig.root, small | {f"build/{n}": "" for n in range(4)} | {"d/.git/HEAD": ""})
    await rig.turn("rm -r .env var build d; mkdir node_modules; echo x > node_modules/x")
    assert "KEY" not in await rig.undo.diff()
    await rig.undo.undo()
    assert text(rig, ".env", "var/db.sqlite", "node_modules/x") == "KEY=1rowsx\n"
    for words in ("build was deleted", "d/.git was deleted", "node_modules was created"):
        assert words in rig.notice


async def test_files_that_were_not_covered_are_never_taken_for_new_ones(rig, monkeypatch):
    monkeypatch.setattr(scan, "MAX_IGNORED_ENTRIES", 1)
    plant(
        rig.root,
        {".gitignore": "data\nraw", "data/1": "1", "data/2": "2", "raw/1": "3", "raw/2": ""},
    )
    await rig.turn(": > .gitignore; mv raw/1 moved")
    rig.answers = [None]
    await rig.undo.undo()
    assert text(rig, "data/1", "data/2", "moved") == "123"


async def test_a_file_too_large_is_said_once_beforehand_and_never_deleted(rig):
    for name in ("big", "../bigger"):
        (rig.root / name).touch()
        os.truncate(rig.root / name, states.MAX_FILE_BYTES + 1)
    await rig.turn("true")
    await rig.shell("mv ../bigger .; echo x >> big")
    warning, taken = rig.events[1:3]
    assert "big (over 50 MB)" in warning.text and isinstance(taken, events.CheckpointTaken)
    assert len(rig.all(events.Noticed)) == 1
    await rig.undo.undo()
    assert (rig.root / "big").exists() and (rig.root / "bigger").exists()
    assert "bigger was created (over 50 MB)" in rig.notice


async def test_a_workspace_past_the_limits_still_works_and_says_so(rig, monkeypatch):
    monkeypatch.setattr(scan, "MAX_NEW_BYTES", -1)
    monkeypatch.setattr(scan, "MAX_DEPTH", 1)
    plant(rig.root, {"video": "x" * 100_000, "d/deep/f": ""})
    await rig.turn("rm a")
    assert "video (past" in rig.notice and "d/deep/ (past" in rig.notice
    await rig.undo.undo()
    assert text(rig, "a") == "a\n"


async def test_named_paths_are_covered_wherever_they_are(rig, home):
    names = ["project/node_modules/p/index.js", "project/new/folder/f", "notes/outside"]
    plant(home, {names[0]: "old", names[2]: "old"})
    before = picture(rig.root), picture(home / "notes")
    rig.prompt()
    for name in names:
        async with rig.call([home / name]):
            plant(home, {name: "new"})
    await rig.undo.undo()
    assert (picture(rig.root), picture(home / "notes")) == before


async def test_an_interrupted_call_is_recorded(rig):
    rig.prompt()
    with anyio.CancelScope() as scope:
        async with rig.call():
            (rig.root / "a").unlink()
            scope.cancel()
            await anyio.sleep_forever()
    await rig.undo.undo()
    assert text(rig, "a") == "a\n"


async def test_after_a_crash_during_a_call_undo_asks(rig, workspace):
    await rig.turn("echo agent > a")
    *kept, _ = rig.file.path.read_bytes().splitlines(keepends=True)
    rig.file.path.write_bytes(b"".join(kept))
    plant(rig.root, {"b": "mine\n"})
    resumed = UndoRig(workspace, rig.file.id)
    resumed.answers = ["y", "n"]
    await resumed.undo.undo()
    assert "stopped during a call" in resumed.questions[0].note
    assert text(rig, "a", "b") == "a\nmine\n"


async def test_a_call_does_not_run_uncovered_on_a_full_disk(rig):
    content = os.urandom(2**21)
    plant(rig.root, {"random": content})
    with pytest.raises(KodaError, match=r"no checkpoint.*has room"), file_size_limit(2**20):
        await rig.turn("rm a")
    await rig.turn("rm random")
    await rig.undo.undo()
    assert (rig.root / "random").read_bytes() == content and text(rig, "a") == "a\n"


async def test_an_undo_that_a_full_disk_stopped_can_be_finished(rig):
    plant(rig.root, {"long": "x" * 2**21})
    before = picture(rig.root)
    await rig.turn("rm long a")
    with file_size_limit(2**20):
        await rig.undo.undo()
    assert "Could not put back long" in rig.notice
    await rig.undo.undo()
    assert picture(rig.root) == before


async def test_the_diff_is_the_net_change_and_applies_in_reverse(rig):
    before = picture(rig.root)
    await rig.turn("echo 1 > a; echo n > n; echo t > t")
    await rig.turn("echo 2 > a; rm b t")
    await rig.turn("echo undone > d/c")
    await rig.undo.undo()
    git(rig.root, "apply", "--reverse", input=(await rig.undo.diff()).encode())
    assert picture(rig.root) == before


async def test_the_diff_does_not_show_a_file_that_a_secret_name_links_to(rig):
    (rig.root / ".env").symlink_to("a")
    await rig.turn("echo KEY=1 > a")
    assert (await rig.undo.diff()).endswith("b/a\nA secret file; its content is not shown.\n")


async def test_the_console_can_undo_the_agent_but_not_the_users_own_command(koda, project):
    agent = await koda()
    await agent.call("write_file", "y", path="d/f", content="x")
    await agent.call("run_command", "y", command="echo y > d/f")
    assert [change.path for change in agent.all(events.FilesChanged)[-1].changes] == ["d/f"]
    await agent.do(commands.RunShell("echo mine > mine"))
    await agent.do(commands.Undo(), "y")
    assert (project / "d/f").read_text() == "x"
    await agent.do(commands.Undo())
    assert list(picture(project)) == ["mine"]


async def start_a_job_that_deletes_on_cue(agent, project):
    plant(project, {"precious": "x"})
    script = "echo ready; until [ -e cue ]; do sleep 0.02; done; rm precious cue; sleep 600"
    await agent.call("run_command", "y", command=script, background=True)
    (project / "cue").touch()
    await until(lambda: not (project / "cue").exists())


async def test_what_a_real_job_does_between_calls_is_undone(koda, project):
    agent = await koda()
    await start_a_job_that_deletes_on_cue(agent, project)
    await agent.do(commands.Undo(), "y")
    assert list(picture(project)) == ["precious"]


@pytest.mark.parametrize("leaving", ["quit", "new session"])
async def test_a_jobs_changes_are_recorded_when_its_session_is_left(koda, project, leaving):
    agent = await koda()
    session = agent.koda.session_id
    await start_a_job_that_deletes_on_cue(agent, project)
    if leaving == "new session":
        await agent.do(commands.OpenSession(None))
    await agent.stop()
    plant(project, {"mine": ""})
    await (await koda(resume=session)).do(commands.Undo(), "y")
    assert sorted(picture(project)) == ["mine", "precious"]


async def test_undo_outlives_a_rewind_of_the_conversation_and_a_restart(koda, project):
    agent = await koda()
    await agent.call("write_file", "y", path="one", content="x")
    await agent.call("write_file", "y", path="two", content="x")
    await agent.do(commands.Rewind(1, conversation=True, files=False))
    await agent.do(commands.Undo())
    assert list(picture(project)) == ["one"]
    await agent.stop()
    await (await koda(resume=agent.koda.session_id)).do(commands.Undo())
    assert not picture(project)


@pytest.mark.skipif(os.geteuid() == 0, reason="root can read anything")
async def test_what_cannot_be_read_is_not_taken_for_deleted(rig):
    await rig.turn("chmod 0 a d; rm b")
    await rig.undo.undo()
    (rig.root / "d").chmod(0o700)
    assert "a was changed (unreadable), d was changed (unreadable)" in rig.notice
    assert text(rig, "b", "d/c") == "b\nc\n"


async def test_a_recording_in_the_workspace_is_not_taken_for_the_agents_work(koda, project):
    plant(project, {"demo.cast": "one\n"})
    agent = await koda(record=project / "demo.cast")
    await agent.call("run_command", "y", command="echo two >> demo.cast; touch new")
    await agent.do(commands.Undo(), "y")
    assert [file.read_text() for file in project.iterdir()] == ["one\ntwo\n"]
    assert "demo.cast" not in agent.notices
