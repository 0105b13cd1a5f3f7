"""`koda mcp`: servers and their grants, from a shell or a script."""

import json
import sys
from collections.abc import Callable
from dataclasses import replace
from functools import wraps
from itertools import pairwise
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO

import click

from tui.cli.shared import in_project, say, table
from tui.runtime import secrets
from tui.runtime.agents import MAIN
from tui.runtime.errors import ConfigError, KodaError
from tui.runtime.options import Options
from tui.runtime.questions import YES, Answer, Question
from tui.runtime.text import one_line
from tui.runtime.workspace import Workspace, shorten_home

if TYPE_CHECKING:
    from tui.runtime.config.models import Grant
    from tui.runtime.config.store import ConfigStore, Scope

Handler = Callable[..., Any]
Words = tuple[str, ...]

_project = click.option("--project", is_flag=True, help="Save it in the project's koda.toml.")
_yes = click.option("--yes", "-y", is_flag=True, help="Confirm what is shown, without asking.")
_agent = click.option("--agent", default=MAIN, metavar="NAME", help="A role, in place of main.")
_GRANT_OPTIONS = {
    "tools": ("--tool --tools", "TOOL", "A tool that the model is offered."),
    "read_only": ("--read-only", "TOOL", "A tool that is offered and runs unasked."),
    "paths": ("--path --paths", "PATH", "A file or folder that it may read."),
    "write_paths": ("--write-path --write-paths", "PATH", "A file or folder that it may change."),
    "network_hosts": ("--host --network-hosts", "HOST[:PORT]", "A host that it may reach."),
}


def _grant_options(handler: Handler) -> Handler:
    def split(_: object, option: click.Parameter, values: Words) -> Words:
        if option.metavar == "PATH":  # which may hold a comma
            return values
        return tuple(filter(None, (part.strip() for each in values for part in each.split(","))))

    for field, (flags, metavar, text) in reversed(_GRANT_OPTIONS.items()):
        handler = click.option(
            *flags.split(), field, multiple=True, metavar=metavar, help=text, callback=split
        )(handler)
    return handler


class _EndsAtCommand(click.Command):
    """All that follows a server's command is the server's, even its own `--no-sandbox`."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        options = (param for param in self.params if isinstance(param, click.Option))
        valued = {flag for option in options if not option.is_flag for flag in option.opts}
        ours = args[: args.index("--")] if "--" in args else args
        words = [
            at
            for at, (before, arg) in enumerate(pairwise(("", *ours)))
            if not arg.startswith("-") and before not in valued
        ]
        if words[1:] and "://" not in args[at := words[1]]:
            args = [*args[:at], "--", *args[at:]]
        return super().parse_args(ctx, args)


def _with_store(handler: Handler) -> Handler:
    @wraps(handler)
    def loaded(options: Options, **rest: Any) -> Any:
        from tui.runtime.config.store import ConfigStore

        store = ConfigStore(Workspace(options.folder.resolve()), replace(options, no_sandbox=False))
        if store.project.has_config and not store.project_trusted:
            say("The project's koda.toml is left out until you run `koda trust`.", err=True)
        return handler(store, **rest)

    return in_project(loaded)


@click.group()
def mcp() -> None:
    """MCP servers, and what each is granted."""


@mcp.command(cls=_EndsAtCommand)
@click.argument("name")
@click.argument("command", nargs=-1, metavar="URL | -- COMMAND [ARG]...")
@click.option("--url", metavar="URL", help="An HTTP endpoint, in place of a command.")
@click.option("--env", "-e", multiple=True, metavar="NAME=VALUE", help="VALUE may hold '${VAR}'.")
@click.option("--header", "-H", multiple=True, metavar="'NAME: VALUE'", help="For an endpoint.")
@click.option("--bearer-token-env-var", "bearer", metavar="VAR", help="Send it as the token.")
@click.option("--oauth/--no-oauth", default=None, help="Sign in; on unless a header has a key.")
@click.option("--timeout", "timeout_s", default=120.0, metavar="SECONDS", help="For each call.")
@click.option("--no-sandbox", is_flag=True, help="Run it with all your rights.")
@_project
# As servers' own instructions spell it for other tools.
@click.option("--scope", "-s", type=click.Choice(["user", "project"]), hidden=True)
@click.option("--transport", "-t", expose_value=False, hidden=True)
@_with_store
def add(
    store: "ConfigStore",
    project: bool,
    scope: "Scope | None",
    no_sandbox: bool,
    url: str | None,
    command: Words,
    bearer: str | None,
    **given: Any,
) -> None:
    """Record a server. It starts only once it has a grant."""
    from tui.tools.mcp import registry
    from tui.tools.mcp.plan import address

    if bearer:
        given["header"] += (f"Authorization: Bearer ${{{bearer}}}",)
    words, scope = [url, *command] if url else command, scope or _scope(project)
    server = registry.typed(words, Path.cwd(), sandbox=not no_sandbox, **given)
    registry.add(store, scope, [server])
    say(f"{server.name}: {address(server)}")
    say(f"Added to {_file(store, scope)}. It has no grant, so it is inert.")
    say(f"Next: koda mcp tools {server.name}, then koda mcp grant {server.name} --tool TOOL")


@mcp.command("import")
@click.argument("file", type=click.File("rb"))
@_project
@_with_store
def import_(store: "ConfigStore", file: BinaryIO, project: bool) -> int:
    """Record the servers in another tool's mcpServers JSON; - is stdin."""
    from tui.tools.mcp import importing, registry
    from tui.tools.mcp.plan import address

    data = file.read(importing.LARGEST_FILE + 1)
    source = getattr(file, "name", "<stdin>")
    try:
        found = importing.read_servers(
            data, Path(source).absolute().parent, store.workspace.root, keep_secrets=not project
        )
    except ConfigError as error:
        raise ConfigError(f"{source}: {error}") from None
    taken = {server.name for server in store.config.mcp_server}
    if new := [server for server in found.servers if server.name not in taken]:
        registry.add(store, _scope(project), new)
        say(table((server.name, address(server)) for server in new))
        say(
            f"Added {len(new)} to {_file(store, _scope(project))}. None starts until it is granted."
        )
    kept = (
        f"{s.name}: left as it is, as koda has that name." for s in found.servers if s not in new
    )
    for note in (*kept, *found.notes):
        say(secrets.redact(note), err=True)
    return int(found.skipped > 0)


