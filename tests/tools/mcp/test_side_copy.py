from pathlib import Path

import pytest

from tests.support.mcp import entry, granted
from tui.runtime.config.models import McpServer
from tui.runtime.protocol import events
from tui.runtime.workspace.workspace import Workspace
from tui.tools.mcp.side_copy import server_in


@pytest.mark.parametrize("named", ["~/project", "~/link", "~"])
async def test_a_tasks_server_gets_the_copy_and_never_the_original(koda, home, project, named):
    (project / "a.txt").write_text("the user's")
    (package := project / "node_modules/lib/index.js").parent.mkdir(parents=True)
    package.write_text("the user's")
    (home / "link").symlink_to(project)
    grant = {"tools": ["read", "write", "echo"], "write_paths": [named]}
    agent = await granted(await koda(entry(grant=grant), task="side", yes=True))
    copy = agent.koda.workspace.root

    await agent.call("mcp__test__write", text=str(copy / "a.txt"))
    assert (copy / "a.txt").read_text() == "written"
    # The original's path leads to the copy, or nowhere, depending on the sandbox tier.
    read = await agent.call("mcp__test__read", text=str(project / "a.txt"))
    assert "the user's" not in read.result.text
    for path in (project / "a.txt", package, copy / package.relative_to(project)):
        await agent.call("mcp__test__write", text=str(path))
    refused = await agent.call("mcp__test__echo", path=str(project / "a.txt"))
    assert isinstance(refused, events.CallRefused)
    assert (project / "a.txt").read_text() == package.read_text() == "the user's"


def test_an_entry_that_names_the_original_is_pointed_at_the_copy():
    task = Workspace(Path("/tasks/a"), original=Workspace(Path("/src/app")))
    args = ("/src/app", "--db=/src/app/a.db", "/src/apple", "-v", "https://a.example/src/app", "/")
    env = {"DB": "sqlite:////src/app/a.db"}
    moved = server_in(task, McpServer(name="a", command="/src/app/serve", args=args, env=env))
    assert (moved.command, moved.env) == ("/tasks/a/serve", {"DB": "sqlite:////tasks/a/a.db"})
    assert moved.args == ("/tasks/a", "--db=/tasks/a/a.db", *args[2:])
