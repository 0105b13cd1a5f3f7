"""`search`. koda chooses the files itself, so that it can leave out the secret ones."""

import os
import re
import stat
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from functools import partial
from itertools import groupby
from pathlib import Path
from tempfile import TemporaryFile

import anyio
from anyio import from_thread, to_thread

from tui.runtime.protocol.results import ToolResult
from tui.runtime.protocol.tool import CallContext, ToolError
from tui.runtime.sandbox.view.secret_index import linked_secrets
from tui.runtime.util import nofollow, secrets
from tui.runtime.util.errors import first_of
from tui.runtime.util.naming import counted, quoted, some
from tui.runtime.util.text import decode_file, is_text
from tui.runtime.workspace import secret_files
from tui.runtime.workspace.walk import walk
from tui.tools.files.edits import MAX_EDITED_BYTES
from tui.tools.files.paths import fitting, open_folder, open_regular, show
from tui.tools.search import matching
from tui.tools.search.finding import MAX_FOUND_FILES, glob_under, listings_for
from tui.tools.search.matching import MAX_SEARCHED_BYTES, Query

MAX_MATCHES = 200
_FIRST_BATCH_FILES = 500  # It is small so that ripgrep starts at once. Each next one is larger.
_BATCH_CHARS = 100_000  # This is the length of the paths on one command line. macOS allows 1 MB.
_OPEN_AT_ONCE = 50  # macOS starts a process with room for 256 descriptors.
_CLASS_OR_ESCAPE = re.compile(r"\[(\\.|[^]\\\n])*\]|\\[^n]|\\n[?*]")
_LINE_BREAK = re.compile(r"\n|\\n")


async def search(query: Query, start: Path, glob: str, context: CallContext) -> ToolResult:
    if _LINE_BREAK.search(_CLASS_OR_ESCAPE.sub("", query.pattern)):
        raise ToolError("A pattern matches within one line. Search for one of its lines.")
    begun = await to_thread.run_sync(_Search, context, query, start, glob)
    return await begun.run()


