"""Turns a server's entry into the exact commands that start it. Planning runs nothing."""

import hashlib
import json
import os
import shlex
import shutil
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from textwrap import indent

from tui.runtime.config.models import Config, Grant, McpServer
from tui.runtime.protocol.policy import Policy
from tui.runtime.protocol.questions import NO, YES, Question
from tui.runtime.util import secrets
from tui.runtime.util.errors import ConfigError, explain
from tui.runtime.workspace.workspace import shorten_home
from tui.tools.mcp.entry_secrets import remember_literals
from tui.tools.mcp.setup.catalog import CONNECTORS, GRANTED_PATHS
from tui.tools.mcp.setup.install import Install, for_npx, for_uvx
from tui.tools.mcp.setup.program import at_home, files_of, is_file, manager_of, search_path

OWN_COMMAND = "koda"
NAMED_COMMANDS = ("npx", "uvx", OWN_COMMAND)


@dataclass(frozen=True)
class StartPlan:
    server: McpServer
    start: tuple[str, ...] = ()  # empty for an HTTP server
    args: tuple[str, ...] = ()  # as written in the entry
    program: tuple[Path, ...] = ()
    install: Install | None = None

    @property
    def identity(self) -> str:
        """A hash of what an approval covers. koda's own servers stay approved when koda moves."""
        parts: list[object] = [self.server.model_dump(exclude={"timeout_s"}, exclude_defaults=True)]
        if self.server.command != OWN_COMMAND:
            parts += [self.start, self.program]
        if self.install:
            parts += [self.install.argv, self.install.sources]
        return hashlib.sha256(json.dumps(parts, default=str, sort_keys=True).encode()).hexdigest()

    def argv(self, policy: Policy, *, with_secrets: bool = False) -> list[str]:
        argv = list(self.start)
        for option, arg in pairwise(("", *self.args)):
            if arg == GRANTED_PATHS:
                argv += map(str, dict.fromkeys(policy.paths + policy.write_paths))
            else:
                name = option if option.startswith("-") else ""
                argv.append(secrets.expand(at_home(arg), name) if with_secrets else at_home(arg))
        return argv

    def environment(self, policy: Policy) -> dict[str, str]:
        own = {name: secrets.expand(at_home(text), name) for name, text in self.server.env.items()}
        path = search_path(self.program, policy.paths + policy.write_paths)
        if not self.server.sandbox:  # then it can run the user's other programs too
            path = os.environ.get("PATH", path)
        return {"PATH": path} | own

    def show(self, policy: Policy) -> str:
        """All that will run, with secrets left as the references that they are."""
        server = self.server
        remember_literals(server)
        if server.url:
            lines = [f"header {name}: {value}" for name, value in server.headers.items()]
            if client := server.oauth_client:
                lines.append(f"signs in at {client.issuer} as {client.id} {client.secret}".strip())
            return secrets.redact("\n".join((server.url, *lines)))
        return secrets.redact(self.commands(policy))

    def commands(self, policy: Policy) -> str:
        env = (f"{name}={shlex.quote(at_home(value))}" for name, value in self.server.env.items())
        lines = [" ".join((*env, shlex.join(self.argv(policy))))]
        if install := self.install:  # shown even when done, as only this names the package
            step = "once (done)" if install.is_done() else "once"
            heading = f"# {step}, to install it from {install.sources}"
            lines = [heading, shlex.join(install.argv), "# then", *lines]
        return "\n".join(lines)

    def terms(self, policy: Policy) -> str:
        """Says what confines the server."""
        if self.server.url:
            return "It runs elsewhere: koda checks each call's arguments, but no sandbox holds it."
        if not self.server.sandbox:
            return "sandbox = false: it runs with all your rights. koda checks only the arguments."
        held = f"It is sandboxed. Beyond its own program: {describe_policy(policy)}."
        if self.install and not self.install.is_done():
            others = "Any other host asks."
            if self.install.follows_index:
                others = "uv follows the index to any HTTPS host, and may download a Python."
            return f"The install step sees none of your files. {others}\n{held}"
        return held

    def confirmation(self, grant: Grant) -> Question:
        """Asks about a grant, and shows all that it would start. This reads the disk."""
        note = f"{self.terms(grant.policy)}\nTools for {grant.agent}: {describe_tools(grant)}."
        return Question(f"Grant {grant.server}?", (YES, NO), self.show(grant.policy), "bash", note)


