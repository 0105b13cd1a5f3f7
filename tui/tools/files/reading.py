"""`read_file` and `list_dir`."""

import io
import os
import re
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import BinaryIO, TextIO

from anyio import from_thread, to_thread

from tui.runtime.protocol.effects import ReadsPath
from tui.runtime.protocol.results import SeenFile, ToolResult
from tui.runtime.protocol.tool import Action, CallContext, ToolError
from tui.runtime.util import images, secrets
from tui.runtime.util.naming import counted, quoted
from tui.runtime.util.text import decode_file, is_text
from tui.tools.files.edits import MAX_EDITED_BYTES
from tui.tools.files.notebooks import HOW_TO_EDIT, Notebook
from tui.tools.files.paths import ROOM_FOR_ADVICE, fitting, open_folder, open_regular, reach, show
from tui.tools.files.seen import version_of

SMALLEST_PAGE = 100
_CHUNK_CHARS = 2**20
_POSITION = re.compile(r"(.+?):(\d{1,15})(?::(\d{1,15})|-(\d{1,15}))?")


@dataclass(frozen=True)
class _Range:
    first: int
    limit: int
    column: int = 1


async def read_file(path: str, offset: int, limit: int, context: CallContext) -> Action:
    effect, wanted = await to_thread.run_sync(_position, path, offset, limit, context)

    def read() -> ToolResult:
        shown = quoted(show(context, effect.path))
        with open_regular(effect.path, shown) as file:
            return _read(file, shown, wanted, context.budget)

    return Action(effect, partial(to_thread.run_sync, read))


def _position(path: str, offset: int, limit: int, context: CallContext) -> tuple[ReadsPath, _Range]:
    """A path may end in :line, in :first-last, or in :line:column to page a very long line."""
    effect = reach(context, path)
    if not (found := _POSITION.fullmatch(path)) or os.path.lexists(effect.path):
        return effect, _Range(max(offset, 1), limit)
    first = max(int(found[2]), 1)
    limit = max(int(found[4]) - first + 1, 1) if found[4] else limit
    return reach(context, found[1]), _Range(first, limit, max(int(found[3] or 1), 1))


def _read(file: BinaryIO, shown: str, wanted: _Range, budget: int) -> ToolResult:
    size = os.fstat(file.fileno()).st_size
    is_whole = size <= MAX_EDITED_BYTES  # A larger file is streamed, and can't be overwritten.
    data = file.read(MAX_EDITED_BYTES if is_whole else _CHUNK_CHARS)
    last = None
    if not data:
        result = ToolResult(f"[{shown} is empty.]", outcome="empty")
    elif images.media_type(data[: images.HEAD_BYTES]):
        image, about = images.load(data + file.read(images.MAX_FILE_BYTES))
        result = ToolResult(f"[{shown}: {about}]", outcome=about, images=(image,))
    elif data.startswith(b"%PDF-"):
        from tui.tools.files.pdf import read_pdf

        result = read_pdf(file, shown, wanted.first, wanted.limit, budget)
    elif not is_text(data):
        advice = "Inspect it with run_command: file, xxd or strings."
        result = ToolResult(f"[{shown} is binary, {size:,} bytes. {advice}]", outcome="binary")
    elif not is_whole:
        # The sample ends with a line, so that it cuts no character in half.
        sample = decode_file(data[: data.rfind(b"\n")] if b"\0" not in data else data)
        file.seek(len(sample.bom))
        with io.TextIOWrapper(file, sample.encoding, "replace", newline="\n") as stream:
            return _page(stream, shown, size, wanted, budget)[0]
    else:
        result, last = _text_page(data, shown, wanted, budget)
    seen = SeenFile(shown, version_of(data), wanted.first, last)
    return replace(result, seen=(seen,)) if is_whole else result


