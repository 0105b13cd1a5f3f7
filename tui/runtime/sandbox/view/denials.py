"""Finds, in a command's output, the paths that the sandbox kept from it."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from tui.runtime.sandbox.git import repos
from tui.runtime.sandbox.helper.wire import within
from tui.runtime.sandbox.launch import Denial, Launch
from tui.runtime.sandbox.view import toolchains
from tui.runtime.sandbox.view.layout import VISIBLE, Layout
from tui.runtime.sandbox.view.secret_index import own_folders
from tui.runtime.workspace.workspace import Workspace

SEARCHED_CHARACTERS = 100_000  # from each end of the output
MAX_LINE = 2000
MAX_COMPLAINTS = 200
_MISSING = r"no such file|\bENOENT\b|can(not|'t) (open|find|access)|does not exist|nonexistent"
_REFUSED = (
    r"permission denied|read-only file|not permitted|resource busy|\bE(ACCES|ROFS|PERM|BUSY)\b"
)
_COMPLAINT = re.compile(rf"{_MISSING}|{_REFUSED}|(?<!command) not found", re.IGNORECASE)
_REFUSAL = re.compile(_REFUSED, re.IGNORECASE)
_ABOUT_WRITING = re.compile(
    r"read-only|EROFS|busy|(cannot|n't|not|unable to|failed to) (create|touch|write|remove|lock)"
    r"|\bmkdir\b|changing permissions",
    re.IGNORECASE,
)
_SPEAKER = re.compile(r"^\S+: ((line )?\d+: )?")
_PATH = re.compile(
    r"""(?<!\w)['"`‘]([^'"`’]+)['"`’]"""  # in quotes
    r"""|^([^:'"‘]+)(?=: )"""  # as a shell or `cat` names it
    r"""|([^\s'"`‘’:,()]*/[^\s'"`‘’:,()]*)"""  # any word with a slash
)
_PROSE = re.compile(r"(?!/).* .*|[\w.]*(error|exception|warning)|fatal", re.IGNORECASE)
_NO_NAME_LOOKUP = re.compile(r"failure in name resolution|could not resolve host|EAI_AGAIN", re.I)
_NO_REPOSITORY = re.compile(r"not a git repository|error opening '.*/\.git'", re.I)
_NO_MODULE = re.compile(r"No module named '(\w+)")
_NO_SHARED_MEMORY = re.compile(r"multiprocessing/(synchronize|shared_memory)\.py")
_NO_TERMINAL = re.compile(r"out of pty devices|openpty|forkpty|/dev/ptmx")
_RUST_REFUSAL = re.compile(r"\(os error (13|30)\)")  # it names the path on another line


