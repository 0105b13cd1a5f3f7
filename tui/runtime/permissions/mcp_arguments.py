"""Checks the arguments of an MCP call against its grant, before the call is sent.

An argument is a path, URL or host by its name, by its schema's `format`, or by its whole value.
A schema comes from the server, so it can add checks and never lift one.
"""

import os
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, Literal
from urllib.parse import unquote, urlsplit

from tui.runtime.protocol.effects import CallsServer
from tui.runtime.protocol.messages import Json, follow_ref
from tui.runtime.protocol.policy import split_host
from tui.runtime.protocol.results import GrantLine
from tui.runtime.protocol.tool import Refusal
from tui.runtime.util.text import one_line
from tui.runtime.workspace.secret_files import is_secret
from tui.runtime.workspace.workspace import shorten_home

Kind = Literal["path", "url", "host", "text", "unknown"]

MAX_PATH = 4096
FAULTS_NAMED = 5
_LAST_WORDS: dict[Kind, str] = {
    "path": "path file filename filepath pathname dir directory directories dirname folder cwd "
    "workdir root destination dest dst",
    "url": "url uri href link endpoint webhook domain",  # a domain may also be a field of knowledge
    "host": "host hostname",
    "text": "text content body message query queries pattern regex description title prompt "
    "thought comment note observation summary subject code sql",
}
_KIND_OF_WORD = {word: kind for kind, words in _LAST_WORDS.items() for word in words.split()}
_KIND_OF_FORMAT: dict[str, Kind] = {
    **dict.fromkeys(("path", "file-path", "directory-path"), "path"),
    **dict.fromkeys(("uri", "url", "iri", "uri-reference", "iri-reference"), "url"),
    **dict.fromkeys(("hostname", "idn-hostname", "ipv4", "ipv6"), "host"),
}
_PORTS = {"http": 80, "ws": 80, "https": 443, "wss": 443, "ftp": 21, "ssh": 22, "git": 9418}
_URL = re.compile(r"(?:https?|wss?|ftp):|[a-z][a-z0-9+.-]{0,31}://", re.IGNORECASE)
_Fault = tuple[str, GrantLine | None]


def check_arguments(
    call: CallsServer, role: str, unreadable: Callable[[str], bool] | None = None
) -> None:
    """Raises Refusal, with the lines that would grant the call. It reads the disk."""
    check = _Check(call, role, unreadable)
    faults = dict.fromkeys(
        fault for kind, value, port in _strings(call) for fault in check.faults(kind, value, port)
    )
    if faults:
        named = list(faults)[:FAULTS_NAMED]
        policy = call.policy
        granted = [*map(shorten_home, policy.paths + policy.write_paths), *policy.network_hosts]
        raise Refusal(
            f"{' '.join(reason for reason, _ in named)} "
            f"{call.server} is granted {', '.join(granted) or 'no path and no host'}.",
            tuple(dict.fromkeys(line for _, line in named if line)),
        )


def _strings(call: CallsServer) -> Iterator[tuple[Kind, str, int | None]]:
    """Yields every string at any depth, with its kind and the `port` argument beside it."""
    stack: list[tuple[Any, Kind, list[Json], int | None]] = [
        (call.arguments, "unknown", _alternatives([call.schema], call.schema), None)
    ]
    while stack:
        value, kind, schemas, port = stack.pop()
        if isinstance(value, str):
            formats = (_KIND_OF_FORMAT.get(str(schema.get("format"))) for schema in schemas)
            declared = next(filter(None, formats), kind)
            for each in {kind, declared}:
                yield each, value, port
        elif isinstance(value, list):
            inner = [schema.get(key) for schema in schemas for key in ("items", "prefixItems")]
            items = _alternatives(inner, call.schema)
            stack.extend((item, kind, items, port) for item in reversed(value))
        elif isinstance(value, dict):
            beside = str(value.get("port"))
            port = int(beside) if re.fullmatch(r"[0-9]{1,5}", beside) else None
            for key, item in reversed(value.items()):
                yield "unknown", key, None  # as in {"files": {"/a/b": "content"}}
                inner = [_member(s.get("properties"), key) for s in schemas]
                inner += [s.get("additionalProperties") for s in schemas]
                stack.append((item, _kind_of(key), _alternatives(inner, call.schema), port))


def _member(table: Any, key: str) -> Any:
    return table.get(key) if isinstance(table, dict) else None


def _alternatives(pending: list[Any], root: Json) -> list[Json]:
    """These schemas, and all that they refer to or are composed of."""
    found: dict[int, Json] = {}
    pending = list(pending)
    while pending:
        schema = pending.pop()
        if isinstance(schema, list):
            pending += schema
        elif isinstance(schema, dict) and id(schema) not in found:
            found[id(schema)] = schema
            pending += (schema.get(key) for key in ("anyOf", "oneOf", "allOf"))
            pending.append(follow_ref(root, str(schema.get("$ref"))))
    return list(found.values())


def _kind_of(name: str) -> Kind:
    words = re.findall(r"[A-Z]+s?(?![a-z])|[A-Z]?[a-z]+", name)
    last = words[-1].lower() if words else ""
    return _KIND_OF_WORD.get(last) or _KIND_OF_WORD.get(last.removesuffix("s"), "unknown")