def _text_page(
    data: bytes, shown: str, wanted: _Range, budget: int
) -> tuple[ToolResult, int | None]:
    decoded = decode_file(data)
    text, notes = decoded.text, []
    if shown.lower().endswith(".ipynb") and (notebook := Notebook.parse(text)):
        text, notes = notebook.with_outputs, [HOW_TO_EDIT]
    elif decoded.encoding != "utf-8":
        notes = [f"[Read as {decoded.encoding}. Edits keep that encoding.]"]
    # The whole text is redacted first, since a page may begin or end in the middle of a secret.
    safe = secrets.redact(text)
    room = budget - sum(map(len, notes))
    page, last = _page(io.StringIO(safe, newline="\n"), shown, len(data), wanted, room)
    is_redacted = safe != text and secrets.MARKER in page.text
    return replace(page, text="\n".join([page.text, *notes]), redacted=is_redacted), last


def _page(
    file: TextIO, shown: str, size: int, wanted: _Range, budget: int
) -> tuple[ToolResult, int | None]:
    """Numbered lines, and the last that is shown to its end. That is None if no more follow."""
    first = wanted.first
    if first > 1 and (lines := _skip_lines(file, first - 1)) is not None:
        raise ToolError(f"{shown} has only {counted(lines, 'line')}. Use a smaller offset.")
    if not _skip_columns(file, wanted.column - 1):
        raise ToolError(f"Line {first} of {shown} is shorter than that. Use offset={first}.")

    rows: list[str] = []
    room = max(budget - ROOM_FOR_ADVICE - len(shown), SMALLEST_PAGE)
    more, finished = "", None
    while raw := file.readline(max(room, 1)):
        number = first + len(rows)
        whole = raw.endswith("\n") or len(raw) < room
        if rows and (not whole or room <= 0 or len(rows) == wanted.limit):
            more = f"The file has {size:,} bytes. Continue with offset={number}."
            finished = number - 1
            break
        line = raw.removesuffix("\n").removesuffix("\r")
        rows.append(f"{number}\t{line}")
        room -= len(rows[-1]) + 1
        if not whole and file.read(1):
            place = f"{shown}:{number}:{wanted.column + len(line)}"
            more, finished = f'Line {number} goes on. Continue with path="{place}".', number - 1
            break
    last = first + len(rows) - 1
    outcome = f"lines {first:,}-{last:,}" if more or first > 1 else counted(last, "line")
    return ToolResult("\n".join([*rows, f"[{more}]"] if more else rows), outcome=outcome), finished


def _skip_lines(file: TextIO, count: int) -> int | None:
    """Move past `count` lines. If nothing follows them, return how many the file has."""
    passed, unfinished = 0, False
    while True:
        from_thread.check_cancelled()
        start = file.tell()
        if not (chunk := file.read(_CHUNK_CHARS)):
            return passed + unfinished
        ends = chunk.count("\n")
        if passed + ends >= count and (rest := chunk.split("\n", count - passed)[-1]):
            file.seek(start)
            file.read(len(chunk) - len(rest))
            return None
        passed, unfinished = passed + ends, not chunk.endswith("\n")


def _skip_columns(file: TextIO, count: int) -> bool:
    while count:
        from_thread.check_cancelled()
        part = file.readline(min(count, _CHUNK_CHARS))
        if not part or part.endswith("\n"):
            return False
        count -= len(part)
    return True


async def list_dir(path: str, context: CallContext) -> Action:
    effect = await to_thread.run_sync(reach, context, path)
    return Action(effect, partial(to_thread.run_sync, _list, effect.path, context))


def _list(path: Path, context: CallContext) -> ToolResult:
    shown, unreadable = show(context, path), context.unreadable
    folder = open_folder(path, shown)
    try:
        with os.scandir(folder) as found:
            entries = sorted(found, key=lambda e: (not e.is_dir(follow_symlinks=False), e.name))
        if unreadable:
            entries = [entry for entry in entries if not unreadable(str(path / entry.name))]
        rows = fitting((_describe(folder, entry) for entry in entries), context.budget)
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
