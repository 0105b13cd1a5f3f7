"""Entries for the test servers, and ways to wait for them."""

import os
import sys
from pathlib import Path

import tomlkit

from tests.support.harness import PATIENCE_S
from tui.tools.mcp.setup import sources

SERVER = Path(__file__).with_name("mcp_server.py")
PYTHON = str(Path(sys.executable).resolve())


def entry(*flags, name="test", grant=None, **server):
    """The TOML for one server and its grant. With no `command` or `url`, it is the test server."""
    if not {"command", "url"} & server.keys():
        server |= {"command": PYTHON, "args": ["-I", "-S", str(SERVER), *map(str, flags)]}
    tables = {"mcp_server": [{"name": name, **server}]}
    if grant is not None:
        lists = {k: v if isinstance(v, str) else list(map(str, v)) for k, v in grant.items()}
        tables["grant"] = [{"server": name, **lists}]
    return tomlkit.dumps(tables) + "\n"


def forget_mirrors(monkeypatch, home):
    """This machine's own would show in every approval. `home/etc` stands for the system's."""
    for name in [name for name in os.environ if name.upper().startswith(("NPM_", "UV_"))]:
        monkeypatch.delenv(name)
    monkeypatch.setattr(sources, "SYSTEM_NPMRC", (home / "etc/npmrc",))
    monkeypatch.setattr(sources, "SYSTEM_UV_TOML", home / "etc/uv.toml")


async def granted(agent, patience_s=PATIENCE_S):
    """Waits for every granted server, which must come up."""
    servers = agent.toolbox.servers
    await servers.ready(patience_s)
    for each in servers.connections.values():
        assert each.state == "running", f"{each.state}: {each.problem}\n{each.tail.text()}"
    return agent


def offered(agent):
    return [name for name in agent.runtime.session.offer().names if name.startswith("mcp__")]
