"""`search`. koda chooses the files itself, so that no secret one is read."""

import os
import re
import stat
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path

import anyio
from anyio import from_thread, to_thread

from tui.runtime import nofollow
from tui.runtime.diffs import BINARY_PROBE_BYTES, is_binary
from tui.runtime.errors import first_of
from tui.runtime.listing import walk
from tui.runtime.naming import counted, quoted
from tui.runtime.results import ToolResult
from tui.runtime.sandbox.sensitive import linked_secrets
from tui.runtime.tool import CallContext, ToolError
from tui.runtime.workspace import Workspace, is_secret, is_secret_name
from tui.tools.files.paths import fitting, open_folder, open_regular
from tui.tools.search import matching
from tui.tools.search.finding import compile_glob

MAX_MATCHES = 200
_BATCH_CHARS = 100_000  # of paths on one command line; macOS allows 1 MB
_OPEN_AT_ONCE = 50  # macOS starts a process with room for 256 descriptors
_CLASS_OR_ESCAPE = re.compile(r"\[(\\.|[^]\\\n])*\]|\\[^n]|\\n[?*]")
_LINE_BREAK = re.compile(r"\n|\\n")


async def search(pattern: str, start: Path, glob: str, context: CallContext) -> ToolResult:
    if _LINE_BREAK.search(_CLASS_OR_ESCAPE.sub("", pattern)):
        raise ToolError("A pattern matches within one line. Search for one of its lines.")
    begun = await to_thread.run_sync(_Search, context.workspace, pattern, start, glob)
    return await begun.run(context.budget)


class _Search:
    """Takes the files in order, a batch at a time, and stops once it has enough to show."""

    def __init__(self, workspace: Workspace, pattern: str, start: Path, glob: str) -> None:
        """Blocking."""
        self._workspace, self._start = workspace, start
        self._glob = compile_glob(glob, workspace.root) if glob.strip() else None
        self._is_folder = start.is_dir()
        if self._is_folder:
            os.close(open_folder(start, workspace.show(start)))
        else:
            open_regular(start, workspace.show(start)).close()
        outside = start if self._is_folder else start.parent
        self._base = workspace.root if workspace.contains(start) else outside
        self._matcher = matching.Matcher(pattern, self._base, matching.find_ripgrep(workspace))
        self._rows: list[str] = []
        self._searched = self._secrets = 0

    async def run(self, budget: int) -> ToolResult:
        with anyio.move_on_after(matching.SEARCH_SECONDS) as clock:
            await self._collect()
        rows = fitting(self._rows[:MAX_MATCHES], budget)
        cut = len(rows) < len(self._rows)
        outcome = f"{len(rows)}+ matches" if cut else counted(len(rows), "match", "matches")
        if clock.cancelled_caught:
            outcome = "timed out"
            rows.append("[Stopped at the time limit. Simplify the pattern, or narrow the path.]")
        elif cut:
            rows.append("[There are more. Narrow with path, glob or a longer pattern.]")
        elif not rows:
            rows.append(
                f"[No matches in {counted(self._searched, 'file')}. "
                "Ignored files are searched only when path names them.]"
            )
        if self._secrets:
            rows.append(f"[{counted(self._secrets, 'secret file')} not searched.]")
        return ToolResult("\n".join(rows), is_error=clock.cancelled_caught, outcome=outcome)

    async def _collect(self) -> None:
        """The next batch is listed while this one is searched."""
        next_batch = partial(to_thread.run_sync, _batch, self._candidates())
        batch = await next_batch()
        while batch and len(self._rows) <= MAX_MATCHES:
            try:
                async with anyio.create_task_group() as group:
                    group.start_soon(self._search, batch)
                    batch = await next_batch()
            except ExceptionGroup as faults:
                raise first_of(faults) from None

    async def _search(self, batch: list[str]) -> None:
        self._searched += len(batch)
        matched = await self._matcher.files(batch)
        while matched and (wanted := MAX_MATCHES + 1 - len(self._rows)):
            paths, matched = matched[:_OPEN_AT_ONCE], matched[_OPEN_AT_ONCE:]
            with ExitStack() as stack:
                files = await to_thread.run_sync(self._open_texts, paths, stack)
                for file, number, text in (await self._matcher.lines([*files], wanted))[:wanted]:
                    self._rows.append(f"{files[file]}:{number}:{text}")

    def _open_texts(self, paths: list[str], stack: ExitStack) -> dict[int, str]:
        """Lines are shown only from files that koda has opened, so never by way of a new link."""
        files = {}
        for path in (self._base / relative for relative in paths):
            with suppress(OSError):
                file = stack.enter_context(nofollow.opened(path))
                is_regular = stat.S_ISREG(os.fstat(file).st_mode)
                if is_regular and not is_binary(os.pread(file, BINARY_PROBE_BYTES, 0)):
                    files[file] = quoted(self._workspace.show(path))
        return files

    def _candidates(self) -> Iterator[str]:
        relative = str(self._start.relative_to(self._base))
        if not self._is_folder:  # the broker has permitted this very file, secret or not
            yield relative
            return
        glob, below_start = self._glob, 0 if relative == "." else len(relative) + 1
        linked = {
            os.path.relpath(path, self._base) for path in linked_secrets(self._workspace.root)
        }
        for prefix, files in walk(self._base, self._start):
            from_thread.check_cancelled()
            for file in files:
                path = prefix + file.name
                if glob and not (glob(path) or (below_start and glob(path[below_start:]))):
                    continue
                if not file.is_file(follow_symlinks=False):
                    continue
                if path in linked or (is_secret_name(file.name) and is_secret(self._base / path)):
                    self._secrets += 1
                else:
                    yield path


def _batch(paths: Iterator[str]) -> list[str]:
    batch, size = [], 0
    for path in paths:
        batch.append(path)
        if (size := size + len(path)) > _BATCH_CHARS:
            break
    return batch