class _Search:
    """Takes the files in order, a batch at a time, and stops once it has enough to show."""

    def __init__(self, context: CallContext, query: Query, start: Path, glob: str) -> None:
        """This blocks."""
        self._context, self._query, self._start = context, query, start
        workspace, shown = context.workspace, show(context, start)
        self._is_folder = start.is_dir()
        if self._is_folder:
            os.close(open_folder(start, shown))
        elif not os.path.lexists(start):
            advice = 'Search again with path "." to look everywhere.'
            raise ToolError(f"Nothing is at {shown}. {advice}")
        else:
            open_regular(start, shown).close()
        folder = start if self._is_folder else start.parent
        self._base = workspace.root if workspace.contains(start) else folder
        self._glob = glob_under(glob, self._base, folder) if glob.strip() else None
        self._matcher = matching.Matcher(query, self._base, matching.find_ripgrep(workspace))
        self._most = MAX_FOUND_FILES if query.files_only else MAX_MATCHES
        self._rows: list[tuple[str, bool]] = []  # Each has its text, and whether it is a match.
        self._matches = self._searched = self._secrets = 0
        self._too_large: list[str] = []
        self._has_redacted = False

    async def run(self) -> ToolResult:
        with anyio.move_on_after(matching.SEARCH_SECONDS) as clock:
            await self._collect()
        rows = fitting((text for text, _ in self._rows), self._context.budget)
        count = sum(is_match for _, is_match in self._rows[: len(rows)])
        noun, nouns = ("file", "files") if self._query.files_only else ("match", "matches")
        outcome = counted(count, noun, nouns)
        if clock.cancelled_caught:
            outcome = "timed out"
            rows.append("[Stopped at the time limit. Simplify the pattern, or narrow the path.]")
        elif count < self._matches or len(rows) < len(self._rows):
            outcome = f"{count}+ {nouns}"
            rows.append("[There are more. Narrow with path, glob or a longer pattern.]")
        elif not rows:
            rows.append(
                f"[No matches in {counted(self._searched, 'file')}. "
                "Ignored files are searched only when path names them.]"
            )
        if self._secrets:
            rows.append(f"[{counted(self._secrets, 'secret file')} not searched.]")
        if self._too_large:
            names = some([self._shown(path) for path in self._too_large])
            limit = f"{MAX_SEARCHED_BYTES >> 20} MiB"
            rows.append(f"[Not searched, as over {limit}: {names}. Use run_command.]")
        text = "\n".join(rows)
        is_redacted = secrets.MARKER in text and self._has_redacted
        return ToolResult(text, clock.cancelled_caught, outcome, redacted=is_redacted)

    def _shown(self, path: str) -> str:
        return quoted(show(self._context, self._base / path))

    async def _collect(self) -> None:
        """The next batch is listed while this one is searched."""
        next_batch = partial(_batch, self._candidates())
        batch = await to_thread.run_sync(next_batch, size := _FIRST_BATCH_FILES)
        while batch and self._matches <= self._most:
            try:
                async with anyio.create_task_group() as group:
                    group.start_soon(self._search, batch)
                    batch = await to_thread.run_sync(next_batch, size := size * 3)
            except ExceptionGroup as faults:
                raise first_of(faults) from None

    async def _search(self, batch: matching.Batch) -> None:
        matched, too_large = await self._matcher.files(batch)
        self._searched += sum(map(len, batch.values())) - len(too_large)
        self._too_large += too_large
        while matched and self._matches <= self._most:
            paths, matched = matched[:_OPEN_AT_ONCE], matched[_OPEN_AT_ONCE:]
            with ExitStack() as stack:
                if not (files := await to_thread.run_sync(self._open_texts, paths, stack)):
                    continue
                wanted = 1 if self._query.files_only else self._most + 1 - self._matches
                lines = await self._matcher.lines([*files], wanted)
                for file, found in groupby(lines, lambda line: line.file):
                    if (name := files[file]) is None:
                        self._secrets += 1
                    else:
                        self._add(name, found)

    def _add(self, name: str, lines: Iterator[matching.Line]) -> None:
        """Rows are laid out as grep's are."""
        previous = -1
        for _, number, is_match, text in lines:
            self._matches += is_match
            if self._matches > self._most:
                return
            if self._query.files_only:
                self._rows += [(name, True)] * is_match
                continue
            if self._query.context and self._rows and number != previous + 1:
                self._rows.append(("--", False))
            mark, previous = ":" if is_match else "-", number
            self._rows.append((f"{name}{mark}{number}{mark}{text}", is_match))

    def _open_texts(self, paths: list[str], stack: ExitStack) -> dict[int, str | None]:
        """Descriptors of the files' text as `read_file` shows it, with None as a secret's name.

        Lines are shown only from files that koda has opened, so never by way of a new link.
        """
        files: dict[int, str | None] = {}
        for path in paths:
            with suppress(OSError):
                file = stack.enter_context(nofollow.opened(self._base / path))
                if not stat.S_ISREG((info := os.fstat(file)).st_mode):
                    continue
                is_whole = info.st_size <= MAX_EDITED_BYTES
                data = os.pread(file, info.st_size if is_whole else secret_files.INSPECTED_BYTES, 0)
                if not is_text(data):
                    continue
                decoded = decode_file(data)
                safe = secrets.redact(decoded.text)
                is_redacted = safe != decoded.text
                if is_whole and (is_redacted or decoded.encoding != "utf-8"):
                    copy = stack.enter_context(TemporaryFile())  # noqa: SIM115
                    os.pwrite(file := copy.fileno(), safe.encode(), 0)
                self._has_redacted |= is_redacted
                is_secret = is_redacted and self._is_folder and self._is_secret(path)
                files[file] = None if is_secret else self._shown(path)
        return files

    def _is_secret(self, path: str) -> bool:
        file = self._base / path
        return secret_files.is_secret(file) and not secret_files.redacts_logins(file)

    def _candidates(self) -> Iterator[tuple[str, list[str]]]:
        """The items of batches."""
        if not self._is_folder:  # The broker has permitted this very file, secret or not.
            yield from self._one_by_one([str(self._start.relative_to(self._base))])
            return
        unreadable, may_be_secret = self._context.unreadable, secret_files.may_be_secret
        linked = {os.path.relpath(p, self._base) for p in linked_secrets(self._context.workspace)}
        known = listings_for(self._context.workspace, self._start)
        for prefix, listed, irregular, is_whole in walk(self._base, self._start, known=known):
            from_thread.check_cancelled()
            names = [name for name in listed if name not in irregular] if irregular else listed
            paths = [prefix + name for name in names]
            if self._glob:
                paths = list(filter(self._glob, paths))
            if unreadable:
                paths = [path for path in paths if not unreadable(f"{self._base}/{path}")]
            likely = [prefix + name for name in filter(may_be_secret, names)]
            if likely or linked:
                secret = {*linked, *filter(self._is_secret, likely)}.intersection(paths)
                self._secrets += len(secret)
                paths = [path for path in paths if path not in secret]
            if paths and is_whole and len(paths) == len(names):
                yield prefix, paths
            else:
                yield from self._one_by_one(paths)

    def _one_by_one(self, paths: list[str]) -> Iterator[tuple[str, list[str]]]:
        """ripgrep applies no size limit to a file that it is given by name."""
        for path in paths:
            if self._matcher.is_too_large(path):
                self._too_large.append(path)
            else:
                yield path, [path]


def _batch(items: Iterator[tuple[str, list[str]]], most_files: int) -> matching.Batch:
    batch, chars, files = {}, 0, 0
    for name, paths in items:
        batch[name] = paths
        chars, files = chars + len(name) + 12, files + len(paths)  # An argument has an overhead.
        if chars > _BATCH_CHARS or files >= most_files:
            break
    return batch
