"""Finds the instructions, skills and roles that apply to a workspace."""

import os
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TypeVar

from tui.runtime.config.models import BUILT_IN_TOOLS
from tui.runtime.config.store import ConfigStore
from tui.runtime.config.trust import ROLE_FOLDER
from tui.runtime.protocol.agents import Role
from tui.runtime.util import dirs
from tui.runtime.workspace.secret_files import is_secret
from tui.tools.instructions.documents import BadDocument, named, read_text
from tui.tools.instructions.roles import SHIPPED, read_role
from tui.tools.instructions.skills import SKILL_FOLDERS, Skill, read_skill

INSTRUCTIONS = "AGENTS.md"
MAX_SKILLS = 500
MAX_ROLES = 100
T = TypeVar("T")

INIT_PROMPT = (
    f"Look over this project and write {INSTRUCTIONS} at its root, for a coding agent that is new "
    "to it; if there is one, improve it. Give the commands to build, test and lint, the layout, "
    "and the conventions that can't be guessed from one file. Put in only what you have checked, "
    "and keep it under 60 lines."
)


class Library:
    """Its methods read the disk. One bad file lands in `problems`, and hides no other."""

    def __init__(self, store: ConfigStore) -> None:
        self._store = store
        self._workspace = store.workspace
        self._given: set[tuple[str, Path]] = set()
        self.instructions = ""
        self.skills: dict[str, Skill] = {}
        self.roles: dict[str, Role] = {}
        self.problems: list[str] = []

    def load(self) -> None:
        self.problems = []
        bases = {Path.home().resolve(): None}
        if self._store.matches_disk():
            bases[self._workspace.root] = None
        elif self._store.project_trusted:
            self.problems.append("The project has changed: its skills and roles wait for /reload.")
        self.skills = {skill.name: skill for base in bases for skill in self._skills(base)}
        self.roles = {r.name: r for r in (*SHIPPED, *(r for b in bases for r in self._roles(b)))}
        self.load_instructions()

    def load_instructions(self) -> None:
        folders = [dirs.config_dir(), *self._repository_above(), self._workspace.root]
        self.instructions = "\n\n".join(filter(None, map(self._instructions_in, folders)))

    def folder_instructions(self, agent_id: str, path: Path) -> str:
        """The instructions of the folders between the root and `path`, each given once."""
        root = self._workspace.root
        folders = [p for p in reversed((path, *path.parents)) if root in p.parents]
        new = [folder for folder in folders if (agent_id, folder) not in self._given]
        self._given.update((agent_id, folder) for folder in new)
        return "\n\n".join(filter(None, map(self._instructions_in, new)))

    def has_unsent_instructions(self, agent_id: str, path: Path) -> bool:
        """Cheap: it looks only at `path`, which has just been used."""
        folder = path if os.path.isdir(path) else path.parent  # noqa: PTH112 (never raises)
        return self._workspace.root in folder.parents and (agent_id, folder) not in self._given

    def forget_folder_instructions(self) -> None:
        self._given.clear()

    def _repository_above(self) -> list[Path]:
        """Started in a package of a larger repository, the repository's instructions apply too."""
        root = self._workspace.root
        top = next((p for p in (root, *root.parents) if (p / ".git").exists()), root)
        return [p for p in reversed(root.parents) if p.is_relative_to(top)]

    def _instructions_in(self, folder: Path) -> str:
        if not (path := named(folder, INSTRUCTIONS)):
            return ""
        # These need no trust, so a link in a cloned project must not lead to the user's own files.
        if folder != dirs.config_dir():
            bounds = min(folder, self._workspace.root, key=lambda p: len(p.parts))
            if not self._stays_in(path, bounds):
                return ""
        text = (self._read(path, read_text) or "").strip()
        return text and f"Instructions from {self._workspace.show(path)}:\n{text}"

    def _skills(self, base: Path) -> Iterator[Skill]:
        folders = [sub for name in SKILL_FOLDERS for sub in sorted((base / name).glob("*/"))]
        paths = [path for folder in folders if (path := named(folder, "SKILL.md"))]
        for path in self._at_most(MAX_SKILLS, paths):
            # Trust hashes .koda/ alone, so a command could later point one of the others anywhere.
            is_own = base == Path.home().resolve() or path.is_relative_to(base / ".koda")
            if (is_own or self._stays_in(path, base)) and (skill := self._read(path, read_skill)):
                yield skill

    def _roles(self, base: Path) -> Iterator[Role]:
        names = BUILT_IN_TOOLS | {tool.name for tool in self._store.config.tools}
        for path in self._at_most(MAX_ROLES, sorted((base / ROLE_FOLDER).glob("*.[mM][dD]"))):
            if found := self._read(path, lambda path: read_role(path, names)):
                role, unknown = found
                if unknown:
                    self._note(path, f"it lists tools that don't exist: {', '.join(unknown)}")
                yield role

    def _stays_in(self, path: Path, folder: Path) -> bool:
        real = Path(os.path.realpath(path))  # `resolve` raises on a loop of links
        if real.is_relative_to(folder) and not is_secret(real):
            return True
        self._note(path, "skipped: it links out of the project, or to a secret file")
        return False

    def _at_most(self, limit: int, paths: list[Path]) -> list[Path]:
        if len(paths) > limit:
            self._note(paths[limit], f"skipped with all after it: the limit is {limit}")
        return paths[:limit]

    def _read(self, path: Path, reader: Callable[[Path], T]) -> T | None:
        try:
            return reader(path)
        except BadDocument as fault:
            self._note(path, f"skipped: {fault}")
            return None

    def _note(self, path: Path, problem: str) -> None:
        stop = "" if problem.endswith("?") else "."
        self.problems.append(f"{self._workspace.show(path)}: {problem}{stop}")
