"""A third party's headless client. It needs Node 22 or later on PATH, and npm's registry."""

import json
import shlex
import signal
import subprocess
import threading

import pytest

from tests.support.model import call, say
from tests.support.program import KODA, scripted

pytestmark = [pytest.mark.toolchain, pytest.mark.timeout(900)]


@pytest.fixture(scope="module")
def program(tmp_path_factory):
    folder = tmp_path_factory.mktemp("acpx")
    install = ["npm", "install", "--ignore-scripts", "--fetch-retries=5", "--prefix", folder]
    subprocess.run([*install, "acpx@0.19.1"], check=True)
    return folder / "node_modules/.bin/acpx"


@pytest.fixture
def acpx(program, project, model):
    def start(approval):
        agent = shlex.join([KODA, "acp", *scripted(model)])
        command = [program, "--agent", agent, approval, "--format", "json", "exec", "Go."]
        return subprocess.Popen(command, cwd=project, stdout=subprocess.PIPE, text=True)

    return start


def stop_reasons(output):
    results = (json.loads(line).get("result") or {} for line in output.splitlines())
    return [result["stopReason"] for result in results if "stopReason" in result]


@pytest.mark.parametrize(("approval", "written"), [("--approve-all", True), ("--deny-all", False)])
def test_an_edit_is_granted_or_refused(acpx, model, project, approval, written):
    model.script(call("write_file", path="a.txt", content="x"))
    assert stop_reasons(acpx(approval).communicate()[0]) == ["end_turn"]
    assert (project / "a.txt").exists() == written


def test_a_cancel_ends_the_turn(acpx, model):
    model.script(say("Stalled", hold=threading.Event()))
    client = acpx("--approve-all")
    next(line for line in client.stdout if "Stalled" in line)
    client.send_signal(signal.SIGINT)
    assert stop_reasons(client.communicate()[0]) == ["cancelled"]
