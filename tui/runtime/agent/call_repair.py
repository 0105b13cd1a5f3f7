"""Takes a call as models really send it, and makes it the call that they plainly mean.

This happens before the broker, which judges the repaired call like any other. What has more than
one reading is left as it is, to be refused.
"""

import json
import math
import re
import shlex
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Any

from tui.runtime.permissions.offer import Offer
from tui.runtime.protocol.messages import Json, ToolCall, follow_ref
from tui.runtime.protocol.tool import Tool

# The names that other agents use. All are compared in lower case and without punctuation.
_TOOL_ALIASES = {
    "read_file": "read view viewfile openfile cat readtextfile",
    "list_dir": "ls list listdirectory listfiles",
    "find_files": "glob find findfile filesearch",
    "search": "grep rg ripgrep grepsearch grepfiles searchfiles searchfilecontent",
    "write_file": "write createfile writetofile",
    "edit_file": "edit multiedit replace strreplace searchreplace replaceinfile",
    "run_command": "bash sh shell terminal run exec execcommand executecommand executebash "
    "shellcommand runshellcommand runterminalcmd containerexec",
    "apply_patch": "patch",
    "delegate": "task agent subagent",
    "todo": "todowrite writetodos updateplan",
    "web_fetch": "fetch fetchurl",
}
_ARGUMENT_ALIASES = {
    "path": "filepath filename file targetfile absolutepath notebookpath directory dir dirpath",
    "old": "oldstring oldstr oldtext search",
    "new": "newstring newstr newtext replace replacement",
    "content": "contents text filetext",
    "command": "cmd script",
    "background": "runinbackground isbackground",
    "pattern": "query regex",
    "glob": "pattern include includepattern filepattern",
    "context": "c contextlines",
    "ignore_case": "i caseinsensitive",
    "offset": "startline linestart",
    "patch": "input patchtext",
    "task": "prompt",
    "role": "subagenttype",
    "items": "todos plan",
    "text": "content step",
    "id": "jobid",
    "choices": "options",
}
_VALUE_ALIASES = {"pending": "open", "inprogress": "doing", "completed": "done"}
# These only comment on a call. Any other spare argument might have narrowed its effect.
_COMMENTS = frozenset(
    (
        *("description", "explanation", "reason", "reasoning", "justification", "thought"),
        *("comment", "purpose", "summary", "title", "activeform", "priority"),
    )
)
_NAMESPACE = re.compile(r"^(functions?|tools?|default_api)[.:/]|(:\d+|<\|.*)$", re.IGNORECASE)
_PATCH_COMMAND = re.compile(r"\s*apply_?patch\s*<<\s*['\"]?(\w+)['\"]?\n(.*)\n\1\s*", re.DOTALL)
_TYPES = {
    str: {"string"},
    bool: {"boolean"},
    int: {"integer", "number"},
    float: {"number"},
    list: {"array"},
    dict: {"object"},
    type(None): {"null"},
}


def repair(call: ToolCall, offer: Offer) -> ToolCall:
    """A withheld tool is recognised too, so that the broker says why it is withheld."""
    if not (tool := tool_meant(call.name, offer)):
        return call
    call = replace(call, name=tool.name)
    with suppress(ValueError, RecursionError):  # The broker explains what can't be read.
        given = _object(call.arguments, tool)
        schema = tool.spec.parameters
        fixed = _Fitter(tool).fit(_translated(given, tool), schema)
        patch = _PATCH_COMMAND.fullmatch(str(fixed.get("command")))
        if patch and tool.name == "run_command" and offer.find("apply_patch"):
            return replace(call, name="apply_patch", arguments=json.dumps({"patch": patch[2]}))
        return replace(call, arguments=json.dumps(fixed, ensure_ascii=False))
    return call


def tool_meant(name: str, offer: Offer) -> Tool | None:
    tools = (*offer.tools, *offer.withheld)
    if exact := next((tool for tool in tools if tool.name == name), None):
        return exact
    wanted = _plain(_NAMESPACE.sub("", name.strip()))
    found = [tool for tool in tools if _plain(tool.name) == wanted] or [
        tool for tool in tools if wanted in _other_names(tool)
    ]
    return found[0] if len(found) == 1 else None


def _other_names(tool: Tool) -> list[str]:
    if tool.source == "mcp":  # Models leave out the prefix, or the server too.
        parts = tool.name.split("__", 2)
        return [_plain("".join(parts[1:])), _plain(parts[-1])]
    return _TOOL_ALIASES.get(tool.name, "").split()


def _plain(name: str) -> str:
    return re.sub(r"[\W_]", "", name).lower()


