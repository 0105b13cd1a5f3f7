import json
import os
import random
import signal
import subprocess
import sys
import threading
from pathlib import Path

import pytest

from tests.support.model import call, calls, fail, say
from tests.support.program import KODA, run_koda, scripted
from tui.runtime.protocol import events
from tui.runtime.storage import session_file

TOOLS = """
[[tools]]
name = "grep_todos"
description = "Find TODO comments matching a term."
command = "grep -rn 'TODO.*{term}' src"
args = ["term"]
mutating = false
"""


@pytest.fixture
def ask(project, model):
    return lambda *arguments, **options: run_koda(project, *scripted(model), *arguments, **options)


def test_the_answer_goes_to_stdout_and_progress_to_stderr(ask, model, project):
    (project / "koda.toml").write_text(TOOLS)
    (project / "src").mkdir()
    (project / "src/a.py").write_text("# TODO: auth\n")
    model.script(
        calls(call("grep_todos", term="auth"), text="Looking."), say("One \x1b]0;x\x07TODO.")
    )
    done = ask("--trust", "-p", "Which?", stdin="piped words")
    assert (done.returncode, done.stdout) == (0, "One ␛]0;x␇TODO.\n")
    assert "Looking.\n> grep_todos" in done.stderr
    assert "No files changed" in done.stderr
    assert model.requests[0].user_texts == ["Which?\n\npiped words"]
    assert model.last_tool_result == "src/a.py:1:# TODO: auth\n[exit 0]"


def test_json_prints_events(ask):
    lines = [json.loads(line) for line in ask("-p", "Hi", "--json").stdout.splitlines()]
    assert {"PromptSubmitted", "TextStreamed", "TurnFinished"} <= {line["type"] for line in lines}
    assert [x["message"]["text"] for x in lines if x["type"] == "ReplyFinished"] == ["Done."]
    assert [x["files"] for x in lines if x["type"] == "TurnSummarized"] == [[]]


def test_what_would_ask_is_refused_and_listed(ask, model, project):
    model.script(call("write_file", path="a", content=""))
    done = ask("-p", "Go")
    assert done.returncode == 0
    assert "Refused (1):\n- write_file a: " in done.stderr
    assert not (project / "a").exists()


def test_yes_stops_at_the_edge_of_the_grant(ask, model, project, home):
    (project / ".env").write_text("TOKEN=hidden")
    model.script(
        calls(
            call("write_file", path="a", content=""),
            call("write_file", path="../outside", content=""),
            call("write_file", path="koda.toml", content=""),
            call("read_file", path=".env"),
            call("run_command", command="touch full", access="full"),
            call("web_fetch", url="http://127.0.0.1:9/"),
        )
    )
    assert "Refused (5):" in ask("--yes", "-p", "Go").stderr
    assert sorted(path.name for path in project.iterdir()) == [".env", "a"]
    assert not (home / "outside").exists()


def test_plan_changes_nothing_even_with_yes(ask, model, project):
    model.script(
        calls(call("write_file", path="a", content=""), call("run_command", command="touch b"))
    )
    ask("--plan", "--yes", "-p", "Go")
    assert not list(project.iterdir())


def test_an_untrusted_config_stops_a_script_until_it_is_trusted(ask, model, project):
    (project / "koda.toml").write_text(TOOLS)
    stopped = ask("-p", "Go")
    assert (stopped.returncode, model.requests) == (2, [])
    assert "koda trust" in stopped.stderr
    assert run_koda(project, "log").returncode == 0
    assert ask("--no-project-config", "-p", "Go").returncode == 0
    assert "grep -rn" in run_koda(project, "trust").stdout
    assert ask("-p", "Go").returncode == 0
    assert ["grep_todos" in request.tool_names for request in model.requests] == [False, True]


