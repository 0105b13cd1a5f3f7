"""Other agents' permission rules and tool names, in koda's spelling."""

import ast
import re
import shlex
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import islice, product
from pathlib import Path
from typing import Any

from tui.runtime.config import patterns
from tui.runtime.config.foreign.settings import (
    SettingsFile,
    as_list,
    fold,
    folded,
    permission_files,
)
from tui.runtime.util.errors import ConfigError
from tui.runtime.util.text import one_line
from tui.runtime.workspace.workspace import Workspace, shorten_home

MAX_RULES = 5_000  # in one file
DECISIONS = ("deny", "ask", "allow")

# Keyed by the folded name in Claude Code, opencode or Gemini CLI. The first tool is the one that a
# rule names; a role that lists the tool gets all of them.
TOOL_NAMES: dict[str, tuple[str, ...]] = {
    **dict.fromkeys(("read", "readfile", "notebookread", "readmanyfiles"), ("read_file",)),
    **dict.fromkeys(("ls", "list", "listdirectory"), ("list_dir",)),
    "glob": ("find_files", "list_dir"),
    **dict.fromkeys(("grep", "grepsearch", "searchfilecontent"), ("search",)),
    **dict.fromkeys(("edit", "multiedit", "patch", "replace"), ("edit_file", "apply_patch")),
    **dict.fromkeys(("write", "writefile"), ("write_file",)),
    **dict.fromkeys(("bash", "shell", "runshellcommand"), ("run_command", "job")),
    **dict.fromkeys(("bashoutput", "killshell", "killbash", "taskoutput", "taskstop"), ("job",)),
    "webfetch": ("web_fetch",),
    **dict.fromkeys(("websearch", "googlewebsearch"), ("web_search",)),
    **dict.fromkeys(("task", "agent"), ("delegate",)),
    **dict.fromkeys(("todowrite", "todoread", "taskcreate", "taskupdate", "tasklist"), ("todo",)),
    **dict.fromkeys(("askuserquestion", "question"), ("ask_user",)),
    **dict.fromkeys(("skill", "slashcommand"), ("skill",)),
    # koda has no such tools, so there is nothing to allow or to deny.
    **dict.fromkeys(
        (
            *("notebookedit", "lsp", "enterplanmode", "exitplanmode", "taskget", "toolsearch"),
            *("powershell", "enterworktree", "exitworktree", "monitor", "codesearch", "doomloop"),
            *("croncreate", "crondelete", "cronlist", "sendmessage", "artifact", "workflow"),
            *("listmcpresourcestool", "readmcpresourcetool", "savememory", "memory"),
        ),
        (),
    ),
}
# Whoever switches one of these off still has the plain tool, which is the one that koda has.
_VARIANTS = ("notebookread", "readmanyfiles", "multiedit", "todoread")
_PATH_TOOLS = {
    **dict.fromkeys(("read_file", "list_dir", "find_files", "search"), "read_file"),
    **dict.fromkeys(("edit_file", "write_file"), "edit_file"),
}
_RULE = re.compile(r"([\w.*-]+)\s*(?:\((.*)\))?", re.DOTALL)
_OPENCODE_TOOLS = ("read", "edit", "bash", "webfetch", "websearch", "task", "skill")
_CODEX_DECISIONS = {"forbidden": "deny", "prompt": "ask", "allow": "allow"}


@dataclass(frozen=True)
class ForeignRule:
    decision: str  # one of DECISIONS
    text: str  # in koda's spelling
    file: SettingsFile


@dataclass
class ForeignRules:
    rules: list[ForeignRule] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)  # deny rules that don't hold as written
    left_out: list[str] = field(default_factory=list)  # other rules that koda can't express


def deny_rules(workspace: Workspace, *, project: bool = True) -> list[tuple[str, Path]]:
    """They only forbid, so they need no trust."""
    found = read_rules(workspace, project=project).rules
    return [(rule.text, rule.file.path) for rule in found if rule.decision == "deny"]


def read_rules(workspace: Workspace, *, project: bool = True) -> ForeignRules:
    found = ForeignRules()
    for file in permission_files(workspace, project=project):
        where = workspace.show(file.path)
        try:
            written = list(islice(_WRITTEN[file.agent](file), MAX_RULES + 1))
            if written[MAX_RULES:]:
                raise ConfigError(f"It has over {MAX_RULES:,} rules.")
        except ConfigError as error:
            found.warnings.append(f"{where}: none of its deny rules holds. {error}")
            continue
        for decision, rule in written:
            shown = one_line(str(rule), 120)
            if decision == "exception":
                found.warnings.append(f"{where}: {shown} stays denied: in koda a deny rule wins.")
                continue
            try:
                for text in translate_rule(rule, decision, file, workspace):
                    found.rules.append(ForeignRule(decision, patterns.parse(text).text, file))
            except ValueError as error:
                if decision == "deny":
                    found.warnings.append(f"{where}: the deny rule {shown} does not hold: {error}.")
                else:
                    found.left_out.append(f"{where}: the {decision} rule {shown}: {error}.")
    return found


def _claude_rules(file: SettingsFile) -> Iterator[tuple[str, Any]]:
    permissions = file.read().get("permissions", {})
    if not isinstance(permissions, dict):
        raise ConfigError("Its permissions should be an object.")
    for decision in DECISIONS:
        yield from ((decision, rule) for rule in as_list(folded(permissions).get(decision)))


