"""`find_files` and `search`."""

import os
import re
from collections.abc import Callable, Iterator
from functools import partial
from itertools import islice
from pathlib import Path

import anyio
from anyio import from_thread, to_thread
from pydantic import Field

from tui.runtime.diffs import BINARY_PROBE_BYTES, is_binary, quoted
from tui.runtime.effects import ReadsPath
from tui.runtime.ignores import Pattern
from tui.runtime.listing import walk
from tui.runtime.results import ToolResult
from tui.runtime.tool import Action, CallContext, ToolError
from tui.runtime.workspace import Workspace, is_secret, is_secret_name
from tui.tools.builtin import Arguments, builtin
from tui.tools.files import READS
from tui.tools.files.paths import counted, fitting, open_regular, reach, require_unmoved
from tui.tools.search import matching

MAX_MATCHES = 200
MAX_FOUND_FILES = 500
MAX_PATTERN_CHARS = 4000
MAX_GLOB_ALTERNATIVES = 100
_BATCH_BYTES = 200_000  # of paths on one command line; macOS allows 1 MB
_BRACES = re.compile(r"\{([^{}]*,[^{}]*)\}")
_LEADING_FOLDERS = re.compile(r"[^*?[{!\\\0]*/")
_CLASS_OR_ESCAPE = re.compile(r"\[(\\.|[^]\\\n])*\]|\\[^n]|\\n[?*]")
_LINE_BREAK = re.compile(r"\n|\\n")
Glob = Callable[[str, str], bool]  # given a path and its last part


class FindArguments(Arguments):
    glob: str = Field(min_length=1, max_length=MAX_PATTERN_CHARS)


class SearchArguments(Arguments):
    pattern: str = Field(min_length=1, max_length=MAX_PATTERN_CHARS, pattern=r"^[^\x00]*$")
    path: str = "."
    glob: str = Field("", max_length=MAX_PATTERN_CHARS)


def _compile_glob(text: str, workspace: Workspace) -> Glob:
    """As a line of .gitignore, with {a,b} too. Without a slash, it matches at any depth."""
    glob = text.strip().removeprefix("!")
    if glob.startswith((f"{workspace.root}/", "./")):
        glob = "/" + glob.removeprefix(f"{workspace.root}/").removeprefix("./")
    elif glob.startswith(("/", "~/", "../")):
        raise ToolError("A glob stays in the workspace. For a folder outside it, use list_dir.")
    try:
        globs = {re.sub("/$", "/**", one) for one in _alternatives(glob or "*")}
        globs |= {re.sub(r"(?<!\\)\[", r"\\[", one) for one in globs}  # as in app/[id]/page.tsx
        patterns = list(map(Pattern.parse, globs))
    except ValueError as error:
        raise ToolError(f"Bad glob: {error}. Try one like src/**/*.py.") from None
    negated = text.strip().startswith("!")
    return lambda path, name: any(pattern.matches(path, name) for pattern in patterns) != negated


def _alternatives(glob: str) -> Iterator[str]:
    pending = [glob]
    for _ in range(2 * MAX_GLOB_ALTERNATIVES):
        one = pending.pop()
        if found := _BRACES.search(one):
            pending += (one[: found.start()] + x + one[found.end() :] for x in found[1].split(","))
        else:
            yield one
        if not pending:
            return
    raise ValueError(f"it has more than {MAX_GLOB_ALTERNATIVES} alternatives")


async def _prepare_find(arguments: FindArguments, context: CallContext) -> Action:
    glob = _compile_glob(arguments.glob, context.workspace)
    root = context.workspace.root
    named = _LEADING_FOLDERS.match(arguments.glob.strip())
    find = partial(_find, root, root / (named[0] if named else ""), glob, context.budget)
    return Action(ReadsPath(root), partial(to_thread.run_sync, find))