@mcp.command("list")
@click.option("--json", "as_json", is_flag=True, help="Print the entries and grants as JSON.")
@_with_store
def list_(store: "ConfigStore", as_json: bool) -> None:
    """Show the servers and their grants. It starts nothing."""
    from tui.tools.mcp import registry
    from tui.tools.mcp.plan import address, describe, describe_tools

    entries = []
    for server in registry.servers(store):
        scope = store.scope_of("mcp_server", name=server.name)
        grants = [grant for grant in store.config.grant if grant.server == server.name]
        listing = registry.pins_of(store, server.name).read()
        doubts = {t: why for g in grants for t in g.tools if listing and (why := listing.doubt(t))}
        held = "runs elsewhere" if server.url else "sandboxed" if server.sandbox else "no sandbox"
        if as_json:
            more = {"scope": scope, "grants": [g.model_dump() for g in grants], "withheld": doubts}
            entries.append(_redacted(server.model_dump() | more))
            continue
        say(f"{server.name} ({scope}, {held}): {one_line(address(server), 2000)}")
        for grant in grants:
            say(f"  {grant.agent}: {describe_tools(grant)}; {describe(grant.policy)}")
        for tool, why in doubts.items():
            say(f"  withheld: {tool} ({why})")
        if not grants:
            say("  no grant, so it never starts")
    if as_json:
        click.echo(json.dumps(entries, indent=2))
    elif not store.config.mcp_server:
        say("No servers yet. See `koda mcp catalog`, or `koda mcp add`.")


@mcp.command()
@click.argument("name")
@_agent
@_yes
@_with_store
def tools(store: "ConfigStore", name: str, agent: str, yes: bool) -> int:
    """Start a server to list its tools."""
    import anyio

    from tui.runtime.sandbox.sandbox import Sandbox
    from tui.tools.mcp import registry
    from tui.tools.mcp.connection import Host
    from tui.tools.mcp.listing import survey
    from tui.tools.mcp.records import Listing

    server = registry.server_named(store, name)
    planned = survey(server, registry.grant_of(store, server.name, agent))
    if not _confirmed(planned.question, yes):
        return 1

    async def ask(question: Question) -> Answer | None:
        return Answer(YES.key) if sys.stdin.isatty() and _confirmed(question, False) else None

    async def run() -> Listing:
        sandbox = Sandbox(store.workspace)
        try:
            return await planned.run(Host(store, sandbox, lambda _: None, ask))
        finally:
            with anyio.CancelScope(shield=True):
                await sandbox.aclose()

    listing = anyio.run(run)
    rows = [
        (t, listing.doubt(t), one_line(d["description"], 90)) for t, d in listing.latest.items()
    ]
    say(table(rows) or f"{server.name} has no tools.")
    return 0


@mcp.command()
@click.argument("name")
@_grant_options
@_agent
@_project
@_with_store
def grant(store: "ConfigStore", name: str, agent: str, project: bool, **more: Words) -> None:
    """Add to a server's grant, and approve the command that is shown."""
    from tui.tools.mcp import registry
    from tui.tools.mcp.plan import make_plan

    server = registry.server_named(store, name)
    old = registry.grant_of(store, server.name, agent)
    new = _widened(old, more, server=server.name, agent=agent)
    listing = registry.pins_of(store, server.name).read()
    asked_for = {*more["tools"], *more["read_only"]}
    if listing and (unknown := ", ".join(sorted(asked_for - listing.latest.keys()))):
        raise ConfigError(
            f"{server.name} has not listed {unknown}. `koda mcp tools {server.name}` lists anew."
        )
    scope = "project" if project else store.scope_of("grant", server=server.name, agent=agent)
    plan = make_plan(server)
    say(_text(registry.confirmation(plan, new)))
    registry.save_grant(store, scope, new, plan)
    say(f"Saved in {_file(store, scope)}.")
    if not new.tools:
        say(f"It starts once a tool is granted. `koda mcp tools {server.name}` lists them.")
    elif listing and any(map(listing.doubt, new.tools)):
        say(f"Some are withheld until you run: koda mcp accept {server.name}")


