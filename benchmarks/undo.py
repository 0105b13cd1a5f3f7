"""Undo beside git checkout, and the store's size: python -m benchmarks.undo [FILES]"""

import gc
import os
import time
from collections.abc import Awaitable
from pathlib import Path

import anyio

from benchmarks.trees import GIT, own_folders, projects
from tui.runtime.protocol.events import Event, PromptSubmitted, Stored
from tui.runtime.storage import session_file
from tui.runtime.undo.checkpoint_store import folder_of
from tui.runtime.undo.undo import Undo
from tui.runtime.workspace.workspace import Workspace


def session(root: Path) -> Undo:
    file = session_file.SessionFile(Workspace(root))

    def emit(event: Event) -> None:
        if isinstance(event, Stored):
            file.add(event)
            file.flush()
            undo.apply(event)

    async def nobody(_: object) -> None:
        return None

    undo = Undo(Workspace(root), emit, nobody, attended=False)
    emit(PromptSubmitted(1, "Go."))
    return undo


def append(path: Path) -> None:
    with path.open("a") as file:
        file.write("# edited\n")


async def timed(work: Awaitable[object]) -> tuple[float, float]:
    """The CPU time, with that of child processes, and the time on the clock."""
    os.sync()
    cpu, start = sum(os.times()[:4]), time.perf_counter()
    await work
    return sum(os.times()[:4]) - cpu, time.perf_counter() - start


async def measure(size: int, root: Path) -> None:
    files, undo = [Path(path) async for path in anyio.Path(root).rglob("*.py")], session(root)
    async with undo.checkpointed("edit"):
        for path in files:
            append(path)
    ours = await timed(undo.undo())
    assert not (await anyio.run_process([*GIT, "status", "-s"], cwd=root)).stdout
    for path in files:
        append(path)
    gits = await timed(anyio.run_process([*GIT, "checkout", "."], cwd=root))
    for label, mine, theirs in zip(("CPU", "clock"), ours, gits, strict=True):
        beside = f"git checkout {theirs:5.2f} s   {mine / theirs:4.1f}x"
        print(f"{size:>8,} undo, {label:<6} {mine:6.2f} s   {beside}")


async def appends(root: Path) -> None:
    await anyio.Path(root).mkdir()
    (root / "log").write_bytes(os.urandom(8 * 2**20))
    undo = session(root)
    for number in range(10):
        async with undo.checkpointed(str(number)):
            append(root / "log")


if __name__ == "__main__":
    for size, root in projects(20_000):
        anyio.run(measure, size, root)
    with own_folders() as scratch:
        anyio.run(appends, logs := scratch / "logs")
        gc.collect()  # This closes the store, as leaving koda would.
        stored = sum(file.stat().st_size for file in folder_of(Workspace(logs)).iterdir())
        print(f"ten appends to an 8 MB file: {stored / 2**20:.1f} MB stored")