def _looks_like_path(value: str) -> bool:
    """Judges by the value alone. "/api/users" and "/etc is a folder" are not paths."""
    if len(value) > MAX_PATH or re.search(r"\s", value):
        return value.startswith(("/", "~/")) and os.path.lexists(os.path.expanduser(value))  # noqa: PTH111
    if value == "~" or value.startswith("~/") or ("/" in value and ".." in value.split("/")):
        return True
    top = value.lstrip("/").partition("/")[0]
    return value.startswith("/") and bool(top) and os.path.lexists(f"/{top}")


class _Check:
    def __init__(
        self, call: CallsServer, role: str, unreadable: Callable[[str], bool] | None
    ) -> None:
        self._call, self._role, self._unreadable = call, role, unreadable
        granted = call.policy.paths + call.policy.write_paths
        self._roots = [Path(os.path.realpath(path)) for path in granted]

    def faults(self, kind: Kind, value: str, port: int | None) -> Iterator[_Fault]:
        bare = value.strip()
        if kind == "path" and ".." in bare.split("/") and not bare.startswith(("/", "~")):
            yield from self._path(bare)  # to the server, "x://y/../../.." may be a path like any
        if kind == "text" or not bare or bare[:5].lower() == "data:":
            return
        if kind == "url":
            bare = re.sub(r"[\x00-\x1f]", "", bare)  # as URL parsers do
        is_whole = kind != "unknown" or not re.search(r"\s", bare)
        if bare[:6].lower() == "file:/" or (kind != "unknown" and bare[:5].lower() == "file:"):
            path = re.sub(r"^//(localhost)?(?=/)", "", bare[5:], flags=re.IGNORECASE)
            # Servers differ on whether they decode it, and on where it ends.
            for reading in {path, unquote(path), unquote(re.split("[?#]", path)[0])}:
                yield from self._path(reading)
        elif _URL.match(bare) and is_whole:
            yield from self._url(bare)
        elif kind == "host":
            yield from self._url(f"//[{bare}]" if _is_bare_ipv6(bare) else f"//{bare}", port)
        elif kind == "url" and bare.startswith(("//", "/\\", "\\")):
            yield from self._url(bare)
        elif kind == "url" and re.match(r"[^/?#\s]*([^/?#\s.]\.\w|localhost|:\d+(/|$))", bare):
            yield from self._url(f"//{bare}")
        elif kind == "path" or _looks_like_path(bare):
            for reading in {value, bare}:
                yield from self._path(reading)

    def _path(self, value: str) -> Iterator[_Fault]:
        shown = one_line(value)
        if len(value) > MAX_PATH or re.search("[\0\ud800-\udfff]", value):
            yield f"{shown} is not a path that can be checked.", None
            return
        path = Path(os.path.expanduser(value))  # noqa: PTH111 (Path raises for an unknown user)
        if path.is_absolute():
            # Some servers fold `..` before they follow links, and some after.
            readings = [path, Path(os.path.normpath(path))]
        elif ".." in path.parts:
            yield f"{shown} climbs out of a folder that koda can't tell. Use a full path.", None
            return
        else:
            readings = [root / path for root in self._roots]
        for real in dict.fromkeys(Path(os.path.realpath(reading)) for reading in readings):
            line = self._line("paths", shorten_home(real))
            if self._unreadable and self._unreadable(str(real)):
                yield f"A deny rule forbids reading {shown}.", None
            elif not any(real.is_relative_to(root) for root in self._roots):
                leads = f", which leads to {one_line(shorten_home(real))}," if real != path else ""
                yield f"{shown}{leads} is outside the grant.", line
            elif is_secret(real) and real not in self._roots:
                yield f"{shown} is a secret file, which a grant has to name.", line

    def _url(self, url: str, port: int | None = None) -> Iterator[_Fault]:
        try:
            parts = urlsplit(url)
            host, port = parts.hostname or "", parts.port or port or _PORTS.get(parts.scheme)
            is_local_name = port is None and not re.search(r"[.:]|^localhost$", host)
            if parts.scheme and is_local_name:  # a server's own, as in memory://notes/1
                yield from self._path(unquote(parts.path)) if parts.path and not host else ()
                return
            entry = f"[{host}]" if ":" in host else host
            split_host(entry)
            if re.search(r"[\\\s]", parts.netloc):  # parsers disagree on where such a host ends
                raise ValueError
        except ValueError:
            yield f"{one_line(url.removeprefix('//'))} names no host that can be checked.", None
            return
        policy = self._call.policy
        ports = [port] if port else [split_host(each)[1] or 443 for each in policy.network_hosts]
        if not any(policy.allows_host(host, each) for each in ports):
            entry += "" if port in (None, 80, 443) else f":{port}"
            yield f"The host {entry} is outside the grant.", self._line("network_hosts", entry)

    def _line(self, field: Literal["paths", "network_hosts"], value: str) -> GrantLine:
        return GrantLine("grant", field, value, self._call.server, self._role)


def _is_bare_ipv6(host: str) -> bool:
    return host.count(":") > 1 and not host.startswith("[")
