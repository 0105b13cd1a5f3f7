"""A server as a person gives it, made into an entry that works from any folder."""

import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from tui.runtime.config.models import McpServer
from tui.runtime.util import secrets
from tui.runtime.util.errors import ConfigError
from tui.tools.mcp.manifest import build
from tui.tools.mcp.setup.plan import NAMED_COMMANDS
from tui.tools.mcp.setup.program import at_home, behind_shim, is_file, script_index


def locate(command: str, args: Sequence[str], folder: Path) -> dict[str, Any]:
    """A command as typed in `folder`, with its program and its script made absolute."""
    command, args = command.strip(), list(args)
    if command not in NAMED_COMMANDS and not command.startswith(("/", "~/")):
        found = shutil.which(folder / command if "/" in command else command)
        if not found:
            raise ConfigError(
                f"There is no command {command!r}. Install it, or give its full path."
            )
        command = str(behind_shim(Path(found).absolute()))
    program = Path(at_home(command))
    index = script_index(program, args) if program.is_absolute() and is_file(program) else None
    if index is not None and is_file(folder / args[index]):
        args[index] = str(folder / args[index])
    return {"command": command, "args": args}


def typed_server(
    words: Sequence[str],
    folder: Path,
    env: Sequence[str],
    header: Sequence[str],
    oauth: bool | None = None,
    **fields: Any,
) -> McpServer:
    """From a URL or a command, NAME=VALUE, and NAME: VALUE."""

    def pairs(lines: Sequence[str], mark: str, form: str) -> dict[str, str]:
        if any(mark not in line for line in lines):
            raise ConfigError(f"Write each {form}.")
        return {k.strip(): v.strip() for k, _, v in (line.partition(mark) for line in lines)}

    if not words:
        raise ConfigError("Give the server's command, or its URL.")
    is_remote, headers = "://" in words[0], pairs(header, ":", "header as NAME: VALUE")
    if (is_remote and (words[1:] or env)) or (not is_remote and (header or oauth)):
        raise ConfigError(
            "Arguments and variables go with a command; headers and OAuth with a URL."
        )
    return build(
        McpServer,
        env=pairs(env, "=", "variable as NAME=VALUE"),
        headers=headers,
        oauth=is_remote and may_sign_in(headers) if oauth is None else oauth,
        **({"url": words[0]} if is_remote else locate(words[0], words[1:], folder)),
        **fields,
    )


def may_sign_in(headers: Mapping[str, str]) -> bool:
    """With no key among its headers, a new server gets `oauth`. Each sign-in still asks."""
    return not any(map(secrets.sounds_secret, headers))
