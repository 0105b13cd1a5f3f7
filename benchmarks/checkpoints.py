"""What checkpoints cost a call, beside git status: python -m benchmarks.checkpoints [FILES...]

Each call goes through the broker and the sandbox, and is timed up to its saved result.
"""

from functools import partial
from pathlib import Path

import anyio

from benchmarks.calls import call, session
from benchmarks.trees import command_ms, median_ms, module, own_folders, projects
from tui.runtime.undo.snapshots import Snapshots
from tui.runtime.workspace.workspace import Workspace

HASH_ALL = "git ls-files | git hash-object --no-filters --stdin-paths"


async def measure(size: int, root: Path) -> None:
    await command_ms(root, "git", "status", runs=1)
    status = await command_ms(root, "git", "status")

    def row(label: str, ms: float) -> None:
        print(f"{size:>8,} {label:<40} {ms:8.1f} ms   {ms / status:5.2f}x")

    row("git status", status)
    row("git reading and hashing every file", await command_ms(root, "sh", "-c", HASH_ALL, runs=1))
    for when in ("ever", "after a restart"):
        async with session(root) as koda:
            read = partial(call, koda, "read_file", path=str(module(0)))
            write = partial(call, koda, "run_command", command=f"echo >> {module(0)}")
            first_read = await median_ms(read, 1)
            if when == "ever":  # This process still has its list of secret files the second time.
                row("the first read", first_read)
            row(f"the first write command {when}", await median_ms(write, 1))
            row("a later write command", await median_ms(write, 21, pause_s=0.05))
    with own_folders():
        async with session(root) as koda, anyio.create_task_group() as beside:
            read = partial(call, koda, "read_file", path=str(module(0)))
            await read()
            beside.start_soon(Snapshots(Workspace(root)).take)
            row("a read during the first checkpoint", await median_ms(read, 21, pause_s=0.01))
            beside.cancel_scope.cancel()


if __name__ == "__main__":
    for size, root in projects():
        anyio.run(measure, size, root)
