import anyio
import psutil
import pytest

from tests.runtime.sandbox.support import git, launch, make_repository, need, run, write
from tui.runtime.config import trust
from tui.runtime.config.store import ConfigStore
from tui.runtime.protocol.options import Options
from tui.runtime.protocol.policy import Policy
from tui.runtime.sandbox.launch import Tier
from tui.runtime.util import dirs
from tui.runtime.workspace.workspace import Workspace


def answering(answer, diffs):
    async def keep(diff):
        diffs.append(diff)
        return answer

    return keep


async def test_an_absent_koda_toml_and_koda_folder_stay_absent(sandbox, project):
    ran = await run(sandbox, "echo x > koda.toml; mkdir -p .koda/agents; touch .koda/agents/a.md")
    assert ran.report.reverted == (".koda/agents/a.md", "koda.toml")
    assert list(project.iterdir()) == []
    assert [path.read_text() for path in dirs.state_dir().rglob("koda.toml")] == ["x\n"]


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
async def test_kodas_own_edit_during_a_command_stays(sandbox, project, how):
    async with sandbox.spawn(launch("sleep 600")):
        write(project, {"koda.toml": "# added by koda"})
        if how == "trusted":
            trust.save_trust(trust.read_project(project))
        else:
            await sandbox.accept_changes([project / "koda.toml"])
    assert (project / "koda.toml").exists()


STEERING = {
    ".git/hooks/pre-commit": "echo run > .git/hooks/pre-commit",
    ".git/config": "git config core.fsmonitor run",
    ".git/commondir": "echo run > .git/commondir",
    ".git/worktrees/w/config.worktree": "mkdir -p .git/worktrees/w; cd $_; touch HEAD; "
    "echo run > config.worktree",
    ".git/modules/a/b/hooks/x": "mkdir -p .git/modules/a/b/hooks; cd $_; touch ../HEAD; "
    "echo run > x",
    ".git/info/attributes": "echo '* filter=run' > .git/info/attributes",
    ".git/rebase-merge/git-rebase-todo": "mkdir -p .git/rebase-merge; cd $_; "
    "echo exec run > git-rebase-todo",
    "new/.git/config": "git init -q new; git -C new config core.fsmonitor run",
    "new/.git": "mkdir new; echo gitdir: run > new/.git",
}


@pytest.mark.parametrize("name", STEERING)
async def test_what_controls_git_is_reverted_unless_accepted(sandbox, project, name):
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


NAMED = {
    "tools/hooks/pre-commit": ["config", "core.hooksPath", "tools/hooks"],
    "shared.gitconfig": ["config", "include.path", "../shared.gitconfig"],
    "store/hooks/pre-commit": ["init", "-q", "--separate-git-dir", "store"],
}


@pytest.mark.parametrize("writes_git", [False, True])
@pytest.mark.parametrize("name", NAMED)
async def test_what_git_obeys_outside_dot_git_is_guarded_too(sandbox, project, name, writes_git):
    make_repository(project)
    git(project, *NAMED[name])
    write(project, {name: "# mine"})
    ran = await run(sandbox, f"echo '# run' > {name}; touch other", writes_git=writes_git)
    assert (project / name).read_text() == "# mine"
    assert (project / "other").exists()
    assert ran.report.reverted == (name,) or ran.denied == [(None, str(project / name))]
    await run(
        sandbox, f"echo '# run' > {name}", writes_git=True, keep_git_change=answering(True, [])
    )
    assert (project / name).read_text() == "# run\n"


@pytest.mark.parametrize(
    "how", ["mkdir -p tools; mv mine tools/hooks", "mv mine hooks; ln -s . tools"]
)
async def test_a_hooks_folder_that_is_named_but_missing_stays_empty(sandbox, project, how):
    make_repository(project)
    git(project, "config", "core.hooksPath", "tools/hooks")
    ran = await run(sandbox, f"mkdir mine; touch mine/pre-commit; {how}")
    assert (ran.status, len(ran.report.reverted)) == (0, 1)
    assert not (project / "tools/hooks/pre-commit").exists()


