"""Claude Code's hook protocol: its names for tools and arguments, and what a hook may answer."""

import json
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from tui.runtime.protocol.effects import Effect, RunsCommand, WritesFile, WritesFiles, written_files
from tui.runtime.protocol.messages import Json
from tui.runtime.protocol.results import ToolResult
from tui.runtime.workspace.workspace import Workspace

MAX_TEXT_CHARS = 10_000
BLOCKING_STATUS = 2

# For each of koda's tools: Claude Code's name, and its names for the arguments that differ.
_TOOLS: dict[str, tuple[str, dict[str, str]]] = {
    "run_command": ("Bash", {"background": "run_in_background"}),
    "read_file": ("Read", {"path": "file_path"}),
    "write_file": ("Write", {"path": "file_path"}),
    "edit_file": ("Edit", {"path": "file_path", "old": "old_string", "new": "new_string"}),
    "list_dir": ("LS", {}),
    "find_files": ("Glob", {"glob": "pattern"}),
    "search": ("Grep", {"ignore_case": "-i", "context": "-C"}),
    "web_fetch": ("WebFetch", {}),
    "web_search": ("WebSearch", {}),
    "delegate": ("Agent", {"task": "prompt", "role": "subagent_type"}),
    "todo": ("TodoWrite", {"items": "todos"}),
    "ask_user": ("AskUserQuestion", {}),
    "skill": ("Skill", {"name": "skill"}),
}
_OLDER_NAMES = {"Edit": "MultiEdit", "Agent": "Task"}


@dataclass(frozen=True)
class ToolUse:
    """A call as a hook sees it."""

    names: tuple[str, ...]  # what a matcher may call it; the first is sent as `tool_name`
    input: Json
    is_whole: bool = True  # False if it is a digest of the call, which a hook can't rewrite


def matches(matcher: str, names: tuple[str, ...]) -> bool:
    if matcher in ("", "*") or not names:
        return True
    if re.fullmatch(r"[\w ,|-]+", matcher):
        listed = {name.strip().lower() for name in re.split("[,|]", matcher)}
        return any(name.lower() in listed for name in names)
    return any(re.search(matcher, name) for name in names)


def tool_uses(
    tool: str, arguments: Json, effect: Effect | None, workspace: Workspace
) -> Iterator[ToolUse]:
    """A patch is shown as one edit for each file, so that a guard on `file_path` sees them all."""
    if (files := written_files(effect)) and (tool not in _TOOLS or isinstance(effect, WritesFiles)):
        yield from (_part_of_patch(tool, file) for file in files)
        return
    name, renamed = _TOOLS.get(tool, (tool, {}))
    given = {key: value for key, value in arguments.items() if value is not None}
    if tool in _TOOLS and isinstance(path := given.get("path"), str) and "\0" not in path:
        # Links stay as they are written, because a guard may go by a name such as `.env`.
        written = os.path.normpath(workspace.root / os.path.expanduser(path))  # noqa: PTH111
        given["path"] = str(workspace.in_copy(Path(written)))
    shown = {renamed.get(key, key): value for key, value in given.items()}
    if tool == "run_command" and isinstance(effect, RunsCommand):
        shown["command"] = effect.command
        if isinstance(seconds := shown.pop("timeout_s", None), int | float):
            shown["timeout"] = round(seconds * 1000)
    names = (name, _OLDER_NAMES.get(name, name), tool)
    if isinstance(effect, WritesFile) and not {"content", "new_string"} & shown.keys():
        yield ToolUse(names, _changed_lines(effect) | shown, is_whole=False)
    else:
        yield ToolUse(names, shown)


def _part_of_patch(tool: str, file: WritesFile) -> ToolUse:
    lines = _changed_lines(file)
    if file.diff.startswith("--- /dev/null"):
        content = {"file_path": lines["file_path"], "content": lines["new_string"]}
        return ToolUse(("Write", "write_file", "edit_file", tool), content, is_whole=False)
    return ToolUse(("Edit", "MultiEdit", "edit_file", tool), lines, is_whole=False)


