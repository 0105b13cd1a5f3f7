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

from tui.runtime.protocol.results import ToolResult
from tui.runtime.protocol.tool import CallContext, ToolError
from tui.runtime.sandbox.view.secret_index import linked_secrets
from tui.runtime.util import nofollow
from tui.runtime.util.diffs import BINARY_PROBE_BYTES, is_binary
from tui.runtime.util.errors import first_of
from tui.runtime.util.naming import counted, quoted, some
from tui.runtime.workspace.secret_files import is_secret, may_be_secret
from tui.runtime.workspace.walk import Entry, walk
from tui.runtime.workspace.workspace import Workspace
from tui.tools.files.paths import fitting, open_folder, open_regular
from tui.tools.search import matching
from tui.tools.search.finding import compile_glob

MAX_MATCHES = 200
MAX_SEARCHED_BYTES = 256 * 2**20  # a file can be one line, which is held in memory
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
        elif not os.path.lexists(start):
            advice = 'Search again with path "." to look everywhere.'
            raise ToolError(f"Nothing is at {workspace.show(start)}. {advice}")
        else:
            open_regular(start, workspace.show(start)).close()
        outside = start if self._is_folder else start.parent
        self._base = workspace.root if workspace.contains(start) else outside
        self._matcher = matching.Matcher(pattern, self._base, matching.find_ripgrep(workspace))
        self._rows: list[str] = []
        self._searched = self._secrets = 0
        self._too_large: list[str] = []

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
        if self._too_large:
            limit = f"{MAX_SEARCHED_BYTES >> 20} MiB"
            rows.append(
                f"[Not searched, as over {limit}: {some(self._too_large)}. Use run_command.]"
            )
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

    async def _search(self, batch: matching.Batch) -> None:
        self._searched += sum(map(len, batch.values()))
        matched = await self._matcher.files(batch)
        while matched and (wanted := MAX_MATCHES + 1 - len(self._rows)):
            paths, matched = matched[:_OPEN_AT_ONCE], matched[_OPEN_AT_ONCE:]
            with ExitStack() as stack:
                if files := await to_thread.run_sync(self._open_texts, paths, stack):
                    lines = (await self._matcher.lines([*files], wanted))[:wanted]
                    self._rows += (f"{files[file]}:{number}:{text}" for file, number, text in lines)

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

    def _candidates(self) -> Iterator[tuple[str, list[str]]]:
        """The items of batches."""
        relative = str(self._start.relative_to(self._base))
        if not self._is_folder:  # the broker has permitted this very file, secret or not
            if self._is_small(relative, self._start.lstat()):
                yield relative, [relative]
            return
        glob, below_start = self._glob, 0 if relative == "." else len(relative) + 1
        linked = {os.path.relpath(p, self._base) for p in linked_secrets(self._workspace)}

        def is_wanted(path: str, file: Entry) -> bool:
            if glob and not (glob(path) or (below_start and glob(path[below_start:]))):
                return False
            if not file.is_file(follow_symlinks=False):
                return False
            if path in linked or (may_be_secret(file.name) and is_secret(self._base / path)):
                self._secrets += 1
                return False
            try:
                return self._is_small(path, file.stat(follow_symlinks=False))
            except OSError:
                return False

        for prefix, files, is_whole in walk(self._base, self._start):
            from_thread.check_cancelled()
            paths = [path for file in files if is_wanted(path := prefix + file.name, file)]
            if paths and is_whole and len(paths) == len(files):
                yield prefix, paths
            else:
                yield from ((path, [path]) for path in paths)

    def _is_small(self, path: str, info: os.stat_result) -> bool:
        if info.st_size > MAX_SEARCHED_BYTES:
            self._too_large.append(quoted(self._workspace.show(self._base / path)))
        return info.st_size <= MAX_SEARCHED_BYTES


def _batch(items: Iterator[tuple[str, list[str]]]) -> matching.Batch:
    batch, size = {}, 0
    for name, paths in items:
        batch[name] = paths
        if (size := size + sum(map(len, paths))) > _BATCH_CHARS:
            break
    return batch
