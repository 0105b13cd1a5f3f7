"""A project's own configuration counts only once the user has seen that very content."""

import hashlib
import json
import os
from dataclasses import dataclass
from pathlib import Path

from tui.runtime import places
from tui.runtime.config import parse
from tui.runtime.config.models import Config
from tui.runtime.errors import ConfigError
from tui.runtime.storage import write_atomically

MAX_ENTRIES = 10_000
MAX_BYTES = 100 * 2**20
SHARED_SKILL_FOLDERS = (".agents/skills", ".claude/skills")


@dataclass(frozen=True)
class ProjectFiles:
    """One reading of `koda.toml` and `.koda/`, so that what is hashed is what is used."""

    root: Path
    toml: bytes | None
    hashes: dict[str, str]  # of the files in .koda/
    skill_folders: tuple[str, ...]  # other agents' too; they wait for trust but grant nothing

    @property
    def has_config(self) -> bool:
        return self.toml is not None or bool(self.hashes)

    @property
    def digest(self) -> str:
        content = [(self.toml or b"").hex(), sorted(self.hashes.items())]
        return hashlib.sha256(json.dumps(content).encode()).hexdigest()

    def config(self) -> Config:
        return parse.parse(self.root / "koda.toml", self.toml or b"")

    def preview(self) -> str:
        """Every setting as koda understood it: no comment or odd layout can hide one."""
        import tomlkit

        settings = tomlkit.dumps(self.config().model_dump(mode="json", exclude_unset=True))
        others = [f"# also {json.dumps(name)}" for name in (*self.hashes, *self.skill_folders)]
        return "\n".join([settings.strip(), *others]).strip()


def read_project(root: Path) -> ProjectFiles:
    hashes: dict[str, str] = {}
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
            hashes[str(path.relative_to(root))] = hashlib.sha256(path.read_bytes()).hexdigest()
    shared = () if root == Path.home().resolve() else SHARED_SKILL_FOLDERS
    skills = tuple(name for name in shared if (root / name).is_dir())
    return ProjectFiles(root, parse.read(root / "koda.toml"), hashes, skills)


def _record(root: Path) -> Path:
    return places.state_dir() / "trust" / places.folder_key(root)


def is_trusted(files: ProjectFiles) -> bool:
    record = _record(files.root)
    return record.is_file() and record.read_bytes().strip() == files.digest.encode()


def save_trust(files: ProjectFiles) -> None:
    record = _record(files.root)
    places.private(record.parent)
    write_atomically(record, f"{files.digest}\n".encode(), 0o600)