def describe_tools(grant: Grant) -> str:
    parts = (
        ("", [tool for tool in grant.tools if tool not in grant.read_only]),
        ("read_only: ", [tool for tool in grant.tools if tool in grant.read_only]),
        ("prompts: ", grant.prompts),
        ("resources: ", grant.resources),
    )
    return "; ".join(label + ", ".join(names) for label, names in parts if names) or "no tools"


def describe_policy(policy: Policy) -> str:
    parts = (
        ("reads", map(shorten_home, policy.paths)),
        ("writes", map(shorten_home, policy.write_paths)),
        ("reaches", policy.network_hosts),
    )
    said = [f"{verb} {listed}" for verb, values in parts if (listed := ", ".join(values))]
    return "; ".join(said) or "no path and no host"


def make_plan(server: McpServer) -> StartPlan:
    """Raises ConfigError if it could not start. It reads the disk."""
    if server.command is None:
        return StartPlan(server)
    if any("\0" in text for text in (server.command, *server.args, *server.env.values())):
        raise ConfigError(f"The entry for {server.name} holds a NUL character. Take it out.")
    if server.command == OWN_COMMAND:
        return _own(server)
    command = Path(at_home(server.command))
    if not command.is_absolute() and server.command not in NAMED_COMMANDS:
        found = shutil.which(command)
        raise ConfigError(
            f"The command {server.command!r} must be npx, uvx or an absolute path"
            + (f", such as {Path(found).absolute()}." if found else ".")
        )
    if command.name in ("npx", "uvx"):
        install, args = (for_npx if command.name == "npx" else for_uvx)(command, server.args)
        _refuse_shims(server, install.installer)
        # What the server may read is fixed here, so that installed files can't widen it.
        return StartPlan(server, (str(install.command),), args, install.program, install)
    if not (is_file(command) and os.access(command, os.X_OK)):
        raise ConfigError(f"{command} is not an executable file. Correct the server's command.")
    program = files_of(command, [os.path.expandvars(arg) for arg in server.args])
    _refuse_shims(server, program)
    return StartPlan(server, (str(command),), server.args, tuple(program))


def install_steps(config: Config) -> str:
    """What a project's `npx` and `uvx` entries would run, as comments for the trust prompt.

    Nothing is redacted: an untrusted file could hide a command by calling it a secret.
    """
    steps = []
    for server in config.mcp_server:
        policy = next((g.policy for g in config.grant if g.server == server.name), Policy())
        try:
            if (plan := make_plan(server)).install:
                commands = indent(plan.commands(policy), "  ")
                steps.append(f"{server.name} runs:\n{commands}\n{plan.terms(policy)}")
        except (ConfigError, OSError) as error:
            steps.append(f"{server.name} can't start as it is. {explain(error)}")
    return "\n\n".join(indent(step, "# ") for step in steps)


def _refuse_shims(server: McpServer, program: Sequence[Path]) -> None:
    for path in program if server.sandbox else ():
        if manager := manager_of(path):
            name = server.command if server.command in NAMED_COMMANDS else path.name
            raise ConfigError(
                f"{shorten_home(path)} is a shim, which can't run in the sandbox. "
                f"As the server's command, give the path that `{manager} which {name}` prints."
            )


def _own(server: McpServer) -> StartPlan:
    if server.args[:2] not in [entry.args[:2] for entry in CONNECTORS]:
        raise ConfigError("koda has no such connector. `koda mcp catalog` lists them.")
    runner = Path(__file__).with_name("run_connector.py")
    program = (*files_of(Path(sys.executable)), runner.parents[2])
    return StartPlan(server, (sys.executable, "-I", str(runner)), server.args[1:], program)
