"""search, find_files and the @file list beside rg: python -m benchmarks.files [FILES...]"""

import os
from pathlib import Path
from unittest.mock import patch

import anyio
from anyio import to_thread

from benchmarks.trees import command_ms, median_ms, projects
from tests.support.calls import run_tool
from tui.runtime.workspace.walk import list_files
from tui.runtime.workspace.workspace import Workspace
from tui.tools.search.tools import SEARCH_TOOLS

RARE, COMMON = r"function_77_7\b", "return"


async def measure(size: int, root: Path) -> None:
    find, search = SEARCH_TOOLS
    workspace = Workspace(root)

    def row(label: str, ours: float, theirs: float) -> None:
        print(
            f"{size:>8,} {label:<24} {ours:7.0f} ms   rg {theirs:6.0f} ms   {ours / theirs:5.1f}x"
        )

    async def rg(*arguments: str) -> float:
        return await command_ms(root, "rg", "--hidden", "--no-require-git", *arguments, ".")

    async def searching(pattern: str, runs: int = 7) -> float:
        return await median_ms(lambda: run_tool(search, workspace, pattern=pattern), runs)

    rare = await rg("-n", RARE)
    row("the first search", await searching(RARE, runs=1), rare)
    row("search, one match", await searching(RARE), rare)
    row("search, every file", await searching(COMMON), await rg("-n", COMMON))
    with patch.dict(os.environ, PATH=""):
        row("search, without rg", await searching(RARE, runs=1), rare)
    finding = await median_ms(lambda: run_tool(find, workspace, glob="*77.py"))
    row("find_files", finding, await rg("--files", "--glob=*77.py"))
    listing = await median_ms(lambda: to_thread.run_sync(list_files, root))
    row("list_files", listing, await rg("--files"))


if __name__ == "__main__":
    for size, root in projects():
        anyio.run(measure, size, root)
