"""Checkpoints beside git status: python -m benchmarks.checkpoints [FILES...]"""

import os
from pathlib import Path
from tempfile import mkdtemp

import anyio

from benchmarks.trees import command_ms, median_ms, projects
from tui.runtime.undo.snapshots import Snapshots
from tui.runtime.workspace.workspace import Workspace

GIT = ("git", "-c", "user.name=b", "-c", "user.email=b@example.com", "-c", "gc.auto=0")


async def commit_all(root: Path) -> None:
    for step in ("init", "-c core.bigFileThreshold=1 add .", "commit -qm all"):
        await anyio.run_process([*GIT, *step.split()], cwd=root)
    os.sync()


async def measure(size: int, root: Path) -> None:
    await commit_all(root)
    status = await command_ms(root, *GIT, "status")

    async def into_a_new_store() -> None:
        os.environ["XDG_DATA_HOME"] = mkdtemp(dir=root.parent)
        await Snapshots(Workspace(root)).take()

    first = await median_ms(into_a_new_store, runs=3)
    snapshots = Snapshots(Workspace(root))
    await snapshots.take()
    edited = root / "package0/part0/module0.py"

    async def around_an_edit(paths: list[Path] | None) -> None:
        taken, _ = await snapshots.take("", paths)
        await anyio.Path(edited).write_bytes(os.urandom(100))
        assert len((await snapshots.since(taken)).changes) == 1

    rows = {
        "first ever": first,
        "first after a restart": await median_ms(lambda: Snapshots(Workspace(root)).take(), 3),
        "around a command": await median_ms(lambda: around_an_edit(None)),
        "around a file tool": await median_ms(lambda: around_an_edit([edited])),
    }
    for label, ours in rows.items():
        beside = f"git status {status:5.0f} ms   {ours / status:5.2f}x"
        print(f"{size:>8,} {label:<24} {ours:8.1f} ms   {beside}")


if __name__ == "__main__":
    for size, root in projects():
        anyio.run(measure, size, root)
