"""AGENTS.md, and the files that other agents read in its place.

They need no trust, so neither a link nor an `@` import in a project's file reaches a secret file,
or leaves the project without the user's consent.
"""

import json
import os
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import chain, islice
from pathlib import Path

from tui.runtime.config.foreign import settings
from tui.runtime.config.foreign.documents import files_under, stays_in
from tui.runtime.config.foreign.markdown import BadDocument, named, parse_document, read_bytes
from tui.runtime.util import atomic, dirs
from tui.runtime.util.text import decode, one_line
from tui.runtime.workspace import globs
from tui.runtime.workspace.secret_files import is_secret
from tui.runtime.workspace.workspace import Workspace

MAX_IMPORT_HOPS = 4
MAX_FILES = 200  # in the system prompt, or in one folder's instructions
MAX_TOTAL_CHARS = 2**20
MAX_GLOBS = 100  # of one rule, once its braces are expanded

_CODE = r"^[ \t]*(?P<fence>`{3,}+|~{3,}+)(?s:.*?)(?:^[ \t]*(?P=fence)|\Z)|``[^\n]*?``|`[^`\n]*`"
_MENTION = re.compile(rf"{_CODE}|(?<![^\s(*])@(?P<path>(?:\\ |[^\s`])+)", re.MULTILINE)
_COMMENT = re.compile(rf"{_CODE}|(?P<comment>^[ \t]*<!--(?s:.*?)(?:-->[ \t]*\n?|\Z))", re.MULTILINE)

_LOGIN_FOLDERS = (
    ".ssh",
    ".aws",
    ".gnupg",
    ".kube",
    ".docker",
    ".azure",
    ".config/gh",
    ".config/gcloud",
)
_LOGIN_FILES = (".claude.json", "auth.json", "oauth_creds.json")


def mentioned_files(text: str, folder: Path) -> Iterator[Path]:
    """The existing files that `@path` names, outside code spans and fences."""
    for written in dict.fromkeys(m["path"] for m in _MENTION.finditer(text) if m["path"]):
        name = written.replace("\\ ", " ").replace("\0", "")
        spellings = (name, name.partition("#")[0].rstrip(".,;:!?)'\"*"))
        paths = (folder / os.path.expanduser(spelling) for spelling in spellings)  # noqa: PTH111
        yield from islice(filter(os.path.isfile, paths), 1)


@dataclass(frozen=True)
class _Rule:
    """A file that is loaded once the agent uses a path that it matches."""

    path: Path
    is_users: bool
    base: Path
    pattern: re.Pattern[str]

    def matches(self, path: Path) -> bool:
        return bool(self.pattern.fullmatch(os.path.relpath(path, self.base)))


@dataclass
class _Batch:
    """Files that reach the model together."""

    seen: set[Path]
    earlier: list[str]  # texts that the model has already
    loaded: list[tuple[str, str]] = field(default_factory=list)

    def __str__(self) -> str:
        return "\n\n".join(f"Instructions from {name}:\n{text}" for name, text in self.loaded)


