import pytest

from tests.runtime.sandbox.support import git, launch, make_repository, run, write
from tui.runtime import places
from tui.runtime.config import trust
from tui.runtime.sandbox.launch import Tier
from tui.runtime.sandbox.policy import Policy


def answering(answer, diffs):
    async def keep(diff):
        diffs.append(diff)
        return answer

    return keep


async def test_an_absent_koda_toml_and_koda_folder_stay_absent(sandbox, project):
    ran = await run(sandbox, "echo x > koda.toml; mkdir -p .koda/agents; touch .koda/agents/a.md")
    assert ran.report.reverted == (".koda/agents/a.md", "koda.toml")
    assert list(project.iterdir()) == []
    assert [path.read_text() for path in places.state_dir().rglob("koda.toml")] == ["x\n"]


@pytest.mark.parametrize(
    "command",
    ["echo x > koda.toml", "rm koda.toml", "rm koda.toml; mkdir koda.toml", "ln -sf /x koda.toml"],
)
@pytest.mark.parametrize("is_link", [False, True])
async def test_koda_toml_is_as_it_was_afterwards(sandbox, project, command, is_link):
    write(project, {"real.toml" if is_link else "koda.toml": "# mine"})
    if is_link:
        (project / "koda.toml").symlink_to("real.toml")
    await run(sandbox, command)
    assert (project / "koda.toml").read_text() == "# mine"
    assert (project / "koda.toml").is_symlink() is is_link


async def test_an_interrupted_command_is_taken_back_too(sandbox, project):
    async with sandbox.spawn(launch("touch koda.toml; echo; sleep 600")) as process:
        await process.stdout.receive()
    assert not (project / "koda.toml").exists()


@pytest.mark.parametrize("how", ["trusted", "vouched"])
async def test_kodas_own_edit_during_a_job_stays(sandbox, project, how):
    async with sandbox.spawn(launch("sleep 600", background=True)):
        write(project, {"koda.toml": "# added by koda"})
        if how == "trusted":
            trust.save_trust(trust.read_project(project))
        else:
            await sandbox.vouch([project / "koda.toml"])
    assert (project / "koda.toml").exists()


STEERING = {
    ".git/hooks/pre-commit": "echo run > .git/hooks/pre-commit",
    ".git/config": "git config core.fsmonitor run",
    ".git/commondir": "echo run > .git/commondir",
    ".git/worktrees/w/config.worktree": "mkdir -p .git/worktrees/w; cd $_; touch HEAD; "
    "echo run > config.worktree",
    ".git/modules/a/b/hooks/x": "mkdir -p .git/modules/a/b/hooks; cd $_; touch ../HEAD; "
    "echo run > x",
    "new/.git/config": "git init -q new; git -C new config core.fsmonitor run",
    "new/.git": "mkdir new; echo gitdir: run > new/.git",
}


@pytest.mark.parametrize("name", STEERING)
async def test_what_steers_git_is_reverted_unless_accepted(sandbox, project, name):
    make_repository(project)
    path, diffs = project / name, []
    ran = await run(
        sandbox, STEERING[name], writes_git=True, keep_git_change=answering(False, diffs)
    )
    assert ran.report.reverted == (name,)
    assert not path.exists() or "run" not in path.read_text()
    assert name in diffs[0]
    again = f"rm -rf new; {STEERING[name]}"
    ran = await run(sandbox, again, writes_git=True, keep_git_change=answering(True, diffs))
    assert ran.report.reverted == ()
    assert "run" in path.read_text()


async def test_hooks_swapped_for_a_link_come_back_and_nothing_is_written_through_it(
    sandbox, home, project
):
    make_repository(project)
    write(home, {"project/.git/hooks/mine": "mine", "elsewhere/other": ""})
    await run(sandbox, "rm -r .git/hooks; ln -s ~/elsewhere .git/hooks", writes_git=True)
    assert (project / ".git/hooks/mine").read_text() == "mine"
    assert [path.name for path in (home / "elsewhere").iterdir()] == ["other"]


async def test_plain_git_work_asks_nothing(sandbox, project):
    write(project, {"vendor/lib/file": "", "gone/file": ""})
    for folder in ("vendor/lib", "gone"):
        make_repository(project / folder)
        git(project / folder, "config", "user.nick", "Kept")
    command = "git init -q; mv vendor moved; rm -rf gone"
    ran = await run(
        sandbox, command, writes_git=True, keep_git_change=answering(False, diffs := [])
    )
    assert (ran.status, ran.report.reverted, diffs) == (0, (), [])
    assert git(project / "moved/lib", "config", "user.nick") == "Kept\n"
    assert not (project / "gone").exists()


async def test_a_hook_needs_more_than_an_ordinary_write_call(sandbox, project):
    make_repository(project)
    await run(sandbox, "echo run > .git/hooks/pre-commit")
    assert not (project / ".git/hooks/pre-commit").exists()


@pytest.mark.parametrize("tier", [Tier.NAMESPACES])
async def test_the_users_own_git_config_during_a_job_stays(sandbox, project):
    make_repository(project)
    async with sandbox.spawn(launch("sleep 600", background=True)):
        git(project, "config", "user.nick", "Kept")
    assert git(project, "config", "user.nick") == "Kept\n"


@pytest.mark.parametrize("tier", [Tier.NAMESPACES])
async def test_a_server_with_a_write_grant_can_stage_but_not_add_hooks(sandbox, project):
    make_repository(project)
    command = f"cd {project}; touch f; git add f; touch .git/hooks/x"
    await run(sandbox, command, "absent", Policy(write_paths=(project,)))
    assert git(project, "status", "--short") == "A  f\n"
    assert not (project / ".git/hooks/x").exists()


def test_shutting_the_workspace_hides_no_change_from_the_guard(as_user, project):
    make_repository(project)
    as_user(
        "touch .git/hooks/pre-commit koda.toml; chmod 100 .git/hooks; chmod 0 .", writes_git=True
    )
    assert not (project / ".git/hooks/pre-commit").exists()
    assert not (project / "koda.toml").exists()