def test_exit_statuses(ask, model, project):
    model.script(fail(401))
    for done, status, cause in [
        (ask("-p", "Go"), 1, "401"),
        (ask("-p", " "), 2, "empty"),
        (ask("--nonsense"), 2, "No such option"),
        (ask("--resume", "nothing", "-p", "Go"), 2, "No session here matches"),
        (ask(), 2, "needs a terminal"),
        (run_koda(project, "--base-url", model.url, "-p", "Go"), 2, "--model"),
    ]:
        assert (done.returncode, done.stdout) == (status, "")
        assert cause in done.stderr
        assert "Traceback" not in done.stderr


def test_with_no_model_anywhere_it_exits_2(project):
    alone = ["unshare", "--map-current-user", "--net"]
    if sys.platform != "linux" or subprocess.run([*alone, "true"], capture_output=True).returncode:
        pytest.skip("looking for model servers needs a network of its own")
    done = subprocess.run([*alone, KODA, "-p", "Hi"], cwd=project, input=b"", capture_output=True)
    assert done.returncode == 2
    assert b"No model is set up" in done.stderr


def test_ctrl_c_exits_130_and_keeps_the_session(ask, model, project):
    model.script(say("Half", hold=threading.Event()))
    command = [KODA, *scripted(model), "--json", "-p", "Go"]
    with subprocess.Popen(
        command, cwd=project, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE
    ) as koda:
        next(line for line in koda.stdout if b"TextStreamed" in line)
        koda.send_signal(signal.SIGINT)
        assert koda.wait(60) == 130
    ask("-c", "-p", "Go on")
    assert model.requests[-1].assistant_texts[0].startswith("Half")


def test_tools_lists_what_each_position_gets(project):
    (project / "koda.toml").write_text(TOOLS)

    def names(*flags):
        return {
            e["name"]
            for e in json.loads(run_koda(project, "tools", "--trust", "--json", *flags).stdout)
        }

    assert names() > names("--plan") > names("--subagent")
    assert "grep_todos" in names() - names("--plan")
    assert (
        "grep_todos   custom" in run_koda(project.parent, "-C", project, "--trust", "tools").stdout
    )


def test_log_lists_model_requests(ask, model, project):
    ask("-p", "Hi")
    entries = [json.loads(line) for line in run_koda(project, "log", "--json").stdout.splitlines()]
    assert {(e["origin"], e["target"]) for e in entries} == {("model", model.url.split("/")[2])}


def test_undo_works_from_a_script_and_the_model_hears_of_it(ask, model, project):
    (project / "a").write_text("mine")
    model.script(call("run_command", command="rm a; touch b"))
    ask("--yes", "--no-sandbox", "-p", "Go")
    assert "restored a" in run_koda(project, "undo").stdout
    assert {path.name: path.read_text() for path in project.iterdir()} == {"a": "mine"}
    ask("-c", "-p", "Well?")
    assert "ran undo" in model.requests[-1].user_texts[-1]
    run_koda(project, "undo", "--redo")
    assert [path.name for path in project.iterdir()] == ["b"]


def test_a_project_with_its_own_tui_package_is_no_trouble(ask, model, project):
    for name in ("tui/__init__.py", "click.py"):
        (project / name).parent.mkdir(exist_ok=True)
        (project / name).write_text("raise SystemExit('shadowed')")
    model.script(call("run_command", command="echo $PYTHONPATH"))
    done = ask("--yes", "-p", "Go", env=os.environ | {"PYTHONPATH": "."})
    assert (done.stdout, model.last_tool_result) == ("Done.\n", ".\n[exit 0]")


def test_a_home_that_cannot_be_written_still_gets_its_answer(ask, home):
    (home / ".local").write_text("not a folder")
    done = ask("-p", "Hi")
    assert (done.returncode, done.stdout) == (0, "Done.\n")
    assert "Can't save this session" in done.stderr