class InstructionFiles:
    """Its methods read the disk, apart from `has_unsent`."""

    def __init__(
        self,
        workspace: Workspace,
        note: Callable[[Path, str], None],
        is_denied: Callable[[Path], bool],
    ) -> None:
        self._workspace, self._note, self._is_denied = workspace, note, is_denied
        self._start = _Batch(set(), [])
        self._rules: dict[Path, _Rule] = {}
        self._given: dict[str, set[Path]] = {}  # by agent: the folders and files already sent
        self._answers: dict[str, bool] = {}
        self._record = dirs.state_dir() / "imports" / dirs.folder_key(workspace.project)
        self.prompt = ""
        self.awaiting_consent: set[Path] = set()  # imports from outside the project

    @property
    def loaded(self) -> list[tuple[str, str]]:
        """The name and text of each file in the system prompt."""
        return self._start.loaded

    def load(self) -> None:
        with suppress(OSError, ValueError, TypeError):
            self._answers |= json.loads(self._record.read_bytes())
        batch, self._rules = _Batch(set(), []), {}
        claude = settings.claude_home()
        for path in (
            named(dirs.config_dir(), "AGENTS.md"),
            _agents_file(settings.codex_home()),
            named(settings.opencode_home(), "AGENTS.md"),
            named(settings.CLAUDE_SYSTEM_FOLDER, "CLAUDE.md"),
            named(claude, "CLAUDE.md"),
            named(Path.home() / ".gemini", "GEMINI.md"),
        ):
            self._add(batch, path, is_users=True)
        for path in islice(files_under(claude / "rules", ".md"), MAX_FILES):
            self._add_rule(batch, path, self._workspace.root, is_users=True)
        for folder in dict.fromkeys(
            (*settings.project_folders(self._workspace), self._workspace.root)
        ):
            self._add_folder(batch, folder)
        self._start, self.prompt = batch, str(batch)

    def has_unsent(self, agent_id: str, path: Path) -> bool:
        given = self._given.get(agent_id, ())
        folder = path if os.path.isdir(path) else path.parent  # noqa: PTH112 (never raises)
        is_new = self._workspace.root in folder.parents and folder not in given
        return is_new or bool(self._unsent_rules(agent_id, path))

    def for_path(self, agent_id: str, path: Path) -> str:
        """The instructions of the folders down to `path`, and the rules that match it, once."""
        given = self._given.setdefault(agent_id, set())
        batch = _Batch(self._start.seen | given, list(self._start.earlier))
        for folder in reversed((path, *path.parents)):
            if self._workspace.root in folder.parents and folder not in given and folder.is_dir():
                given.add(folder)
                self._add_folder(batch, folder)
        for rule in self._unsent_rules(agent_id, path):
            given.add(rule.path)
            self._add(batch, rule.path, is_users=rule.is_users, is_rule=True)
        given |= batch.seen
        return str(batch)

    def imports(self, paths: set[Path]) -> str:
        """The text of imports that the user has just allowed."""
        batch = _Batch(set(self._start.seen), list(self._start.earlier))
        for path in sorted(paths):
            self._add(batch, path, is_users=False, hops=MAX_IMPORT_HOPS)
        return str(batch)

    def forget(self) -> None:
        self._given.clear()

    def answer(self, paths: set[Path], *, allow: bool, lasting: bool) -> None:
        answers = dict.fromkeys(map(str, paths), allow)
        self._answers |= answers
        if lasting:
            with atomic.locked(dirs.private(self._record.parent)):
                with suppress(OSError, ValueError, TypeError):
                    answers = json.loads(self._record.read_bytes()) | answers
                atomic.write_atomically(self._record, json.dumps(answers).encode(), 0o600)

    def _unsent_rules(self, agent_id: str, path: Path) -> list[_Rule]:
        given = self._given.get(agent_id, ())
        rules = list(self._rules.values()) if path.is_relative_to(self._workspace.top) else ()
        return [rule for rule in rules if rule.path not in given and rule.matches(path)]

    def _add_folder(self, batch: _Batch, folder: Path) -> None:
        others = ("CLAUDE.local.md", "GEMINI.md", ".cursorrules")
        for path in (
            _agents_file(folder),
            named(folder, "CLAUDE.md"),
            named(folder / ".claude", "CLAUDE.md"),
            *(named(folder, name) for name in others),
        ):
            self._add(batch, path, is_users=False)
        for rules, suffix in ((".claude/rules", ".md"), (".cursor/rules", ".mdc")):
            for path in islice(files_under(folder / rules, suffix), MAX_FILES):
                self._add_rule(batch, path, folder, is_users=False)

    def _add_rule(self, batch: _Batch, path: Path, base: Path, *, is_users: bool) -> None:
        try:
            if not (is_users or self._may_read(path, is_users=False, hops=0)):
                return
            document = parse_document(read_bytes(path))
            pattern = _pattern(document.fields.get("paths") or document.fields.get("globs"))
            description = one_line(document.text("description"))
        except (BadDocument, ValueError) as fault:
            self._note(path, f"skipped: {fault}")
            return
        if document.switch("alwaysApply") or (not pattern and path.suffix.lower() == ".md"):
            self._add(batch, path, is_users=is_users, is_rule=True)
        elif pattern:
            self._rules[path] = _Rule(path, is_users, base, pattern)
        elif description:  # Cursor leaves such a rule to the model
            batch.loaded.append((self._workspace.show(path), f"Read it if it fits: {description}"))

    def _add(
        self,
        batch: _Batch,
        path: Path | None,
        *,
        is_users: bool,
        is_rule: bool = False,
        hops: int = 0,
    ) -> None:
        if not path or (real := Path(os.path.realpath(path))) in batch.seen:
            return
        if not self._may_read(path, is_users=is_users, hops=hops):
            return
        batch.seen.add(real)
        try:
            data = read_bytes(path)
            text = parse_document(data).body if is_rule else decode(data)
            if "\0" in text:
                raise BadDocument("it is not text")
            size = sum(map(len, batch.earlier)) + len(text)
            if len(batch.loaded) >= MAX_FILES or size > MAX_TOTAL_CHARS:
                raise BadDocument(f"instructions are limited to {MAX_FILES} files and 1 MiB")
        except BadDocument as fault:
            self._note(path, f"skipped: {fault}")
            return
        text = _COMMENT.sub(lambda match: "" if match["comment"] else match[0], text)
        imported = list(mentioned_files(text, real.parent))
        is_only_imports = imported and len(text.split()) == len(imported)
        if not is_only_imports and (new := _new_part(text, batch.earlier)):
            batch.earlier.append(_without_title(new))
            batch.loaded.append((self._workspace.show(real if hops else path), new))
        for each in imported:
            if hops < MAX_IMPORT_HOPS:
                self._add(batch, each, is_users=is_users, hops=hops + 1)
            elif Path(os.path.realpath(each)) not in batch.seen:
                self._note(each, f"skipped: imports go {MAX_IMPORT_HOPS} files deep")

    def _may_read(self, path: Path, *, is_users: bool, hops: int) -> bool:
        real = Path(os.path.realpath(path))
        if not hops and not is_users and not stays_in(path, self._workspace.top):
            self._note(path, "skipped: it links out of the project, or to a secret file")
        elif hops and (is_secret(real) or is_secret(path) or self._holds_logins(real, is_users)):
            self._note(path, "skipped: an import never reads a secret file")
        elif (hops or path.is_symlink()) and self._is_denied(real):
            self._note(path, "skipped: a deny rule forbids reading it")
        elif is_users or real.is_relative_to(self._workspace.top):
            return True
        elif str(real) not in self._answers:
            self.awaiting_consent.add(real)
        else:
            return self._answers[str(real)] is True
        return False

    def _holds_logins(self, real: Path, is_users: bool) -> bool:
        if ".git" in real.parts:  # a remote's URL may hold a token
            return True
        if real.is_relative_to(self._workspace.top) or (is_users and real.suffix == ".md"):
            return False
        folders = (*dirs.own_dirs(), Path("/proc"), *(Path.home() / f for f in _LOGIN_FOLDERS))
        return real.name in _LOGIN_FILES or any(real.is_relative_to(f.resolve()) for f in folders)


