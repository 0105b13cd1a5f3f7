"""Role agents: a named prompt with its own tool list.

What koda can't understand in a role never widens it: the role is rejected, or gets fewer tools.
"""

import re
from collections.abc import Collection, Iterator
from difflib import get_close_matches
from typing import Any

from tui.runtime.config.foreign.documents import DocumentFile
from tui.runtime.config.foreign.markdown import BadDocument, Document
from tui.runtime.config.foreign.rules import TOOL_NAMES
from tui.runtime.config.foreign.settings import as_list, fold
from tui.runtime.config.models import BUILT_IN_TOOLS
from tui.runtime.protocol.agents import MAIN, Role
from tui.runtime.protocol.tool import EDITING_TOOLS
from tui.runtime.util.text import one_line
from tui.tools.instructions.skills import model_and_effort, tidy_name

MAX_FOREIGN_DESCRIPTION_CHARS = 400  # every request repeats it

_SEARCHING = frozenset({"read_file", "list_dir", "find_files", "search", "skill"})
_READ_ONLY = _SEARCHING | {"todo", "ask_user", "delegate", "web_search", "web_fetch"}

SHIPPED = (
    Role(
        "explorer",
        "finds where things are and how they work",
        "You are an explorer. Search widely, read what matters, and change nothing. Report where "
        "things are and how they fit together, with paths and line numbers. Say what you looked "
        "for and did not find.",
        _SEARCHING,
    ),
    Role(
        "reviewer",
        "checks code for faults",
        "You are a code reviewer. Read the code and its callers and tests, and change nothing. "
        "Report real faults, worst first: for each, the path and line, an input that shows it, "
        "and the fix. Leave out matters of taste. If you find nothing, say so.",
        _SEARCHING | {"run_command"},
    ),
)

# Fields, by their folded names.
_OWN = ("name", "description", "tools", "model", "effort")
_ALLOW_LISTS = ("tools", "allowedtools")
_DENY_LISTS = ("disallowedtools", "deniedtools", "denytools", "excludetools", "blockedtools")
_MODES = ("permissionmode", "sandboxmode", "mode")
_PERMISSIONS = ("permission", "permissions")
_LIMITS = (*_ALLOW_LISTS, *_DENY_LISTS, *_MODES, *_PERMISSIONS, "readonly")
_NOT_APPLIED = ("skills", "mcpservers", "memory", "maxturns", "steps", "temperature", "topp")
_DESCRIPTIVE = re.compile(
    r"version|authors?|owner|licen[cs]e|title|displayname|colou?r|icon|emoji|tags|keywords|metadata"
    r"|category|type|priority|created|updated|date|hidden|(is)?background|argumenthint|whentouse"
    r"|examples?|context|user|assistant|commentary|reasoningeffort"
)
_SOUNDS_LIKE_A_LIMIT = re.compile(
    r"tool|perm|allow|deny|denied|forbid|block|restrict|exclu|read|writ|edit|access|sandbox|only"
    r"|safe|mode\b|hook|isolat|disable|mutat|modif|plan|approv|bash|shell|exec|command|network"
)
# Modes that would ask less than koda does, or that say where the agent is offered.
_UNLIMITED_MODES = (
    *("default", "manual", "acceptedits", "auto", "dontask", "bypasspermissions", "inherit"),
    *("workspacewrite", "dangerfullaccess", "primary", "subagent", "all"),
)
_FIELD_LINE = re.compile(
    r"""^([^\w\n#"']*)["']?([\w -]{1,40}?)["']?[ \t]*([:=\uff1a])""", re.MULTILINE
)


def read_role(file: DocumentFile, custom_tools: Collection[str]) -> tuple[Role, list[str]]:
    """The role, and notes on what koda does not do as the file says. Raises BadDocument."""
    document, is_own = file.parse(), file.origin == ".koda"
    if not document.fields:
        raise BadDocument("it has no front matter. Start it with name and description between ---")
    _check_layout(document)
    name = tidy_name(document.text("name") or file.name)
    if name == MAIN:
        raise BadDocument(f"{MAIN} is the name of the default agent. Choose another")
    if not (description := document.text("description")):
        raise BadDocument("it has no description. Say what the role is for")
    limits = _Limits(document, custom_tools)
    notes = limits.notes
    if not is_own:
        brief = re.split(r"Examples?:|<example>", description)[0].replace("\\n", " ").strip()
        description = one_line(brief or description, MAX_FOREIGN_DESCRIPTION_CHARS)
    model, effort = model_and_effort(document, notes, is_own=is_own)
    if unused := ", ".join(field for field in document.fields if field in _NOT_APPLIED):
        notes.append(f"koda does not apply {unused}")
    return Role(name, description, document.body, limits.tools, model, effort), notes


def _check_layout(document: Document) -> None:
    """A limit on a line that YAML would join to another field, or override, must not be lost."""
    seen = set()
    for indent, written, mark in _FIELD_LINE.findall(document.front_matter):
        if (field := fold(written)) in _LIMITS:
            if indent or mark != ":" or " " in written:
                raise BadDocument(
                    f"its {written} is not a field of its own. Start the line with {field}:"
                )
            if field in seen:
                raise BadDocument(f"it has {written} twice. Keep one")
            seen.add(field)
    if (first := _FIELD_LINE.match(document.body)) and first[2] in _LIMITS:
        raise BadDocument(f"its {first[2]} is below the second ---. Move it above")


def _are_no_guards(hooks: dict[str, Any]) -> bool:
    """Whether each runs after the fact, so that none could have refused a call."""
    return all(fold(event).startswith(("post", "stop", "subagentstop")) for event in hooks)


