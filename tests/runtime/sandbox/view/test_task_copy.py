"""Commands in a task's copy of a workspace."""

import os
import shutil

import pytest

from tests.runtime.sandbox.support import python, run, write
from tests.runtime.sandbox.view.test_secret_files import answering
from tui.runtime.protocol.policy import Policy
from tui.runtime.sandbox.launch import Tier
from tui.runtime.util import dirs
from tui.runtime.workspace.workspace import Workspace


@pytest.fixture
def task(project, workspace, tier):
    write(
        project, {"file": "original", "only": "", "deps/a/x": "1", "deps/b/x": "1", "deps/c": "1"}
    )
    copy = dirs.data_dir() / "tasks/one/tree/copy"
    write(copy, {"file": "copy", ".env": "KEY"})
    is_linked = tier == Tier.NAMESPACES
    shutil.copytree(
        project / "deps", copy / "deps", copy_function=os.link if is_linked else shutil.copy
    )
    return Workspace(copy, workspace, (copy / "deps",) * is_linked)


@pytest.mark.parametrize("workspace_is", ["writable", "throwaway"])
async def test_commands_see_the_copy_and_never_the_original(
    open_sandbox, task, home, project, tier, monkeypatch, workspace_is
):
    monkeypatch.setenv("VIRTUAL_ENV", f"{project}/.venv")
    sandbox, shown = await open_sandbox(task), project if tier == Tier.NAMESPACES else task.root
    ran = await run(sandbox, f"pwd -P; echo $VIRTUAL_ENV; cat file {shown}/file", workspace_is)
    assert ran.output == f"{shown}\n{shown}/.venv\ncopycopy"
    assert (await run(sandbox, f"realpath {task.root}", workspace_is)).output == f"{shown}\n"
    for policy in (Policy(), Policy((home, project)), Policy((), (project,))):
        command = f"cat {project}/file .env {task.root}/.env; cat {project}/only"
        ran = await run(sandbox, command, workspace_is, policy)
        assert ran.status == 1
        assert "KEY" not in ran.output
        assert "original" not in ran.output


async def test_a_secret_file_is_asked_about_by_its_real_path(open_sandbox, task):
    asked = []
    ran = await run(await open_sandbox(task), "cat .env", ask_secret=answering(True, asked))
    assert (ran.output, asked) == ("KEY", [(task.root / ".env", [])])


async def test_changes_to_dependencies_stay_in_the_copy(open_sandbox, task, project, tier):
    def files(top):
        return {str(p.relative_to(top)): p.read_text() for p in top.rglob("*") if p.is_file()}

    sandbox, before = await open_sandbox(task), files(project)
    assert await sandbox.can_copy_on_write(task.root.parents[1]) is (tier == Tier.NAMESPACES)
    command = "cd deps; printf 2 >> a/x; rm -r b c; mkdir b; printf 3 > b/y; chmod 555 b\n"
    assert (await run(sandbox, command + python("os.link('a/x', 'z')"))).status == 0
    assert files(task.root / "deps") == {"a/x": "12", "b/y": "3", "z": "12"}
    assert files(project) == before
    assert not list(task.root.parent.glob("*.changes"))
