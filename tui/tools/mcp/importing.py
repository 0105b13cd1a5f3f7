"""Makes a server's entry from what a person types, or from another tool's settings."""

import json
import re
import shlex
import shutil
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import count
from pathlib import Path
from typing import Any

from tui.runtime.config.foreign.settings import as_list, fold, folded, parse_json
from tui.runtime.config.models import MAX_TIMEOUT_S, Config, McpServer
from tui.runtime.util import secrets
from tui.runtime.util.errors import ConfigError
from tui.tools.mcp import manifest
from tui.tools.mcp.entry_secrets import literal_secrets
from tui.tools.mcp.setup.plan import NAMED_COMMANDS
from tui.tools.mcp.setup.program import at_home, find_program, is_file, script_index

MAX_SERVERS = 500
_TABLES = ("mcpservers", "servers", "contextservers", "mcp")
_ADDRESSES = {"command", "url", "serverurl", "httpurl"}
_WORKSPACE = re.compile(r"\$\{(workspaceFolder|CLAUDE_PROJECT_DIR(:-[^}]*)?)\}")
_READ = {
    *_ADDRESSES,
    *("args", "env", "environment", "headers", "httpheaders", "envhttpheaders", "envvars"),
    *("bearertokenenvvar", "oauth", "disabled", "enabled", "type", "transport", "description"),
    *("timeout", "tooltimeoutsec", "name", "source"),
}
_DROPPED_BECAUSE = {
    "cwd": "a server starts in an empty folder, so give it absolute paths",
    "envfile": "export its variables, and name each in env as ${VAR}",
    **dict.fromkeys(
        ("includetools", "excludetools", "enabledtools", "disabledtools", "tools"),
        "the grant lists its tools",
    ),
    **dict.fromkeys(("autoapprove", "alwaysallow", "trust"), "the grant says what runs unasked"),
}


@dataclass
class Imported:
    servers: list[McpServer] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    skipped: int = 0  # for a fault; one that is switched off is only noted

    def leave_out(self, config: Config) -> None:
        """Drops the servers whose names are taken, so that none inherits another's grant."""
        taken = {server.name for server in config.mcp_server}
        granted = {grant.server for grant in config.grant} - taken
        for name in (server.name for server in self.servers):
            if name in taken:
                self.notes.append(f"{name}: left as it is, as koda has that name.")
            elif name in granted:
                self.notes.append(f"{name}: left out, as an old grant names it. Revoke that first.")
        self.servers = [server for server in self.servers if server.name not in taken | granted]


def read_servers(data: bytes, folder: Path, workspace: Path, *, keep_secrets: bool) -> Imported:
    """From JSON in the layout of any common tool. `folder` is where relative commands start."""
    document = parse_json(data)
    named = document.items() if isinstance(document, dict) else ()
    bare = {name: entry for name, entry in named if _is_server(entry)}
    if not (entries := server_entries(document, workspace) or bare):
        raise ConfigError(
            f'Expected 1 to {MAX_SERVERS} servers, as in {{"mcpServers": {{"NAME": {{...}}}}}}.'
        )
    return convert_servers(entries, folder, workspace, keep_secrets=keep_secrets)


def convert_servers(
    entries: dict[str, Any], folder: Path, workspace: Path, *, keep_secrets: bool
) -> Imported:
    """One bad entry does not hide the others."""
    if len(entries) > MAX_SERVERS:
        raise ConfigError(f"Expected 1 to {MAX_SERVERS} servers.")
    found, exported = Imported(), dict[str, str]()
    for given, raw in entries.items():
        name, entry = re.sub(r"[^A-Za-z0-9_-]+", "-", given).strip("-")[:64], folded(raw)
        if entry.get("disabled") is True or entry.get("enabled") is False:
            found.notes.append(f"{given}: left out, as it is switched off there.")
            continue
        try:
            if any(server.name == name for server in found.servers):
                raise ConfigError(f"another entry is named {name} too. Rename one.")
            server = _server(name, entry, folder, workspace)
        except ConfigError as error:
            found.notes.append(f"{given}: not imported: {error}")
            found.skipped += 1
            continue
        if not keep_secrets:
            server = _without_secrets(server, exported, found.notes)
        if Path(server.command or "").name in ("docker", "podman"):
            found.notes.append(f"{name}: a container needs sandbox = false in its entry.")
        found.notes += (f"{name}: {note}." for note in _not_kept(raw, server))
        found.servers.append(server)
    return found


def _not_kept(raw: dict[str, Any], server: McpServer) -> Iterator[str]:
    for key, value in raw.items():
        if fold(key) not in _READ and value not in (None, [], {}, ""):
            why = _DROPPED_BECAUSE.get(fold(key), "koda has no such setting")
            yield f"{key} was dropped: {why}"
        elif fold(key) in ("timeout", "tooltimeoutsec"):
            kept = _timeout({fold(key): value})
            yield f"{key} was read as {server.timeout_s:g} s" if kept else f"{key} was dropped"
        elif fold(key) == "oauth" and isinstance(value, dict) and value:
            yield "its oauth settings were dropped: a registered app goes in oauth_client"
        elif value == "sse" and not re.search(r"/sse/?(\?|\Z)", server.url or ""):
            yield f"{key} was dropped: koda uses SSE only for a path that ends in /sse"


