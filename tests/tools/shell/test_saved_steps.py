"""Readers that ask nothing, a subagent's commands, waiting for a job, and the user's own shell."""

import shutil

import pytest

from tests.support.files import plant
from tests.support.harness import until
from tests.support.model import call, say
from tui.runtime.protocol import commands, events


async def test_known_readers_run_unasked_when_access_is_left_out(koda, project):
    plant(project, {"f": "text"})
    agent = await koda()
    assert "text" in (await agent.call("run_command", command="ls | xargs cat")).result.text
    assert isinstance(await agent.call("run_command", "n", command="ls > g"), events.CallRefused)


async def test_a_subagent_runs_read_calls_with_no_grant(koda, model, project, home):
    plant(home, {"project/f": "inside", "granted/f": "outside"})
    agent = await koda(f'[shell]\npaths = ["{home}/granted"]\n', yes=True)
    model.script(
        call("delegate", task="Look."),
        call("run_command", command=f"cat f {home}/granted/f; touch g"),
        call("run_command", command="touch g", access="write"),
        call("run_command", command="sleep 9", background=True),
        say("Seen."),
        say("Done."),
    )
    await agent.prompt()
    text = agent.all(events.CallFinished)[0].result.text
    assert "inside" in text and "outside" not in text
    assert len(agent.all(events.CallRefused)) == 2 and not (project / "g").exists()


async def test_a_job_can_be_waited_for_and_an_unseen_end_is_told(koda, project):
    agent = await koda(yes=True)
    for name in "ab":
        script = f"echo started; until [ -e {name} ]; do sleep 0.05; done; sleep 0.3; exit 3"
        await agent.call("run_command", command=script, background=True)
    assert "running" in (await agent.call("job", id=1, action="wait", wait_s=0.1)).result.text
    plant(project, {"a": ""})
    assert (await agent.call("job", id=1, action="wait")).result.exit_code == 3
    changes = len(agent.all(events.ToolsChanged))
    plant(project, {"b": ""})
    await until(lambda: len(agent.all(events.ToolsChanged)) > changes)
    await agent.call("list_dir")
    assert any("Job 2" in e.text and "exit 3" in e.text for e in agent.all(events.ContextAdded))


RC_FILES = {"bash": ".bashrc", "zsh": ".zshrc", "fish": ".config/fish/config.fish"}


@pytest.mark.parametrize("shell", RC_FILES)
@pytest.mark.parametrize(
    ("rc", "command", "expected"),
    [
        ("echo Welcome; cd /; cat /dev/tty; alias hi='ls'", "hi; exit 3", "f\n"),
        ("exec true", "ls; exit 3", "f\n"),
    ],
)
async def test_the_users_command_runs_in_their_own_shell(
    koda, project, home, monkeypatch, shell, rc, command, expected
):
    if not (program := shutil.which(shell)):
        pytest.skip(f"{shell} is not installed")
    monkeypatch.setenv("SHELL", program)
    guard = "status is-interactive; or return\n" * (shell == "fish")
    plant(home, {RC_FILES[shell]: guard + rc + "\n", "project/f": ""})
    agent = await koda()
    await agent.do(commands.RunShell(command))
    result = agent.all(events.CallFinished)[0].result
    assert result.exit_code == 3 and result.text.partition("[")[0].strip() == expected.strip()