@pytest.mark.parametrize("writes_git", [False, True])
@pytest.mark.parametrize("is_new", [False, True])
async def test_a_bare_repository_is_guarded(sandbox, project, is_new, writes_git):
    git(project, "init", "-q", "--bare", "other" if is_new else "deep/store")
    command = "git init -q --bare deep/store; cd deep/store; git config core.pager run"
    await run(sandbox, f"{command}; touch hooks/update ../plain", writes_git=writes_git)
    assert "run" not in git(project / "deep/store", "config", "--list")
    assert not (project / "deep/store/hooks/update").exists()


async def test_a_push_to_a_bare_repository_in_the_workspace_asks_nothing(sandbox, project):
    make_repository(project)
    ran = await run(sandbox, "git init -q --bare store; git push -q store main", writes_git=True)
    assert (ran.status, ran.report.reverted) == (0, ())
    assert git(project / "store", "log", "--format=%s", "main") == "first\n"


async def test_the_hooks_of_a_repository_above_the_workspace_are_guarded(open_sandbox, project):
    write(project, {"app/hooks/pre-commit": "# mine"})
    make_repository(project)
    git(project, "config", "core.hooksPath", "app/hooks")
    await run(await open_sandbox(Workspace(project / "app")), "echo run > hooks/pre-commit")
    assert (project / "app/hooks/pre-commit").read_text() == "# mine"


async def test_a_repository_in_a_write_grant_is_guarded(sandbox, home):
    write(home, {"lib/file": ""})
    make_repository(home / "lib")
    command = "cd ~/lib; git tag made; touch .git/hooks/pre-commit"
    await run(sandbox, command, policy=Policy(write_paths=(home / "lib",)), writes_git=True)
    assert git(home / "lib", "tag") == "made\n"
    assert not (home / "lib/.git/hooks/pre-commit").exists()


async def test_a_pointer_to_another_repository_costs_that_one_nothing(sandbox, home, project):
    write(home, {"other/file": ""})
    make_repository(home / "other")
    git(home / "other", "config", "user.nick", "Kept")
    ran = await run(sandbox, "echo gitdir: ~/other/.git > .git")
    assert ran.report.reverted == (".git",)
    assert git(home / "other", "config", "user.nick") == "Kept\n"


async def test_killing_koda_skips_no_taking_back_and_the_next_start_says_so(
    start_driver, sandbox, home, project, tier
):
    make_repository(project)
    command = "touch koda.toml .git/hooks/pre-commit; git tag made; touch up; sleep 600"
    with start_driver() as driver:
        driver.send(home, tier, command, writes_git=True)
        while not (project / "up").exists():
            await anyio.sleep(0.01)
        assert (project / ".git/hooks/pre-commit").exists()
        (server,) = psutil.Process(driver.process.pid).children()
        scratch = anyio.Path(server.cmdline()[-1])
        driver.process.kill()
    while await scratch.exists():
        await anyio.sleep(0.02)
    assert not (project / ".git/hooks/pre-commit").exists()
    assert not (project / "koda.toml").exists()
    assert (project / ".git/refs/tags/made").exists()
    assert "koda.toml, .git/hooks/pre-commit" in await sandbox.unreported_reverts()
    assert await sandbox.unreported_reverts() == ""


async def test_only_what_no_result_told_of_is_left_for_the_next_start(sandbox, project):
    await run(sandbox, "touch koda.toml")
    assert await sandbox.unreported_reverts() == ""
    async with sandbox.spawn(launch("touch koda.toml; echo; sleep 600")) as process:
        await process.stdout.receive()
    assert "koda.toml" in await sandbox.unreported_reverts()


