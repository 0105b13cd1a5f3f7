"""Trust: a project's settings take effect only after the user has approved their exact content."""

import hashlib
import json
import os
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from textwrap import indent

from tui.runtime.config import parse
from tui.runtime.config.foreign.documents import Documents
from tui.runtime.config.models import Config
from tui.runtime.util import dirs
from tui.runtime.util.atomic import write_atomically
from tui.runtime.util.errors import ConfigError
from tui.runtime.util.text import decode
from tui.runtime.workspace.secret_files import is_secret
from tui.runtime.workspace.workspace import Workspace, shorten_home

MAX_ENTRIES = 10_000
MAX_BYTES = 100 * 2**20
SHOWN_WHOLE = (".koda/agents/", ".koda/commands/")  # these can name a model or run a command


@dataclass(frozen=True)
class ProjectFiles:
    """One reading of a folder's `koda.toml` and `.koda/`, which is both hashed and used."""

    root: Path
    toml: bytes | None = None
    hashes: dict[str, str] = field(default_factory=dict)  # of the files in .koda/
    shown_whole: tuple[tuple[str, bytes], ...] = ()  # roles and commands, by name

    @property
    def has_config(self) -> bool:
        return self.toml is not None or bool(self.hashes)

    @property
    def digest(self) -> str:
        content = [(self.toml or b"").hex(), sorted(self.hashes.items())]
        return hashlib.sha256(json.dumps(content).encode()).hexdigest()

    @property
    def only_forbids(self) -> bool:
        """Whether it holds deny rules and nothing else, which leaves nothing to trust."""
        values = parse.loosely(self.toml)
        permissions = values.get("permissions")
        is_alone = len(values) == 1 and not self.hashes
        return is_alone and isinstance(permissions, dict) and permissions.keys() == {"deny"}

    def config(self) -> Config:
        return parse.parse(self.root / "koda.toml", self.toml)

    def preview(self, explain: Callable[[Config], str] = lambda _: "") -> str:
        """Every setting as koda understood it: no comment or odd layout can hide one.

        `explain` gives comment lines on what the settings would install.
        """
        import tomlkit

        config = self.config()
        settings = tomlkit.dumps(config.model_dump(mode="json", exclude_unset=True))
        whole = dict(self.shown_whole)
        others = [
            f"# also {json.dumps(name)}" for name in sorted(self.hashes.keys() - whole.keys())
        ]
        files = [
            indent(f"{json.dumps(name)}:\n{decode(data)}", "# ") for name, data in whole.items()
        ]
        notes = [explain(config), indent("\n".join(_what_runs(config)), "# "), "\n".join(others)]
        return "\n\n".join(filter(None, [settings.strip(), *notes, *files])).strip()


@dataclass(frozen=True)
class Project:
    """All that the trust prompt shows, and that a yes approves."""

    folders: tuple[ProjectFiles, ...]  # the repository's top, then the workspace if it is below
    documents: Documents  # other agents' commands, roles and skills

    @property
    def has_config(self) -> bool:
        return any(files.has_config for files in self.folders)

    def preview(self, explain: Callable[[Config], str] = lambda _: "") -> str:
        parts = []
        for files in filter(lambda files: files.has_config, self.folders):
            where = f"# In {json.dumps(shorten_home(files.root))}:\n" * (len(self.folders) > 1)
            parts.append(where + files.preview(explain))
        return "\n\n".join(filter(None, [*parts, self.documents.preview()]))


def _what_runs(config: Config) -> Iterator[str]:
    """Names the settings that start a program with no approval of its own."""
    for entry in (config, *config.provider):
        if command := getattr(entry, "api_key_command", None):
            yield f"Runs unasked and outside the sandbox, to get a key: {json.dumps(command)}"
    for hook in config.hook:
        where = "in" if hook.sandbox else "OUTSIDE"
        yield f"Runs unasked at {hook.event}, {where} the sandbox: {json.dumps(hook.command)}"
    if config.mode:
        yield "mode has no effect here: only your own koda.toml can set it."


def read_project(root: Path) -> ProjectFiles:
    hashes: dict[str, str] = {}
    whole = []
    entries = size = 0
    for folder, subfolders, names in os.walk(root / ".koda", followlinks=True):
        entries += len(subfolders) + len(names)
        files = [path for name in sorted(names) if (path := Path(folder, name)).is_file()]
        size += sum(path.stat().st_size for path in files)
        if entries > MAX_ENTRIES or size > MAX_BYTES:
            raise ConfigError(
                f".koda/ holds over {MAX_ENTRIES:,} files or {MAX_BYTES >> 20} MiB. "
                "Move the bulk elsewhere, or pass --no-project-config."
            )
        for path in files:
            name, data = str(path.relative_to(root)), path.read_bytes()
            hashes[name] = hashlib.sha256(data).hexdigest()
            if name.startswith(SHOWN_WHOLE) and path.suffix.lower() == ".md":
                real = path.resolve()  # a cloned link must not put the user's own files on screen
                is_plain = real.is_relative_to(root) and not is_secret(real)
                whole.append((name, data if is_plain else b"a link to " + bytes(real)))
    return ProjectFiles(root, parse.read(root / "koda.toml"), hashes, tuple(whole))


# Each working tree has a record for each folder with settings. Its first line is the digest of the
# settings, and its second that of the documents. A record counts in all of the project's trees.


def _record(root: Path) -> Path:
    return dirs.state_dir() / "trust" / dirs.folder_key(root)


def _in_main_tree(root: Path, workspace: Workspace) -> Path:
    return workspace.project / root.relative_to(workspace.top)


def _records(root: Path, workspace: Workspace) -> Iterator[list[str]]:
    main = _record(_in_main_tree(root, workspace))
    # A worktree's record lay at `_record(root)` before worktrees shared their trust.
    for record in dict.fromkeys([main, _record(root), *main.with_suffix(".trees").glob("*")]):
        with suppress(OSError):  # A record that can't be read gives no trust.
            yield record.read_text(errors="replace").split()


def is_trusted(files: ProjectFiles, workspace: Workspace | None = None) -> bool:
    records = _records(files.root, workspace or Workspace(files.root))
    return any(lines[:1] == [files.digest] for lines in records)


def are_documents_trusted(documents: Documents) -> bool:
    workspace = documents.workspace
    folders = {workspace.top, workspace.root}
    records = [lines for folder in folders for lines in _records(folder, workspace)]
    return any(not documents.digest or documents.digest in lines[1:] for lines in records)


def save_trust(
    files: ProjectFiles, workspace: Workspace | None = None, documents: Documents | None = None
) -> None:
    """Without `documents`, the trust in them stays as it is."""
    main = _in_main_tree(files.root, workspace or Workspace(files.root))
    record = _record(main)
    if main != files.root:
        record = record.with_suffix(".trees") / dirs.folder_key(files.root)
        _record(files.root).unlink(missing_ok=True)
    dirs.private(record.parent)
    kept = record.read_text(errors="replace").split()[1:] if record.exists() else []
    lines = [files.digest, *([documents.digest] if documents else kept)]
    write_atomically(record, "".join(f"{line}\n" for line in lines if line).encode(), 0o600)
    _review_marker(files.root).unlink(missing_ok=True)


def _review_marker(root: Path) -> Path:
    return _record(root).with_suffix(".review")


def require_review(root: Path) -> None:
    """Keeps --trust from covering settings that a command may have written."""
    marker = _review_marker(root)
    dirs.private(marker.parent)
    marker.touch(0o600)


def needs_review(root: Path) -> bool:
    return _review_marker(root).exists()
