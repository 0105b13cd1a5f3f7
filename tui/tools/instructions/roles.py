"""Role agents: a named prompt with its own tool list."""

import re
from collections.abc import Collection
from pathlib import Path

from tui.runtime.protocol.agents import MAIN, Role
from tui.tools.instructions.documents import BadDocument, read_document
from tui.tools.instructions.skills import tidy_name

_FIELDS = ("name", "description", "tools", "model")

SHIPPED = (
    Role(
        "explorer",
        "finds where things are and how they work",
        "You are an explorer. Search widely, read what matters, and change nothing. Report where "
        "things are and how they fit together, with paths and line numbers. Say what you looked "
        "for and did not find.",
        frozenset({"read_file", "list_dir", "find_files", "search", "skill"}),
    ),
    Role(
        "reviewer",
        "checks code for faults",
        "You are a code reviewer. Read the code and its callers and tests, and change nothing. "
        "Report real faults, worst first: for each, the path and line, an input that shows it, "
        "and the fix. Leave out matters of taste. If you find nothing, say so.",
        frozenset({"read_file", "list_dir", "find_files", "search", "skill", "run_command"}),
    ),
)


def read_role(path: Path, tool_names: Collection[str]) -> tuple[Role, list[str]]:
    """The role, and those of its tools that don't exist."""
    document = read_document(path)
    for field in document.fields:
        if field not in _FIELDS:
            _check_harmless(field)
    name = tidy_name(document.text("name") or path.stem)
    if name == MAIN:
        raise BadDocument(f"{MAIN} is the name of the default agent. Choose another")
    if not (description := document.text("description")):
        raise BadDocument("it has no description. Say what the role is for")
    listed = document.fields.get("tools")
    if isinstance(listed, str):
        listed = re.findall(r"[^\s,;]+", listed)
    if listed is not None and not (
        isinstance(listed, list) and all(isinstance(t, str) for t in listed)
    ):
        raise BadDocument("its tools should be a list of names")
    spelling = {known.lower(): known for known in tool_names}
    tools = None if listed is None else [spelling.get(t.strip().lower(), t.strip()) for t in listed]
    unknown = [t for t in tools or () if t not in tool_names and not t.startswith("mcp__")]
    model = document.text("model")
    role = Role(
        name,
        description,
        document.body,
        None if tools is None else frozenset(tools),
        None if model.lower() in ("", "inherit") else model,
    )
    return role, unknown


def _check_harmless(field: str) -> None:
    """Left unnoticed, a misspelt `tools` or a list of forbidden ones would give every tool."""
    from difflib import get_close_matches

    if near := get_close_matches(field, _FIELDS, 1, 0.55):
        raise BadDocument(f"it has a field {field}. Did you mean {near[0]}?")
    if "tool" in field:
        raise BadDocument(f"koda doesn't read {field}. List what the role may use under tools")
