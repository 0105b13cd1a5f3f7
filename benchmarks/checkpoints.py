"""A checkpoint beside git status: python -m benchmarks.checkpoints [FILES...]"""

import os
from pathlib import Path
from tempfile import mkdtemp

import anyio

from benchmarks.trees import command_ms, median_ms, projects
from tui.runtime.undo.snapshots import Snapshots
from tui.runtime.workspace.workspace import Workspace

GIT = ("git", "-c", "user.name=b", "-c", "user.email=b@example.com", "-c", "gc.auto=0")


async def measure(size: int, root: Path) -> None:
    for step in ("init", "-c core.bigFileThreshold=1 add .", "commit -qm all"):
        await anyio.run_process([*GIT, *step.split()], cwd=root)
    os.sync()
    status = await command_ms(root, *GIT, "status")

    async def into_a_new_store() -> None:
        os.environ["XDG_DATA_HOME"] = mkdtemp(dir=root.parent)
        await Snapshots(Workspace(root), None).take()

    first = await median_ms(into_a_new_store, runs=3)
    snapshots = Snapshots(Workspace(root), None)
    await snapshots.take()
    edited = anyio.Path(root, "package0/part0/module0.py")

    async def after_an_edit() -> None:
        await edited.write_bytes(os.urandom(100))
        await snapshots.take()

    rows = {
        "first ever": first,
        "first after a restart": await median_ms(
            lambda: Snapshots(Workspace(root), None).take(), 3
        ),
        "warm": await median_ms(lambda: snapshots.take()),
        "warm, one file edited": await median_ms(after_an_edit),
        "for a file tool": await median_ms(lambda: snapshots.take("", [Path(edited)])),
    }
    for label, ours in rows.items():
        beside = f"git status {status:5.0f} ms   {ours / status:5.1f}x"
        print(f"{size:>8,} {label:<24} {ours:8.1f} ms   {beside}")


if __name__ == "__main__":
    for size, root in projects():
        anyio.run(measure, size, root)
