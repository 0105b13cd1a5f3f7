"""Works out, from a command and its output, what the sandbox kept from it."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from tui.runtime.sandbox.git import repos
from tui.runtime.sandbox.helper.wire import kind_at, within
from tui.runtime.sandbox.host_files import own_folders
from tui.runtime.sandbox.launch import Denial, Launch, Tier
from tui.runtime.sandbox.view import environment, toolchains
from tui.runtime.sandbox.view.layout import VISIBLE, Layout
from tui.runtime.sandbox.view.mentions import Mentions
from tui.runtime.workspace.workspace import Workspace

SEARCHED_CHARACTERS = 100_000  # from each end of the output
MAX_LINE = 2000
MAX_COMPLAINTS = 200
SECRET = "is a secret file that commands may not read"
FORBIDDEN = "is covered by a deny rule. Do not work around it"
UNWRITABLE = "is read-only by a deny rule"
_NOT_WRITABLE = "is outside what it may write"
_WAY_OUT = 'access="full" runs outside the sandbox'
_FOR_GIT = "is protected: only an approved git command may change it"
_FOR_HOOKS = f"{_FOR_GIT}. To install hooks, run their installer, such as `npx husky`, by itself"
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
_PROSE = re.compile(
    r"(?!/).* .*|[\w.]*(error|exception|warning)|fatal|(?-i:[A-Z_]+)", re.IGNORECASE
)
# npm gives the error and the path on lines of their own.
_NPM_ERROR = re.compile(r"npm \S+ code (E[A-Z]+)\nnpm \S+ syscall .*\nnpm \S+ path (.*)")
_NO_NAME_LOOKUP = re.compile(r"failure in name resolution|could not resolve host|EAI_AGAIN", re.I)
_NO_REPOSITORY = re.compile(r"not a git repository|error opening '.*/\.git'", re.I)
_NO_MODULE = re.compile(r"No module named '(\w+)")
_NO_TERMINAL = re.compile(r"out of pty devices|openpty|forkpty|/dev/ptmx")
_NO_SYSTEM_V = re.compile(r"shmget|semget|msgget")
_NO_CONNECTING = re.compile(r"connect\b.{0,200}(\n.{0,200}){0,2}(EPERM|not permitted)")
_NO_NESTING = re.compile(r"No usable sandbox|(creat\w+|move to) new namespace|unshare failed", re.I)
_NO_LOGIN = re.compile(r"\b(E401|E403|ENEEDAUTH|401 Unauthorized|YN0041)\b")
_NO_WORKTREE = re.compile(r"could not create leading directories of '(.+)/\.git'")
_NO_REMOTE = re.compile(r"'([^']+)' does not appear to be a git repository")
_READ_ONLY_DATABASE = re.compile(r"unable to open database file|readonly database")
_LISTS_PROCESSES = re.compile(
    r"(?:^-c (?:-- )?|[;&|(\n`] *)"
    r"(ps|pgrep|pkill|pidof|killall|top|lsof|fuser|ss|netstat)\b(?![\w./-])"
)
_NO_CONNECTION = re.compile(
    r"connection refused|ECONNREFUSED|(failed|couldn't|could not) (to )?connect", re.IGNORECASE
)


def _paths_in(line: str) -> Iterator[str]:
    """What stands before a colon is either one path with spaces, or words that end in a path."""
    for quoted, phrase, word in _PATH.findall(_SPEAKER.sub("", line)):
        yield quoted or phrase or word
        if not phrase.startswith(("/", "~")) and (last := re.search(r" (\S*/\S*)\Z", phrase)):
            yield last[1]


class Explainer:
    """Blocking."""

    def __init__(
        self, workspace: Workspace, launch: Launch, tier: Tier, layout: Layout, needs_tmp: set[str]
    ) -> None:
        """A command that failed for want of /tmp is added to `needs_tmp`."""
        self._workspace = workspace
        self._launch = launch
        self._tier = tier
        self._layout = layout
        self._needs_tmp = needs_tmp
        self._mentions = Mentions(launch.argv, workspace)

    def explain(self, output: str, failed: bool) -> tuple[list[Denial], list[str]]:
        """The denials, and the secret files that the output complains of."""
        if len(output) > 2 * SEARCHED_CHARACTERS:
            output = f"{output[:SEARCHED_CHARACTERS]}\n{output[-SEARCHED_CHARACTERS:]}"
        joined = _NPM_ERROR.sub(r"npm: '\2': \1", output)
        lines = dict.fromkeys(line[:MAX_LINE] for line in joined.splitlines())
        denials, secrets = list(self._general(output)), []
        if self._launch.workspace != "absent":
            denials += [*self._unseen(output), *self._for_commands(output)]
        for line in list(filter(_COMPLAINT.search, lines))[:MAX_COMPLAINTS]:
            for named in _paths_in(line):
                with suppress(OSError, ValueError, RuntimeError):
                    path = self._real(named)
                    if self._layout.view.at(str(path)) != "mask":
                        denials += filter(None, [self._judge(path, line, named)])
                    elif any(within(str(path), place) for place in self._layout.forbidden):
                        denials.append(Denial(None, str(path), FORBIDDEN))
                    elif _ABOUT_WRITING.search(line):
                        denials.append(Denial("paths", str(path), "is a secret file"))
                    elif self._layout.refuses_secrets:
                        denials.append(Denial("paths", str(path), SECRET))
                    else:
                        secrets.append(str(path))
        is_read_only = self._layout.view.at(self._layout.cwd) == "read"
        was_refused = _REFUSAL.search(output) or _READ_ONLY_DATABASE.search(output)
        if failed and is_read_only and was_refused and not (denials or secrets):
            denials.append(Denial(None, self._layout.cwd, "is read-only in this call", True))
        return list(dict.fromkeys(denials)), secrets

    def _real(self, named: str) -> Path:
        layout = self._layout
        cwd = layout.alias + layout.cwd[len(layout.top) :] if layout.alias else layout.cwd
        path = os.path.normpath(Path(cwd, Path(named).expanduser()))
        return Path(layout.from_inside(path)).resolve()

    def _general(self, output: str) -> Iterator[Denial]:
        if _NO_NAME_LOOKUP.search(output):
            yield Denial(None, "DNS", "is not available; only programs that use a proxy get out")
        if _NO_NESTING.search(output):
            yield Denial(None, "another sandbox", "cannot start inside koda's; turn that one off")
        if self._tier == Tier.LANDLOCK and _NO_TERMINAL.search(output) and "Error" in output:
            yield Denial(None, "/dev/ptmx", f"gives no pseudo-terminals on this tier. {_WAY_OUT}")
        if self._tier == Tier.SEATBELT and _NO_CONNECTING.search(output):
            why = f"is shut on this tier except for granted ports, even a test's own. {_WAY_OUT}"
            yield Denial(None, "localhost", why)
        if self._tier == Tier.LANDLOCK and _NO_SYSTEM_V.search(output):
            yield Denial(None, "System V IPC", f"is not available on this tier. {_WAY_OUT}")

    def _unseen(self, output: str) -> Iterator[Denial]:
        """What is missing from the sandbox without any call failing."""
        if lister := _LISTS_PROCESSES.search(self._mentions.command):
            seen = f"cannot inspect or signal the user's processes or background jobs. {_WAY_OUT}"
            yield Denial(None, lister[1], seen)
        for name in environment.withheld_credentials():
            is_named = name in output or name in self._mentions.text
            if is_named and re.search(rf"\b{re.escape(name)}\b", output + self._mentions.text):
                yield Denial(None, f"${name}", f"holds a credential, which is withheld. {_WAY_OUT}")

    def _for_commands(self, output: str) -> Iterator[Denial]:
        layout, view, root = self._layout, self._layout.view, self._workspace.root
        is_lost = _NO_REPOSITORY.search(output)
        is_refused = self._launch.writes_git and _REFUSAL.search(output) and "/.git/" in output
        if (is_lost or is_refused) and (above := repos.above(self._workspace.top)):
            yield from self._for_repository(Path(above[0]).parent)
        for module in set(_NO_MODULE.findall(output)[:MAX_COMPLAINTS]):
            for source in toolchains.editable_sources(root, module):
                if view.at(source) not in VISIBLE:
                    yield Denial("paths", source, f"holds {module}, installed as editable")
        with suppress(OSError, ValueError, RuntimeError):
            if worktree := _NO_WORKTREE.search(output):
                yield Denial("write_paths", str(self._real(worktree[1])), _NOT_WRITABLE)
            for remote in map(self._real, _NO_REMOTE.findall(output)[:1]):
                if remote.is_dir() and view.at(str(remote)) not in VISIBLE:
                    pushes = "push" in self._mentions.names
                    why = "holds a git remote that is not granted"
                    yield Denial("write_paths" if pushes else "paths", str(remote), why)
        if _NO_LOGIN.search(output):
            for path in (path for path in layout.stand_ins if view.layers.get(path) == "mask"):
                yield Denial("paths", path, "is shown without its logins")
        is_local = re.search(r"localhost|127\.0\.0\.1", output)
        if self._launch.workspace == "throwaway" and is_local and _NO_CONNECTION.search(output):
            reason = "has a network of its own in this call, without background jobs or services"
            yield Denial(None, "localhost", reason, True)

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
        layout, text = self._layout, str(path)
        kind, exists = layout.view.at(text), path.exists()
        is_word = "/" not in named and "." not in named and not _ABOUT_WRITING.search(line)
        if not exists and (_PROSE.fullmatch(named) or is_word):
            return None
        if "busy" in line.lower() and (text in layout.view.pins or text in layout.private):
            why = "is shared with the original, so only what is in it can be removed"
            why = (
                why
                if text in layout.private
                else "holds a secret or protected file, so it can't be moved"
            )
            return Denial(None, text, why)
        if path.is_socket() or kind in ("write", "overlay") or within(text, "/proc"):
            return None
        if denial := self._in_tool_folder(text, line) or self._in_tmp(path, line):
            return denial
        writing = self._was_writing(path, line)
        # On the namespace tier, a write below a private folder succeeds.
        is_private = any(within(text, folder) for folder in layout.private)
        holder = next(above for above in (path, *path.parents) if above.exists())
        may_be_made = writing and (holder == path.parent or bool(_REFUSAL.search(line)))
        if not exists and (not may_be_made or (is_private and str(holder) in layout.private)):
            return None
        if text in ("/", "/dev/tty") or (kind in VISIBLE and not writing):
            return None
        if not os.access(holder, os.W_OK if writing else os.R_OK):
            return None  # It would fail outside the sandbox too.
        if within(text, layout.top) and self._launch.workspace != "absent":
            return self._in_repository(path) if kind == "read" else None
        if any(within(text, folder) for folder in own_folders()):
            return Denial(None, text, "is koda's own, which no command may use")
        if (original := self._workspace.original) and path.is_relative_to(original.top):
            return Denial(None, text, f"is outside this task, whose copy is in {layout.top}")
        if kind == "read" and (denial := self._read_only(path)):
            return denial
        if not writing:
            return Denial("paths", text, "is outside what it may read")
        if holder == Path.home() and not exists:  # Only the new folder is offered, not all of home.
            first = holder / path.relative_to(holder).parts[0]
            holder = holder if first == path and path.suffix else first
        # An install writes in several folders of a virtual environment.
        venvs = (top for top in (holder, *holder.parents) if (top / "pyvenv.cfg").is_file())
        holder = next((top for top in venvs if not Path.home().is_relative_to(top)), holder)
        return Denial("write_paths", str(holder), _NOT_WRITABLE)

    def _in_tool_folder(self, path: str, line: str) -> Denial | None:
        for folder in self._layout.tool_folders if _REFUSAL.search(line) else ():
            is_open = folder in self._layout.private or within(folder, self._layout.top)
            if within(path, folder) and not is_open:
                return Denial("write_paths", folder, "holds what the user has installed")
        return None

    def _in_tmp(self, path: Path, line: str) -> Denial | None:
        """The lower tiers cannot mount a folder at /tmp."""
        tmp = Path("/tmp").resolve()
        if self._tier == Tier.NAMESPACES or tmp not in path.parents:
            return None
        entry = path.relative_to(tmp).parts[0]
        if (tmp / entry).exists() or self._launch.workspace == "absent":
            return None
        instead = f"Use $TMPDIR/{path.relative_to(tmp)}"
        if folders := self._layout.redirects.get("/tmp"):
            # A read-only command's own folder is gone by now, so only bash's words can show it.
            is_there = "cannot execute" in line or any(
                Path(folder, entry if "mkdir" in line else path.relative_to(tmp)).exists()
                for folder in folders
            )
            reason = f"can't be run or entered by that name on this tier. {instead}"
            return Denial(None, str(path), reason) if is_there else None
        if not (_REFUSAL.search(line) or Path(self._layout.env["TMPDIR"], entry).exists()):
            return None
        self._needs_tmp.add(self._mentions.command)
        again = ", or run the same command again, which then gets its own /tmp"
        return Denial(None, str(path), f"is shut. {instead}{again * (self._tier == Tier.LANDLOCK)}")

    def _in_repository(self, path: Path) -> Denial | None:
        if denial := self._read_only(path):
            return denial
        if self._launch.workspace == "throwaway":
            return Denial(None, str(path), "is in the workspace, which is read-only here", True)
        if self._workspace.contains(path):
            return None
        return Denial("write_paths", self._layout.top, "is read-only outside the working folder")

    def _read_only(self, path: Path) -> Denial | None:
        for folder in self._layout.unwritable:
            if within(str(path), folder):
                return Denial(None, folder, UNWRITABLE)
        is_held = (
            kind_at(self._layout.view.layers, os.path.dirname(self._layer_of(path))) == "write"
        )
        if not (self._is_protected(path) or is_held):
            return None
        in_git = ".git" in path.parts or not self._workspace.is_protected(path)
        if in_git and self._launch.writes_git:
            return None  # The repository is above the workspace, and its grant is offered.
        if not in_git:
            return Denial(None, str(path), "is protected: no command may change it")
        git = next((above for above in path.parents if above.name == ".git"), path)
        installs = re.search(r"\b(install|ci|prepare|config)\b", self._mentions.command)
        return Denial(None, str(git), _FOR_HOOKS if installs else _FOR_GIT)

    def _layer_of(self, path: Path) -> str:
        layers = self._layout.view.layers
        return next((step for step in map(str, (path, *path.parents)) if step in layers), "/")

    def _is_protected(self, path: Path) -> bool:
        for_git = map(path.is_relative_to, self._layout.git_controls | self._layout.repositories)
        return self._launch.workspace != "throwaway" and (
            self._workspace.is_protected(path) or any(for_git)
        )
