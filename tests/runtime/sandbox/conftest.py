import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import astuple
from functools import cache
from pathlib import Path

import anyio
import pytest

from tests.runtime.sandbox.driver import USER
from tests.runtime.sandbox.support import NO_GRANT, Ran
from tui.runtime.sandbox.launch import Denial, Report, Tier
from tui.runtime.sandbox.sandbox import Sandbox
from tui.runtime.workspace.workspace import Workspace

PYTHON_FIRST = f"{Path(sys.executable).parent}:/usr/local/bin:/usr/bin:/bin"
LINUX_TIERS = [Tier.NAMESPACES, Tier.LANDLOCK]


@pytest.fixture(autouse=True)
def plain_environment(request, monkeypatch):
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    if not request.node.get_closest_marker("toolchain"):
        monkeypatch.setenv("PATH", PYTHON_FIRST)


@pytest.fixture(params=LINUX_TIERS)
def tier(request):
    return request.param


@cache
def why_not(tier, folder):
    async def detect():
        sandbox = Sandbox(Workspace(folder), best=tier)
        await sandbox.detect()
        await sandbox.aclose()
        return "" if sandbox.tier == tier else sandbox.advice or f"there is no {tier} tier here"

    with ThreadPoolExecutor() as apart_from_the_tests_loop:
        return apart_from_the_tests_loop.submit(anyio.run, detect).result()


@pytest.fixture(autouse=True)
def skip_a_missing_tier(request, tmp_path_factory):
    tier = "tier" in request.fixturenames and request.getfixturevalue("tier")
    if tier and (reason := why_not(tier, tmp_path_factory.getbasetemp())):
        pytest.skip(reason)


@pytest.fixture
async def open_sandbox(workspace, tier):
    opened = []

    async def open_one(at=workspace, **options):
        opened.append(sandbox := Sandbox(at, best=tier, **options))
        await sandbox.detect()
        assert sandbox.tier == tier, sandbox.advice
        return sandbox

    yield open_one
    for sandbox in opened:
        await sandbox.aclose()


@pytest.fixture
async def sandbox(open_sandbox):
    return await open_sandbox()


class Driver:
    def __init__(self, process):
        self.process = process

    def send(self, home, tier, command, workspace="writable", policy=NO_GRANT, **options):
        if os.geteuid() == 0:
            for path in (home, *home.rglob("*")):
                if path.lstat().st_uid == 0:
                    os.lchown(path, USER, path.lstat().st_gid or USER)
        request = {"home": home, "best": tier, "command": command, "workspace": workspace}
        request |= {"policy": policy and astuple(policy), **options}
        print(json.dumps(request, default=str), file=self.process.stdin, flush=True)

    def run(self, home, tier, *arguments, **options):
        self.send(home, tier, *arguments, **options)
        self.last = json.loads(self.process.stdout.readline())
        assert self.last["uid"] != 0
        fields = {name: tuple(values) for name, values in self.last["report"].items()}
        fields["denials"] = tuple(Denial(**denial) for denial in fields["denials"])
        return Ran(self.last["status"], self.last["output"], Report(**fields))


@pytest.fixture(scope="session")
def start_driver(tmp_path_factory):
    @contextmanager
    def start(*options):
        if sys.platform != "linux":
            pytest.skip("a Linux tier")
        homes = tmp_path_factory.getbasetemp().resolve()
        homes.chmod(0o711)
        with subprocess.Popen(
            [sys.executable, "-m", "tests.runtime.sandbox.driver", homes, *options],
            cwd=Path(__file__).parents[3],
            env={"PATH": PYTHON_FIRST, "LANG": "C.UTF-8"},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        ) as process:
            yield Driver(process)

    return start


@pytest.fixture(scope="module")
def driver(start_driver):
    with start_driver() as running:
        yield running


@pytest.fixture
def as_user(driver, home, project, tier):
    """Runs a command through a sandbox that an ordinary user started."""

    def run(command, workspace="writable", policy=NO_GRANT, **options):
        ran = driver.run(home, tier, command, workspace, policy, **options)
        if policy is not None and driver.last["tier"] != tier:
            pytest.skip(driver.last["advice"])
        return ran

    return run
