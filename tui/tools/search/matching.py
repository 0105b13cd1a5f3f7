"""Matches a regular expression against given files, in a process that Esc can end."""

import json
import os
import re
import shutil
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import anyio

from tui.runtime.protocol.tool import ToolError
from tui.runtime.workspace.globs import POSIX_CLASSES
from tui.runtime.workspace.workspace import Workspace

SEARCH_SECONDS = 30
LINE_WIDTH = 300
MAX_SEARCHED_BYTES = 256 * 2**20  # A file can be one line, which is held in memory.
_ROW = re.compile(rb"/dev/fd/(\d+)\0(\d+)([:-])([^\n]*)\n")
_SEARCHED = re.compile(rb"(\d+) files searched")
_IN_PYTHON = POSIX_CLASSES | {"[:word:]": "0-9A-Za-z_", r"\<": r"\b(?=\w)", r"\>": r"\b(?<=\w)"}
_ALWAYS = ("--no-config", "--no-messages", "--null", "--crlf")
_TAKES_ANY_LETTER = re.compile(r"[^\0-\x7f]|(?<!\\)\.|\[\^|\\[WSDx]|\\\\")
_LISTING = ("--files-with-matches", "-m1", "--stats", "--max-depth=1", "--no-ignore", "--hidden")
# The keys are the names that ripgrep is given: a file's own, or its folder's if all of the
# folder's files are wanted. It takes a folder much more quickly than a list of files.
Batch = dict[str, list[str]]


@dataclass(frozen=True)
class Query:
    pattern: str
    ignore_case: bool = False
    context: int = 0
    files_only: bool = False


class Line(NamedTuple):
    file: int
    number: int
    is_match: bool  # Otherwise it is context.
    text: str


def find_ripgrep(workspace: Workspace) -> str | None:
    """It runs outside the sandbox, so it can't be one that the agent could have written."""
    for folder in filter(os.path.isabs, os.get_exec_path()):
        found = shutil.which("rg", path=folder)
        if found and not any(
            Path(p).resolve().is_relative_to(workspace.top) for p in (folder, found)
        ):
            return found
    return None


class Matcher:
    def __init__(self, query: Query, folder: Path, ripgrep: str | None) -> None:
        """Paths are relative to `folder`."""
        self._query, self._folder, self._ripgrep = query, folder, ripgrep

    async def files(self, batch: Batch) -> tuple[list[str], list[str]]:
        """The files that may match, in the order given, and those that are too large to search."""
        paths = [path for paths in batch.values() for path in paths]
        names = [f"./{name}" for name in batch]  # A file named "-" must not be taken for stdin.
        # A file in a legacy encoding has to be decoded before its letters can match.
        pattern = self._query.pattern + ("" if self._query.pattern.isascii() else "|\ufffd")
        flags = [*_LISTING, f"--max-filesize={MAX_SEARCHED_BYTES}"]
        if _TAKES_ANY_LETTER.search(pattern):  # This costs time, but makes a stray byte U+FFFD.
            flags.append("--encoding=utf-8")
        output = await self._in_ripgrep(pattern, flags, names)
        searched = _SEARCHED.search((output or b"").rpartition(b"\0")[2])
        too_large = []
        if not searched or int(searched[1]) < len(paths):  # Only then is each size worth a look.
            too_large = await anyio.to_thread.run_sync(list, filter(self.is_too_large, paths))
        if output is None:
            small = [f"./{path}" for path in paths if path not in too_large]
            output = await self._in_python(pattern, small)
        found = {path[2:] for path in os.fsdecode(output).split("\0")}
        return [path for path in paths if path in found], too_large

    def is_too_large(self, path: str) -> bool:
        try:
            return os.lstat(f"{self._folder}/{path}").st_size > MAX_SEARCHED_BYTES
        except OSError:
            return False

    async def lines(self, files: list[int], most: int) -> list[Line]:
        """Up to `most` matches from each of these open files, in the order given."""
        names, pattern = [f"/dev/fd/{file}" for file in files], self._query.pattern
        flags = ["-nH", "--text", "--encoding=utf-8", f"-m{most}", f"-C{self._query.context}"]
        flags += [f"--max-columns={LINE_WIDTH * 4}", "--max-columns-preview"]
        if (output := await self._in_ripgrep(pattern, flags, names, files)) is None:
            output = await self._in_python(pattern, names, most, files)
        rows = [
            Line(int(file), int(number), mark == b":", _shortened(text))
            for file, number, mark, text in _ROW.findall(output)
        ]
        return sorted(rows, key=lambda row: files.index(row.file))

    async def _in_ripgrep(
        self, pattern: str, flags: list[str], names: list[str], files: Sequence[int] = ()
    ) -> bytes | None:
        if not self._ripgrep:
            return None
        flags = [*_ALWAYS, *flags, *["--ignore-case"] * self._query.ignore_case]
        command = [self._ripgrep, *flags, "--regexp", pattern, *names]
        done = await anyio.run_process(command, cwd=self._folder, check=False, pass_fds=files)
        if done.stderr:  # Unlike Python, ripgrep has no look-around and no back-references.
            self._ripgrep = None
            return None
        return done.stdout

    async def _in_python(
        self, pattern: str, paths: list[str], lines: int = 0, files: Sequence[int] = ()
    ) -> bytes:
        request = {
            "pattern": _for_python(pattern),
            "ignore_case": self._query.ignore_case,
            "context": self._query.context,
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
