"""Starting a task, beside a git worktree: python -m benchmarks.side_copies [FILES...]

The project has three files in node_modules for each source file. Copying that folder stands in for
the install that a worktree needs, and no real install is quicker.
"""

import os
import subprocess
import time
from collections.abc import Callable
from pathlib import Path

from benchmarks.trees import projects
from tui.runtime.tasks.merge import plan_merge
from tui.runtime.tasks.task import Task
from tui.runtime.workspace.workspace import Workspace


def seconds(work: Callable[..., object], *arguments: object) -> float:
    os.sync()
    start = time.perf_counter()
    work(*arguments)
    return time.perf_counter() - start


def shell(command: str, root: Path) -> None:
    subprocess.run(command, shell=True, cwd=root, check=True)


def own_megabytes(root: Path, other: Path) -> int:
    """du counts a hard-linked file under the first folder in which it sees it."""
    return int(subprocess.check_output(["du", "-sm", root, other]).split()[2])


if __name__ == "__main__":
    for size, root in projects():
        for number in range(3 * size):
            package = root / "node_modules" / f"package{number // 30}" / f"lib{number % 3}"
            package.mkdir(parents=True, exist_ok=True)
            (package / f"file{number}.js").write_text("exports.value = 1;\n" * 100)
        (root / ".git/info/exclude").write_text("node_modules\n")
        task, side = Task(Workspace(root), "task"), Path(os.environ["XDG_CACHE_HOME"], "side")
        rows = {
            "task": (seconds(task.open), task.folder),
            "git worktree add": (
                added := seconds(shell, f"git worktree add -q --detach {side}", root),
                None,
            ),
            "  and node_modules": (
                added + seconds(shell, f"cp -a node_modules {side}", root),
                side,
            ),
            "planning a merge": (seconds(plan_merge, task), None),
        }
        other = Task(Workspace(root), "other")
        rows["task, on other tiers"] = (
            seconds(other.open) + seconds(other.stand_alone),
            other.folder,
        )
        for label, (time_s, folder) in rows.items():
            disk = f"{own_megabytes(root, folder):6} MB" if folder else ""
            print(f"{size:>7,} files  {label:<21} {time_s:6.2f} s {disk}")
