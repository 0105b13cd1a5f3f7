"""A sandbox that was built in advance never shows a command anything stale."""

import anyio
import pytest

from tests.runtime.sandbox.support import git, make_repository, run, write
from tui.runtime.protocol.policy import Policy
from tui.runtime.sandbox.standby import Standby


def replace_file(path, text):
    write(path.parent, {"draft": text})
    (path.parent / "draft").replace(path)


def new_repository(project):
    (project / ".git").rename(project.parent / "old")
    git(project, "init", "-q")


CHANGES = {
    "nothing": lambda project: None,
    "an edit": lambda project: (project / "src/a").write_text("new"),
    "a new file": lambda project: write(project, {"b": "new"}),
    "a replaced secret": lambda project: replace_file(project / ".env", "KEY=2"),
    "a new secret": lambda project: write(project, {"src/.env": "KEY=3"}),
    "replaced settings": lambda project: replace_file(project / "koda.toml", "# new"),
    "a replaced repository": new_repository,
}


@pytest.mark.parametrize("workspace_is", ["writable", "throwaway"])
@pytest.mark.parametrize("change", CHANGES)
async def test_it_gives_what_a_fresh_sandbox_gives(
    open_sandbox, project, monkeypatch, workspace_is, change
):
    write(project, {"src/a": "old", "koda.toml": "# old"})
    make_repository(project)
    write(project, {".env": "KEY=1"})
    verdicts, fits = [], Standby.fits
    monkeypatch.setattr(Standby, "fits", lambda *a: verdicts.append(fits(*a)) or verdicts[-1])
    sandbox = await open_sandbox()
    await run(sandbox, "cat src/a b", workspace_is)
    while not sandbox._launcher._standbys:
        await anyio.sleep(0.01)
    await anyio.wait_readable(sandbox._launcher._standbys[workspace_is].monitor._socket)
    CHANGES[change](project)
    command = "cat src/a b .env src/.env koda.toml; echo x >> koda.toml; touch .git/x"
    early, fresh = [await run(s, command, workspace_is) for s in (sandbox, await open_sandbox())]
    assert early == fresh
    assert "KEY" not in early.output
    assert verdicts == [True] or change not in ("nothing", "an edit")


async def test_a_grant_does_not_outlast_its_launch(sandbox, home):
    write(home, {"notes": "PRIVATE"})
    assert (await run(sandbox, "cat ~/notes", policy=Policy((home / "notes",)))).status == 0
    await anyio.sleep(0.1)
    assert (await run(sandbox, "cat ~/notes")).status == 1
