import json
import os
import shutil
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import anyio
import pytest

from tests.support.files import git
from tests.support.harness import until
from tests.support.model import call, calls, say
from tests.support.shell import Sleep, sandboxed
from tui.runtime.protocol import commands, events
from tui.runtime.protocol.questions import Answer
from tui.runtime.protocol.results import GrantLine


@pytest.fixture
async def agent(koda):
    return await sandboxed(koda)


@pytest.fixture
def repository(project):
    for arguments in ("init -q", "config user.name T", "config user.email t@example.com"):
        git(project, *arguments.split())
    (project / "a.txt").write_text("a")


@pytest.fixture
def port():
    class Hello(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            self.end_headers()
            self.wfile.write(b"hello")

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), Hello) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server.server_port
        server.shutdown()


def fetch(port):
    if not shutil.which("curl"):
        pytest.skip("needs curl")
    return f"curl -fsS --noproxy '' http://127.0.0.1:{port}/"


async def run(agent, command, answers="y", **arguments):
    return (await agent.call("run_command", answers, command=command, **arguments)).result


async def read(agent, command, **arguments):
    return await run(agent, command, "", access="read", **arguments)


def streamed(agent):
    return "".join(event.text for event in agent.all(events.OutputStreamed))


async def test_a_write_call_asks_and_then_changes_the_workspace(agent, project):
    result = await run(agent, "echo hi > made; echo out; echo err >&2")
    assert agent.questions[0].preview == "echo hi > made; echo out; echo err >&2"
    assert (project / "made").read_text() == "hi\n"
    assert (result.text, result.exit_code, result.is_error) == ("out\nerr\n[exit 0]", 0, False)
    assert (result.notes, result.grants, result.rerun) == ((), (), None)


async def test_a_denied_command_does_not_run(agent, project):
    assert isinstance(await agent.call("run_command", "n", command="touch M"), events.CallRefused)
    assert not (project / "M").exists()


@pytest.mark.parametrize(
    ("command", "closing"), [("exit 3", "[exit 3]"), ("kill -9 $$", "SIGKILL")]
)
async def test_the_model_learns_how_a_command_failed(agent, model, command, closing):
    assert (await read(agent, command)).is_error
    assert closing in model.last_tool_result


async def test_a_read_call_runs_unasked_and_its_writes_are_discarded(koda, model, project):
    agent = await sandboxed(koda, "namespaces")
    result = await read(
        agent, "mkdir .ruff_cache; touch .ruff_cache/x; echo 1 > out.txt; cat out.txt"
    )
    assert result.text == "1\n[exit 0]"
    assert result.notes == ('Changes were discarded, as this was access="read": out.txt.',)
    assert result.notes[0] in model.last_tool_result
    assert not list(project.iterdir())


async def test_a_read_call_gets_neither_the_hosts_nor_the_write_paths(koda, home, port):
    (home / "out").mkdir()
    config = f'[shell]\nwrite_paths = ["~/out"]\nnetwork_hosts = ["127.0.0.1:{port}"]'
    agent = await sandboxed(koda, config=config)
    command = f"touch ~/out/made; {fetch(port)}"

    denied = await read(agent, command)
    assert "hello" not in denied.text
    assert not (home / "out/made").exists()
    assert 'it takes access="write"' in " ".join(denied.notes)

    assert "hello" in (await run(agent, command)).text
    assert (home / "out/made").exists()


async def test_read_calls_in_one_reply_run_side_by_side(agent, model):
    one = call("run_command", command="echo started; sleep 600", access="read")
    model.script(calls(one, one))
    agent.send(commands.Prompt("Go."))
    first = await agent.wait_for(events.OutputStreamed)
    await agent.wait_for(events.OutputStreamed, lambda event: event.call_id != first.call_id)
    assert not agent.all(events.CallFinished)


async def test_plan_mode_has_read_access_alone(koda, model, project):
    agent = await sandboxed(koda, plan=True)
    assert (await run(agent, "touch M; echo ran", "")).text.endswith("ran\n[exit 0]")
    assert model.requests[0].tools["run_command"]["parameters"]["properties"]["access"]["enum"] == [
        "read"
    ]
    for access in ("write", "full"):
        ending = await agent.call("run_command", command="touch M", access=access)
        assert isinstance(ending, events.CallRefused)
    assert not (project / "M").exists()


@pytest.mark.parametrize("options", [{"no_sandbox": True}, {"config": "[shell]\nsandbox = false"}])
async def test_with_no_sandbox_a_read_call_asks_and_plan_mode_has_none(koda, options):
    agent = await koda(**options)
    assert (await run(agent, "echo ran", "y", access="read")).exit_code == 0
    assert "No sandbox" in agent.questions[0].note
    assert not {"run_command", "job"} & set(agent.runtime.session.offer("plan").names)


