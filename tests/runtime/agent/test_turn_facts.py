import os
import subprocess
from datetime import date

import pytest

from tests.support.model import call, say
from tui.runtime.agent.turn_facts import git_state
from tui.runtime.protocol import commands

PI_FIRST_REQUEST_BYTES = 5_514


def git(folder, *arguments):
    identity = ["-c", "user.name=a", "-c", "user.email=a@example.com"]
    subprocess.run(["git", *identity, *arguments], cwd=folder, check=True, capture_output=True)


def repository(folder):
    for name in ("same", "touched", "edited", "longer", "gone"):
        (folder / name).write_text("one")
    git(folder, "init", "-b", "feature/x")
    git(folder, "add", ".")
    git(folder, "commit", "-m", "Start")


def test_the_state_of_a_repository(project):
    assert git_state(project) == "This is not a git repository."
    repository(project)
    assert git_state(project) == "The git branch is feature/x."
    (project / "edited").write_text("two")
    (project / "longer").write_text("three")
    (project / "gone").unlink()
    for name in ("touched", "edited"):
        os.utime(project / name, (1, 1))
    assert git_state(project).endswith("unstaged changes at the start: edited, gone, longer.")
    git(project, "worktree", "add", "--detach", "../other")
    git(project.parent / "other", "bisect", "start")
    assert git_state(project.parent / "other") == "Git's HEAD is detached; a bisect is under way."
    (project / ".git/index").write_bytes(b"DIRC\0\0\0\2\0\0\0\5short")
    assert git_state(project) == "The git branch is feature/x."


async def test_the_system_prompt_holds_the_facts_and_never_changes(koda, model, project):
    repository(project)
    agent = await koda(yes=True)
    model.script(call("edit_file", path="same", old="one", new="other"), say("Done."))
    await agent.prompt()
    await agent.prompt()
    (system,) = {request.system for request in model.requests}
    for fact in (str(date.today()), "feature/x", "120 s", "Commands run"):
        assert fact in system


async def test_the_first_request_is_no_larger_than_pi_s(koda, model):
    await (await koda()).prompt()
    assert model.requests[0].size <= PI_FIRST_REQUEST_BYTES


async def test_the_model_hears_once_of_a_new_grant(koda, model, home):
    agent = await koda()
    await agent.prompt()
    (home / ".config/koda").mkdir(parents=True, exist_ok=True)
    (home / ".config/koda/koda.toml").write_text('[shell]\nnetwork_hosts = ["example.com"]')
    await agent.do(commands.Reload())
    await agent.prompt()
    await agent.prompt()
    assert "".join(model.requests[2].user_texts).count("run_command may reach example.com") == 1
    assert model.requests[0].system == model.requests[2].system


@pytest.mark.parametrize("version", ["2", "4"])
@pytest.mark.parametrize("algorithm", ["sha1", "sha256"])
def test_unstaged_changes_are_found_in_every_kind_of_index(project, algorithm, version):
    git(project, "init", "-b", "main", f"--object-format={algorithm}")
    for name in ("file-edited", "file-touched"):
        (project / name).write_text("one")
    git(project, "add", ".")
    git(project, "update-index", "--index-version", version)
    (project / "file-edited").write_text("two")
    for name in ("file-edited", "file-touched"):
        os.utime(project / name, (1, 1))
    assert git_state(project).endswith("unstaged changes at the start: file-edited.")


def test_the_placeholder_branch_of_a_reftable_repository_is_not_told(project):
    git(project, "init")
    (project / ".git/HEAD").write_text("ref: refs/heads/.invalid\n")
    assert git_state(project) == "This is a git repository."
