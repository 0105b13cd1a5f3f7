"""A project's own configuration counts only once the user has seen that very content."""

import hashlib
import json
import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from textwrap import indent

from tui.runtime.config import parse
from tui.runtime.config.models import Config
from tui.runtime.util import dirs
from tui.runtime.util.atomic import write_atomically
from tui.runtime.util.errors import ConfigError
from tui.runtime.util.text import decode
from tui.runtime.workspace.secret_files import is_secret

MAX_ENTRIES = 10_000
MAX_BYTES = 100 * 2**20
ROLE_FOLDER = ".koda/agents"
SHARED_SKILL_FOLDERS = (".claude/skills", ".agents/skills")


@dataclass(frozen=True)
class ProjectFiles:
    """One reading of `koda.toml` and `.koda/`, so that what is hashed is what is used."""

    root: Path
    toml: bytes | None
    hashes: dict[str, str]  # of the files in .koda/
    skill_folders: tuple[str, ...]  # other agents' too; they wait for trust but grant nothing
    roles: tuple[tuple[str, bytes], ...] = ()  # shown whole: one can name a model elsewhere

    @property
    def has_config(self) -> bool:
        return self.toml is not None or bool(self.hashes)

    @property
    def digest(self) -> str:
        content = [(self.toml or b"").hex(), sorted(self.hashes.items())]
        return hashlib.sha256(json.dumps(content).encode()).hexdigest()

    def config(self) -> Config:
        return parse.parse(self.root / "koda.toml", self.toml)

    def preview(self, explain: Callable[[Config], str] = lambda _: "") -> str:
        """Every setting as koda understood it: no comment or odd layout can hide one.

        `explain` gives comment lines on what the settings would set going.
        """
        import tomlkit

        config = self.config()
        settings = tomlkit.dumps(config.model_dump(mode="json", exclude_unset=True))
        unshown = (*sorted(self.hashes.keys() - dict(self.roles).keys()), *self.skill_folders)
        others = [f"# also {json.dumps(name)}" for name in unshown]
        roles = [indent(f"{json.dumps(name)}:\n{decode(data)}", "# ") for name, data in self.roles]
        parts = [settings.strip(), explain(config), "\n".join(others), *roles]
        return "\n\n".join(filter(None, parts)).strip()


def read_project(root: Path) -> ProjectFiles:
    hashes: dict[str, str] = {}
    roles = []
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
            if path.parent == root / ROLE_FOLDER and path.suffix.lower() == ".md":
                real = path.resolve()  # a cloned link must not put the user's own files on screen
                is_plain = real.is_relative_to(root) and not is_secret(real)
                roles.append((name, data if is_plain else b"a link to " + bytes(real)))
    shared = () if root == Path.home().resolve() else SHARED_SKILL_FOLDERS
    skills = tuple(name for name in shared if (root / name).is_dir())
    return ProjectFiles(root, parse.read(root / "koda.toml"), hashes, skills, tuple(roles))


def _record(root: Path) -> Path:
    return dirs.state_dir() / "trust" / dirs.folder_key(root)


def is_trusted(files: ProjectFiles) -> bool:
    record = _record(files.root)
    return record.is_file() and record.read_bytes().strip() == files.digest.encode()


def save_trust(files: ProjectFiles) -> None:
    record = _record(files.root)
    dirs.private(record.parent)
    write_atomically(record, f"{files.digest}\n".encode(), 0o600)
    _review_marker(files.root).unlink(missing_ok=True)


def _review_marker(root: Path) -> Path:
    return _record(root).with_suffix(".review")


def require_review(root: Path) -> None:
    """A command may have written its settings, so --trust won't do until the user has seen them."""
    marker = _review_marker(root)
    dirs.private(marker.parent)
    marker.touch(0o600)


def needs_review(root: Path) -> bool:
    return _review_marker(root).exists()