def _find(root: Path, start: Path, glob: Glob, budget: int) -> ToolResult:
    """`start` is the folder that the glob names, which is entered even if it is ignored."""
    found: list[str] = []
    is_plain = start.is_relative_to(root) and os.path.realpath(start) == str(start)
    for prefix, files in walk(root, start if is_plain else root):
        from_thread.check_cancelled()
        found += (prefix + file.name for file in files if glob(prefix + file.name, file.name))
    rows = fitting(map(quoted, found[:MAX_FOUND_FILES]), budget)
    if len(rows) < len(found):
        rows.append(f"[{len(found) - len(rows):,} more. Narrow the glob.]")
    nothing = "[No files match. Ignored folders are entered only when the glob starts with them.]"
    return ToolResult("\n".join(rows) or nothing, outcome=counted(len(found), "file"))


async def _prepare_search(arguments: SearchArguments, context: CallContext) -> Action:
    if _LINE_BREAK.search(_CLASS_OR_ESCAPE.sub("", arguments.pattern)):
        raise ToolError("A pattern matches within one line. Search for one of its lines.")
    path = await reach(context, arguments.path)
    search = _Search(context.workspace, path, _compile_glob(arguments.glob, context.workspace))
    return Action(ReadsPath(path), partial(search.run, arguments.pattern, context.budget))


class _Search:
    """Takes the files in order, a batch at a time, and stops once it has enough to show."""

    def __init__(self, workspace: Workspace, start: Path, glob: Glob) -> None:
        self._workspace, self._start, self._glob = workspace, start, glob
        self._rows: list[str] = []
        self._searched = self._secrets = 0

    async def run(self, pattern: str, budget: int) -> ToolResult:
        base, ripgrep = await to_thread.run_sync(self._begin)
        with anyio.move_on_after(matching.SEARCH_SECONDS) as clock:
            await self._collect(matching.Matcher(pattern, base, ripgrep))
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

    def _begin(self) -> tuple[Path, str | None]:
        shown = self._workspace.show(self._start)
        require_unmoved(self._start, shown)
        if self._workspace.contains(self._start):
            base = self._workspace.root
        else:
            base = self._start if self._start.is_dir() else self._start.parent
        if not self._start.is_dir():
            open_regular(self._start, shown).close()
        return base, matching.find_ripgrep(self._workspace)

    async def _collect(self, matcher: matching.Matcher) -> None:
        base = matcher.folder
        candidates = self._candidates(base)
        while batch := await to_thread.run_sync(_batch, candidates):
            self._searched += len(batch)
            texts = (path for path in await matcher.files(batch) if _is_text(base / path))
            wanted = MAX_MATCHES + 1 - len(self._rows)
            if paths := await to_thread.run_sync(list[str], islice(texts, wanted)):
                for path, number, text in (await matcher.lines(paths, wanted))[:wanted]:
                    shown = quoted(self._workspace.show(base / path))
                    self._rows.append(f"{shown}:{number}:{text}")
            if len(self._rows) > MAX_MATCHES:
                return

    def _candidates(self, base: Path) -> Iterator[str]:
        if not self._start.is_dir():  # the broker has permitted this very file, secret or not
            yield str(self._start.relative_to(base))
            return
        depth = 0 if self._start == base else len(str(self._start.relative_to(base))) + 1
        for prefix, files in walk(base, self._start):
            from_thread.check_cancelled()
            for file in files:
                name, path = file.name, prefix + file.name
                wanted = self._glob(path, name) or (depth and self._glob(path[depth:], name))
                if wanted and file.is_file(follow_symlinks=False):
                    if is_secret_name(name) and is_secret(base / path):
                        self._secrets += 1
                    else:
                        yield path


def _batch(paths: Iterator[str]) -> list[str]:
    batch, size = [], 0
    for path in paths:
        batch.append(path)
        if (size := size + len(path)) > _BATCH_BYTES:
            break
    return batch


def _is_text(path: Path) -> bool:
    try:
        with path.open("rb") as file:
            return not is_binary(file.read(BINARY_PROBE_BYTES))
    except OSError:
        return False


SEARCH_TOOLS = (
    builtin(
        "find_files",
        "Find files by glob, like *.py or src/**/*.ts.",
        FindArguments,
        _prepare_find,
        **READS | {"asks": "no"},
    ),
    builtin(
        "search",
        "Search file contents by regex.",
        SearchArguments,
        _prepare_search,
        summary=lambda given: " in ".join(
            str(given[key])
            for key in ("pattern", "glob", "path")
            if given.get(key, ".") not in (".", "", None)
        ),
        **READS,
    ),
)
