"""`koda mcp tools`, `grant`, `revoke`, `accept` and `catalog`: what a server may do."""

import sys

import anyio
import click

from tui.cli.mcp.shared import file_of, scope_option, with_store
from tui.cli.shared import Handler, say, table
from tui.runtime.config.models import Grant
from tui.runtime.config.store import ConfigStore, Scope
from tui.runtime.protocol.agents import MAIN
from tui.runtime.protocol.questions import YES, Answer, Question
from tui.runtime.sandbox.sandbox import Sandbox
from tui.runtime.util.errors import ConfigError, KodaError
from tui.runtime.util.text import one_line
from tui.tools.mcp import manifest
from tui.tools.mcp.connection import Host
from tui.tools.mcp.pins import ToolListing
from tui.tools.mcp.setup import catalog
from tui.tools.mcp.setup.plan import make_plan
from tui.tools.mcp.survey import survey

Words = tuple[str, ...]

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


@click.command()
@click.argument("name")
@_agent
@_yes
@with_store
def tools(store: ConfigStore, name: str, agent: str, yes: bool) -> int:
    """Start a server to list its tools."""
    server = manifest.server_named(store, name)
    planned = survey(server, manifest.grant_of(store, server.name, agent))
    if not _confirmed(planned.question, yes):
        return 1

    async def ask(question: Question) -> Answer | None:
        return Answer(YES.key) if sys.stdin.isatty() and _confirmed(question, False) else None

    async def run() -> ToolListing:
        sandbox = Sandbox(store.workspace)
        try:
            return await planned.run(Host(store, sandbox, lambda _: None, ask))
        finally:
            with anyio.CancelScope(shield=True):
                await sandbox.aclose()

    listing = anyio.run(run)
    rows = [
        (t, listing.pin_mismatch(t), one_line(d["description"], 90))
        for t, d in listing.latest.items()
    ]
    say(table(rows) or f"{server.name} has no tools.")
    return 0


@click.command()
@click.argument("name")
@_grant_options
@_agent
@scope_option
@with_store
def grant(store: ConfigStore, name: str, agent: str, scope: Scope, **more: Words) -> None:
    """Add to a server's grant, and approve the command that is shown."""
    server = manifest.server_named(store, name)
    old = manifest.grant_of(store, server.name, agent)
    new = _widened(old, more, server=server.name, agent=agent)
    listing = manifest.pins_of(store, server.name).read()
    asked_for = {*more["tools"], *more["read_only"]}
    if listing and (unknown := ", ".join(sorted(asked_for - listing.latest.keys()))):
        raise ConfigError(
            f"{server.name} has not listed {unknown}. `koda mcp tools {server.name}` lists anew."
        )
    if scope == "user":  # unless the grant in force is the project's
        scope = store.scope_of("grant", server=server.name, agent=agent)
    plan = make_plan(server)
    say(_text(plan.confirmation(new)))
    manifest.save_grant(store, scope, new, plan)
    say(f"Saved in {file_of(store, scope)}.")
    if not new.tools:
        say(f"It starts once a tool is granted. `koda mcp tools {server.name}` lists them.")
    elif listing and listing.withheld(new.tools):
        say(f"Some are withheld until you run: koda mcp accept {server.name}")


@click.command()
@click.argument("name")
@_grant_options
@click.option("--agent", metavar="NAME", help="Only this agent's; by default, everyone's.")
@with_store
def revoke(store: ConfigStore, name: str, agent: str | None, **less: Words) -> None:
    """Take away a grant, or the parts named. A running console follows at once."""
    if any(less.values()):
        manifest.narrow(store, name, agent, less)
    elif not manifest.revoke(store, name, agent):
        server = manifest.server_named(store, name)
        raise KodaError(f"{server.name} has no such grant. `koda mcp list` shows what it has.")
    say("Revoked.")


@click.command()
@click.argument("name")
@_yes
@with_store
def accept(store: ConfigStore, name: str, yes: bool) -> int:
    """Show how granted tools have changed, and offer them again."""
    name = manifest.server_named(store, name).name
    pins = manifest.pins_of(store, name)
    granted = [tool for each in manifest.grants_of(store, name) for tool in each.tools]
    listing = pins.read()
    if not listing or not (question := listing.review(name, granted)):
        say(f"No granted tool of {name} is waiting to be accepted.")
        return 0
    if not _confirmed(question, yes):
        return 1
    pins.accept(listing, granted)
    say("Accepted.")
    return 0


@click.command("catalog")
@click.argument("name", required=False)
@_grant_options
@_agent
@scope_option
@_yes
@with_store
def catalog_(
    store: ConfigStore, name: str | None, agent: str, scope: Scope, yes: bool, **chosen: Words
) -> int:
    """List the curated servers, or add one. An option replaces that part of its suggested grant."""
    if not name:
        say(table((entry.name, entry.summary) for entry in catalog.CATALOG))
        return 0
    server, suggested = catalog.suggest(catalog.find(name), store.workspace.root)
    replaced = {field for field, values in chosen.items() if values}
    if replaced & {"tools", "read_only"}:
        replaced |= {"tools", "read_only"}
    rest = suggested.model_copy(update=dict.fromkeys(replaced, ()))
    new, plan = _widened(rest, chosen, server=server.name, agent=agent), make_plan(server)
    if not _confirmed(plan.confirmation(new), yes):
        return 1
    catalog.install(store, scope, server, new, plan)
    say(f"Saved in {file_of(store, scope)}. It starts with koda.")
    return 0


def _widened(old: Grant | None, more: dict[str, Words], **names: str) -> Grant:
    more = more | {"tools": more["tools"] + more["read_only"]}
    fields = {k: list(dict.fromkeys((*getattr(old, k, ()), *new))) for k, new in more.items()}
    return manifest.build(Grant, **names, **fields)


def _text(question: Question) -> str:
    return f"{question.preview}\n\n{question.note}\n"


def _confirmed(question: Question, yes: bool) -> bool:
    say(_text(question), err=True)
    if not yes and not sys.stdin.isatty():
        raise ConfigError("Nothing was done. To confirm the above from a script, add --yes.")
    return yes or click.confirm(one_line(question.title), err=True)


COMMANDS = (tools, grant, revoke, accept, catalog_)
