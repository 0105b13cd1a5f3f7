"""Skills in the Agent Skills format. A skill is text for the model; it never grants anything."""

import os
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from anyio import to_thread

from tui.runtime.config.trust import SHARED_SKILL_FOLDERS
from tui.runtime.protocol.results import ToolResult
from tui.runtime.protocol.tool import Action, Availability, CallContext, Tool, ToolError
from tui.tools.define import Arguments, builtin
from tui.tools.instructions.documents import BadDocument, read_document

# Where two have one name, the later wins; and a project's wins over one in home.
SKILL_FOLDERS = (*SHARED_SKILL_FOLDERS, ".koda/skills")
MAX_DESCRIPTION_CHARS = 1024
MAX_FILES_LISTED = 50


@dataclass(frozen=True)
class Skill:
    name: str
    description: str
    path: Path
    body: str

    def instructions(self) -> str:
        """Blocking. The body, and where to find the files that it may refer to."""
        folder = self.path.parent
        others = (path for path in _unhidden(folder) if path != self.path)
        files = [str(path.relative_to(folder)) for path in islice(others, MAX_FILES_LISTED)]
        listed = f"\n\nThis skill's files, in {folder}: {', '.join(files)}" if files else ""
        return f"Follow the {self.name} skill:\n\n{self.body}{listed}"

    def prompt(self, request: str) -> str:
        """Blocking. What `/NAME request` sends."""
        return "\n\n".join(filter(None, (self.instructions(), request.strip())))


def _unhidden(top: Path) -> Iterator[Path]:
    for folder, subfolders, names in os.walk(top):
        subfolders[:] = sorted(name for name in subfolders if not name.startswith("."))
        yield from (Path(folder, name) for name in sorted(names) if not name.startswith("."))


def tidy_name(name: str) -> str:
    tidy = re.sub(r"\s+", "-", name.strip().lower())
    if not re.fullmatch(r"[a-z0-9][a-z0-9_-]{0,63}", tidy):
        raise BadDocument(f"its name {name!r} should be up to 64 letters, digits and hyphens")
    return tidy


def read_skill(path: Path) -> Skill:
    document = read_document(path)
    description = document.text("description")
    if not description:
        raise BadDocument("it has no description. Say when the model should use it")
    if len(description) > MAX_DESCRIPTION_CHARS:
        raise BadDocument(f"its description is over {MAX_DESCRIPTION_CHARS:,} characters")
    name = tidy_name(document.text("name") or path.parent.name)
    return Skill(name, description, path, document.body)


class SkillArguments(Arguments):
    name: str


def skill_tool(skills: Mapping[str, Skill]) -> Tool:
    async def prepare(arguments: SkillArguments, _: CallContext) -> Action:
        if (skill := skills.get(arguments.name.strip().lower())) is None:
            raise ToolError(f"There is no such skill. There are: {', '.join(skills)}.")

        async def run() -> ToolResult:
            return ToolResult(await to_thread.run_sync(skill.instructions))

        return Action(None, run)

    return builtin(
        "skill",
        "Load a listed skill's instructions.",
        SkillArguments,
        prepare,
        availability=Availability.SUBAGENT,
        parallel=lambda _: True,
    )
