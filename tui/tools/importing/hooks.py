"""Turns the hooks of Claude Code and Codex into `[[hook]]` tables."""

import os
import re
import shlex
from collections.abc import Iterator
from pathlib import Path
from typing import Any, get_args

from pydantic import ValidationError

from tui.runtime.config.foreign.rules import translate_rule
from tui.runtime.config.foreign.settings import SettingsFile, as_list, fold, folded
from tui.runtime.config.models import Hook, HookEvent
from tui.runtime.config.parse import describe
from tui.runtime.util.naming import some
from tui.runtime.util.text import one_line
from tui.runtime.workspace.secret_files import is_secret
from tui.runtime.workspace.workspace import Workspace, shorten_home

_EVENTS = {fold(event) for event in get_args(HookEvent)}
_IN_HOME = re.compile(r"""(?:~|\$HOME|\$\{HOME\})"?/([^\s"';|&<>()]+)""")
_PROGRAM = re.compile(
    r"\s*(?:(?P<home>~|\$\{?HOME\}?)/|\$\{?CLAUDE_PROJECT_DIR\}?/|(?=\.))(?P<path>[^\s;|&\0]+)"
)
_DOWNLOADS = re.compile(r"\b(curl|wget|npx|uvx|uv run|npm (install|ci)|pip install)\b")
_NOT_KEPT = {"async": "koda waits for it to end", "once": "it runs every time"}


def read_hooks(
    table: Any, file: SettingsFile, workspace: Workspace, notes: list[str]
) -> Iterator[Hook]:
    """Adds a line to `notes` for each hook, or part of one, that is not carried over."""
    if not isinstance(table, dict):
        notes.append("its hooks are not an object of events.")
        return
    offline: list[str] = []
    for event, groups in table.items():
        if file.agent == "gemini" and fold(event) in ("enabled", "disabled", "notifications"):
            continue  # it keeps these settings among its events
        for group in map(folded, as_list(groups)):
            for handler in map(folded, as_list(group.get("hooks", group))):
                shown = one_line(str(handler.get("command") or handler.get("type", "")), 50)
                label = f"the {one_line(event, 40)} hook `{shown}`"
                try:
                    hook = _hook(event, group.get("matcher", ""), handler, file, workspace)
                except ValidationError as error:
                    fault = error.errors()[0]
                    notes.append(": ".join((label, *map(str, fault["loc"][:1]), describe(fault))))
                    continue
                except ValueError as error:
                    notes.append(f"{label}: {error}.")
                    continue
                for key in filter(handler.get, _NOT_KEPT):
                    notes.append(f"{key} in {label}: {_NOT_KEPT[key]}.")
                if _DOWNLOADS.search(hook.command):
                    offline.append(hook.event)
                yield hook
    if offline:
        notes.append(
            f"network access for its hooks at {some([*dict.fromkeys(offline)])}. The console asks "
            "when one connects. For `koda -p`, give it network_hosts."
        )


def _hook(
    event: str, matcher: Any, handler: dict[str, Any], file: SettingsFile, workspace: Workspace
) -> Hook:
    if file.agent not in ("claude", "codex"):  # a guard would get other input, and pass every call
        raise ValueError("koda speaks only the hook protocol of Claude Code and Codex")
    if fold(event) not in _EVENTS:
        raise ValueError("koda has no such event")
    command = handler.get("command")
    if fold(str(handler.get("type", "command"))) != "command" or not isinstance(command, str):
        raise ValueError("koda runs only hooks that are commands")
    if "args" in handler:  # that form runs without a shell, but with this one variable filled in
        command = shlex.join(map(str, (command, *as_list(handler["args"]))))
        command = command.replace("${CLAUDE_PROJECT_DIR}", "'\"$CLAUDE_PROJECT_DIR\"'")
    _check_program(command, file.project or workspace.root)
    fields = {"event": event, "matcher": matcher, "command": command}
    if "timeout" in handler:
        fields["timeout_s"] = handler["timeout"]
    if "if" in handler:
        if not (rules := translate_rule(handler["if"], "ask", file, workspace)):
            raise ValueError("koda has no tool that its condition names")
        fields["condition"] = rules[0]
    if not file.project:  # a project's hook must not get the user's files by naming them
        fields["paths"] = list(dict.fromkeys(_scripts_in_home(command)))
    return Hook.model_validate(fields)


def _check_program(command: str, project: Path) -> None:
    """Claude Code ignores a guard that can't start. In koda it would stop every call or prompt."""
    if not (found := _PROGRAM.match(command.replace('"', ""))):
        return
    path = (Path.home() if found["home"] else project) / found["path"]
    if os.path.isfile(path) and not os.access(path, os.X_OK):  # noqa: PTH113
        raise ValueError(f"it can't start. Run chmod +x on {path.name}, and import again")


def _scripts_in_home(command: str) -> Iterator[str]:
    """The sandbox hides the home folder, so a script there has to be granted."""
    home = Path.home()
    for name in _IN_HOME.findall(command.replace(f"{home}/", "~/")):
        if os.path.isfile(path := home / name) and not is_secret(path):  # noqa: PTH113
            # A script in a folder of hooks may import its neighbours.
            yield shorten_home(path.parent if path.parent.name == "hooks" else path)