def _timeout(entry: dict[str, Any]) -> dict[str, float]:
    """Most tools give `timeout` in milliseconds, and some in seconds, which stay below 1,000."""
    try:
        seconds = float(entry.get("tooltimeoutsec", entry.get("timeout")))  # type: ignore[arg-type]
    except (TypeError, ValueError, OverflowError):
        return {}
    seconds /= 1000 if seconds >= 1000 and "tooltimeoutsec" not in entry else 1
    return {"timeout_s": seconds} if 0 < seconds <= MAX_TIMEOUT_S else {}


def locate(command: str, args: Sequence[str], folder: Path) -> dict[str, Any]:
    """A command as typed in `folder`, with its program and its script made absolute."""
    command, args = command.strip(), list(args)
    if command not in NAMED_COMMANDS and not command.startswith(("/", "~/")):
        command = str(find_program(command, folder))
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
    return manifest.build(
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


def server_entries(document: Any, workspace: Path) -> dict[str, Any]:
    """The table of servers in a tool's settings, with those that it keeps for this workspace."""
    top = folded(document)
    projects = top.get("projects")
    own = projects.get(str(workspace)) if isinstance(projects, dict) else None
    found: dict[str, Any] = {}
    for holder in (top, folded(own)):
        for table in (holder[key] for key in _TABLES if isinstance(holder.get(key), dict)):
            inner = table.get("servers")  # an editor's settings nest it under "mcp"
            found |= inner if isinstance(inner, dict) and not _is_server(inner) else table
    return found


def _is_server(entry: Any) -> bool:
    return bool(_ADDRESSES & folded(entry).keys())


def _server(name: str, entry: dict[str, Any], folder: Path, workspace: Path) -> McpServer:
    def text(value: Any) -> str:
        if isinstance(value, dict | list):
            raise ConfigError("an argument, variable or header of it is not text.")
        written = value if isinstance(value, str) else json.dumps(value)
        if re.search("[\0\ud800-\udfff]", written):
            raise ConfigError("it holds a NUL or half a character.")
        written = _WORKSPACE.sub(lambda _: str(workspace), written)
        written = written.replace("${userHome}", str(Path.home()))
        return re.sub(
            r"\$?\{(env|input):([\w.-]+)\}",
            lambda m: f"${{{m[2] if m[1] == 'env' else _variable(m[2])}}}",
            written,
        )

    def words(value: Any) -> list[str]:
        try:
            return shlex.split(text(value)) if not isinstance(value, list) else [*map(text, value)]
        except ValueError:
            raise ConfigError("a quote in its command is never closed.") from None

    def table(*keys: str) -> dict[str, str]:
        value: Any = next((entry[key] for key in keys if key in entry), {})
        if not isinstance(value, dict):
            raise ConfigError(f"its {keys[0]} is not an object.")
        return {key.strip(): text(item) for key, item in value.items() if item is not None}

    if url := entry.get("url") or entry.get("serverurl") or entry.get("httpurl"):
        headers = table("headers", "httpheaders")
        headers |= {
            header: f"${{{variable}}}" for header, variable in table("envhttpheaders").items()
        }
        if variable := entry.get("bearertokenenvvar"):
            headers["Authorization"] = f"Bearer ${{{text(variable)}}}"
        oauth = entry.get("oauth") is not False and may_sign_in(headers)
        url = text(url).strip()
        if secrets.REFERENCE.match(url):
            raise ConfigError("its url starts with a variable. Write out the scheme and the host.")
        return manifest.build(
            McpServer, name=name, url=url, headers=headers, oauth=oauth, **_timeout(entry)
        )
    command, args = entry.get("command"), words(entry.get("args", []))
    # A path may hold spaces.
    is_one_word = isinstance(command, str) and shutil.which(text(command).strip())
    argv = [*([text(command)] if is_one_word else words(command or [])), *args]
    if [word.strip().lower() for word in argv[:2]] == ["cmd", "/c"]:  # written on Windows
        argv = argv[2:]
    if not (command and argv):
        raise ConfigError("it has neither a command nor a url.")
    start = folder / at_home(text(entry.get("cwd", ".")))
    program = argv[0].strip().removesuffix(".cmd").replace("${HOME}", "~")
    located = locate(program, argv[1:], start)
    passed = {each: f"${{{each}:-}}" for each in map(text, as_list(entry.get("envvars")))}
    env = passed | table("env", "environment")
    return manifest.build(McpServer, name=name, env=env, **located, **_timeout(entry))


def _without_secrets(server: McpServer, exported: dict[str, str], notes: list[str]) -> McpServer:
    """`exported` has the file's secrets so far by variable, so that no two share one."""
    variables = {}
    for value, name in literal_secrets(server).items():
        variable = wanted = name if name in server.env else _variable(f"{server.name} {name}")
        numbers = count(2)
        while exported.setdefault(variable, value) != value:
            variable = f"{wanted}_{next(numbers)}"
        variables[value] = variable
        notes.append(f"{server.name}: a secret was left out of the file. Export it as {variable}.")
    if not variables:
        return server
    secret = re.compile("|".join(map(re.escape, sorted(variables, key=len, reverse=True))))

    def clean(text: str) -> str:
        return secret.sub(lambda match: f"${{{variables[match[0]]}}}", text)

    return server.model_copy(
        update={
            "args": tuple(map(clean, server.args)),
            "env": {name: clean(value) for name, value in server.env.items()},
            "headers": {name: clean(value) for name, value in server.headers.items()},
            "url": server.url and clean(server.url),
        }
    )


def _variable(words: str) -> str:
    return re.sub(r"^(?=\d)|[^A-Z0-9]+", "_", words.upper())
