"""`read_file` and `list_dir`."""

import codecs
import os
import re
from functools import partial
from pathlib import Path
from typing import BinaryIO

from anyio import from_thread, to_thread
from pydantic import Field

from tui.runtime.protocol.effects import ReadsPath
from tui.runtime.protocol.results import ToolResult
from tui.runtime.protocol.tool import Action, CallContext, ToolError
from tui.runtime.util.diffs import BINARY_PROBE_BYTES, is_binary
from tui.runtime.util.naming import counted, quoted
from tui.runtime.workspace.workspace import Workspace
from tui.tools.define import Arguments
from tui.tools.files.paths import ROOM_FOR_ADVICE, fitting, open_folder, open_regular, reach

DEFAULT_LINES = 2000
SMALLEST_PAGE = 100
_CHUNK_BYTES = 2**20
_POSITION = re.compile(r"(.+?):(\d{1,15})(?::(\d{1,15}))?")


class ReadArguments(Arguments):
    path: str
    offset: int = Field(1, ge=0, description="First line")
    limit: int = Field(DEFAULT_LINES, ge=1)


class ListArguments(Arguments):
    path: str = "."


async def prepare_read(arguments: ReadArguments, context: CallContext) -> Action:
    workspace = context.workspace
    effect, line, column = await to_thread.run_sync(_position, arguments, workspace)

    def read() -> ToolResult:
        shown = workspace.show(effect.path)
        with open_regular(effect.path, shown) as file:
            return _read(file, shown, line, column, arguments.limit, context.budget)

    return Action(effect, partial(to_thread.run_sync, read))


def _position(arguments: ReadArguments, workspace: Workspace) -> tuple[ReadsPath, int, int]:
    """A path may end in :line or :line:byte, which is how a very long line is paged."""
    effect = reach(workspace, arguments.path)
    if (found := _POSITION.fullmatch(arguments.path)) and not os.path.lexists(effect.path):
        return reach(workspace, found[1]), max(int(found[2]), 1), max(int(found[3] or 1), 1)
    return effect, max(arguments.offset, 1), 1


def _read(
    file: BinaryIO, shown: str, first: int, column: int, limit: int, budget: int
) -> ToolResult:
    size = os.fstat(file.fileno()).st_size
    start = file.read(BINARY_PROBE_BYTES)
    if not start:
        return ToolResult(f"[{shown} is empty.]", outcome="empty")
    if is_binary(start):
        advice = "Inspect it with run_command: file, xxd, strings, or iconv for UTF-16."
        return ToolResult(f"[{shown} is binary, {size:,} bytes. {advice}]", outcome="binary")
    file.seek(len(codecs.BOM_UTF8) if start.startswith(codecs.BOM_UTF8) else 0)
    if first > 1 and (lines := _skip_lines(file, first - 1)) is not None:
        raise ToolError(f"{shown} has only {counted(lines, 'line')}. Use a smaller offset.")
    if not _skip_bytes(file, column - 1):
        raise ToolError(f"Line {first} of {shown} is shorter than that. Use offset={first}.")

    rows: list[str] = []
    room = max(budget - ROOM_FOR_ADVICE - len(shown), SMALLEST_PAGE)
    more, decoder = "", codecs.getincrementaldecoder("utf-8")("replace")
    while raw := file.readline(max(room, 1)):
        number = first + len(rows)
        whole = raw.endswith(b"\n") or len(raw) < room
        if rows and (not whole or room <= 0 or len(rows) == limit):
            more = f"The file has {size:,} bytes. Continue with offset={number}."
            break
        line = raw.removesuffix(b"\n").removesuffix(b"\r")
        rows.append(f"{number}\t{decoder.decode(line, final=whole)}")
        room -= len(rows[-1]) + 1
        if not whole and file.read(1):
            # The next page starts with what may be half of a character, or of a line end.
            column += len(line) - len(decoder.getstate()[0])
            more = f'Line {number} goes on. Continue with path="{shown}:{number}:{column}".'
            break
    last = first + len(rows) - 1
    outcome = f"lines {first:,}-{last:,}" if more or first > 1 else counted(last, "line")
    return ToolResult("\n".join([*rows, f"[{more}]"] if more else rows), outcome=outcome)


def _skip_lines(file: BinaryIO, count: int) -> int | None:
    """Move past `count` lines. If nothing follows them, return how many the file has."""
    passed, unfinished = 0, False
    while chunk := file.read(_CHUNK_BYTES):
        from_thread.check_cancelled()
        ends = chunk.count(b"\n")
        if passed + ends >= count and (rest := chunk.split(b"\n", count - passed)[-1]):
            file.seek(-len(rest), os.SEEK_CUR)
            return None
        passed, unfinished = passed + ends, not chunk.endswith(b"\n")
    return passed + unfinished


def _skip_bytes(file: BinaryIO, count: int) -> bool:
    while count:
        from_thread.check_cancelled()
        part = file.readline(min(count, _CHUNK_BYTES))
        if not part or part.endswith(b"\n"):
            return False
        count -= len(part)
    return True


async def prepare_list(arguments: ListArguments, context: CallContext) -> Action:
    effect = await to_thread.run_sync(reach, context.workspace, arguments.path)
    listing = partial(_list, effect.path, context.workspace.show(effect.path), context.budget)
    return Action(effect, partial(to_thread.run_sync, listing))


def _list(path: Path, shown: str, budget: int) -> ToolResult:
    folder = open_folder(path, shown)
    try:
        with os.scandir(folder) as found:
            entries = sorted(found, key=lambda e: (not e.is_dir(follow_symlinks=False), e.name))
        rows = fitting((_describe(folder, entry) for entry in entries), budget)
    finally:
        os.close(folder)
    if len(rows) < len(entries):
        rows.append(f"[{len(entries) - len(rows):,} more. Narrow with find_files and a glob.]")
    outcome = counted(len(entries), "entry", "entries")
    return ToolResult("\n".join(rows) or f"[{shown} is empty.]", outcome=outcome)


def _describe(folder: int, entry: os.DirEntry[str]) -> str:
    if entry.is_symlink():
        return f"{quoted(entry.name)} -> {quoted(os.readlink(entry.name, dir_fd=folder))}"
    return quoted(entry.name) + ("/" if entry.is_dir() else "")