def _object(text: str, tool: Tool) -> Json:
    if tool.name == "apply_patch" and text.lstrip().startswith("*** Begin Patch"):
        return {"patch": text}
    value = json.loads(text.strip() or "{}", strict=False)  # A string may hold a raw line break.
    if isinstance(value, str):
        value = json.loads(value, strict=False)
    if not isinstance(value, dict):
        raise ValueError
    for wrapper in {"arguments", "parameters"} - tool.spec.parameters.get("properties", {}).keys():
        if value.keys() == {wrapper} and isinstance(value[wrapper], dict):
            return dict(value[wrapper])
    return value


def _translated(given: Json, tool: Tool) -> Json:
    """Converts the arguments of other agents' tools that differ in more than their name."""
    rest = dict(given)
    match tool.name, given:
        case "run_command", {"command": [*words]} if all(isinstance(word, str) for word in words):
            is_script = len(words) == 3 and words[0] in ("bash", "sh") and words[1] in ("-c", "-lc")
            rest["command"] = words[2] if is_script else shlex.join(words)
        case "search", {"output_mode": "content" | "files_with_matches"}:
            rest.setdefault("files_only", rest.pop("output_mode") != "content")
        case "read_file", {"end_line": int(last)} if isinstance(given.get("start_line", 1), int):
            rest.setdefault("limit", last - given.get("start_line", 1) + 1)
            del rest["end_line"]
    if tool.name == "search":
        rest.pop("-n", None)  # Line numbers are always shown.
    if tool.name == "run_command" and "timeout_s" not in given:
        for name in ("timeout", "timeout_ms"):
            if isinstance(value := given.get(name), int | float):
                del rest[name]
                rest["timeout_s"] = value / 1000 if name == "timeout_ms" or value >= 1000 else value
    return rest


class _Fitter:
    """Fits values to a tool's schema."""

    def __init__(self, tool: Tool) -> None:
        self._root, self._source = tool.spec.parameters, tool.source

    def fit(self, value: Any, schema: Any) -> Any:
        options = self._options(schema)
        if not all("type" in option for option in options):
            return value
        for reading in self._readings(value):
            fitting = [option for option in options if _TYPES[type(reading)] & _types(option)]
            if fitting:
                return self._inside(reading, fitting[0]) if len(fitting) == 1 else reading
        return value

    def _options(self, schema: Any) -> list[Json]:
        """The alternatives that a schema allows, with local references followed."""
        if not isinstance(schema, dict):
            return [{}]
        if isinstance(reference := schema.get("$ref"), str):
            return self._options(follow_ref(self._root, reference))
        branches = None if "type" in schema else schema.get("anyOf") or schema.get("oneOf")
        return (
            [one for branch in branches for one in self._options(branch)] if branches else [schema]
        )

    @staticmethod
    def _readings(value: Any) -> Iterator[Any]:
        """The value, and then what it may stand for if its type is wrong, the likeliest first."""
        yield value
        if type(value) is int:
            yield str(value)
        if isinstance(value, str):
            with suppress(ValueError):
                text = value.lower() if value.strip() in ("True", "False") else value
                parsed = json.loads(text, strict=False)
                if not isinstance(parsed, float) or math.isfinite(parsed):
                    yield parsed
            if value.strip() and not re.search(r"[\[,\n]", value):
                yield [value]
        elif value is not None:
            yield [value]

    def _inside(self, value: Any, schema: Json) -> Any:
        if isinstance(value, list):
            return [self.fit(item, schema.get("items")) for item in value]
        if isinstance(value, dict) and isinstance(known := schema.get("properties"), dict):
            named = value if self._source == "mcp" else self._renamed(value, known)
            return {name: self.fit(item, known.get(name)) for name, item in named.items()}
        if isinstance(value, str) and value not in (choices := schema.get("enum") or [value]):
            wanted = _plain(value)
            if self._source == "built-in":
                wanted = _VALUE_ALIASES.get(wanted, wanted)
            alike = [choice for choice in choices if str(choice).lower() in (wanted, value.lower())]
            return alike[0] if len(alike) == 1 else value
        return value

    def _renamed(self, given: Json, known: Json) -> Json:
        named = {name: value for name, value in given.items() if name in known}
        aliases = _ARGUMENT_ALIASES if self._source == "built-in" else {}
        for name in [name for name in given if name not in known]:
            plain = _plain(name)
            meant = [own for own in known if plain in (_plain(own), *aliases.get(own, "").split())]
            if len(meant) == 1 and named.get(meant[0]) in (None, given[name]):
                named[meant[0]] = given[name]
            elif plain not in _COMMENTS:
                named[name] = given[name]
        return named


def _types(schema: Json) -> set[str]:
    kinds = schema["type"]
    return set(map(str, kinds)) if isinstance(kinds, list) else {str(kinds)}
