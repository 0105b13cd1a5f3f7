"""Commands and skills: prompts with placeholders. Neither ever grants anything.

The user runs either as `/NAME`. The model can also load a skill, with the `skill` tool.
"""

import os
import re
import shlex
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import get_args

from anyio import to_thread

from tui.runtime.config.foreign.documents import DocumentFile
from tui.runtime.config.foreign.markdown import BadDocument, Document
from tui.runtime.config.foreign.settings import as_list, fold
from tui.runtime.protocol.agents import Effort
from tui.runtime.protocol.instructions import PromptCommand
from tui.runtime.protocol.results import ToolResult
from tui.runtime.protocol.tool import Action, Availability, CallContext, Tool, ToolError
from tui.runtime.util.text import one_line
from tui.runtime.workspace.workspace import Workspace
from tui.tools.define import Arguments, builtin

MAX_DESCRIPTION_CHARS = 1024
MAX_FILES_LISTED = 50
MAX_SNIPPETS = 50

_PLACEHOLDER = re.compile(
    r"(?P<escape>\\?)\$(?:ARGUMENTS\[(?P<index>\d{1,3})\]|(?P<name>\w+)|\{(?P<folder>CLAUDE_\w+)\})"
    r"|\{\{(?P<all>args)\}\}"
)
_QUOTED = re.compile(r"""('[^']*'|"(?:[^"\\]|\\.)*"|\\[^$])""", re.DOTALL)
# This also finds the field where it is indented, which YAML would read as part of another.
_USER_ONLY = re.compile(
    r"^[^\w\n#]*disable.?model.?invocation\W*+(?!(false|no|off|0)\b)", re.IGNORECASE | re.MULTILINE
)
_NOT_APPLIED = {
    "allowed-tools": "approvals apply as usual",
    "agent": "the prompt goes to the agent in use, unless it has context: fork",
    "hooks": "only hooks in koda.toml run",
}
_EFFORTS: dict[str, Effort] = {"none": "off", "minimal": "low", "xhigh": "max"}
_EFFORTS |= {level: level for level in get_args(Effort)}

_INIT = """\
Look over this project and write AGENTS.md at its root, for a coding agent that is new to it; if \
there is one, improve it. Give the commands to build, test and lint, the layout, and the \
conventions that can't be guessed from one file. Put in only what you have checked, and keep it \
under 60 lines. Don't repeat what a CLAUDE.md or GEMINI.md says, since those are loaded too.

Then propose a check for each quick test, lint or type-check command that the project really has \
and that you have seen pass. koda runs checks before a turn that changed files may end. Show them \
in your answer in this form, for the user to add to koda.toml, and don't edit that file:

[[tools]]
name = "lint"
description = "Lint the project and report problems."
command = "THE COMMAND"
mutating = false
check = true"""
_REVIEW = """\
Review code changes, and change nothing. Run commands with access = "read".

Unless the user names something else below, review the uncommitted work: `git diff HEAD`, and the \
new files that `git status --short` lists. If there is none, review this branch against the main \
one. If the user names a branch, find which side has the new work, and review that since their \
merge base (`git diff BASE...TIP`). Without git, review the files changed in this conversation.

Read the code around each change, and its callers and tests. Report real faults, worst first: for \
each, the path and line, an input that shows it, and the fix. Leave out matters of taste. If you \
find nothing, say so."""


@dataclass(frozen=True)
class Skill:
    """A command or a skill."""

    command: PromptCommand
    document: Document
    path: Path | None = None
    first_position: int = 0  # the number of the placeholder for the first argument
    for_model: bool = False
    model: str | None = None
    effort: Effort | None = None
    subagent: str | None = None  # the role of the one that gets it first; empty for a plain one

    def fill(self, arguments: str, workspace: Workspace) -> list[str]:
        """Its text and its shell snippets, in turn. This reads the disk.

        The snippets are found first, so that no argument can become one.
        """
        filler = _Filler(self, arguments.strip(), workspace)
        parts = [
            filler.shell(part.strip()) if index % 2 else filler.text(part)
            for index, part in enumerate(self.document.parts)
        ]
        if self.path and self.command.kind == "skill":
            folder = self.path.parent
            others = (path for path in _visible_files(folder) if path != self.path)
            files = [str(path.relative_to(folder)) for path in islice(others, MAX_FILES_LISTED)]
            parts[0] = f"Follow the {self.command.name} skill:\n\n{parts[0]}"
            parts[-1] += f"\n\nThis skill's files, in {folder}: {', '.join(files)}" * bool(files)
        if arguments.strip() and not filler.used_arguments:
            parts[-1] += f"\n\n{arguments.strip()}"
        return parts


