"""What the broker and the sandbox add to a call: python -m benchmarks.calls [CUSTOM_TOOLS...]

Each is timed up to its saved result, beside the same work done directly. A write command also
takes its checkpoints.
"""

import json
import sys
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial
from pathlib import Path

import anyio

from benchmarks.trees import command_ms, median_ms, own_folders
from tui.api import Koda
from tui.runtime.protocol import events
from tui.runtime.protocol.commands import RunTool
from tui.runtime.protocol.messages import ToolCall
from tui.runtime.protocol.options import Options

RUNS = 41
TOOL = '[[tools]]\nname = "tool{}"\ndescription = "Do it."\ncommand = "true"\nmutating = false\n'


async def call(koda: Koda, tool: str, **arguments: str) -> None:
    ended = anyio.Event()
    endings: list[events.Event] = []

    def hear(event: events.Event) -> None:
        if isinstance(event, events.CallFinished | events.CallRefused):
            endings.append(event)
            ended.set()

    stop = koda.subscribe(hear)
    koda.send(RunTool(ToolCall("", tool, json.dumps(arguments))))
    await ended.wait()
    stop()
    if not isinstance(endings[0], events.CallFinished) or endings[0].result.is_error:
        raise SystemExit(f"{tool} failed: {endings[0]}")


@asynccontextmanager
async def session(root: Path) -> AsyncIterator[Koda]:
    koda = Koda(Options(root, yes=True, trust=True, attended=False, needs_model=False))
    koda._bus.emit(events.PromptSubmitted(1, "Go."))  # From here on, the session is saved.
    async with koda.running():
        yield koda


async def measure(tools: int, root: Path) -> None:
    read = await median_ms(anyio.Path(root, "a.txt").read_text, RUNS)
    bash = await command_ms(root, "bash", "-c", "true", runs=RUNS)
    async with session(root) as koda:
        command = partial(call, koda, "run_command", command="true")
        rows = {
            "read_file": (partial(call, koda, "read_file", path="a.txt"), read),
            "read command": (partial(command, access="read"), bash),
            "write command": (command, bash),
            "custom tool": (partial(call, koda, "tool0"), bash),
        }
        for label, (work, direct) in rows.items():
            ours = await median_ms(work, RUNS, pause_s=0.03)
            beside = f"directly {direct:4.1f} ms   added {ours - direct:5.1f} ms"
            print(
                f"{tools:>5} tools {koda.status.sandbox:<10} {label:<14} {ours:5.1f} ms   {beside}"
            )


if __name__ == "__main__":
    for tools in map(int, sys.argv[1:] or (50, 500)):
        with own_folders() as scratch:
            (root := scratch / "project").mkdir()
            (root / "a.txt").write_text("A line.\n" * 100)
            (root / "koda.toml").write_text("\n".join(map(TOOL.format, range(tools))))
            anyio.run(measure, tools, root)
