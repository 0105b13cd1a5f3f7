"""How many answers everyday git takes, through the broker and the real sandbox."""

import pytest

from tests.runtime.sandbox.support import git, make_repository, write
from tui.runtime.protocol import commands, events


@pytest.fixture
async def agent(koda, home, project):
    write(home, {".gitconfig": "[user]\nname = T\nemail = t@example.com\n"})
    make_repository(project)
    return await koda(yes=True)


async def shell(agent, command, answers=""):
    return (await agent.call("run_command", answers, command=command, access="write")).result


async def test_a_push_takes_one_answer_and_none_after_always(agent, home):
    git(home, "init", "-q", "--bare", "forge.git")
    await shell(agent, f"git remote add origin {home}/forge.git")
    assert (await shell(agent, "git push -u origin main", "a")).exit_code == 0
    assert (await shell(agent, "git push origin main:other")).exit_code == 0
    assert git(home / "forge.git", "branch") == "  main\n  other\n"


@pytest.mark.parametrize("answer", "yn")
async def test_a_hook_installer_takes_one_answer(agent, project, answer):
    write(project, {"bin/pre-commit": "#!/bin/sh\necho check > .git/hooks/pre-commit\n"})
    (project / "bin/pre-commit").chmod(0o755)
    await shell(agent, "bin/pre-commit install", answer)
    assert "+check" in agent.questions[0].preview
    assert (project / ".git/hooks/pre-commit").exists() is (answer == "y")


async def test_a_worktree_beside_the_project_takes_one_grant(agent, home):
    refused = await shell(agent, "git worktree add ../beside")
    assert [line.field for line in refused.grants] == ["write_paths"]
    await agent.koda.perform(commands.AddGrants(refused.grants))
    await shell(agent, "git worktree add ../beside")
    await shell(agent, "cd ../beside && git commit --allow-empty -m Beside")
    assert git(home / "beside", "log", "-1", "--format=%s %D") == "Beside HEAD -> beside\n"


@pytest.mark.parametrize("command", ["git commit --allow-empty -m x", "echo x > src/target/a"])
async def test_a_read_calls_change_is_said_to_be_discarded(agent, project, command):
    write(project, {"src/target/a": ""})
    result = (await agent.call("run_command", command=command, access="read")).result
    assert result.exit_code or "discarded" in " ".join(result.notes)
    assert not agent.all(events.FilesChanged) and git(project, "log", "--format=%s") == "first\n"
