"""Matches a regular expression against given files, in a process that Esc can end.

koda chooses the files itself, so ripgrep and its stand-in see the same ones, and never a secret.
"""

import json
import os
import re
import shutil
import sys
from dataclasses import dataclass
from pathlib import Path

import anyio

from tui.runtime.tool import ToolError
from tui.runtime.workspace import Workspace

SEARCH_SECONDS = 30
LINE_WIDTH = 300
_ROW = re.compile(rb"([^\0]+)\0(\d+):([^\n]*)\n")


def find_ripgrep(workspace: Workspace) -> str | None:
    """It runs outside the sandbox, so it can't be one that the agent could have written."""
    for folder in filter(os.path.isabs, os.get_exec_path()):
        found = shutil.which("rg", path=folder)
        if found and not any(workspace.contains(Path(p).resolve()) for p in (folder, found)):
            return found
    return None


@dataclass
class Matcher:
    pattern: str
    folder: Path  # that the paths are relative to
    ripgrep: str | None

    async def files(self, paths: list[str]) -> list[str]:
        """Those that match, in the order given."""
        found = set(os.fsdecode(await self._run(paths, 0)).split("\0"))
        return [path for path in paths if f"./{path}" in found]

    async def lines(self, paths: list[str], most: int) -> list[tuple[str, int, str]]:
        """Up to `most` from each file, in the order given."""
        rows = [
            (os.fsdecode(path)[2:], int(number), _shortened(text))
            for path, number, text in _ROW.findall(await self._run(paths, most))
        ]
        places = {path: place for place, path in enumerate(paths)}
        return sorted(rows, key=lambda row: places[row[0]])

    async def _run(self, paths: list[str], lines: int) -> bytes:
        paths = [f"./{path}" for path in paths]  # so that a file named "-" is not stdin
        if self.ripgrep:
            mode = ["-nH", f"--max-count={lines}"] if lines else ["--files-with-matches"]
            command = [
                *(self.ripgrep, "--no-config", "--no-messages", "--null", "--text", "--crlf"),
                "--encoding=utf-8",  # so that . matches a stray Latin-1 byte
                *(f"--max-columns={LINE_WIDTH * 4}", "--max-columns-preview", *mode),
                *("--regexp", self.pattern, "--", *paths),
            ]
            done = await anyio.run_process(command, cwd=self.folder, check=False)
            if not done.stderr:
                return done.stdout
            self.ripgrep = None  # it has no look-around and no back-references; Python has
        request = {
            "pattern": self.pattern,
            "paths": paths,
            "lines": lines,
            "width": LINE_WIDTH + 1,
            "seconds": SEARCH_SECONDS + 1,
        }
        command = [sys.executable, "-ISWignore", str(Path(__file__).with_name("grep.py"))]
        done = await anyio.run_process(
            command, input=json.dumps(request).encode(), cwd=self.folder, check=False
        )
        if done.returncode:
            fault = done.stderr.decode(errors="replace").strip() or "the search was stopped"
            raise ToolError(f"Bad regular expression: {fault}. Escape literal ( [ . with a \\.")
        return done.stdout


def _shortened(line: bytes) -> str:
    text = line.decode(errors="replace").removesuffix("\r")
    return text if len(text) <= LINE_WIDTH else text[:LINE_WIDTH] + "…"
