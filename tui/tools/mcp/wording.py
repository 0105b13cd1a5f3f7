"""Servers and grants in a line of words, the same on every screen and in the shell."""

import re
import shlex

from tui.runtime.config.models import Grant, McpServer
from tui.runtime.protocol.policy import Policy
from tui.runtime.util import secrets
from tui.runtime.workspace.workspace import shorten_home
from tui.tools.mcp.setup.entry_secrets import remember_literals


def describe_grant(grant: Grant) -> str:
    return f"{grant.agent}: {describe_policy(grant.policy)}; {describe_tools(grant)}"


def describe_tools(grant: Grant) -> str:
    plain = ", ".join(tool for tool in grant.tools if tool not in grant.read_only)
    unasked = ", ".join(tool for tool in grant.tools if tool in grant.read_only)
    return "; ".join(filter(None, (plain, unasked and f"read_only: {unasked}"))) or "no tools"


def describe_policy(policy: Policy) -> str:
    parts = (
        ("reads", map(shorten_home, policy.paths)),
        ("writes", map(shorten_home, policy.write_paths)),
        ("reaches", policy.network_hosts),
    )
    said = [f"{verb} {listed}" for verb, values in parts if (listed := ", ".join(values))]
    return "; ".join(said) or "no path and no host"


def address(server: McpServer) -> str:
    """The entry in one line."""
    remember_literals(server)
    words = (
        word if re.fullmatch(r"[^\s'\"]+", word) else shlex.quote(word) for word in server.args
    )
    return secrets.redact(server.url or " ".join((server.command or "", *words)))