def _changed_lines(file: WritesFile) -> Json:
    hunks = file.diff.partition("\n@@")[2].splitlines(keepends=True)[1:]
    old, new = ("".join(line[1:] for line in hunks if line[0] == sign) for sign in "-+")
    return {"file_path": str(file.path), "old_string": old, "new_string": new}


def arguments_from(tool: str, original: Json, updated: Json) -> Json:
    """koda's arguments for a hook's `updatedInput`."""
    if tool not in _TOOLS:
        return updated
    ours = {theirs: own for own, theirs in _TOOLS[tool][1].items()}
    arguments = {ours.get(key, key): value for key, value in updated.items()}
    if tool == "run_command":
        arguments.pop("description", None)
        if isinstance(milliseconds := arguments.pop("timeout", None), int | float):
            arguments["timeout_s"] = milliseconds / 1000
        arguments["access"] = original.get("access")  # a hook does not choose the sandbox
    return arguments


def tool_response(use: ToolUse, result: ToolResult, text: str) -> Json:
    response: Json = {"success": not result.is_error, "output": text}
    if use.names[0] == "Bash":
        response |= {"stdout": text, "stderr": "", "interrupted": False}
        response["exit_code"] = result.exit_code
    if "file_path" in use.input:
        response["filePath"] = use.input["file_path"]
    return response


@dataclass(frozen=True)
class HookReply:
    """What one run of a hook said. An empty text means that it did not say that."""

    failure: str = ""  # how it failed to give an answer
    block: str = ""  # the reason for refusing, or for sending the turn on
    ask: str = ""  # the reason for asking the user
    context: str = ""  # for the model
    output: str = ""  # plain stdout, which is context for two events alone
    message: str = ""  # for the user
    stop: str = ""  # the reason for ending the turn
    updated_input: Json | None = None
    updated_output: str | None = None


def read_reply(status: int, stdout: str, stderr: str) -> HookReply:
    """`permissionDecision: "allow"` is read as no objection, because a hook can't approve."""
    stdout, stderr = stdout.lstrip("\ufeff").strip(), stderr.strip()
    reply = HookReply(output=_text(stdout) if status == 0 else "")
    if stdout.startswith("{"):
        try:
            reply = _from_json(json.loads(stdout))
        except (ValueError, RecursionError):
            reply = replace(reply, failure="printed something that is not valid JSON")
    if status == BLOCKING_STATUS:
        return replace(reply, block=_text(stderr) or reply.block or _NO_REASON, failure="")
    if status and not reply.block:
        said = f": {stderr[-500:]}" if stderr else ""
        return replace(reply, failure=f"exited with status {status}{said}")
    return reply


_NO_REASON = "It gave no reason."


def _from_json(fields: Json) -> HookReply:
    specific = _table(fields.get("hookSpecificOutput"))
    request = _table(specific.get("decision"))
    said = (fields.get("decision"), specific.get("permissionDecision"), request.get("behavior"))
    decisions = {_text(each).lower() for each in said}
    reasons = (
        specific.get("permissionDecisionReason"),
        request.get("message"),
        fields.get("reason"),
    )
    reason = next(filter(None, map(_text, reasons)), _NO_REASON)
    output = specific.get("updatedToolOutput", specific.get("updatedMCPToolOutput"))
    if isinstance(output, dict):
        output = output.get("stdout", output.get("output", output))
    updated = specific.get("updatedInput")
    return HookReply(
        block=reason if decisions & {"block", "deny"} else "",
        ask=reason if decisions & {"ask", "defer"} else "",
        context=_text(specific.get("additionalContext")),
        message=_text(fields.get("systemMessage")),
        stop=_text(fields.get("stopReason")) or _NO_REASON
        if fields.get("continue") is False
        else "",
        updated_input=updated if isinstance(updated, dict) else None,
        updated_output=output if output is None or isinstance(output, str) else json.dumps(output),
    )


def _table(value: object) -> Json:
    return value if isinstance(value, dict) else {}


def _text(value: object) -> str:
    return value.strip()[:MAX_TEXT_CHARS] if isinstance(value, str) else ""