@pytest.mark.parametrize("access", ["write", "full"])
async def test_nothing_waits_for_a_keyboard_a_pager_or_an_editor(agent, repository, access):
    script = "cat; git add a.txt; git commit; git commit -qm first; git log; read a < /dev/tty"
    result = await run(agent, script, access=access)
    assert "empty commit message" in result.text
    assert "    first" in result.text
    assert result.exit_code == 1


@pytest.mark.parametrize("access", ["write", "full"])
async def test_a_command_returns_without_what_it_left_running(agent, access):
    sleep = Sleep()
    assert (await run(agent, f"{sleep} & echo started", access=access)).text == "started\n[exit 0]"
    assert not sleep.running


def family(sleep):
    detached = f'python3 -c \'import os; os.setsid(); os.execvp("sleep", "{sleep}".split())\''
    return f"(trap '' TERM; {sleep} & wait) & {detached} & echo begun; wait"


@pytest.mark.parametrize("access", ["write", "full"])
async def test_esc_ends_every_descendant_and_keeps_the_output(koda, model, access):
    agent, sleep = await sandboxed(koda), Sleep()
    model.script(call("run_command", command=family(sleep), access=access))
    agent.send(commands.Prompt("Go."))
    agent.send(
        commands.AnswerQuestion((await agent.wait_for(events.QuestionAsked)).id, Answer("y"))
    )
    await agent.wait_for(events.OutputStreamed)
    await until(lambda: sleep.running == 2)

    agent.send(commands.Interrupt())

    assert "begun" in (await agent.wait_for(events.CallFinished)).result.text
    assert not sleep.running


@pytest.mark.parametrize("access", ["write", "full"])
async def test_a_timeout_ends_every_descendant_and_says_what_to_do(agent, access):
    sleep = Sleep()
    result = await run(agent, family(sleep), access=access, timeout_s=0.5)
    assert (result.is_error, result.outcome, result.exit_code) == (True, "timed out", None)
    assert "timed out after 0.5 s" in result.text
    assert not sleep.running


async def test_of_a_flood_the_model_gets_head_tail_and_the_count_dropped(agent, model):
    result = await read(agent, "echo first; yes 0123456789 | head -c 500000000; echo; echo last")
    told = model.last_tool_result
    assert told.startswith("first\n")
    assert "last\n[exit 0]" in told
    assert "[499,9" in told
    assert 499_000_000 < result.dropped < 500_000_000
    assert max(len(event.text) for event in agent.all(events.OutputStreamed)) < 20_000


async def test_escape_codes_progress_and_bad_bytes_arrive_as_text(agent, model):
    command = r"printf '\e[31mred\e[0m \e[2J\e]0;t\a\n10%%\r100%%\n\xff\n'"
    model.script(call("run_command", command=command + "; sleep 600", access="read"))
    agent.send(commands.Prompt("Go."))
    await agent.wait_for(events.OutputStreamed, lambda event: "\ufffd" in event.text)
    assert streamed(agent) == "red ␛[2J␛]0;t␇\n100%\n\ufffd\n"
    agent.send(commands.Interrupt())
    await agent.wait_for(events.StatusChanged, lambda status: not status.busy)
    assert (await read(agent, command)).text == "red ␛[2J␛]0;t␇\n100%\n\ufffd\n[exit 0]"


async def test_commands_run_in_bash_whatever_the_users_shell(koda, monkeypatch):
    monkeypatch.setenv("SHELL", "/usr/bin/fish")
    result = await read(await sandboxed(koda), '[[ -n "$BASH_VERSION" ]] && echo bash')
    assert result.text == "bash\n[exit 0]"


@pytest.mark.parametrize("access", ["write", "full"])
async def test_no_provider_key_or_server_secret_is_in_the_environment(koda, monkeypatch, access):
    for name in ("OPENAI_API_KEY", "FOR_MODEL", "FOR_NOTES", "ORDINARY"):
        monkeypatch.setenv(name, f"value-of-{name.lower()}")
    config = """
        [[provider]]
        name = "mine"
        base_url = "http://127.0.0.1:1/v1"
        api_key_env = "FOR_MODEL"
        [[mcp_server]]
        name = "notes"
        command = "/bin/true"
        env = { KEY = "${FOR_NOTES}" }
    """
    agent = await sandboxed(koda, config=config)
    result = await run(agent, "env | grep value-of | cut -d= -f1", access=access)
    assert result.text == "ORDINARY\n[exit 0]"


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        ({"command": " "}, "empty"),
        ({"command": "echo \0"}, "NUL"),
        ({"command": "echo " + "a" * 120_000}, "over 120,000 bytes"),
        ({"command": "ls", "timeout_s": 0}, "timeout_s"),
        ({"command": "ls", "access": "root"}, "access"),
    ],
)
async def test_bad_arguments_are_an_error_and_nothing_asks(agent, arguments, said):
    result = (await agent.call("run_command", **arguments)).result
    assert result.is_error
    assert said in result.text