def _built_in(name: str, description: str, hint: str, text: str) -> Skill:
    return Skill(PromptCommand(name, "built-in", description, hint, text=text), Document({}, text))


BUILT_IN = (
    _built_in("init", "Have the agent draft AGENTS.md and propose checks", "[focus]", _INIT),
    _built_in("review", "Have the agent review your changes, or a branch", "[branch]", _REVIEW),
)


def split_arguments(text: str) -> list[str]:
    """As a shell would, except that an apostrophe left open is an ordinary character."""
    try:
        return shlex.split(text)
    except ValueError:
        return text.split()


class _Filler:
    def __init__(self, skill: Skill, arguments: str, workspace: Workspace) -> None:
        self.used_arguments = False
        self._arguments, self._words = arguments, split_arguments(arguments)
        self._first = skill.first_position
        declared = " ".join(map(str, as_list(skill.document.fields.get("arguments"))))
        names = re.findall(r"\w+", declared)
        self._named = dict.fromkeys(names, "") | dict(zip(names, self._words, strict=False))
        pairs = (re.fullmatch(r"([A-Z][A-Z0-9_]*)=(.*)", w, re.DOTALL) for w in self._words)
        self._named |= {pair[1]: pair[2] for pair in pairs if pair}  # Codex's KEY=value
        self._folders = {
            "CLAUDE_PROJECT_DIR": str(workspace.root),
            "CLAUDE_SKILL_DIR": str(skill.path.parent if skill.path else workspace.root),
        }

    def text(self, template: str) -> str:
        def replace(match: re.Match[str]) -> str:
            value = self._value(match)
            if value is not None and match["escape"]:
                return match[0][1:]
            return match[0] if value is None else value

        return _PLACEHOLDER.sub(replace, template)

    def shell(self, template: str) -> str:
        """Each value is quoted for its place, so that the shell reads it as text."""
        return "".join(map(self._shell_piece, _QUOTED.split(template)))

    def _shell_piece(self, piece: str) -> str:
        quote = piece[:1] if piece.startswith(("'", '"')) else ""

        def replace(match: re.Match[str]) -> str:
            is_for_awk = quote == "'" and (match["name"] or "").isdigit()
            if is_for_awk or match["escape"] or (value := self._value(match)) is None:
                return match[0]
            if quote:
                return f"{quote}{shlex.quote(value)}{quote}"
            is_whole = match["all"] or match["name"] == "ARGUMENTS"
            return shlex.join(self._words) if is_whole else shlex.quote(value)

        return _PLACEHOLDER.sub(replace, piece)

    def _value(self, match: re.Match[str]) -> str | None:
        """None leaves the placeholder as it is, so that a price such as $100 survives."""
        name = match["name"] or match["folder"] or ""
        if name in self._folders:
            return self._folders[name]
        value = self._named.get(name)
        if match["all"] or name == "ARGUMENTS":
            value = self._arguments
        elif match["index"] or re.fullmatch(r"[0-9]{1,3}", name):
            position = int(match["index"]) if match["index"] else int(name) - self._first
            value = self._words[position] if 0 <= position < len(self._words) else None
        self.used_arguments |= value is not None and not match["escape"]
        return value


def _visible_files(top: Path) -> Iterator[Path]:
    for folder, subfolders, names in os.walk(top):
        subfolders[:] = sorted(name for name in subfolders if not name.startswith("."))
        yield from (Path(folder, name) for name in sorted(names) if not name.startswith("."))


