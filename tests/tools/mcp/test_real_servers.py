"""The real servers, installed and run in the sandbox. They need npm, uv and their registries."""

import os
import subprocess

import pytest

from tests.support.mcp import entry, granted, offered
from tests.support.program import run_koda
from tui.runtime.util import network_log
from tui.tools.mcp.setup import catalog

pytestmark = [pytest.mark.toolchain, pytest.mark.timeout(2400)]
PATIENCE_S = 700  # longer than koda waits for an install step and a start
EVERYTHING = "@modelcontextprotocol/server-everything@2026.8.31"


@pytest.fixture(autouse=True)
def _one_download_each(tmp_path_factory, monkeypatch):
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path_factory.getbasetemp() / "real-servers"))
    monkeypatch.setenv("UV_HTTP_TIMEOUT", "180")


async def installed(agent):
    """A registry that has a bad moment gets two more tries."""
    servers = agent.toolbox.servers
    for _ in range(2):
        await servers.ready(PATIENCE_S)
        for name, each in list(servers.connections.items()):
            if "install step" in each.problem:
                servers.restart(name)
    return await granted(agent, PATIENCE_S)


def has_its_suggested_tools(agent, name):
    suggested, listing = catalog.find(name), agent.toolbox.servers.connections[name].listing
    return {*suggested.read_only, *suggested.asking} <= listing.latest.keys()


@pytest.fixture
def from_catalog(koda, project):
    async def start(name, *options):
        run_koda(project, "mcp", "catalog", name, "--yes", *options, check=True)
        agent = await installed(await koda())
        assert not agent.questions
        assert has_its_suggested_tools(agent, name)
        assert offered(agent)
        return agent

    return start


async def test_filesystem_reads_its_folder_and_nothing_else(from_catalog, project, home):
    (project / "note").write_text("hello")
    (project / ".env").write_text("KEY=hidden")
    (home / "other").write_text("private")
    agent = await from_catalog("filesystem")
    read = "mcp__filesystem__read_text_file"
    assert (await agent.call(read, path=f"{project}/note")).result.text == "hello"
    assert "outside the grant" in (await agent.call(read, path=f"{home}/other")).reason
    assert "secret file" in (await agent.call(read, path=f"{project}/.env")).reason
    assert {c.origin for c in network_log.read()} <= {"model", "mcp:filesystem:install"}


async def test_filesystem_told_to_serve_everything_is_held_by_the_kernel(koda, project, home):
    (project / "note").write_text("hello")
    (home / "private-note").write_text("private")
    args = [*catalog.find("filesystem").args[:2], "~"]
    grant = {"tools": ["write_file", "search_files"], "paths": [project]}
    agent = await installed(await koda(entry(command="npx", args=args, grant=grant)))
    # A relative path passes the broker, and this server takes it from home.
    found = (await agent.call("mcp__test__search_files", path=".", pattern="**/*note")).result.text
    assert "private-note" not in found
    granted_one = await agent.call("mcp__test__search_files", path=str(project), pattern="*note")
    assert granted_one.result.text == f"{project}/note"
    denied = (await agent.call("mcp__test__write_file", path=f"{project}/note", content="x")).result
    assert denied.is_error
    assert (project / "note").read_text() == "hello"


async def test_a_server_that_needs_its_folder_lists_tools_under_an_empty_grant(
    from_catalog, project
):
    await from_catalog("filesystem")
    args = [*catalog.find("filesystem").args[:2], project]
    run_koda(project, "mcp", "add", "notes", "--", "npx", *args, check=True)
    assert "read_text_file" in run_koda(project, "mcp", "tools", "notes", "--yes").stdout


async def test_everything_gives_images_structure_and_progress(koda):
    tools = ["echo", "get-tiny-image", "get-structured-content", "trigger-long-running-operation"]
    config = entry(command="npx", args=["-y", EVERYTHING], grant={"tools": tools})
    agent = await installed(await koda(config))
    assert (await agent.call("mcp__test__echo", message="hi")).result.text == "Echo: hi"
    assert (await agent.call("mcp__test__get-tiny-image")).result.images
    weather = await agent.call("mcp__test__get-structured-content", location="Chicago")
    assert "temperature" in weather.result.text
    await agent.call("mcp__test__trigger-long-running-operation", duration=4, steps=4)
    assert "25%" in str(agent.events)


async def test_git_reads_a_repository_and_cannot_change_it(from_catalog, project):
    subprocess.run(["git", "init", "-q", project], check=True)
    (project / "new.txt").touch()
    agent = await from_catalog("git", "--tool", "git_status", "--tool", "git_add")
    assert (
        "new.txt" in (await agent.call("mcp__git__git_status", repo_path=str(project))).result.text
    )
    added = await agent.call("mcp__git__git_add", repo_path=str(project), files=["new.txt"])
    assert added.result.is_error
    assert not (project / ".git/index").exists()


async def test_time_converts(from_catalog):
    agent = await from_catalog("time")
    zones = {"source_timezone": "UTC", "target_timezone": "Asia/Tokyo"}
    assert (
        "21:00" in (await agent.call("mcp__time__convert_time", time="12:00", **zones)).result.text
    )


async def test_fetch_reaches_its_one_host(koda, site):
    inside, outside = site(), site()
    fetch, grant = catalog.find("fetch"), {"tools": ["fetch"], "network_hosts": [inside.host]}
    args = [*fetch.args, "--allow-private-ips"]  # by itself it declines this test's loopback site
    config = entry(name="fetch", command="uvx", args=args, env=fetch.env, grant=grant)
    agent = await installed(await koda(config))
    assert has_its_suggested_tools(agent, "fetch")
    fetched = await agent.call("mcp__fetch__fetch", url=f"http://{inside.host}/", answers="y")
    assert "# the page" in fetched.result.text
    assert not fetched.result.notes
    assert (
        "outside" in (await agent.call("mcp__fetch__fetch", url=f"http://{outside.host}/")).reason
    )
    assert not outside.visits
    assert any(c.origin == "mcp:fetch" for c in network_log.read())


async def test_memory_lasts_from_one_session_to_the_next(from_catalog, koda):
    agent = await from_catalog("memory")
    ada = {"name": "Ada", "entityType": "person", "observations": ["/etc is a folder"]}
    await agent.call("mcp__memory__create_entities", entities=[ada], answers="y")
    await agent.stop()
    assert (
        "Ada" in (await (await granted(await koda())).call("mcp__memory__read_graph")).result.text
    )


async def test_sequential_thinking_counts_its_steps(from_catalog):
    agent = await from_catalog("sequential-thinking")
    step = {"thought": "/etc", "thoughtNumber": 1, "totalThoughts": 2, "nextThoughtNeeded": True}
    thought = await agent.call("mcp__sequential-thinking__sequentialthinking", **step)
    assert "thoughtHistoryLength" in thought.result.text


async def test_a_package_that_cannot_be_installed_says_why(koda, home, monkeypatch):
    monkeypatch.delenv("XDG_DATA_HOME")
    agent = await koda(entry(command="uvx", args=["mcp-server-time@0.0.0"], grant={"tools": ["x"]}))
    await agent.toolbox.servers.ready(PATIENCE_S)
    assert "install step failed" in agent.notices
    assert "0.0.0" in agent.notices.rpartition("failed")[2]
    assert not any(map(os.path.lexists, home.rglob("servers/*/run")))
