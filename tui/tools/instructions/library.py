"""The instructions, commands, skills and roles that apply to a workspace."""

import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Protocol

from anyio import to_thread

from tui.runtime.config.foreign.documents import DocumentFile, find_documents, home_documents
from tui.runtime.config.foreign.markdown import BadDocument
from tui.runtime.config.foreign.rules import read_rules
from tui.runtime.config.store import ConfigStore
from tui.runtime.permissions.deny import DenyRules
from tui.runtime.protocol.agents import Agent, Role
from tui.runtime.protocol.bus import Bus
from tui.runtime.protocol.commands import Prompt
from tui.runtime.protocol.events import CallFinished, CallRefused, Noticed
from tui.runtime.protocol.instructions import PromptCommand, Resource, RunCall
from tui.runtime.protocol.messages import ToolCall
from tui.runtime.protocol.questions import Choice, Question
from tui.runtime.protocol.results import ToolResult
from tui.runtime.protocol.tool import Tool
from tui.runtime.util.errors import KodaError
from tui.runtime.util.naming import some
from tui.tools.instructions.instruction_files import InstructionFiles, mentioned_files
from tui.tools.instructions.roles import SHIPPED, read_role
from tui.tools.instructions.skills import BUILT_IN, Skill, read_skill

MAX_ATTACHED_FILES = 100
MAX_PROBLEMS_TOLD = 5
_SLASH = re.compile(r"/([\w:-]+)(?:\s+(.*))?", re.DOTALL)
_AFTER_A_FORK = (
    "I ran /{} in a subagent, whose task and report follow. Pass the report on to me. The subagent "
    "could only read, so first do any part of the task that it could not."
)


class ServerPrompts(Protocol):
    """The prompts and resources of the MCP servers."""

    def commands(self) -> list[PromptCommand]: ...

    def resources(self) -> list[Resource]: ...

    async def fetch_prompt(self, command: str, arguments: str, run: RunCall) -> ToolResult | None:
        """None if `command` names no server."""

    async def attach_resources(self, text: str, run: RunCall) -> None: ...