class _Limits:
    """Each field can only take tools away."""

    def __init__(self, document: Document, custom_tools: Collection[str]) -> None:
        self.tools: frozenset[str] | None = None
        self.notes: list[str] = []
        self._known = TOOL_NAMES | {fold(t): (t,) for t in (*BUILT_IN_TOOLS, *custom_tools)}
        self._known |= {name: (name,) for name in custom_tools}
        fields = document.fields
        for field in (field for field in _ALLOW_LISTS if field in fields):
            self._allow_list(fields[field])
        has_list = self.tools is not None
        for field, value in fields.items():
            if field in _DENY_LISTS:
                self._deny(self._items(value))
            elif field in _PERMISSIONS:
                self._permissions(field, value)
            elif field == "readonly":
                if document.switch(field):
                    self._keep(_READ_ONLY)
            elif field in _MODES and fold(str(value)) in ("plan", "readonly"):
                self._keep(_READ_ONLY)
            elif field in _MODES and fold(str(value)) in _UNLIMITED_MODES:
                pass
            elif field == "hooks" and isinstance(value, dict) and _are_no_guards(value):
                self.notes.append("koda does not apply hooks: only hooks in koda.toml run")
            elif field not in (*_OWN, *_ALLOW_LISTS, *_NOT_APPLIED):
                self._unknown(field, value, has_list)

    def _keep(self, names: Collection[str]) -> None:
        self.tools = frozenset(names) if self.tools is None else self.tools & frozenset(names)

    def _allow_list(self, value: Any) -> None:
        if isinstance(value, dict):  # opencode's form: `write: false`
            on = [name for name, state in value.items() if fold(str(state)) in ("true", "yes")]
            if on:
                self._allow_list(on)
            if off := [name for name in value if name not in on]:
                self._deny(off)
            return
        items = list(self._items(value))
        if [item.lower() for item in items] in (["*"], ["all"], ["inherit"]):
            return
        narrowed = [item for item in items if "(" in item]
        servers = [item for item in items if item.startswith("mcp__")]
        rest = [item for item in items if item not in narrowed and item not in servers]
        self._keep([*servers, *(tool for item in rest for tool in self._look_up(item) or ())])
        if unknown := ", ".join(item for item in rest if self._look_up(item) is None):
            self.notes.append(f"it lists tools that don't exist: {unknown}")
        if narrowed:
            self.notes.append(f"koda can't narrow a tool, so it lacks: {', '.join(narrowed)}")

    def _deny(self, items: Iterator[str] | list[str]) -> None:
        denied: set[str] = set()
        for item in items:
            name = item.partition("(")[0].strip()
            if name.startswith("mcp__"):  # a role has these only by a grant that names it
                self.notes.append(f"its MCP grants, and not this file, decide about {name}")
            elif name == "*":
                denied |= self.tools or BUILT_IN_TOOLS
            elif (tools := self._look_up(name)) is None:
                raise BadDocument(f"it forbids {name}, which koda doesn't know. List its tools")
            else:
                denied.update(tools)
        if denied & (basic := {"write_file", "edit_file"}):
            denied |= set(EDITING_TOOLS) - basic  # These can do the work of either.
        self.tools = (BUILT_IN_TOOLS if self.tools is None else self.tools) - denied

    def _permissions(self, field: str, value: Any) -> None:
        """opencode's form: each tool is "allow", "ask", "deny", or a table of patterns."""
        if not isinstance(value, dict):
            if fold(str(value)) not in ("allow", "ask"):
                self._unknown(field, value, has_list=False)
            return
        for name, setting in value.items():
            actions = setting.values() if isinstance(setting, dict) else as_list(setting)
            if any(fold(str(action)) not in ("allow", "ask") for action in actions):
                if fold(name) in ("edit", "write"):  # commands can write too
                    self._keep(_READ_ONLY)
                else:
                    self._deny([name])

    def _unknown(self, field: str, value: Any, has_list: bool) -> None:
        is_descriptive = _DESCRIPTIVE.fullmatch(field)
        near = get_close_matches(field, _OWN, 1, 0.75)
        if near and not is_descriptive and field not in _MODES:
            raise BadDocument(f"it has a field {field}. Did you mean {near[0]}?")
        says_read_only = len(str(value)) < 100 and "readonly" in fold(str(value))
        may_limit = not is_descriptive and (not has_list or _SOUNDS_LIKE_A_LIMIT.search(field))
        if says_read_only or may_limit:
            self._keep(_READ_ONLY)
            self.notes.append(f"koda can't apply its {field}, so it gets only tools that read")

    def _look_up(self, name: str) -> tuple[str, ...] | None:
        if not re.fullmatch(r"\w[\w-]*", name):  # such as `-Bash` or `!Bash`
            return None
        return self._known.get(name, self._known.get(fold(name)))

    def _items(self, value: Any) -> Iterator[str]:
        for line in as_list(value):
            if not isinstance(line, str):
                raise BadDocument("its tools should be a list of names")
            # A comment ends the line. A pattern in brackets may hold anything.
            line = re.sub(r"(?<=\w)(\([^()]*\))|(?:#|//).*", lambda match: match[1] or "", line)
            for item in re.findall(r"(?:\([^()]*\)|[^,;])+", line):
                words = re.findall(r"(?:(?<=\w)\([^()]*\)|\S)+", item)
                names = (word.partition("(")[0] for word in words if not word.startswith("mcp__"))
                if words[1:] and any(self._look_up(name) is None for name in names):
                    # Prose such as "all except run_command" must not be read as a list.
                    raise BadDocument(f"{item.strip()!r} is not a tool. List names, with commas")
                yield from words