def test_doctor_names_each_fault(ask, model, project):
    assert "scripted answers" in ask("doctor").stdout
    model.script(fail(401))
    assert "FAIL  model" in ask("doctor").stdout
    (project / "koda.toml").write_text("modle = 1")
    broken = ask("--trust", "doctor")
    assert broken.returncode == 1
    assert "Did you mean model?" in broken.stdout


@pytest.mark.parametrize("shell", ["bash", "zsh", "fish"])
def test_completion_offers_subcommands(project, shell):
    assert "_KODA_COMPLETE" in run_koda(project, "completion", shell).stdout
    typed = {"COMP_WORDS": "koda doc", "COMP_CWORD": "doc" if shell == "fish" else "1"}
    env = os.environ | typed | {"_KODA_COMPLETE": f"{shell}_complete"}
    assert "doctor" in run_koda(project, env=env).stdout


def test_a_kill_at_any_moment_loses_nothing_that_was_shown(ask, model, project, workspace):
    seeded = random.Random(7)
    steps = [
        lambda n: calls(
            call("write_file", path=f"f{n}", content=str(n)), call("list_dir", path=".")
        ),
        lambda n: calls(call("run_command", command=f"echo {n} >> log"), text="Running. " * 20),
        lambda n: call("delegate", task=f"Look {n}."),
    ]

    def respond(request):
        number = len(model.requests)
        return steps[number % 3](number) if "delegate" in request.tool_names else say("Report.")

    ask("-p", "Start.")
    model.respond = respond
    shown = []
    for _ in range(8):
        command = [KODA, *scripted(model), "-c", "--yes", "--no-sandbox", "--json", "-p", "Go."]
        quiet = {"stdin": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        with subprocess.Popen(command, cwd=project, stdout=subprocess.PIPE, **quiet) as koda:
            lines = [koda.stdout.readline() for _ in range(seeded.randrange(5, 90))]
            koda.kill()
            shown += filter(None, map(session_file.decode, lines + koda.stdout.readlines()))
        assert koda.returncode == -signal.SIGKILL

    model.respond = lambda _: say("Done.")
    assert ask("-c", "-p", "End.").returncode == 0
    saved = session_file.resume(workspace, "last")
    saved.file.close()
    remaining = iter(saved.events)
    assert sum(isinstance(event, events.CallFinished) for event in shown) > 5
    assert all(event in remaining for event in shown)


def run_with(project, model, *flags, **streams):
    streams = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE} | streams
    command = [KODA, *scripted(model), "-p", "Go.", *flags]
    return subprocess.run(command, cwd=project, stdin=subprocess.DEVNULL, timeout=100, **streams)


@pytest.fixture
def unread():
    reader, writer = os.pipe()
    os.close(reader)
    yield writer
    os.close(writer)


def test_a_reader_that_has_left_ends_the_run_quietly(project, model, unread):
    done = run_with(project, model, "--json", stdout=unread)
    assert (done.returncode, done.stderr) == (1, b"")


def test_the_answer_comes_though_nobody_reads_the_progress(project, model, unread):
    model.script(call("list_dir", path="."))
    done = run_with(project, model, stderr=unread)
    assert (done.returncode, done.stdout) == (0, b"Done.\n")


@pytest.mark.skipif(sys.platform != "linux", reason="needs /dev/full")
def test_an_answer_that_cannot_be_written_is_a_failure(project, model):
    with Path("/dev/full").open("wb") as full:
        done = run_with(project, model, stdout=full)
    assert done.returncode == 1
    assert done.stderr.endswith(b"No space left on device. koda -c shows it.\n")


def test_an_answer_is_printed_in_any_locale(ask, model):
    model.script(say("Snow ☃"))
    done = ask("-p", "Go.", env=os.environ | {"PYTHONIOENCODING": "ascii"})
    assert done.stdout == "Snow \\u2603\n"


def test_tools_are_listed_in_home_too(home):
    assert "read_file" in run_koda(home, "tools").stdout
