import pytest

from tests.support.model import call
from tests.support.shell import Sleep, sandboxed
from tui.runtime.protocol import commands, events
from tui.tools.shell import jobs


@pytest.fixture
async def agent(koda):
    return await sandboxed(koda)


@pytest.fixture(autouse=True)
def patient(monkeypatch):
    """A read waits for the job, however loaded the machine is."""
    monkeypatch.setattr(jobs, "FIRST_OUTPUT_WAIT_S", 60)
    monkeypatch.setattr(jobs, "SETTLE_S", 0.05)


async def start(agent, command, answers="y", **arguments):
    ending = await agent.call("run_command", answers, command=command, background=True, **arguments)
    return ending.result


async def ended(agent, number):
    job = agent.toolbox.shell.jobs.find(number)
    while job.state == "running":
        await agent.wait_for(events.ToolsChanged)
    return job


async def test_a_job_returns_with_its_first_output_and_each_read_gives_what_is_new(agent, project):
    first = await start(agent, "echo one; until [ -e go ]; do sleep 0.02; done; echo two; exit 3")
    assert first.text == "Job 1: running.\none"

    (project / "go").touch()
    job = await ended(agent, 1)

    assert (job.state, job.status, job.tail) == ("exited", "exit 3", "one\ntwo\n")
    result = (await agent.call("job", id=1)).result
    assert (result.text, result.exit_code) == ("Job 1 has ended.\ntwo\n[exit 3]", 3)


async def test_stopping_a_job_ends_its_processes(agent):
    sleep = Sleep()
    await start(agent, f"{sleep} & sleep 0.1; echo up; wait")
    assert sleep.running == 1
    result = (await agent.call("job", id=1, action="stop")).result
    assert (result.outcome, result.is_error, sleep.running) == ("stopped", False, 0)


async def test_a_stopped_job_still_tells_what_it_was_denied(agent, home):
    (home / "notes.txt").touch()
    await start(agent, f'echo "$(cat {home}/notes.txt 2>&1)"; sleep 600')
    result = (await agent.call("job", id=1, action="stop")).result
    assert [line.value for line in result.grants] == ["~/notes.txt"]


async def test_jobs_end_with_koda(agent):
    sleep = Sleep()
    await start(agent, f"{sleep} & echo up; wait")
    await agent.stop()
    assert not sleep.running


async def test_jobs_end_with_their_conversation(agent):
    sleep = Sleep()
    await start(agent, f"{sleep} & echo up; wait")
    await agent.toolbox.reset()
    assert (list(agent.toolbox.shell.jobs), sleep.running) == ([], 0)


async def test_esc_while_a_job_starts_stops_it(agent, model):
    model.script(call("run_command", command="sleep 600", access="read", background=True))
    agent.send(commands.Prompt("Go."))
    await agent.wait_for(events.ToolsChanged, lambda _: agent.toolbox.shell.jobs.running)
    agent.send(commands.Interrupt())
    await agent.wait_for(events.TurnFinished)
    assert [job.state for job in agent.toolbox.shell.jobs] == ["stopped"]


async def test_a_job_has_a_timeout_only_if_its_call_names_one(koda):
    agent = await sandboxed(koda, config="[shell]\ntimeout_s = 0.01")
    await start(agent, "echo up; sleep 600")
    await start(agent, "echo up; sleep 600", timeout_s=0.2)
    assert (await ended(agent, 2)).status == "timed out"
    assert [job.id for job in agent.toolbox.shell.jobs.running] == [1]


async def test_the_number_of_jobs_is_bounded(agent, monkeypatch):
    monkeypatch.setattr(jobs, "MAX_RUNNING", 1)
    monkeypatch.setattr(jobs, "MAX_ENDED", 1)
    for number in (1, 2):
        await start(agent, "true")
        await ended(agent, number)
    await start(agent, "echo up; sleep 600")
    assert "Stop one of: 3" in (await start(agent, "true", "")).text
    assert (await agent.call("job", id=1)).result.text == (
        "There is no job 1. Jobs: 2 (exited) true; 3 (running) echo up; sleep 600."
    )


async def test_plan_mode_reads_any_job_and_stops_only_read_jobs(agent):
    await start(agent, "while echo up; do sleep 0.1; done")
    agent.send(commands.SetMode("plan"))
    await start(agent, "echo up; sleep 600", "")
    assert "up" in (await agent.call("job", id=1)).result.text
    assert isinstance(await agent.call("job", id=1, action="stop"), events.CallRefused)
    await agent.call("job", id=2, action="stop")
    assert [job.state for job in agent.toolbox.shell.jobs] == ["running", "stopped"]


async def test_a_later_write_call_reaches_a_server_started_as_a_job(agent):
    serve = (
        "import http.server as h; s = h.HTTPServer(('127.0.0.1', 0), h.SimpleHTTPRequestHandler)"
    )
    first = await start(agent, f'python3 -c "{serve}; print(s.server_port); s.serve_forever()"')
    url = f"http://127.0.0.1:{first.text.split()[-1]}/"
    get = f"import urllib.request as u; print(u.urlopen('{url}').status)"
    result = (await agent.call("run_command", "y", command=f'python3 -c "{get}"')).result
    assert result.text == "200\n[exit 0]"
