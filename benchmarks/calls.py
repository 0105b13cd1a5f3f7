"""What the broker and the sandbox add to a call: python -m benchmarks.calls [CUSTOM_TOOLS...]

Each is timed up to its saved result, beside the same work done directly. A write command also
takes its checkpoints.
"""

import json
import os
import sys
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import anyio

from benchmarks.trees import command_ms, median_ms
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


async def measure(tools: int, root: Path) -> None:
    koda = Koda(Options(root, yes=True, trust=True, attended=False, needs_model=False))
    koda._bus.emit(events.PromptSubmitted(1, "Go."))  # from here on the session is saved
    read = await median_ms(anyio.Path(root, "a.txt").read_text, RUNS)
    bash = await command_ms(root, "bash", "-c", "true", runs=RUNS)
    command = partial(call, koda, "run_command", command="true")
    rows = {
        "read_file": (partial(call, koda, "read_file", path="a.txt"), read),
        "read command": (partial(command, access="read"), bash),
        "write command": (command, bash),
        "custom tool": (partial(call, koda, "tool0"), bash),
    }
    async with koda.running():
        for label, (work, direct) in rows.items():
            ours = await median_ms(work, RUNS)
            beside = f"directly {direct:4.1f} ms   added {ours - direct:5.1f} ms"
            print(
                f"{tools:>5} tools {koda._sandbox.tier:<10} {label:<14} {ours:5.1f} ms   {beside}"
            )


if __name__ == "__main__":
    for tools in map(int, sys.argv[1:] or (50, 500)):
        with TemporaryDirectory() as scratch:
            for kind in ("CONFIG", "DATA", "STATE", "CACHE"):
                os.environ[f"XDG_{kind}_HOME"] = f"{scratch}/{kind}"
            (root := Path(scratch, "project").resolve()).mkdir()
            (root / "a.txt").write_text("A line.\n" * 100)
            (root / "koda.toml").write_text("\n".join(map(TOOL.format, range(tools))))
            anyio.run(measure, tools, root)