def tidy_name(name: str) -> str:
    tidy = re.sub(r"[\s.]+", "-", name.strip().lower())
    if not re.fullmatch(r"\w[\w:-]{0,99}", tidy):
        raise BadDocument(f"its name {name!r} should be up to 100 letters, digits and hyphens")
    return tidy


def model_and_effort(
    document: Document, notes: list[str], *, is_own: bool
) -> tuple[str | None, Effort | None]:
    """Of a command or a role. Adds a line to `notes` for each that is not applied."""
    model = document.text("model")
    model = "" if model.lower() == "inherit" else model
    if model and not is_own:
        if claude := re.search(r"claude-[\w.-]+|^(sonnet|opus|haiku|fable)\b", model.lower()):
            model = f"~{claude[0]}"  # used only if the conversation's provider serves it
        else:
            notes.append(f"it runs on the conversation's model, and not on {model}")
            model = ""
    effort = fold(document.text("effort") or document.text("reasoning-effort"))
    if effort and effort not in _EFFORTS:
        notes.append(f"its effort is not one of {', '.join(get_args(Effort))}")
    return model or None, _EFFORTS.get(effort)


def read_skill(file: DocumentFile, workspace: Workspace) -> Skill:
    """Raises BadDocument."""
    document, is_skill = file.parse(), file.kind == "skill"
    if is_skill and file.origin != ".claude":  # Claude Code does without what the format requires
        if not document.fields:
            raise BadDocument("it has no front matter. Start it with a description between ---")
        if not document.text("description"):
            raise BadDocument("it has no description. Say when the model should use it")
        if len(document.text("description")) > MAX_DESCRIPTION_CHARS:
            raise BadDocument(f"its description is over {MAX_DESCRIPTION_CHARS:,} characters")
    if not document.body and not is_skill:
        raise BadDocument("it has no prompt")
    if len(document.snippets) > MAX_SNIPPETS:
        raise BadDocument(f"it has over {MAX_SNIPPETS} shell snippets")
    # opencode's name for it is `subtask`.
    forks = fold(str(document.fields.get("context"))) == "fork" or document.switch("subtask")
    notes = [
        f"koda does not apply {field}: {instead}"
        for field, instead in _NOT_APPLIED.items()
        if fold(field) in document.fields and not (forks and field == "agent")
    ]
    model, effort = model_and_effort(document, notes, is_own=file.origin == ".koda")
    command = PromptCommand(
        tidy_name((is_skill and document.text("name")) or file.name),
        "skill" if is_skill else "command",
        one_line(f"{document.summary} {document.text('when_to_use')}", MAX_DESCRIPTION_CHARS),
        one_line(document.text("argument-hint"), 40) or "[request]",
        workspace.show(file.path),
        document.body,
        tuple(notes),
        for_user=document.switch("user-invocable") is not False,
    )
    first = int(file.origin in (".opencode", ".codex", ".cursor"))
    for_model = is_skill and not _USER_ONLY.search(document.front_matter)
    subagent = document.text("agent").lower() if forks else None
    return Skill(command, document, file.path, first, for_model, model, effort, subagent)


class SkillArguments(Arguments):
    name: str


def skill_tool(skills: Mapping[str, Skill]) -> Tool:
    async def prepare(arguments: SkillArguments, context: CallContext) -> Action:
        if (skill := skills.get(arguments.name.strip().lower())) is None:
            raise ToolError(f"There is no such skill. There are: {', '.join(skills)}.")

        async def run() -> ToolResult:
            parts = await to_thread.run_sync(skill.fill, "", context.workspace)
            # The model runs a snippet itself, so that the broker judges it as the model's call.
            parts[1::2] = [f"[run `{snippet}` to get this]" for snippet in parts[1::2]]
            return ToolResult("".join(parts))

        return Action(None, run)

    return builtin(
        "skill",
        "Load a listed skill's instructions.",
        SkillArguments,
        prepare,
        availability=Availability.SUBAGENT,
        parallel=lambda _: True,
    )
