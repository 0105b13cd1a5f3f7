"""A sandboxed server with many tools, beside the SDK's own client: python -m benchmarks.mcp"""

import statistics
import sys
import time
from pathlib import Path
from types import SimpleNamespace

import anyio
from mcp import Client, StdioServerParameters

from benchmarks.trees import median_ms, own_folders
from tests.support.mcp import PYTHON, SERVER, entry
from tui.api import Koda
from tui.runtime.permissions.mcp_arguments import check_arguments
from tui.runtime.protocol.options import Options

RUNS = 200


async def bare(count: int, arguments: dict[str, str]) -> tuple[float, float]:
    """No sandbox, no grant and no checks."""
    server = StdioServerParameters(
        command=PYTHON, args=["-I", "-S", str(SERVER), f"--many={count}"]
    )
    starts = []
    for _ in range(5):
        start = time.perf_counter()
        async with Client(server) as client:
            await client.list_tools()
            starts.append((time.perf_counter() - start) * 1000)
            call = await median_ms(lambda: client.call_tool("tool_0", arguments), RUNS)
    return statistics.median(starts), call


async def measure(count: int, folder: Path) -> None:
    grant = {"tools": [f"tool_{number}" for number in range(count)], "paths": [folder]}
    (folder / "koda.toml").write_text(entry(f"--many={count}", grant=grant))
    koda = Koda(Options(folder, trust=True, attended=False))
    servers, arguments = koda._toolbox.servers, {"path": str(folder / "note")}

    async def restart() -> None:
        servers.restart("test")
        await servers.ready(60)
        assert len(servers.tools()) == count

    async def offer() -> None:
        koda._runtime.session.offer()

    async def call() -> None:
        action = await servers.tools()[0].prepare(arguments, SimpleNamespace())
        await anyio.to_thread.run_sync(check_arguments, action.effect, "main")
        assert not (await action.run()).is_error

    async with anyio.create_task_group() as tasks:
        tasks.start_soon(servers.run)
        await servers.ready(60)
        ours = (
            await median_ms(restart, 5),
            await median_ms(call, RUNS),
            await median_ms(offer, RUNS),
        )
        tasks.cancel_scope.cancel()
    await koda._sandbox.aclose()
    theirs = await bare(count, arguments)
    print(f"{count:>4} tools  start and list {ours[0]:7.1f} ms   bare SDK {theirs[0]:7.1f} ms")
    print(f"{count:>4} tools  one call       {ours[1]:7.2f} ms   bare SDK {theirs[1]:7.2f} ms")
    print(f"{count:>4} tools  the offer      {ours[2]:7.2f} ms")


if __name__ == "__main__":
    for size in map(int, sys.argv[1:] or (50, 500)):
        with own_folders() as scratch:
            (project := scratch / "project").mkdir()
            anyio.run(measure, size, project)
