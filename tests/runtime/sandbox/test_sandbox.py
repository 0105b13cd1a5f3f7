"""Launching, ending, and the environment."""

import os
import uuid

import anyio
import psutil
import pytest

from tests.runtime.sandbox.support import NO_GRANT, launch, processes_with, read_line, run, write
from tests.support.processes import is_alive
from tui.runtime.sandbox.launch import Launch, Tier
from tui.runtime.sandbox.sandbox import Sandbox
from tui.runtime.util import network_log, secrets
from tui.runtime.util.errors import KodaError

either_way = pytest.mark.parametrize("policy", [NO_GRANT, None], ids=["confined", "unconfined"])


@pytest.fixture
def marker():
    return uuid.uuid4().hex


def daemons(marker):
    """Prints a line once a grandchild, and one in a session of its own, are running."""
    sleeper = f"bash -c 'echo; exec -a {marker} sleep 600'"
    return f"{{ read; read; }} < <( ({sleeper} &); (setsid {sleeper} &) ); echo up"


async def wait_for_daemons(marker):
    while len(found := processes_with(marker)) < 2:
        await anyio.sleep(0.01)
    return found


@either_way
async def test_stop_ends_grandchildren_and_setsid_daemons(sandbox, marker, policy):
    async with sandbox.spawn(launch(f"{daemons(marker)}; sleep 600", policy=policy)) as process:
        await wait_for_daemons(marker)
        await process.stop()
        assert processes_with(marker) == []
        assert await process.wait() == 137


@either_way
async def test_what_a_command_leaves_running_ends_with_it(sandbox, marker, policy):
    ran = await run(sandbox, daemons(marker), policy=policy)
    assert (ran.status, ran.output) == (0, "up\n")
    assert processes_with(marker) == []


async def test_cancelling_the_caller_ends_everything(sandbox, marker):
    with anyio.CancelScope() as scope:
        async with sandbox.spawn(launch(f"{daemons(marker)}; sleep 600")) as process:
            await wait_for_daemons(marker)
            scope.cancel()
            await process.wait()
    assert scope.cancelled_caught
    assert processes_with(marker) == []


@either_way
async def test_nothing_outlives_koda_killed_outright(
    start_driver, home, project, tier, marker, policy
):
    with start_driver() as driver:
        driver.send(home, tier, f"{daemons(marker)}; sleep 600", policy=policy, background=True)
        await wait_for_daemons(marker)
        family = psutil.Process(driver.process.pid).children(recursive=True)
        scratch = family[0].cmdline()[-1]
        assert os.path.isdir(scratch)  # noqa: PTH112
        driver.process.kill()

    while any(map(is_alive, family)):
        await anyio.sleep(0.01)
    assert not os.path.lexists(scratch)


async def test_the_callers_error_comes_out_unwrapped(sandbox):
    with pytest.raises(LookupError):
        async with sandbox.spawn(launch("sleep 600")):
            raise LookupError


async def test_pipes_carry_input_and_keep_errors_apart(sandbox):
    async with sandbox.spawn(launch("wc -c; echo oops >&2; exit 3", pipes=True)) as process:
        await process.stdin.send(b"x" * 300_000)
        await process.stdin.aclose()
        assert await read_line(process) == "300000"
        assert await process.stderr.receive() == b"oops\n"
        assert await process.wait() == 3


async def test_a_missing_program_says_so(sandbox):
    async with sandbox.spawn(Launch(["nothing-by-this-name"], "t", NO_GRANT, "writable")) as p:
        assert await read_line(p) == "nothing-by-this-name: No such file or directory"
        assert await p.wait() == 127


@either_way
async def test_a_command_has_no_terminal_no_input_and_no_stray_descriptor(sandbox, policy):
    ran = await run(sandbox, "cat; yes | head -1; ls /proc/self/fd; : </dev/tty", policy=policy)
    assert ran.output.startswith("y\n0\n1\n2\n3\nbash")
    assert ran.status != 0


@either_way
async def test_keys_are_not_inherited(open_sandbox, monkeypatch, policy):
    for name in ("OPENAI_API_KEY", "MINE", "GITHUB_TOKEN", "ORDINARY"):
        monkeypatch.setenv(name, f"value-of-{name}")
    monkeypatch.setenv("INNOCENT", "before " + secrets.remember("value-of-a-server"))
    monkeypatch.setenv("INDEX", "https://me:value-of-login@index.example/")
    sandbox = await open_sandbox(withheld=lambda: {"MINE"})
    ran = await run(sandbox, r"env | grep -o 'value-of-\w*' | sort; echo $GIT_PAGER", policy=policy)
    for_git_push = [] if policy else ["value-of-GITHUB_TOKEN", "value-of-login"]
    assert set(ran.output.split()) == {"value-of-ORDINARY", "cat", *for_git_push}


async def test_a_server_inherits_next_to_nothing(sandbox, monkeypatch):
    monkeypatch.setenv("ORDINARY", "1")
    ran = await run(sandbox, "echo $ORDINARY$OWN", "absent", env={"OWN": "2"})
    assert ran.output == "2\n"


async def test_with_no_sandbox_a_policy_is_refused_and_the_rest_is_logged(workspace, project):
    sandbox = Sandbox(workspace, enabled=False)
    await sandbox.detect()
    with pytest.raises(KodaError, match="--no-sandbox"):
        await run(sandbox, "touch refused")
    await run(sandbox, "touch ran", policy=None)
    await sandbox.aclose()
    assert sandbox.tier == Tier.NONE
    assert [path.name for path in project.iterdir()] == ["ran"]
    assert [(entry.origin, entry.target) for entry in network_log.read()] == [("test", "*")]


async def test_a_projects_own_modules_cannot_shadow_the_launcher(
    open_sandbox, project, monkeypatch
):
    write(project, {"tui/__init__.py": "raise SystemExit", "socket.py": "raise SystemExit"})
    monkeypatch.chdir(project)
    monkeypatch.setenv("PYTHONPATH", str(project))
    assert (await run(await open_sandbox(), "echo fine")).output == "fine\n"


async def test_launches_run_side_by_side_and_leak_nothing(sandbox):
    await run(sandbox, "true")
    before, outputs = psutil.Process().num_fds(), []

    async def one(number):
        outputs.append((await run(sandbox, f"echo {number}")).output)

    async with anyio.create_task_group() as group:
        for number in range(12):
            group.start_soon(one, number)
    assert sorted(map(int, outputs)) == list(range(12))
    assert (
        psutil.Process().num_fds() <= before + 4
    )  # Two sandboxes may stand by, with two sockets each.