class Explainer:
    """Blocking."""

    def __init__(self, workspace: Workspace, launch: Launch, layout: Layout) -> None:
        self._workspace = workspace
        self._launch = launch
        self._layout = layout

    def explain(self, output: str) -> tuple[list[Denial], list[str]]:
        """The denials, and the secret files that the output complains of."""
        if len(output) > 2 * SEARCHED_CHARACTERS:
            output = f"{output[:SEARCHED_CHARACTERS]}\n{output[-SEARCHED_CHARACTERS:]}"
        lines = dict.fromkeys(line[:MAX_LINE] for line in output.splitlines())
        denials, secrets = list(self._general(output)), []
        for line in list(filter(_COMPLAINT.search, lines))[:MAX_COMPLAINTS]:
            for groups in _PATH.findall(_SPEAKER.sub("", line)):
                with suppress(OSError, ValueError, RuntimeError):
                    path = Path(self._layout.cwd, Path("".join(groups)).expanduser()).resolve()
                    if self._layout.view.at(str(path)) == "mask":
                        secrets.append(str(path))
                    elif denial := self._judge(path, line, "".join(groups)):
                        denials.append(denial)
        return list(dict.fromkeys(denials)), secrets

    def _general(self, output: str) -> Iterator[Denial]:
        if _NO_NAME_LOOKUP.search(output):
            yield Denial(None, "DNS", "is not available; only programs that use a proxy get out")
        if self._launch.workspace == "absent":
            return
        view, root = self._layout.view, self._workspace.root
        is_lost = _NO_REPOSITORY.search(output)
        is_shut = self._launch.writes_git and _REFUSAL.search(output) and "/.git/" in output
        if (is_lost or is_shut) and (above := repos.above(root)):
            yield from self._for_repository(Path(above[0]).parent)
        for module in set(_NO_MODULE.findall(output)[:MAX_COMPLAINTS]):
            for source in toolchains.editable_sources(root, module):
                if view.at(source) not in VISIBLE:
                    yield Denial("paths", source, f"holds {module}, installed as editable")
        if not self._layout.tmp and _REFUSAL.search(output):  # no /dev of its own
            if _NO_SHARED_MEMORY.search(output) and view.at("/dev/shm") != "write":
                yield Denial("write_paths", "/dev/shm", "is where multiprocessing keeps its locks")
            if view.at(str(root)) == "read" and _RUST_REFUSAL.search(output):
                yield Denial(None, str(root), "is the workspace, which a read call can't change")
        if not self._layout.tmp and _NO_TERMINAL.search(output) and "Error" in output:
            yield Denial(None, "/dev/ptmx", "gives no pseudo-terminals on this sandbox tier")

    def _for_repository(self, top: Path) -> Iterator[Denial]:
        """One that the workspace is a subfolder of. A worktree keeps its history elsewhere."""
        view = self._layout.view
        if Path.home().resolve().is_relative_to(top) and view.at(str(top)) not in VISIBLE:
            yield Denial(None, str(top), "holds the repository, but is too much to offer")
            return
        for place in map(str, filter(None, (top, repos.outside_repository(top)))):
            if self._launch.writes_git and view.at(place) != "write":
                yield Denial("write_paths", place, "holds the repository, which git has to change")
            elif view.at(place) not in VISIBLE:
                yield Denial("paths", place, "holds the repository, and is not granted")

    def _was_writing(self, path: Path, line: str) -> bool:
        redirected = re.search(rf">\s*\S*{re.escape(path.name)}", " ".join(self._launch.argv))
        is_readable = self._layout.view.at(str(path)) in VISIBLE
        says_so = bool(redirected or _ABOUT_WRITING.search(line))
        if not _REFUSAL.search(line):
            return says_so and not is_readable
        was_run = re.match(r"\S*sh: ", line)  # a file that isn't executable, as likely as not
        return says_so or not path.exists() or (is_readable and not was_run)

    def _judge(self, path: Path, line: str, named: str) -> Denial | None:
        kind, exists = self._layout.view.at(str(path)), path.exists()
        if not exists and _PROSE.fullmatch(named):
            return None  # words, not a path
        if str(path) in self._layout.view.pins and "busy" in line.lower():
            return Denial(None, str(path), "holds a secret or protected file, so it can't be moved")
        writing = self._was_writing(path, line)
        is_lost_anyway = not exists and not (writing and path.parent.is_dir())
        if is_lost_anyway or path.is_socket() or kind in ("write", "overlay"):
            return None
        if within(str(path), "/proc") or str(path) in ("/", "/dev/tty"):
            return None
        if self._layout.tmp and path.parent == Path("/tmp") and not exists:
            return None
        if kind in VISIBLE and not writing:
            return None
        if not os.access(path if exists else path.parent, os.W_OK if writing else os.R_OK):
            return None  # it would fail outside too
        if any(within(str(path), folder) for folder in own_folders()):
            return Denial(None, str(path), "is koda's own, which no command may use")
        if kind == "read" and self._is_protected(path):
            in_git = ".git" in path.parts or not self._workspace.is_protected(path)
            if in_git and self._launch.writes_git:
                return None  # the repository is above the workspace, and its grant is offered
            why = "only an approved git command may change" if in_git else "no command may change"
            return Denial(None, str(path), f"is protected: {why} it")
        if kind == "read" and self._workspace.contains(path) and self._launch.workspace != "absent":
            return Denial(None, str(path), "is in the workspace, which a read call can't change")
        if not writing:
            return Denial("paths", str(path), "is outside what it may read")
        if path.parent == Path("/tmp") and not exists:
            return Denial("write_paths", "/tmp", "is shared, and $TMPDIR is the command's own")
        is_settings_folder = path.parent == Path.home() and not path.suffix
        target = path if exists or is_settings_folder else path.parent
        return Denial("write_paths", str(target), "is outside what it may write")

    def _is_protected(self, path: Path) -> bool:
        for_git = map(path.is_relative_to, self._layout.steering | self._layout.repositories)
        return self._launch.workspace != "throwaway" and (
            self._workspace.is_protected(path) or any(for_git)
        )
