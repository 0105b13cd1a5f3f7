"""Matches a regular expression against given files, in a process that Esc can end."""

import json
import os
import re
import shutil
import sys
from collections.abc import Sequence
from pathlib import Path

import anyio

from tui.runtime.protocol.tool import ToolError
from tui.runtime.workspace.globs import POSIX_CLASSES
from tui.runtime.workspace.workspace import Workspace

SEARCH_SECONDS = 30
LINE_WIDTH = 300
_ROW = re.compile(rb"/dev/fd/(\d+)\0(\d+):([^\n]*)\n")
_IN_PYTHON = POSIX_CLASSES | {"[:word:]": "0-9A-Za-z_", r"\<": r"\b(?=\w)", r"\>": r"\b(?<=\w)"}
# With an encoding, . matches a stray Latin-1 byte.
_ALWAYS = ("--no-config", "--no-messages", "--null", "--text", "--crlf", "--encoding=utf-8")
# Files, by the name that ripgrep is given: their own, or their folder's if they are all its files.
# It takes a folder much more quickly than a list.
Batch = dict[str, list[str]]


def find_ripgrep(workspace: Workspace) -> str | None:
    """It runs outside the sandbox, so it can't be one that the agent could have written."""
    for folder in filter(os.path.isabs, os.get_exec_path()):
        found = shutil.which("rg", path=folder)
        if found and not any(workspace.contains(Path(p).resolve()) for p in (folder, found)):
            return found
    return None


class Matcher:
    def __init__(self, pattern: str, folder: Path, ripgrep: str | None) -> None:
        """Paths are relative to `folder`."""
        self._pattern, self._folder, self._ripgrep = pattern, folder, ripgrep

    async def files(self, batch: Batch) -> list[str]:
        """Those that match, in the order given."""
        paths = [path for paths in batch.values() for path in paths]
        names = [f"./{name}" for name in batch]  # so that a file named "-" is not stdin
        flags = ["--files-with-matches", "--max-depth=1", "--no-ignore", "--hidden"]
        if (output := await self._in_ripgrep(flags, names)) is None:
            output = await self._in_python([f"./{path}" for path in paths])
        found = {path[2:] for path in os.fsdecode(output).split("\0")}
        return [path for path in paths if path in found]

    async def lines(self, files: list[int], most: int) -> list[tuple[int, int, str]]:
        """Up to `most` from each of these open files, in the order given."""
        names = [f"/dev/fd/{file}" for file in files]
        flags = ["-nH", f"-m{most}", f"--max-columns={LINE_WIDTH * 4}", "--max-columns-preview"]
        if (output := await self._in_ripgrep(flags, names, files)) is None:
            output = await self._in_python(names, most, files)
        rows = [
            (int(file), int(line), _shortened(text)) for file, line, text in _ROW.findall(output)
        ]
        return sorted(rows, key=lambda row: files.index(row[0]))

    async def _in_ripgrep(
        self, flags: list[str], names: list[str], files: Sequence[int] = ()
    ) -> bytes | None:
        if not self._ripgrep:
            return None
        command = [self._ripgrep, *_ALWAYS, *flags, "--regexp", self._pattern, *names]
        done = await anyio.run_process(command, cwd=self._folder, check=False, pass_fds=files)
        if done.stderr:  # it has no look-around and no back-references; Python has
            self._ripgrep = None
            return None
        return done.stdout

    async def _in_python(
        self, paths: list[str], lines: int = 0, files: Sequence[int] = ()
    ) -> bytes:
        request = {
            "pattern": _for_python(self._pattern),
            "paths": paths,
            "lines": lines,
            "width": LINE_WIDTH + 1,
            "seconds": SEARCH_SECONDS + 1,
        }
        done = await anyio.run_process(
            [sys.executable, "-ISWignore", Path(__file__).with_name("grep.py")],
            input=json.dumps(request).encode(),
            cwd=self._folder,
            check=False,
            pass_fds=files,
        )
        if done.returncode:
            fault = done.stderr.decode(errors="replace").strip() or "the search was stopped"
            raise ToolError(f"Bad regular expression: {fault}. Escape literal ( [ . with a \\.")
        return done.stdout


def _for_python(pattern: str) -> str:
    return re.sub(r"\[:\w+:\]|\\.", lambda found: _IN_PYTHON.get(found[0], found[0]), pattern)


def _shortened(line: bytes) -> str:
    text = line.decode(errors="replace").removesuffix("\r")
    return text if len(text) <= LINE_WIDTH else text[:LINE_WIDTH] + "…"