def _agents_file(folder: Path) -> Path | None:
    """As in Codex, an override takes the place of AGENTS.md, unless it is empty."""
    with suppress(BadDocument):
        if (override := named(folder, "AGENTS.override.md")) and read_bytes(override).strip():
            return override
    return named(folder, "AGENTS.md")


def _new_part(text: str, earlier: list[str]) -> str:
    """Projects keep a copy of one file for each agent, under another title or with lines added."""
    whole = "\n" + "\n".join(line.rstrip() for line in text.strip().split("\n")) + "\n"
    rest = whole
    for known in filter(None, earlier):
        rest = rest.replace(f"\n{known}\n", "\n")
    return rest.strip() if rest == whole or _without_title(rest.strip()) else ""


def _without_title(text: str) -> str:
    return re.sub(r"\A# .*", "", text).strip()


def _pattern(written: object) -> re.Pattern[str] | None:
    """From a list of globs, or one text with commas. Raises ValueError."""
    lines = (
        str(line).strip("[]") if "," in str(line) else str(line)
        for line in settings.as_list(written)
    )
    listed = (g for line in lines for g in re.findall(r"(?:\{[^{}]*\}|[^,])+", line))
    tidied = (re.sub(r"\s*([{,}])\s*", r"\1", glob.strip(" '\"")) for glob in listed)
    done: list[str] = []
    for glob in chain.from_iterable(map(globs.alternatives, tidied)):
        if glob := glob.removeprefix("./").rstrip("/"):
            anchored = glob.lstrip("/") if "/" in glob else f"**/{glob}"
            done += [globs.translate(anchored), globs.translate(f"{anchored}/**")]
        if len(done) // 2 > MAX_GLOBS:
            raise ValueError(f"it has over {MAX_GLOBS} globs")
    return re.compile("|".join(done), re.DOTALL) if done else None
