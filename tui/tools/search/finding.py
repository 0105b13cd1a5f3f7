"""Which files a glob chooses, and `find_files`."""

import os
import re
from collections.abc import Callable, Iterator
from pathlib import Path

from anyio import from_thread

from tui.runtime.protocol.results import ToolResult
from tui.runtime.protocol.tool import ToolError
from tui.runtime.util.naming import counted, quoted
from tui.runtime.workspace import globs
from tui.runtime.workspace.walk import walk
from tui.tools.files.paths import fitting

MAX_FOUND_FILES = 500
MAX_GLOB_ALTERNATIVES = 100
_BRACES = re.compile(r"\{([^{}]*,[^{}]*)\}")
_LEADING_FOLDERS = re.compile(r"[^*?[{!\\\0]*/")
_NOTHING = (
    "[No file has such a name. Ignored folders are entered only when the glob starts with them. "
    'To find a word inside files, call search with path ".".]'
)
Glob = Callable[[str], object]  # true for a path that is chosen


def compile_glob(text: str, root: Path) -> Glob:
    """As a line of .gitignore, with {a,b} too. Without a slash, it matches at any depth."""
    glob = text.strip().removeprefix("!")
    if glob.startswith((f"{root}/", "./")):
        glob = "/" + glob.removeprefix(f"{root}/").removeprefix("./")
    elif glob.startswith(("/", "~/", "../")):
        raise ToolError("A glob stays in the workspace. For a folder outside it, use list_dir.")
    try:
        given = {re.sub("/$", "/**", one) for one in _alternatives(glob or "*")}
        given |= {re.sub(r"(?<!\\)\[", r"\\[", one) for one in given}  # as in app/[id]/page.tsx
        rooted = (one.removeprefix("/") if "/" in one else f"**/{one}" for one in given)
        source = "|".join(map(globs.translate, rooted))
    except ValueError as error:
        raise ToolError(f"Bad glob: {error}. Try one like src/**/*.py.") from None
    sign = "!" if text.strip().startswith("!") else "="
    return re.compile(rf"(?{sign}(?:{source})\Z)").match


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


def find(root: Path, text: str, budget: int) -> ToolResult:
    glob = compile_glob(text, root)
    found: list[str] = []
    for prefix, files, _ in walk(root, _named_folder(root, text)):
        from_thread.check_cancelled()
        found += filter(glob, (prefix + file.name for file in files))
    rows = fitting(map(quoted, found[:MAX_FOUND_FILES]), budget)
    if len(rows) < len(found):
        rows.append(f"[{len(found) - len(rows):,} more. Narrow the glob.]")
    return ToolResult("\n".join(rows) or _NOTHING, outcome=counted(len(found), "file"))


def _named_folder(root: Path, glob: str) -> Path:
    """Where the glob starts, which is entered even if it is ignored."""
    named = _LEADING_FOLDERS.match(glob.strip())
    folder = root / named[0] if named else root
    is_plain = folder.is_relative_to(root) and os.path.realpath(folder) == str(folder)
    return folder if is_plain else root
