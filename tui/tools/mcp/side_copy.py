"""In a task's side copy, a server gets the copy wherever its entry or grant names the original."""

import os
import re
from pathlib import Path

from tui.runtime.config.models import McpServer
from tui.runtime.protocol.policy import Policy
from tui.runtime.util.errors import KodaError
from tui.runtime.workspace.workspace import Workspace
from tui.tools.mcp.setup.program import at_home


def policy_in(workspace: Workspace, policy: Policy) -> Policy:
    """A folder above the original would reach it too, so the copy alone takes its place."""

    def moved(paths: tuple[Path, ...]) -> tuple[Path, ...]:
        return tuple(dict.fromkeys(_moved(workspace, path) for path in paths))

    if not workspace.original:
        return policy
    return Policy(moved(policy.paths), moved(policy.write_paths), policy.network_hosts)


def check_apart(workspace: Workspace, server: McpServer, policy: Policy) -> None:
    """A server at a URL serves the original, and koda can't point it at the copy."""
    granted = (*policy.paths, *policy.write_paths)
    if server.url and workspace.original and any(_moved(workspace, p) != p for p in granted):
        raise KodaError(
            "it runs outside koda and its grant covers your own files, so no task gets it."
        )


def server_in(workspace: Workspace, server: McpServer) -> McpServer:
    if not workspace.original or not server.command:
        return server

    def moved(text: str) -> str:
        """A path that is the whole text, or that follows `=` or a scheme such as `sqlite://`."""
        found = re.fullmatch(r"([^/~]*=|[^/~]*:///?(?=/)|)(~?/.*|~)", text)
        if not found or "\0" in text or found[2] == "/":  # a lone slash is often a URL's path
            return text
        path = Path(at_home(found[2]))
        new = _moved(workspace, path)
        return text if new == path else f"{found[1]}{new}"

    env = {name: moved(value) for name, value in server.env.items()}
    args = tuple(map(moved, server.args))
    return server.model_copy(update={"command": moved(server.command), "args": args, "env": env})


def as_original(workspace: Workspace, target: str) -> str:
    """For a grant line, which outlasts the task."""
    if workspace.original and (path := Path(at_home(target))).is_relative_to(workspace.top):
        return str(workspace.original.top / path.relative_to(workspace.top))
    return target


def _moved(workspace: Workspace, path: Path) -> Path:
    assert workspace.original
    original = workspace.original.top
    # As written first, so that a virtual environment's link to its interpreter stays in the copy.
    for form in (Path(os.path.normpath(path)), Path(os.path.realpath(path))):
        if form.is_relative_to(original):
            new = workspace.top / form.relative_to(original)
            real = Path(os.path.realpath(new))  # a copied link may still lead to the original
            is_back = real.is_relative_to(original) and not real.is_relative_to(workspace.top)
            return workspace.top / real.relative_to(original) if is_back else new
        if original.is_relative_to(form):
            return workspace.top
    return path