async def test_a_first_koda_toml_beside_a_job_stays_but_only_a_review_trusts_it(sandbox, workspace):
    async with sandbox.spawn(launch("sleep 600", background=True)) as job:
        write(workspace.root, {"koda.toml": "# by hand"})
        await job.stop()
        report = await job.report("")
    assert (report.reverted, report.unreviewed) == ((), ("koda.toml",))
    assert (workspace.root / "koda.toml").read_text() == "# by hand"
    assert ConfigStore(workspace, Options(workspace.root, trust=True)).awaits_trust


@pytest.mark.parametrize("tier", [Tier.LANDLOCK])
async def test_a_second_launch_does_not_bring_back_what_was_taken_back(sandbox, project):
    async with sandbox.spawn(launch("touch koda.toml; echo; sleep 600")) as first:
        await first.stdout.receive()
        async with sandbox.spawn(launch("sleep 600")):
            await first.stop()
    assert not (project / "koda.toml").exists()


def publish(project):
    """As `git remote add` and `git push -u` leave the config."""
    git(project, "remote", "add", "origin", "git@forge.example:me/app.git")
    track(project)


def track(project):
    git(project, "config", "branch.main.remote", "origin")
    git(project, "config", "branch.main.merge", "refs/heads/main")


@pytest.mark.parametrize("is_inert", [True, False])
async def test_a_repository_begun_beside_a_job_stays_if_it_runs_nothing(sandbox, project, is_inert):
    need("git")
    async with sandbox.spawn(launch("sleep 600", background=True)):
        make_repository(project)
        publish(project)
        git(project, "config", "user.name" if is_inert else "core.pager", "mine")
    assert (".git/config" in await sandbox.unreported_reverts()) is not is_inert
    assert (project / ".git/config").exists() is is_inert


async def test_a_first_push_beside_a_job_stays(sandbox, project):
    make_repository(project)
    async with sandbox.spawn(launch("sleep 600", background=True)):
        track(project)
    assert git(project, "config", "branch.main.remote") == "origin\n"


async def test_an_edit_behind_a_linked_koda_toml_stays(sandbox, home, project):
    write(home, {"dots/koda.toml": "# old"})
    (project / "koda.toml").symlink_to(home / "dots/koda.toml")
    async with sandbox.spawn(launch("sleep 600", background=True)):
        write(home, {"dots/koda.toml": "# new"})
    assert (project / "koda.toml").read_text() == "# new"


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
async def test_the_users_own_work_during_a_job_stays(sandbox, project):
    write(project, {"koda.toml": "# old"})
    make_repository(project)
    async with sandbox.spawn(launch("sleep 600", background=True)):
        git(project, "config", "core.pager", "mine")
        publish(project)
        git(project, "worktree", "add", "-q", "trees/one")
        write(project, {"draft": "# new", "stray/.git": "gitdir: ../elsewhere\n"})
        (project / "draft").replace(project / "koda.toml")
    assert git(project / "trees/one", "config", "core.pager") == "mine\n"
    assert git(project / "trees/one", "branch", "--show-current") == "one\n"
    assert (project / "koda.toml").read_text() == "# new"
    assert not (project / "stray/.git").exists()


@pytest.mark.parametrize("tier", [Tier.NAMESPACES])
async def test_a_server_with_a_write_grant_can_stage_but_not_add_hooks(sandbox, project):
    make_repository(project)
    command = f"cd {project}; touch f; git add f; touch .git/hooks/x"
    await run(sandbox, command, "absent", Policy(write_paths=(project,)))
    assert git(project, "status", "--short") == "A  f\n"
    assert not (project / ".git/hooks/x").exists()


def test_shutting_the_workspace_hides_no_change_from_the_guard(as_user, project):
    make_repository(project)
    git(project, "config", "core.hooksPath", "tools/hooks")
    plant = "mkdir -p tools/hooks; touch {.git,tools}/hooks/pre-commit koda.toml"
    as_user(f"{plant}; chmod 100 .git/hooks; chmod 0 tools .", writes_git=True)
    assert not (project / "tools/hooks/pre-commit").exists()
    assert not (project / ".git/hooks/pre-commit").exists()
    assert not (project / "koda.toml").exists()
