"""A made-up project of a given size, and a stopwatch."""

import os
import statistics
import subprocess
import sys
import time
from collections.abc import Awaitable, Callable, Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

import anyio

FILES_IN_FOLDER = 20
IGNORED = "*.log\n*.py[cod]\n/dist/\nbuild/\n.env\n.coverage.*\ndocs/_build/\n*.egg-info/\n"


def projects() -> Iterator[tuple[int, Path]]:
    """One for each size on the command line, or of 10,000 and 100,000 files."""
    for size in map(int, sys.argv[1:] or (10_000, 100_000)):
        with TemporaryDirectory() as scratch:
            os.environ["XDG_DATA_HOME"] = f"{scratch}/data"
            root = Path(scratch, "project").resolve()
            for number in range(size):
                index = number // FILES_IN_FOLDER
                folder = root / f"package{index // 50}" / f"part{index % 50}"
                folder.mkdir(parents=True, exist_ok=True)
                lines = (f"def function_{number}_{n}(x):\n    return x + {n}\n" for n in range(25))
                (folder / f"module{number}.py").write_text("".join(lines))
            (root / ".gitignore").write_text(IGNORED)
            os.sync()  # or the kernel writes them out during the measurement
            yield size, root


async def median_ms(work: Callable[[], Awaitable[object]], runs: int = 7) -> float:
    times = []
    for _ in range(runs):
        start = time.perf_counter()
        await work()
        times.append((time.perf_counter() - start) * 1000)
    return statistics.median(times)


async def command_ms(root: Path, *command: str, runs: int = 7) -> float:
    return await median_ms(
        lambda: anyio.run_process(command, cwd=root, stdin=subprocess.DEVNULL), runs
    )
