"""A server that heeds no grant, and gets its targets as free text, is stopped by the kernel."""

import sys

import pytest

from tests.support.mcp import SERVER, entry, granted
from tui.runtime.sandbox.launch import Tier
from tui.runtime.sandbox.sandbox import Sandbox
from tui.runtime.util import network_log


@pytest.fixture(params=[Tier.NAMESPACES, Tier.LANDLOCK, Tier.SEATBELT])
async def sandbox(request, workspace):
    made = Sandbox(workspace, best=request.param)
    await made.detect()
    if made.tier != request.param:
        await made.aclose()
        pytest.skip(f"this machine has no {request.param} tier")
    return made


@pytest.fixture
def folders(home):
    for name in ("granted", "other"):
        (home / name).mkdir()
        (home / name / "note").write_text(name)
    return home / "granted", home / "other"


async def test_it_reads_its_grant_and_not_the_rest(served, sandbox, folders, project):
    inside, outside = folders
    (project / "source").write_text("the workspace")
    # The last argument is a file that it is told of, and not granted.
    agent = await served(
        "read", sandbox=sandbox, paths=[inside], flags=[f"--config={outside}/note"]
    )
    assert (await agent.call("mcp__test__read", text=f"{inside}/note")).result.text == "granted"
    denied = (await agent.call("mcp__test__read", text=f"{outside}/note")).result
    assert denied.is_error
    assert [(line.field, line.value) for line in denied.grants] == [("paths", f"{outside}/note")]
    assert f"{outside}/note is outside" in denied.notes[0]
    for path in (project / "source", SERVER.with_name("harness.py")):
        assert (await agent.call("mcp__test__read", text=str(path))).result.is_error


async def test_it_writes_only_to_its_write_paths(served, sandbox, folders, home):
    inside, readable = folders
    agent = await served(
        "write", sandbox=sandbox, read_only=["write"], paths=[readable], write_paths=[inside]
    )
    await agent.call("mcp__test__write", text=f"{inside}/note")
    assert (inside / "note").read_text() == "written"
    denied = (await agent.call("mcp__test__write", text=f"{readable}/note")).result
    assert (readable / "note").read_text() == "other"
    assert [line.field for line in denied.grants] == ["write_paths"]
    await agent.call("mcp__test__write", text=f"{home}/new")
    assert not (home / "new").exists()


async def test_with_one_host_it_talks_to_that_host_and_writes_nothing(served, sandbox, site, home):
    inside, outside = site(), site()
    tools = ["fetch", "dial", "write"]
    agent = await served(*tools, sandbox=sandbox, read_only=tools, network_hosts=[inside.host])
    assert (await agent.call("mcp__test__fetch", text=f"http://{inside.host}")).result.text.count(
        "the page"
    )
    assert (await agent.call("mcp__test__dial", port=inside.server_port)).result.text.count(
        "the page"
    )
    assert (await agent.call("mcp__test__fetch", text=f"http://{outside.host}")).result.is_error
    assert (await agent.call("mcp__test__dial", port=outside.server_port)).result.is_error
    assert not outside.visits
    logged = {c.target for c in network_log.read() if c.origin == "mcp:test" and c.allowed}
    assert {target.rpartition(":")[2] for target in logged} == {str(inside.server_port)}

    assert not (await agent.call("mcp__test__write", text="kept-in-memory")).result.is_error
    assert not list(home.rglob("kept-in-memory"))


async def test_the_same_server_unconfined_does_all_of_it(served, folders, site):
    _, outside = folders
    tools, page = ["read", "write", "dial"], site()
    agent = await served(*tools, read_only=tools, server={"sandbox": False})
    assert (await agent.call("mcp__test__read", text=f"{outside}/note")).result.text == "other"
    await agent.call("mcp__test__write", text=f"{outside}/note")
    assert (outside / "note").read_text() == "written"
    await agent.call("mcp__test__dial", port=page.server_port)
    assert page.visits
    assert ("mcp:test", "*") in {(c.origin, c.target) for c in network_log.read()}


async def test_a_script_with_a_virtual_environment_starts_by_its_own_path(koda, sandbox, home):
    script = home / "server"
    script.write_text(f"#!{sys.executable}\nimport anyio\n{SERVER.read_text()}")
    script.chmod(0o755)
    await granted(await koda(entry(command="~/server", grant={"tools": ["echo"]}), sandbox=sandbox))