async def test_always_for_git_status_covers_nothing_attached_to_it(agent, repository, project):
    await run(agent, "git status", "a", access="write")
    assert "git status …" in agent.questions[0].choices[1].label
    assert (await run(agent, "git status --short", "")).exit_code == 0
    for command in ("git status && touch M", "git status $(touch M)", "git status > M"):
        await agent.call("run_command", "n", command=command)
    assert not (project / "M").exists()


async def test_always_for_pytest_covers_its_arguments(agent, project, monkeypatch):
    (project / "pytest").write_text('#!/bin/sh\necho "ran $*"\n')
    (project / "pytest").chmod(0o755)
    monkeypatch.setenv("PATH", f"{project}:{os.environ['PATH']}")
    await run(agent, "pytest", "a")
    assert (await run(agent, "pytest -q 2>&1", "")).text == "ran -q\n[exit 0]"


async def test_a_secret_file_is_masked_until_one_answer_opens_it_for_the_project(agent, project):
    (project / ".env").write_text("A=hidden\n")
    line = GrantLine("shell", "paths", "~/project/.env")

    masked = await read(agent, "cat .env")
    assert "hidden" not in masked.text
    assert any(".env" in note for note in masked.notes)
    assert line in masked.grants

    unmasked = await run(agent, "cat .env", "yy")
    assert (unmasked.text, unmasked.notes) == ("A=hidden\n[exit 0]", ())
    assert agent.store.config.shell.paths
    assert (await read(agent, "cat .env")).text == "A=hidden\n[exit 0]"


async def test_a_search_that_meets_a_secret_file_offers_no_grant(agent, project):
    (project / ".env").write_text("TODO=1\n")
    result = await run(agent, "grep -rn TODO . | head", "", access="read")
    assert (result.notes, result.grants) == (("Secret files were left out: .env.",), ())


async def test_a_denial_names_the_grant_and_offers_a_rerun(agent, model, home):
    (home / "notes.txt").write_text("outside")
    result = await run(agent, f"cat {home}/notes.txt", access="write")
    assert result.grants == (GrantLine("shell", "paths", "~/notes.txt"),)
    assert f"Denied by the sandbox: {home}/notes.txt" in model.last_tool_result

    again = await agent.call(result.rerun.name, "y", **json.loads(result.rerun.arguments))
    assert agent.questions[-1].title == "Run outside the sandbox?"
    assert again.result.text == "outside\n[exit 0]"


async def test_a_new_host_asks(agent, port):
    refused = await run(agent, fetch(port), "yn")
    assert "hello" not in refused.text
    assert refused.grants == (GrantLine("shell", "network_hosts", f"127.0.0.1:{port}"),)
    assert "hello" in (await run(agent, fetch(port), "ys")).text
    assert "hello" in (await run(agent, fetch(port), "y")).text


async def test_a_job_can_ask_for_a_host_after_its_turn_has_ended(agent, project, port):
    command = f"echo up; until [ -e go ]; do sleep 0.02; done; {fetch(port)}"
    await run(agent, command, background=True)
    (project / "go").touch()
    asked = await agent.wait_for(events.QuestionAsked)
    agent.send(commands.AnswerQuestion(asked.id, Answer("y")))
    await agent.wait_for(events.ToolsChanged)
    assert "hello" in agent.toolbox.shell.jobs.find(1).tail


async def test_the_timeout_stands_still_while_the_user_is_asked(koda, model, port):
    agent = await sandboxed(koda)
    model.script(call("run_command", command=fetch(port), timeout_s=3), say("Done."))
    agent.send(commands.Prompt("Go."))
    for thinking_s in (0, 3.1):
        asked = await agent.wait_for(events.QuestionAsked)
        await anyio.sleep(thinking_s)
        agent.send(commands.AnswerQuestion(asked.id, Answer("y")))
    assert (await agent.wait_for(events.CallFinished)).result.text == "hello\n[exit 0]"


@pytest.mark.parametrize(("answer", "kept"), [("y", True), ("n", False)])
async def test_a_change_to_gits_config_stays_only_if_accepted(
    agent, repository, project, answer, kept
):
    result = await run(agent, "git config alias.st status", "y" + answer)
    assert "st = status" in agent.questions[1].preview
    assert ("st = status" in (project / ".git/config").read_text()) == kept
    assert any("reverted:" in note for note in result.notes) != kept


async def test_the_users_own_command_runs_unasked_and_unconfined(agent, home):
    await agent.do(commands.RunShell(f"touch {home}/made"))
    assert (home / "made").exists()
