"""The Seatbelt tier for real. These tests are skipped elsewhere, and have not run on a Mac."""

import sys
from contextlib import aclosing

import pytest

from tests.runtime.sandbox.support import make_repository, python, run, serving, write
from tui.runtime.sandbox.launch import Tier
from tui.runtime.sandbox.sandbox import Sandbox

pytestmark = pytest.mark.skipif(sys.platform != "darwin", reason="needs macOS")
WORKS = {
    "git": "git status --short",
    "mktemp": 'echo x > "$(mktemp)" && test -d "$(mktemp -d -t name)"',
    "here-document": "/bin/bash -c 'cat <<< text'",
    "pseudo-terminal": python("os.openpty()"),
    "multiprocessing": python("import multiprocessing; multiprocessing.Lock()"),
}
STOPPED = {
    "read outside": "cat ~/outside",
    "write outside": "echo x > ~/outside",
    "read a secret file": "cat .env",
    "write a hook": "echo x > .git/hooks/pre-commit",
    "make koda.toml": "echo x > koda.toml",
}


@pytest.fixture
async def seatbelt(workspace, home, project):
    write(home, {"outside": "x", "project/file": "x"})
    make_repository(project)
    write(project, {".env": "KEY=1"})
    async with aclosing(Sandbox(workspace)) as sandbox:
        await sandbox.detect()
        assert sandbox.tier == Tier.SEATBELT, sandbox.advice
        yield sandbox


@pytest.mark.parametrize("workspace_is", ["writable", "throwaway"])
@pytest.mark.parametrize("name", WORKS)
async def test_ordinary_work_goes_on(seatbelt, name, workspace_is):
    ran = await run(seatbelt, WORKS[name], workspace_is)
    assert (ran.status, ran.denied) == (0, []), ran.output


@pytest.mark.parametrize("name", STOPPED)
async def test_only_the_sandbox_stops(seatbelt, name):
    assert (await run(seatbelt, STOPPED[name])).status != 0
    assert (await run(seatbelt, STOPPED[name], policy=None)).status == 0


async def test_a_read_call_changes_nothing_and_reaches_no_service(seatbelt, project):
    await run(seatbelt, "echo y > file", "throwaway")
    assert (project / "file").read_text() == "x"
    with serving() as (address, heard):
        await run(seatbelt, python(f"socket.create_connection({address})"), "throwaway")
    assert heard == []


async def test_a_refused_connection_to_its_own_server_is_explained(seatbelt):
    code = "l = socket.create_server(('127.0.0.1', 0)); socket.socket().connect(l.getsockname())"
    assert (await run(seatbelt, python(code))).denied == [(None, "localhost")]


async def test_a_secret_file_is_asked_about_before_the_command_starts(seatbelt):
    async def allow(path, others):
        return True

    assert (await run(seatbelt, "cat .env", ask_secret=allow)).output == "KEY=1"
