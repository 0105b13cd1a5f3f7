"""A warm sandboxed `true` beside bubblewrap's: python -m benchmarks.sandbox [FILES...]"""

import statistics
import subprocess
import time
from functools import partial
from pathlib import Path

import anyio
import psutil

from benchmarks.trees import median_ms, projects
from tui.runtime.protocol.policy import Policy
from tui.runtime.sandbox.launch import Launch, Tier
from tui.runtime.sandbox.sandbox import Sandbox
from tui.runtime.workspace.workspace import Workspace

RUNS = 60
PAUSE_S = 0.1  # It keeps the work that one does after a command out of the other's time.
BUBBLEWRAP = """bwrap --unshare-all --die-with-parent --new-session --ro-bind /usr /usr
    --ro-bind /etc /etc --symlink usr/bin /bin --symlink usr/lib /lib --symlink usr/lib64 /lib64
    --proc /proc --dev /dev --tmpfs /tmp"""


def bubblewrap_ms(root: Path) -> float:
    start = time.perf_counter()
    subprocess.run([*BUBBLEWRAP.split(), "--bind", root, root, "/bin/true"], check=True)
    return (time.perf_counter() - start) * 1000


async def run_true(sandbox: Sandbox, launch: Launch) -> None:
    async with sandbox.spawn(launch) as process:
        if await process.wait():
            raise SystemExit("`true` failed")
        await process.report("")


async def measure(size: int, root: Path, tier: Tier) -> None:
    sandbox = Sandbox(Workspace(root), best=tier)
    detect = await median_ms(sandbox.detect, runs=1)
    if sandbox.tier != tier:
        raise SystemExit(sandbox.advice)
    for call, workspace in (("read", "throwaway"), ("write", "writable")):
        work = partial(run_true, sandbox, Launch(["/bin/true"], "benchmark", Policy(), workspace))
        first = await median_ms(work, runs=1)
        pairs = []
        for _ in range(RUNS):
            await anyio.sleep(PAUSE_S)
            ours = await median_ms(work, runs=1)
            await anyio.sleep(PAUSE_S)
            pairs.append((ours, bubblewrap_ms(root)))
        ours, theirs = map(statistics.median, zip(*pairs, strict=True))
        print(
            f"{size:>8,} {tier:<10} {call:<5} {ours:6.1f} ms   bubblewrap {theirs:5.1f} ms   "
            f"{ours / theirs:4.1f}x   first {first:5.0f} ms"
        )
    memory = psutil.Process().children()[0].memory_info().rss / 2**20
    print(f"{'':>8} {tier:<10} detected in {detect:.0f} ms; the fork server holds {memory:.0f} MiB")
    await sandbox.aclose()


if __name__ == "__main__":
    for size, root in projects():
        (root / ".env").write_text("KEY=1\n")
        for tier in (Tier.NAMESPACES, Tier.LANDLOCK):
            anyio.run(measure, size, root, tier)