@mcp.command()
@click.argument("name")
@_grant_options
@click.option("--agent", metavar="NAME", help="Only this agent's; by default, everyone's.")
@_with_store
def revoke(store: "ConfigStore", name: str, agent: str | None, **less: Words) -> None:
    """Take away a grant, or the parts named. A running console follows at once."""
    from tui.tools.mcp import registry

    if any(less.values()):
        registry.narrow(store, name, agent, less)
    elif not registry.revoke(store, name, agent):
        server = registry.server_named(store, name)
        raise KodaError(f"{server.name} has no such grant. `koda mcp list` shows what it has.")
    say("Revoked.")


@mcp.command()
@click.argument("name")
@_with_store
def remove(store: "ConfigStore", name: str) -> None:
    """Delete a server's entry and its grants."""
    from tui.tools.mcp import registry

    registry.remove(store, registry.server_named(store, name).name)
    say(f"Removed {name}.")


@mcp.command()
@click.argument("name")
@_yes
@_with_store
def accept(store: "ConfigStore", name: str, yes: bool) -> int:
    """Show how granted tools have changed, and offer them again."""
    from tui.tools.mcp import registry

    name = registry.server_named(store, name).name
    pins = registry.pins_of(store, name)
    granted = [tool for each in store.config.grant if each.server == name for tool in each.tools]
    listing = pins.read()
    if not listing or not (question := listing.review(name, granted)):
        say(f"No granted tool of {name} is waiting to be accepted.")
        return 0
    if not _confirmed(question, yes):
        return 1
    pins.accept(listing, granted)
    say("Accepted.")
    return 0


@mcp.command()
@click.argument("name", required=False)
@_grant_options
@_agent
@_project
@_yes
@_with_store
def catalog(
    store: "ConfigStore", name: str | None, agent: str, project: bool, yes: bool, **chosen: Words
) -> int:
    """List the curated servers, or add one. An option replaces that part of its suggested grant."""
    from tui.tools.mcp import catalog, registry
    from tui.tools.mcp.plan import make_plan

    if not name:
        say(table((entry.name, entry.summary) for entry in catalog.CATALOG))
        return 0
    server, suggested = catalog.suggest(catalog.find(name), store.workspace.root)
    replaced = {field for field, values in chosen.items() if values}
    if replaced & {"tools", "read_only"}:
        replaced |= {"tools", "read_only"}
    rest = suggested.model_copy(update=dict.fromkeys(replaced, ()))
    new, plan = _widened(rest, chosen, server=server.name, agent=agent), make_plan(server)
    if not _confirmed(registry.confirmation(plan, new), yes):
        return 1
    catalog.install(store, _scope(project), server, new, plan)
    say(f"Saved in {_file(store, _scope(project))}. It starts with koda.")
    return 0


@mcp.command()
@click.argument("name")
def secret(name: str) -> None:
    """Store a secret for ${keyring:NAME}, typed or piped in."""
    import keyring.errors

    value = click.prompt(name, hide_input=True) if sys.stdin.isatty() else sys.stdin.readline()
    if not value.strip():
        raise ConfigError("The secret is empty. Type it, or pipe it in.")
    try:
        keyring.set_password(secrets.KEYRING_SERVICE, name, value.strip())
    except keyring.errors.KeyringError as error:
        reason = type(error).__name__
        raise KodaError(f"The keyring can't be written ({reason}). Use ${{VAR}} instead.") from None
    say(f"Stored. Refer to it as ${{keyring:{name}}}.")


def _widened(old: "Grant | None", more: dict[str, Words], **names: str) -> "Grant":
    from tui.runtime.config.models import Grant
    from tui.tools.mcp import registry

    more = more | {"tools": more["tools"] + more["read_only"]}
    fields = {k: list(dict.fromkeys((*getattr(old, k, ()), *new))) for k, new in more.items()}
    return registry.build(Grant, **names, **fields)


def _text(question: Question) -> str:
    return f"{question.preview}\n\n{question.note}\n"


def _confirmed(question: Question, yes: bool) -> bool:
    say(_text(question), err=True)
    if not yes and not sys.stdin.isatty():
        raise ConfigError("Nothing was done. To confirm the above from a script, add --yes.")
    return yes or click.confirm(one_line(question.title), err=True)


def _redacted(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _redacted(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_redacted, value))
    return secrets.redact(value) if isinstance(value, str) else value


def _scope(project: bool) -> "Scope":
    return "project" if project else "user"


def _file(store: "ConfigStore", scope: "Scope") -> str:
    return shorten_home(store.project_file if scope == "project" else store.user_file)
