"""Which files a glob chooses, and `find_files`."""

import os
import re
import time
import unicodedata
from collections.abc import Callable, Iterator
from pathlib import Path
from weakref import WeakKeyDictionary

from anyio import from_thread

from tui.runtime.protocol.results import ToolResult
from tui.runtime.protocol.tool import CallContext, ToolError
from tui.runtime.sandbox.view.inotify import supports_inotify
from tui.runtime.util.naming import counted, quoted, some
from tui.runtime.workspace import globs
from tui.runtime.workspace.walk import Listings, walk
from tui.runtime.workspace.workspace import Workspace
from tui.tools.files.paths import fitting, open_folder, show

MAX_FOUND_FILES = 2000
IGNORED_WALK_SECONDS = 1

_LEADING_FOLDERS = re.compile(r"[^*?[{!\\\0]*/")
_NOTHING = '[No file has such a name. To find a word inside files, call search with path ".".]'
Glob = Callable[[str], object]  # true for a path that is chosen
_listings = WeakKeyDictionary[Workspace, Listings]()


def listings_for(workspace: Workspace, start: Path) -> Listings | None:
    """What earlier walks found. A network or FUSE folder can change while its time does not."""
    is_local = workspace.contains(start) and supports_inotify(str(start))
    return _listings.setdefault(workspace, {}) if is_local else None


def compile_glob(text: str, root: Path) -> Glob:
    """As a line of .gitignore, with {a,b} too. Without a slash, it matches at any depth."""
    glob = text.strip().removeprefix("!")
    if glob.startswith((f"{root}/", "./")):
        glob = "/" + glob.removeprefix(f"{root}/").removeprefix("./")
    elif glob.startswith(("/", "~/", "../")):
        raise ToolError("A glob stays in the workspace. Give another folder as path.")
    try:
        given = {re.sub("/$", "/**", one) for one in globs.alternatives(glob or "*")}
        given |= {re.sub(r"(?<!\\)\[", r"\\[", one) for one in given}  # as in app/[id]/page.tsx
        given |= {unicodedata.normalize(form, one) for one in given for form in ("NFC", "NFD")}
        rooted = (one.removeprefix("/") if "/" in one else f"**/{one}" for one in given)
        source = "|".join(map(globs.translate, rooted))
    except ValueError as error:
        raise ToolError(f"Bad glob: {error}. Try one like src/**/*.py.") from None
    sign = "!" if text.strip().startswith("!") else "="
    return re.compile(rf"(?{sign}(?:{source})\Z)").match


def glob_under(text: str, base: Path, start: Path) -> Glob:
    """Tests paths relative to `base`. The glob may be written from there or from `start`."""
    glob, skipped = compile_glob(text, base), len(f"{start}/") - len(f"{base}/")
    if not skipped:
        return glob
    combine = all if text.strip().startswith("!") else any
    return lambda path: combine((glob(path), glob(path[skipped:])))


def find(text: str, start: Path, context: CallContext) -> ToolResult:
    os.close(open_folder(start, show(context, start)))
    base = context.workspace.root if context.workspace.contains(start) else start
    glob, unreadable = glob_under(text, base, start), context.unreadable
    first = _named_folder(base, text) if start == base else start

    def matches(*, with_ignored: bool) -> Iterator[str]:
        deadline = time.monotonic() + IGNORED_WALK_SECONDS
        known = None if with_ignored else listings_for(context.workspace, first)
        for prefix, names, _, _ in walk(base, first, with_ignored=with_ignored, known=known):
            from_thread.check_cancelled()
            if with_ignored and time.monotonic() > deadline:
                return
            for path in filter(glob, [prefix + name for name in names]):
                if not (unreadable and unreadable(f"{base}/{path}")):
                    yield path

    def shown(path: str) -> str:
        return quoted(path if base == context.workspace.root else show(context, base / path))

    if found := list(matches(with_ignored=False)):
        rows = fitting(map(shown, found[:MAX_FOUND_FILES]), context.budget)
        if len(rows) < len(found):
            rows.append(f"[{len(found) - len(rows):,} more. Narrow the glob.]")
        return ToolResult("\n".join(rows), outcome=counted(len(found), "file"))
    if ignored := list(map(shown, matches(with_ignored=True))):
        said = f"[Only ignored files match: {some(ignored)}. They can be read by name.]"
        return ToolResult(said, outcome=counted(len(ignored), "ignored file"))
    return ToolResult(_NOTHING, outcome="0 files")


def _named_folder(root: Path, glob: str) -> Path:
    """Where the glob starts, which is entered even if it is ignored."""
    named = _LEADING_FOLDERS.match(glob.strip())
    folder = root / named[0] if named else root
    is_plain = folder.is_relative_to(root) and os.path.realpath(folder) == str(folder)
    return folder if is_plain else root
