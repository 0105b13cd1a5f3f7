"""`write_file` and `edit_file`. A change is worked out and shown before any of it is made."""

import os
import stat
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from anyio import to_thread

from tui.runtime.protocol.effects import WritesFile
from tui.runtime.protocol.results import ToolResult
from tui.runtime.protocol.tool import Action, CallContext, ToolError
from tui.runtime.util import diffs, nofollow
from tui.runtime.workspace.workspace import Workspace
from tui.tools.define import Arguments
from tui.tools.files import edits
from tui.tools.files.edits import MAX_EDITED_BYTES
from tui.tools.files.paths import locate, open_regular, reach

Change = Callable[[bytes | None], bytes]  # from the old content, if there is a file, to the new


class WriteArguments(Arguments):
    path: str
    content: str


class EditArguments(Arguments):
    path: str
    old: str
    new: str
    replace_all: bool = False


async def prepare_write(arguments: WriteArguments, context: CallContext) -> Action:
    def change(before: bytes | None) -> bytes:
        return edits.rewrite(before or b"", _encoded(arguments.content))

    return await _prepare(arguments.path, change, context)


async def prepare_edit(arguments: EditArguments, context: CallContext) -> Action:
    def change(before: bytes | None) -> bytes:
        if before is None:
            raise ToolError(f"No file at {arguments.path}. Use find_files, or write_file.")
        if diffs.is_binary(before):
            raise ToolError(f"{arguments.path} is binary or UTF-16. Change it with run_command.")
        old, new = _encoded(arguments.old), _encoded(arguments.new)
        return edits.replace(before, old, new, arguments.replace_all)

    return await _prepare(arguments.path, change, context)


def _encoded(text: str) -> bytes:
    try:
        return text.encode()
    except UnicodeEncodeError:
        raise ToolError("The text holds half of a surrogate pair. Send it again.") from None


async def _prepare(given: str, change: Change, context: CallContext) -> Action:
    if given.endswith("/"):
        raise ToolError(f"{given} names a folder. Write a file in it, and the folder is made.")
    reads = await to_thread.run_sync(reach, context.workspace, given)
    path = reads.path
    exists = await to_thread.run_sync(os.path.lexists, path)
    if exists:
        await context.permit(reads)  # a diff or a nearest match would give it away

    def plan() -> _Plan:
        shown = context.workspace.show(path)
        before = _content(path, shown) if exists else None
        after = change(before)
        if len(after) > MAX_EDITED_BYTES:
            raise _too_large(shown)
        binary = before is not None and diffs.is_binary(before)
        diff = diffs.unified(shown, b"[binary content]\n" if binary else before, after)
        return _Plan(context.workspace, given, path, before, after, diff)

    planned = await to_thread.run_sync(plan)
    return Action(WritesFile(path, planned.diff), partial(to_thread.run_sync, planned.carry_out))


def _content(path: Path, shown: str) -> bytes:
    with open_regular(path, shown) as file:
        # A rename would get past the mode, and so would root.
        if not os.fstat(file.fileno()).st_mode & stat.S_IWUSR:
            raise ToolError(f"{shown} is read-only. If it should change, chmod it first.")
        content = file.read(MAX_EDITED_BYTES + 1)
    if len(content) > MAX_EDITED_BYTES:
        raise _too_large(shown)
    return content


def _too_large(shown: str) -> ToolError:
    return ToolError(f"{shown} is over the limit of {MAX_EDITED_BYTES >> 20} MB. Use run_command.")


@dataclass(frozen=True)
class _Plan:
    workspace: Workspace
    given: str
    path: Path
    before: bytes | None
    after: bytes
    diff: str

    def carry_out(self) -> ToolResult:
        shown = self.workspace.show(self.path)
        if self._is_stale(shown):
            raise ToolError(
                f"Not written, because it is stale: {shown} changed after this edit was worked "
                "out. Read it again."
            )
        if self.after == self.before:
            return ToolResult(f"{shown} already has this content.", outcome="unchanged")
        notes: tuple[str, ...] = ()
        if self.before is not None and self.path.stat().st_nlink > 1:
            # The other names may be outside the grant, as in a package manager's shared store.
            notes = (f"{shown} was a hard link. Its other names keep the old content.",)
        self._write(shown)
        outcome = diffs.tally(self.diff)
        text = f"{'Created' if self.before is None else 'Changed'} {shown} ({outcome})."
        return ToolResult(text, outcome=outcome, diff=self.diff, notes=notes)

    def _is_stale(self, shown: str) -> bool:
        if locate(self.workspace, self.given) != self.path:
            return True
        return self.before != (_content(self.path, shown) if self.path.exists() else None)

    def _write(self, shown: str) -> None:
        missing = [folder for folder in self.path.parents if not folder.exists()]
        try:
            nofollow.replace(self.path, self.after)
        except OSError as error:
            for folder in missing:
                with suppress(OSError), nofollow.entered(folder.parent) as parent:
                    os.rmdir(folder.name, dir_fd=parent)
            is_blocked = isinstance(error, NotADirectoryError)
            cause = "a file is in the way" if is_blocked else error.strerror
            raise ToolError(f"Could not write {shown}: {cause}. Nothing was changed.") from None
