"""A made-up project of a given size, and a stopwatch."""

import fcntl
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import anyio

CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "koda-trees").resolve()
GIT = ("git", "-c", "user.name=b", "-c", "user.email=b@example.com", "-c", "gc.auto=0")
FILES_IN_FOLDER = 20
IGNORED = "*.log\n*.py[cod]\n/dist/\nbuild/\n.env\n.coverage.*\ndocs/_build/\n*.egg-info/\n"


def module(number: int) -> Path:
    folder = number // FILES_IN_FOLDER
    return Path(f"package{folder // 50}/part{folder % 50}/module{number}.py")


def git(root: Path, *steps: str) -> None:
    for step in steps:
        subprocess.run([*GIT, *step.split()], cwd=root, check=True)


@contextmanager
def project(size: int) -> Iterator[Path]:
    """A clean repository. It is slow to build, so it is kept in the cache folder."""
    root = CACHE / str(size)
    root.mkdir(parents=True, exist_ok=True)
    with (CACHE / f"{size}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (root / ".git/logs/HEAD").exists():
            for number in range(size):
                (path := root / module(number)).parent.mkdir(parents=True, exist_ok=True)
                lines = (f"def function_{number}_{n}(x):\n    return x + {n}\n" for n in range(25))
                path.write_text("".join(lines))
            (root / ".gitignore").write_text(IGNORED)
            # With this threshold, git writes one pack in place of a file for each object.
            git(root, "init -q", "-c core.bigFileThreshold=1 add .", "commit -qm all")
        git(root, "reset -q --hard", "clean -qffdx", "worktree prune")
        os.sync()  # Otherwise the kernel writes the files out during the measurement.
        yield root


def projects(*sizes: int) -> Iterator[tuple[int, Path]]:
    """One for each size on the command line. koda's own folders are new for each."""
    for size in map(int, sys.argv[1:] or sizes or (10_000, 100_000)):
        with project(size) as root, own_folders(CACHE):
            yield size, root


@contextmanager
def own_folders(within: Path | None = None) -> Iterator[Path]:
    """Points koda's settings, data, state and cache into a scratch folder, and yields that."""
    with TemporaryDirectory(dir=within) as scratch:
        for kind in ("CONFIG", "DATA", "STATE", "CACHE"):
            os.environ[f"XDG_{kind}_HOME"] = f"{scratch}/{kind.lower()}"
        yield Path(scratch).resolve()


async def median_ms(
    work: Callable[[], Awaitable[object]], runs: int = 7, pause_s: float = 0
) -> float:
    """`pause_s` stands for the model's time between two calls."""
    times = []
    for _ in range(runs):
        await anyio.sleep(pause_s)
        start = time.perf_counter()
        await work()
        times.append((time.perf_counter() - start) * 1000)
    return statistics.median(times)


async def command_ms(root: Path, *command: str, runs: int = 7) -> float:
    return await median_ms(
        lambda: anyio.run_process(command, cwd=root, stdin=subprocess.DEVNULL), runs
    )