def _opencode_rules(file: SettingsFile) -> Iterator[tuple[str, Any]]:
    """In Claude Code's spelling. There the last match wins, so a deny can have exceptions."""
    table = file.read().get("permission", {})
    table = table if isinstance(table, dict) else {"*": table}
    defaults = dict.fromkeys(_OPENCODE_TOOLS, table["*"]) if "*" in table else {}
    for tool, setting in (defaults | {k: v for k, v in table.items() if k != "*"}).items():
        denied: list[str] = []
        for pattern, action in setting.items() if isinstance(setting, dict) else [("*", setting)]:
            decision = str(action).strip().lower()
            rule = f"{tool}({'/' * pattern.startswith('/')}{pattern})"
            if decision == "deny":
                denied.append(pattern.partition("*")[0] if pattern.endswith("*") else pattern)
            elif pattern.startswith(tuple(denied)):
                decision = "exception"
            yield decision, rule


def _codex_rules(file: SettingsFile) -> Iterator[tuple[str, Any]]:
    """In Claude Code's spelling. The file is Starlark, which Python's parser accepts."""
    try:
        for call in ast.walk(ast.parse(file.read_bytes())):
            if isinstance(call, ast.Call) and getattr(call.func, "id", "") == "prefix_rule":
                given = {keyword.arg: ast.literal_eval(keyword.value) for keyword in call.keywords}
                decision = _CODEX_DECISIONS[given.get("decision", "allow")]
                for words in product(*map(as_list, given["pattern"])):
                    yield decision, f"Bash({shlex.join(words)} *)"
    except (SyntaxError, ValueError, TypeError, KeyError, RecursionError, MemoryError):
        raise ConfigError("koda reads only prefix_rule calls with literal values.") from None


def _gemini_rules(file: SettingsFile) -> Iterator[tuple[str, Any]]:
    """In Claude Code's spelling. There a command is a prefix, and a tool may go by its class."""
    table = file.read()
    excluded = folded(table.get("tools")).get("exclude")
    for rule in (*as_list(excluded), *as_list(table.get("excludetools"))):
        if found := _RULE.fullmatch(str(rule).strip()):
            name = found[1].removesuffix("Tool")
            rule = f"{name}({found[2]} *)" if found[2] else name
        yield "deny", rule


def _cursor_rules(file: SettingsFile) -> Iterator[tuple[str, Any]]:
    """In Claude Code's spelling. There `Shell(git)` takes any arguments, and `/x` is absolute."""
    for decision, rule in _claude_rules(file):
        found = _RULE.fullmatch(str(rule).strip())
        name, pattern = (fold(found[1]), (found[2] or "").strip()) if found else ("", "")
        if name == "mcp" and pattern:
            rule = "mcp__" + re.sub(r"\s*[:,]\s*", "__", pattern, count=1)
        elif name == "shell" and pattern.strip("*"):
            has_arguments = re.match(r"[^\s:]+:", pattern)
            rule = f"Bash({pattern.replace(':', ' ', 1) if has_arguments else f'{pattern} *'})"
        elif name == "shell" and pattern:
            rule = "Bash"
        elif name == "webfetch" and pattern.strip("*"):
            rule = f"WebFetch(domain:{pattern})"
        elif name in ("read", "write") and pattern.startswith("/"):
            rule = f"{name}(/{pattern})"
        yield decision, rule


_WRITTEN = {
    "claude": _claude_rules,
    "opencode": _opencode_rules,
    "codex": _codex_rules,
    "gemini": _gemini_rules,
    "cursor": _cursor_rules,
}


def translate_rule(rule: Any, decision: str, file: SettingsFile, workspace: Workspace) -> list[str]:
    """Raises ValueError with the reason, if koda has no rule that means the same."""
    forbids = decision != "allow"
    # `Bash:*` is a common slip. It may forbid the whole tool, but must not allow it.
    text = str(rule).strip().removesuffix(":*" * forbids)
    if decision not in DECISIONS or not isinstance(rule, str) or not (m := _RULE.fullmatch(text)):
        raise ValueError("it is not written as Tool or Tool(pattern)")
    name, pattern = m[1], (m[2] or "*").strip()
    if name.startswith("mcp__"):
        if not forbids:
            raise ValueError("a server's tools are allowed by its grant. See `koda mcp grant`")
        return [name if "__" in name.removeprefix("mcp__") or "*" in name else f"{name}__*"]
    if not (tools := TOOL_NAMES.get(fold(name))):
        if tools is None or not forbids:
            raise ValueError(f"koda has no tool like {name}")
        return []
    tool = tools[0]
    if pattern == "*":
        return [] if decision == "deny" and fold(name) in _VARIANTS else [tool]
    if tool in _PATH_TOOLS:
        return [f"{_PATH_TOOLS[tool]}({_glob(pattern, file, workspace)})"]
    if tool == "run_command":
        return [f"{tool}({re.sub(r' *:[*]$', ' *', ' '.join(pattern.split()))})"]
    if tool == "web_fetch" and pattern.lower().startswith("domain:"):
        return [f"{tool}({pattern.partition(':')[2].strip()})"]
    if tool in ("delegate", "skill"):
        return [f"{tool}({pattern.lower().removesuffix(':*').removesuffix(' *')})"]
    raise ValueError(f"koda has no such pattern for {tool}")


def _glob(pattern: str, file: SettingsFile, workspace: Workspace) -> str:
    """In Claude Code, `/x` starts at the project and `//x` at the root of the file system."""
    glob = pattern.rstrip("/")
    if glob.startswith("//"):
        glob = glob[1:]
    elif glob.startswith("/"):
        base = file.project or file.path.parent
        glob = glob[1:] if base == workspace.root else f"{shorten_home(base)}{glob}"
    elif "/" not in glob:
        return glob  # it matches at any depth, there as here
    elif file.project and file.project != workspace.root and not glob.startswith(("~", "**")):
        glob = shorten_home(file.project / glob)
    return glob if "/" in glob else f"./{glob}"
