"""The secrets in servers' entries. They are redacted whether or not the server is granted."""

import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import pairwise
from urllib.parse import unquote_plus, urlsplit

from tui.runtime.config.models import Config, McpServer
from tui.runtime.util import secrets


def literal_secrets(server: McpServer) -> dict[str, str]:
    """Values written into the entry under a name that suggests a secret."""
    options = [(a, b) for a, b in pairwise(server.args) if a.startswith("-") and "=" not in a]
    # NAME=VALUE, or a header as in --header "Authorization: Bearer ..."
    pairs = (re.fullmatch(r"(?:--header=)?([\w.-]+)(?:=|: *(?!//))(.+)", a) for a in server.args)
    options += [(pair[1], pair[2]) for pair in pairs if pair]
    named = [*server.env.items(), *server.headers.items(), *options]
    if server.oauth_client:
        named.append(("the client's secret", server.oauth_client.secret))
    for text in (server.url or "", *server.args, *server.env.values()):
        with suppress(ValueError):
            url = urlsplit(text)
            # As written, not decoded: that is the form to find on a screen or in a file.
            named += [("password", url.password or ""), *re.findall("([^&=]+)=([^&]*)", url.query)]
    return {
        value.removeprefix("Bearer ").removeprefix("Basic "): name
        for name, value in named
        if secrets.sounds_secret(name)
        and len(value) >= secrets.SHORTEST_SECRET
        and not (secrets.REFERENCE.search(value) or value.startswith(("/", "~/", "-", "http")))
    }


def remember_literals(server: McpServer) -> None:
    for value in literal_secrets(server):
        secrets.remember(value)
        secrets.remember(unquote_plus(value))


def remember_secrets(config: Config) -> None:
    for server in config.mcp_server:
        remember_literals(server)
    for name, text in _expandable(config):
        # The keyring may block, and an unset variable is reported when its server starts.
        secrets.expand(secrets.REFERENCE.sub(_optional_variable, text), name)


def _optional_variable(reference: re.Match[str]) -> str:
    return f"${{{reference['variable']}:-}}" if reference["variable"] else ""


def server_variables(config: Config) -> set[str]:
    """The variables that hold MCP servers' secrets."""
    return {v for name, text in _expandable(config) for v in secrets.secret_variables(text, name)}


def _expandable(config: Config) -> Iterator[tuple[str, str]]:
    """Each text that may hold `${VAR}`, after the name of the option or header that it fills."""
    for server in config.mcp_server:
        yield from ((a if a.startswith("-") else "", b) for a, b in pairwise(("", *server.args)))
        yield from (*server.env.items(), *server.headers.items(), ("", server.url or ""))
        if server.oauth_client:
            yield "secret", server.oauth_client.secret
