"""Reads the `mcpServers` JSON of other tools, as they and their users save it."""

import json
import re
import shlex
import shutil
from dataclasses import dataclass, field
from itertools import count
from pathlib import Path
from typing import Any

from tui.runtime.config.models import McpServer
from tui.runtime.util import secrets
from tui.runtime.util.errors import ConfigError
from tui.tools.mcp import manifest
from tui.tools.mcp.setup.entry_secrets import literal_secrets
from tui.tools.mcp.setup.program import at_home
from tui.tools.mcp.setup.typed import locate, may_sign_in

MAX_FILE = 64 * 2**20  # one tool keeps its whole history beside its servers
MAX_SERVERS = 500
_TABLES = ("mcpservers", "servers", "contextservers", "mcp")
_ADDRESSES = {"command", "url", "serverurl", "httpurl"}
_STRING = r'("(?:[^"\\]++|\\.)*+"?)'
_COMMENT = re.compile(rf"{_STRING}|//[^\n]*+|/\*.*?(?:\*/|\Z)", re.DOTALL)
_LAST_COMMA = re.compile(rf"{_STRING}|,(?=\s*+[}}\]])", re.DOTALL)


@dataclass
class Imported:
    servers: list[McpServer] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    skipped: int = 0  # for a fault; one that is switched off is only noted


def read_servers(data: bytes, folder: Path, workspace: Path, *, keep_secrets: bool) -> Imported:
    """`folder` is where relative commands start from. One bad entry does not hide the others."""
    entries = _entries(_document(data), workspace)
    if not entries or len(entries) > MAX_SERVERS:
        raise ConfigError(
            f'Expected 1 to {MAX_SERVERS} servers, as in {{"mcpServers": {{"NAME": {{...}}}}}}.'
        )
    found, exported = Imported(), dict[str, str]()
    for given, raw in entries.items():
        name, entry = re.sub(r"[^A-Za-z0-9_-]+", "-", given).strip("-")[:64], _folded(raw)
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
        found.servers.append(server)
    return found


def _document(data: bytes) -> Any:
    if len(data) > MAX_FILE:
        raise ConfigError(f"It is over {MAX_FILE // 2**20} MB. Copy its mcpServers to a file.")
    try:
        text = data.decode(json.detect_encoding(data))
        text = re.sub(r"(?m)^```\w*", "", text)  # as copied from a web page
        # Comments keep their line breaks, so that an error names the right line.
        text = _COMMENT.sub(lambda match: match[1] or "\n" * match[0].count("\n"), text)
        if "\xa0" in re.sub(_STRING, "", text):  # that page has changed the spaces in texts too
            text = text.replace("\xa0", " ")
        text = _LAST_COMMA.sub(lambda match: match[1] or "", text).rstrip()
        is_fragment = text.lstrip().startswith('"')  # as copied out of a README
        return json.loads(f"{{{text.removesuffix(',')}}}" if is_fragment else text)
    except json.JSONDecodeError as error:
        raise ConfigError(f"It is not JSON: {error.msg}, on line {error.lineno}.") from None
    except (ValueError, RecursionError):
        raise ConfigError("It is not JSON in UTF-8 or UTF-16. Save it as one of those.") from None


def _folded(table: Any) -> dict[str, Any]:
    pairs = table.items() if isinstance(table, dict) else ()
    return {re.sub(r"[\s_-]", "", key).lower(): value for key, value in pairs if value is not None}


def _entries(document: Any, workspace: Path) -> dict[str, Any]:
    if not isinstance(document, dict):
        return {}
    top = _folded(document)
    projects = top.get("projects")
    own = projects.get(str(workspace)) if isinstance(projects, dict) else None
    found: dict[str, Any] = {}
    for holder in (top, _folded(own)):
        for table in (holder[key] for key in _TABLES if isinstance(holder.get(key), dict)):
            inner = table.get("servers")  # an editor's settings nest it under "mcp"
            found |= inner if isinstance(inner, dict) and not _is_server(inner) else table
    return found or {name: entry for name, entry in document.items() if _is_server(entry)}


def _is_server(entry: Any) -> bool:
    return bool(_ADDRESSES & _folded(entry).keys())


def _server(name: str, entry: dict[str, Any], folder: Path, workspace: Path) -> McpServer:
    def text(value: Any) -> str:
        if isinstance(value, dict | list):
            raise ConfigError("an argument, variable or header of it is not text.")
        written = value if isinstance(value, str) else json.dumps(value)
        if re.search("[\0\ud800-\udfff]", written):
            raise ConfigError("it holds a NUL or half a character.")
        written = written.replace("${workspaceFolder}", str(workspace))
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
        headers = table("headers")
        oauth = entry.get("oauth") is not False and may_sign_in(headers)
        url = text(url).strip()
        if secrets.REFERENCE.match(url):
            raise ConfigError("its url starts with a variable. Write out the scheme and the host.")
        return manifest.build(McpServer, name=name, url=url, headers=headers, oauth=oauth)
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
    return manifest.build(McpServer, name=name, env=table("env", "environment"), **located)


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