class Library:
    """One bad file lands in `problems`, and hides no other."""

    def __init__(self, store: ConfigStore, bus: Bus) -> None:
        self._store, self._bus = store, bus
        self.servers: ServerPrompts | None = None  # set once a server is configured
        self._workspace = store.workspace
        self._files = InstructionFiles(self._workspace, self._note, self._is_denied)
        self._told = 0
        self.skills = {skill.command.name: skill for skill in BUILT_IN}  # commands too
        self.roles: dict[str, Role] = {}
        self.role_notes: dict[str, list[str]] = {}
        self.problems: list[str] = []

    @property
    def loaded(self) -> list[tuple[str, str]]:
        """The name and text of each instruction file in the system prompt."""
        return self._files.loaded

    @property
    def model_skills(self) -> dict[str, Skill]:
        return {name: skill for name, skill in self.skills.items() if skill.for_model}

    def commands(self) -> list[PromptCommand]:
        own = sorted((skill.command for skill in self.skills.values()), key=lambda c: c.name)
        prompts = self.servers.commands() if self.servers else []
        return own + [command for command in prompts if command.name not in self.skills]

    def resources(self) -> list[Resource]:
        return self.servers.resources() if self.servers else []

    async def reload(self) -> None:
        self.problems, self._told = [], 0
        await to_thread.run_sync(self._load_documents)
        await self.reload_instructions()

    async def reload_instructions(self) -> None:
        await to_thread.run_sync(self._files.load)
        while await self._allowed_imports():
            await to_thread.run_sync(self._files.load)
        self._tell_problems()

    def check(self) -> list[str]:
        """Reads every file, asks nothing, and returns the problems. It blocks."""
        self._load_documents()
        self._files.load()
        return self.problems

    def _load_documents(self) -> None:
        """Reads the commands, skills and roles. It blocks."""
        config = self._store.config
        skills = {skill.command.name: skill for skill in BUILT_IN}
        roles, notes = {role.name: role for role in SHIPPED}, {}
        # As in Claude Code, a skill wins over a command of the same name.
        for file in sorted(self._documents(), key=lambda file: file.kind == "skill"):
            try:
                if file.kind != "role":
                    skill = read_skill(file, self._workspace)
                    skills[skill.command.name] = skill
                    continue
                role, said = read_role(file, [tool.name for tool in config.tools])
                roles[role.name], notes[role.name] = role, said
                for note in said if file.origin == ".koda" else ():  # /agent shows the others'
                    self._note(file.path, note)
            except BadDocument as fault:
                self._note(file.path, f"skipped: {fault}")
                if file.kind == "role":  # the role that it was to replace may have more tools
                    roles.pop(file.name.lower(), None)
        self.skills, self.roles, self.role_notes = skills, roles, notes
        in_use = self._store.options.project_config
        self.problems[:0] = read_rules(self._workspace, project=in_use).warnings

    def project_prompt(self, offered: Sequence[Tool]) -> str:
        skills = ""
        if any(tool.name == "skill" for tool in offered):
            lines = (f"- {n}: {s.command.description}" for n, s in self.model_skills.items())
            skills = "\n".join(["Skills. Load one before a task that it fits:", *lines])
        return "\n\n".join(filter(None, (self._files.prompt, skills)))

    async def folder_instructions(self, agent: Agent, path: Path) -> str:
        if not self._files.has_unsent(agent.id, path):
            return ""
        texts = [await to_thread.run_sync(self._files.for_path, agent.id, path)]
        if allowed := await self._allowed_imports():
            texts.append(await to_thread.run_sync(self._files.imports, allowed))
        self._tell_problems()
        return "\n\n".join(filter(None, texts))

    def forget_folder_instructions(self) -> None:
        self._files.forget()

    async def expand(self, prompt: Prompt, run: RunCall) -> Prompt:
        typed = prompt.shown or prompt.text  # what is in a paste was not written as a mention
        if named := _SLASH.fullmatch(prompt.text.strip()):
            name, arguments = named[1], named[2] or ""
            skill = self.skills.get(name.lower()) or self.skills.get(
                name.lower().removeprefix("skill:")
            )
            if skill:
                prompt = replace(await self._fill(skill, arguments, prompt, run), shown=typed)
            elif self.servers and (
                fetched := await self.servers.fetch_prompt(name, arguments, run)
            ):
                images = prompt.images + fetched.images
                prompt = replace(prompt, text=fetched.text, shown=typed, images=images)
        if self.servers:
            await self.servers.attach_resources(typed, run)
        return prompt

    async def _fill(self, skill: Skill, arguments: str, prompt: Prompt, run: RunCall) -> Prompt:
        if not skill.command.for_user:
            raise KodaError(f"Only the model can load the {skill.command.name} skill.")
        root = self._workspace.root
        parts = await to_thread.run_sync(skill.fill, arguments, self._workspace)
        named = await to_thread.run_sync(list, mentioned_files(" ".join(parts[::2]), root))
        files = dict.fromkeys((*prompt.files, *(self._workspace.shorten(str(p)) for p in named)))
        parts[1::2] = [await _output_of(each, run, len(parts) // 2) for each in parts[1::2]]
        prompt = replace(prompt, text="".join(parts), model=skill.model, effort=skill.effort)
        if skill.subagent is None:
            return replace(prompt, files=tuple(files)[:MAX_ATTACHED_FILES])
        # Claude Code's own agents, such as Explore, are no roles here, and get a plain subagent.
        role = {"role": skill.subagent} if skill.subagent in self.roles else {}
        call = ToolCall(
            "", "delegate", json.dumps({"task": prompt.text} | role, ensure_ascii=False)
        )
        return replace(prompt, text=_AFTER_A_FORK.format(skill.command.name), calls=(call,))

    def _documents(self) -> Iterator[DocumentFile]:
        store = self._store
        yield from home_documents()
        if store.documents_trusted:
            yield from store.documents.files
        yield from find_documents((".koda", folder / ".koda") for folder in store.trusted_folders())
        if store.project_trusted and not store.matches_disk():
            self.problems.append("The project has changed: its skills and roles wait for /reload.")

    def _is_denied(self, path: Path) -> bool:
        unreadable = DenyRules(self._store).unreadable
        return bool(unreadable and unreadable(str(path)))

    async def _allowed_imports(self) -> set[Path]:
        """Asks about the imports that leave the project."""
        paths, self._files.awaiting_consent = self._files.awaiting_consent, set()
        if not paths:
            return set()
        names = sorted(map(self._workspace.show, paths))
        question = Question(
            "Let this project's instructions import files from outside it?",
            (
                Choice("y", "Yes, in this project", meaning="allow_always"),
                Choice("n", "Not now"),
                Choice("d", "No, and don't ask again", meaning="reject"),
            ),
            "\n".join(names),
            note="Their text would go to the model with every request.",
        )
        answer = await self._bus.ask(question)
        key = answer.key if answer else "n"
        if not answer:
            self.problems.append(
                f"Not imported, as it is outside the project: {some(names)}. The console asks once."
            )
        await to_thread.run_sync(
            lambda: self._files.answer(paths, allow=key == "y", lasting=key != "n")
        )
        return paths if key == "y" else set()

    def _note(self, path: Path, problem: str) -> None:
        stop = "" if problem.endswith("?") else "."
        if (text := f"{self._workspace.show(path)}: {problem}{stop}") not in self.problems:
            self.problems.append(text)

    def _tell_problems(self) -> None:
        new, self._told = self.problems[self._told :], len(self.problems)
        if len(new) > MAX_PROBLEMS_TOLD:
            more = len(new) - MAX_PROBLEMS_TOLD
            new[MAX_PROBLEMS_TOLD:] = [f"/skills lists these and {more:,} more."]
        for problem in new:
            self._bus.emit(Noticed(problem, "warning"))


async def _output_of(snippet: str, run: RunCall, share: int) -> str:
    """Most snippets only read, which needs no approval. One that needs more then asks for it."""

    def call(access: str) -> ToolCall:
        return ToolCall("", "run_command", json.dumps({"command": snippet, "access": access}))

    ending = await run(call("read"), share=share)
    if isinstance(ending, CallFinished) and ending.result.held_back:
        again = await run(call("write"), share=share)
        ending = again if isinstance(again, CallFinished) else ending
    if isinstance(ending, CallRefused):
        return f"[`{snippet}` was not run. {ending.reason}]"
    result = ending.result
    text = result.text if result.is_error else result.text.removesuffix(f"[{result.outcome}]")
    return text.strip() + "".join(f" [{note}]" for note in result.notes if result.held_back)
