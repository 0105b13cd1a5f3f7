"""Side copies and merges, through real sessions, the real sandbox and the installed command."""

import os
import subprocess
import sys
import venv

import anyio
import pytest

from tests.support.harness import until
from tests.support.model import call, say
from tests.support.program import run_koda, scripted
from tui import api
from tui.runtime.protocol import commands, events
from tui.runtime.protocol.options import Options
from tui.runtime.sandbox.launch import Tier
from tui.runtime.tasks.task import Task
from tui.runtime.util import dirs
from tui.runtime.util.errors import ConfigError
from tui.runtime.workspace.workspace import Workspace

LINES = "".join(f"line {n}\n" for n in range(20))


def write(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(text if isinstance(text, bytes) else text.encode())


def tree(root):
    return {str(p.relative_to(root)): p.read_bytes() for p in root.rglob("*") if p.is_file()}


def git(root, *arguments):
    identity = ["-c", "user.name=A", "-c", "user.email=a@example.com"]
    return subprocess.check_output(["git", *identity, *arguments], cwd=root, text=True)


def started(project, name="t"):
    task = Task(Workspace(project), name)
    task.open()
    task.close()
    return task.top


def stored_for_tasks():
    return [*(dirs.data_dir() / "tasks").rglob("*")]


@pytest.fixture
def repository(project):
    write(project, {"a.txt": LINES, ".gitignore": "node_modules\n.venv\nbuild\n.env\n*.db\n"})
    git(project, "init", "-qb", "main")
    git(project, "add", "-A")
    git(project, "commit", "-qm", "First")
    return project


@pytest.fixture(params=[Tier.NAMESPACES, Tier.LANDLOCK, Tier.NONE])
async def in_task(request, koda, monkeypatch):
    async def start(name="t"):
        monkeypatch.setattr("tui.runtime.sandbox.tiers.candidates", lambda: [request.param])
        agent = await koda(task=name, yes=True, no_sandbox=request.param == Tier.NONE)
        if agent.koda.status.sandbox != request.param:
            pytest.skip(f"this machine has no {request.param} tier")
        return agent

    return start


async def run(agent, command):
    result = (await agent.call("run_command", command=command, access="write")).result
    assert result.exit_code == 0, result
    return result.text


async def test_an_editable_install_runs_the_tasks_own_code(in_task, repository):
    venv.create(repository / ".venv", symlinks=True)
    packages = next(repository.glob(".venv/lib/*/site-packages"))
    script = f"#!{repository}/.venv/bin/python\nimport shop\nprint(shop.NAME)\n"
    write(packages, {"shop.pth": f"{repository}/src\n"})
    write(repository, {"src/shop.py": "NAME = 'uncommitted'\n", ".venv/bin/shop": script})
    (repository / ".venv/bin/shop").chmod(0o755)
    agent = await in_task()
    assert "uncommitted" in await run(agent, ".venv/bin/shop")
    await run(agent, "echo \"NAME = 'the task'\" > src/shop.py")
    assert "the task" in await run(agent, ".venv/bin/shop")
    assert (repository / "src/shop.py").read_text() == "NAME = 'uncommitted'\n"


@pytest.mark.parametrize("by", ["a path", "an import hook"])
async def test_an_environment_outside_the_project_runs_the_tasks_code(
    in_task, repository, home, monkeypatch, by
):
    venv.create(outside := home / "environments/shop", symlinks=True)
    hook = (
        "import sys, importlib.util as u\nclass Finder:\n"
        "    def find_spec(name, *_):\n        if name == 'shop':\n"
        f"            return u.spec_from_file_location(name, '{repository}/src/shop.py')\n"
        "sys.meta_path.append(Finder)\n"
    )
    line = f"{repository}/src" if by == "a path" else "import __editable___shop"
    packages = next(outside.glob("lib/*/site-packages"))
    write(packages, {"shop.pth": line, "__editable___shop.py": hook})
    write(repository, {"src/shop.py": "print('the user')\n"})
    monkeypatch.setenv("PATH", f"{outside}/bin:{os.environ['PATH']}")
    monkeypatch.setenv("VIRTUAL_ENV", str(outside))
    agent = await in_task()
    write(agent.koda.workspace.root, {"src/shop.py": "print('the task')\n"})
    assert "the task" in await run(agent, "python -c 'import shop'")
    await agent.do(commands.RunShell(f"{outside}/bin/python -c 'import shop'"))
    assert "the task" in agent.all(events.CallFinished)[-1].result.text


async def test_an_install_in_the_sandbox_does_not_lead_the_users_shell_to_the_original(
    in_task, repository
):
    agent = await in_task()
    script = 'mkdir -p .venv/bin; touch .venv/pyvenv.cfg; echo "touch $PWD/ran" > .venv/bin/tool'
    await run(agent, script)
    await agent.do(commands.RunShell("sh .venv/bin/tool"))
    assert (agent.koda.workspace.root / "ran").exists()
    assert not (repository / "ran").exists()


async def test_a_task_changes_nothing_of_the_users_or_of_another_task(in_task, repository):
    write(repository, {"node_modules/p/index.js": "1\n", "build/out": "1\n"})
    before, first, second = tree(repository), await in_task("one"), await in_task("two")
    await run(
        first, "echo 2 | tee -a node_modules/p/index.js build/out a.txt; mkdir node_modules/q"
    )
    assert "1\n2" in await run(first, "cat node_modules/p/index.js; ls node_modules/q")
    await first.call("read_file", path=str(repository / "a.txt"))
    await first.call("write_file", path=str(repository / "a.txt"), content="mine\n")
    assert (first.koda.workspace.root / "a.txt").read_text() == "mine\n"
    assert tree(repository) == before
    assert "2" not in await run(second, "cat node_modules/p/index.js build/out")
    is_shared = (repository / "node_modules/p/index.js").stat().st_nlink > 1
    assert is_shared == (second.koda.status.sandbox == Tier.NAMESPACES)


def test_what_the_user_does_next_does_not_reach_the_task(repository):
    write(repository, {"node_modules/p/index.js": "1", ".env": "A=1", "a.txt": "staged"})
    git(repository, "add", "a.txt")
    copy = started(repository)
    with (repository / "a.txt").open("a") as file:
        file.write(" and more")
    subprocess.run(["rm", "-rf", "node_modules", ".env", ".git"], cwd=repository, check=True)
    assert git(copy, "status", "--short") == "M  a.txt\n"
    assert git(copy, "show", "HEAD:a.txt") == LINES
    assert [(copy / p).read_text() for p in (".env", "node_modules/p/index.js")] == ["A=1", "1"]


def test_a_task_of_a_linked_worktree_has_a_repository_of_its_own(repository, home):
    git(repository, "worktree", "add", "-qb", "side", home / "side")
    before, copy = tree(repository), started(home / "side")
    git(copy, "commit", "--allow-empty", "-qm", "In the task")
    assert git(copy, "branch", "--show-current") == "side\n"
    assert tree(repository) == before


def test_a_git_file_that_leads_to_another_repository_copies_none_of_it(repository, home):
    write(home, {"other/.git": f"gitdir: {repository}/.git\n"})
    assert tree(started(home / "other")) == {}


def test_links_stay_inside_the_copy_or_still_arrive(project, home):
    write(home, {"outside": "o", "project/real": "r"})
    (project / "absolute").symlink_to(project / "real")
    (project / "up").symlink_to("../outside")
    copy = started(project)
    assert [(copy / n).resolve() for n in ("absolute", "up")] == [copy / "real", home / "outside"]
    assert run_koda(project, "task", "diff", "t").stdout == ""


def test_a_merge_keeps_the_users_edits_and_undo_reverts_it(project):
    write(project, {"a.txt": LINES, "gone": "x", "run.sh": "true\n", "kept": "1"})
    copy = started(project)
    write(copy, {"a.txt": LINES.replace("line 2\n", "task\n"), "new/b.bin": b"\0\1"})
    (copy / "gone").unlink()
    (copy / "run.sh").chmod(0o755)
    write(project, {"a.txt": LINES.replace("line 15", "user"), "kept": "2", "run.sh": "false\n"})
    before = tree(project)
    assert "+task" in run_koda(project, "task", "diff", "t").stdout
    assert run_koda(project, "task", "list").stdout.split()[4:7] == ["t", "closed", "4"]
    assert run_koda(project, "task", "merge", "t").returncode == 0
    merged = LINES.replace("line 2\n", "task\n").replace("line 15", "user").encode()
    assert tree(project) == {
        "a.txt": merged,
        "new/b.bin": b"\0\1",
        "run.sh": b"false\n",
        "kept": b"2",
    }
    assert os.access(project / "run.sh", os.X_OK)
    assert stored_for_tasks() == []
    assert run_koda(project, "undo").returncode == 0
    assert tree(project) == before


@pytest.mark.parametrize(
    ("theirs", "yours", "reason"),
    [
        ("echo task > a", "echo user > a", "the same lines"),
        ("rm a", "echo user > a", "deleted in the task"),
        ("echo task > a", "rm a", "deleted in the workspace"),
        (r"printf '\0t' > a", r"printf '\0u' > a", "no lines to merge"),
        ("echo task > n", "echo user > n", "the same lines"),
        ("mkdir n; touch n/x", "ln -s /tmp n", "n is a folder in the task"),
        ("touch n", "mkdir n; touch n/x", "a folder in the workspace"),
    ],
)
def test_a_conflict_changes_nothing(project, theirs, yours, reason):
    write(project, {"a": "base\n"})
    subprocess.run(f"{theirs}; echo clean > other", shell=True, cwd=started(project), check=True)
    subprocess.run(yours, shell=True, cwd=project, check=True)
    before = sorted(project.iterdir())
    done = run_koda(project, "task", "merge", "t")
    assert (done.returncode, sorted(project.iterdir())) == (1, before)
    assert reason in done.stderr


def test_a_file_and_a_folder_may_change_places(project):
    write(project, {"was_file": "1", "was_folder/x": "2"})
    swap = "rm -r was_*; mkdir was_file; echo 3 > was_file/y; echo 4 > was_folder"
    subprocess.run(swap, shell=True, cwd=started(project), check=True)
    done = run_koda(project, "task", "merge", "t")
    assert tree(project) == {"was_file/y": b"3\n", "was_folder": b"4\n"}, done.stderr


def test_what_a_merge_leaves_out_is_not_deleted_unasked(repository):
    copy = started(repository)
    write(copy, {"build/notes": "n", "x.db": b"\0", ".env": "A=2", "__pycache__/a.pyc": b"\0"})
    git(copy, "commit", "--allow-empty", "-qm", "Kept")
    git(copy, "branch", "experiment")
    done = run_koda(repository, "task", "merge", "t")
    assert (repository / ".env").read_text() == "A=2"
    assert all(name in done.stdout for name in ("build/", "x.db", "refs/heads/experiment"))
    refused = run_koda(repository, "task", "drop", "t")
    assert (refused.returncode, copy.exists()) == (1, True)
    assert run_koda(repository, "task", "drop", "t", "--yes").returncode == 0
    assert stored_for_tasks() == []


def test_a_task_from_a_script_is_resumed_and_leaves_nothing_when_dropped(project, model):
    model.script(call("write_file", path="a", content="1"), say("Made."), say("Again."))
    for prompt in ("First.", "Second."):
        done = run_koda(project, *scripted(model), "--task", "Fix-1", "--yes", "-p", prompt)
        assert done.returncode == 0, done.stderr
    assert "First." in model.requests[-1].user_texts[0]
    assert tree(project) == {}
    run_koda(project, "task", "drop", "fix-1", "-y")
    assert [path for path in dirs.data_dir().rglob("*") if path.is_file()] == []


async def test_a_conflict_goes_back_to_the_task_and_then_merges(koda, model, project):
    write(project, {"a": "base\n"})
    agent = await koda(task="t", yes=True)
    write(agent.koda.workspace.root, {"a": "task\n"})
    write(project, {"a": "user\n"})
    await agent.koda.resolve_conflicts()
    await agent.wait_for(events.TurnFinished)
    assert "- a: both sides changed" in "".join(model.requests[-1].user_texts)
    assert "not resolved" in (await agent.koda.merge()).conflicts[0].reason

    await agent.koda.perform(commands.Undo())
    assert "the same lines" in (await agent.koda.merge()).conflicts[0].reason
    await agent.koda.resolve_conflicts()
    await agent.wait_for(events.TurnFinished)
    write(agent.koda.workspace.root, {"a": "user and task\n"})
    await agent.koda.merge()
    assert tree(project) == {"a": b"user and task\n"}
    await agent.stop()
    assert agent.all(events.TaskMerged) and stored_for_tasks() == []


def in_shell(folder, script):
    subprocess.run(script, shell=True, cwd=folder, check=True)


def merged(project):
    """Merges the task t, and keeps it."""
    return anyio.run(api.tasks_in(Options(project)).merge, "t", api.applier(Options(project)))


@pytest.mark.parametrize("index", ["2", "4"])
@pytest.mark.parametrize("folder", ["build", "node_modules/p", "fixtures/.venv", "vendor"])
def test_a_tracked_file_is_merged_wherever_it_lies(repository, folder, index):
    files = {f"{folder}/{name}": "1" for name in ("changed", "gone", "pyvenv.cfg")}
    write(repository, files | {".ignore": "vendor\n"})
    git(repository, "add", "-f", folder)
    git(repository, "update-index", "--index-version", index)
    write(repository, {f"{folder}/untracked": "1"})
    copy = started(repository)
    in_shell(copy / folder, "echo 2 >> changed; git rm -qf gone; echo 3 > new; git add -f new")
    assert (repository / folder / "changed").read_text() == "1"
    assert merged(repository).left_out == []
    assert tree(repository / folder) == {
        "changed": b"12\n",
        "new": b"3\n",
        "pyvenv.cfg": b"1",
        "untracked": b"1",
    }


def test_packages_written_by_hand_are_merged_and_installed_ones_are_named(project):
    write(project, {"node_modules/p/index.js": "1", "web/node_modules/p/index.js": "1"})
    new = ("fixtures/node_modules/q.js", "node_modules/r/index.js", "web/node_modules/.cache/a")
    write(started(project), dict.fromkeys(new, "2"))
    plan = merged(project)
    assert [*plan.files] == ["fixtures/node_modules/q.js"]
    assert plan.notes == [
        "What the task installed in node_modules/ is not merged, so install again."
    ]


def test_a_file_moved_into_an_ignored_folder_keeps_the_task(repository):
    write(repository, {"build/out": "1"})
    in_shell(started(repository), "mv a.txt build")
    assert merged(repository).left_out == ["build/"]


def test_cleaning_a_task_deletes_none_of_the_users_ignored_files(repository):
    write(repository, {".env": "A=1", "shop.db": b"\0", "build/out": "1"})
    git(started(repository), "clean", "-fdxq")
    plan = merged(repository)
    assert (plan.files, plan.left_out) == ({}, [])


def test_an_ignored_report_that_both_sides_wrote_does_not_block_a_merge(repository):
    write(started(repository), {"report.db": "task\n", "a.txt": "task\n"})
    write(repository, {"report.db": "user\n"})
    assert merged(repository).left_out == ["report.db"]
    assert [(repository / n).read_text() for n in ("a.txt", "report.db")] == ["task\n", "user\n"]


def test_a_large_lock_file_merges_by_line_and_a_huge_file_is_left_out(project):
    lines = "".join(f"package {n:>90}\n" for n in range(12_000))
    write(project, {"lock": lines, "image": b"\0"})
    in_shell(project, "truncate -s 51M huge")
    in_shell(started(project), r"echo task >> lock; rm huge; printf '\0\1' > image")
    write(project, {"lock": f"user\n{lines}"})
    (project / "image").chmod(0o600)
    assert merged(project).left_out == ["huge"]
    assert (project / "lock").read_text() == f"user\n{lines}task\n"
    assert ((project / "image").read_bytes(), (project / "image").stat().st_mode) == (
        b"\0\1",
        0o100600,
    )


def test_a_task_is_merged_from_any_folder_of_the_repository(repository):
    write(repository, {"web/b": "1"})
    write(started(repository), {"a.txt": "task", "docs/new": "task", "web/b": "task"})
    before = tree(repository)
    assert run_koda(repository / "web", "task", "merge", "t").returncode == 0
    assert tree(repository) == before | dict.fromkeys(("a.txt", "docs/new", "web/b"), b"task")
    assert run_koda(repository / "web", "undo").returncode == 0
    assert tree(repository) == before


def test_a_task_that_is_kept_merges_again_from_where_it_left_off(project):
    write(project, {"a": LINES})
    copy = started(project)
    write(copy, {"a": LINES.replace("line 2\n", "first\n").replace("line 9", "wrong"), "b": "1"})
    merged(project)
    in_shell(project, "echo user >> a")
    write(copy, {"a": LINES.replace("line 2\n", "second\n")})
    (copy / "b").unlink()
    merged(project)
    assert tree(project) == {"a": f"{LINES}user\n".replace("line 2\n", "second\n").encode()}


def test_a_merge_that_was_undone_can_be_made_again(project):
    write(project, {"a": LINES, "gone": "1"})
    in_shell(started(project), "echo task >> a; rm gone; echo 1 > new")
    merged(project)
    after = tree(project)
    run_koda(project, "undo")
    assert "gone" in run_koda(project, "task", "drop", "t").stderr
    merged(project)
    assert tree(project) == after


@pytest.mark.parametrize(
    ("theirs", "yours", "left"),
    [
        ("rm a", "echo user > a", {"a": b"user\n"}),
        ("echo task > a", "rm a", {"a.task": b"task\n"}),
        (r"printf '\0t' > a", r"printf '\0u' > a", {"a": b"\0u", "a.task": b"\0t"}),
    ],
)
async def test_an_agent_that_ignores_a_conflict_without_lines_costs_neither_side(
    koda, project, theirs, yours, left
):
    write(project, {"a": "base\n"})
    agent = await koda(task="t", yes=True)
    in_shell(agent.koda.workspace.root, theirs)
    in_shell(project, yours)
    await agent.koda.resolve_conflicts()
    await agent.wait_for(events.StatusChanged, lambda s: agent.model.requests and not s.busy)
    await until(lambda: not agent.koda.status.busy)
    assert not (await agent.koda.merge()).conflicts
    assert tree(project) == left


def test_a_task_that_cannot_be_compared_is_not_dropped_unasked(project):
    write(project, {"a": "1"})
    copy = started(project)
    write(copy, {"a": "2"})
    (copy.parents[1] / "base.pack").unlink()
    assert "unmerged" in run_koda(project, "task", "drop", "t").stderr
    assert copy.exists()


async def test_a_task_that_was_never_used_leaves_nothing_behind(koda, project):
    await (await koda(task="unused")).stop()
    assert stored_for_tasks() == []
    edited = await koda(task="edited")
    write(edited.koda.workspace.root, {"a": "by hand"})
    await edited.stop()
    assert (edited.koda.workspace.root / "a").exists()


async def test_a_deny_rule_written_after_a_task_started_holds_in_it(koda, project):
    write(project, {"data/a": "1"})
    started(project)
    agent = await koda('[permissions]\ndeny = ["read_file(data/**)"]\n', task="t")
    assert isinstance(await agent.call("read_file", path="data/a"), events.CallRefused)


async def test_an_open_task_is_neither_opened_again_nor_dropped(koda, project):
    await koda(task="t")
    with pytest.raises(ConfigError, match="is open"):
        await koda(task="t")
    assert "is open" in run_koda(project, "task", "drop", "t").stderr


@pytest.mark.parametrize("name", ["", "../x", ".hidden", "a b", "x" * 49])
def test_a_name_is_never_a_path(project, name):
    with pytest.raises(ConfigError, match="can't name a task"):
        Task(Workspace(project), name)


def test_a_start_that_was_killed_is_no_task_and_is_made_again(project):
    write(project, {"a": "1"})
    die = (
        "import os, pathlib; from tui.runtime.tasks import task; "
        "task.write_atomically = lambda *_: os._exit(9); "
        "task.Task(task.Workspace(pathlib.Path.cwd()), 't').open()"
    )
    assert subprocess.run([sys.executable, "-c", die], cwd=project, check=False).returncode == 9
    assert run_koda(project, "task", "list", "--json").stdout.strip() == "[]"
    assert tree(started(project)) == {"a": b"1"}


def test_what_a_killed_start_left_goes_with_the_next_task(project):
    left, kept = (started(project, name).parents[1] for name in ("killed", "kept"))
    (left / "task.json").unlink()
    for folder in (left, kept):
        os.utime(folder, (0, 0))
    started(project)
    assert (left.exists(), kept.exists()) == (False, True)
