"""`koda mcp tools`, `grant`, `revoke`, `accept` and `catalog`: what a server may do."""

from pathlib import Path
from typing import TYPE_CHECKING

import click

from tui.cli.mcp.shared import Scope, scope_option, with_admin, yes_option
from tui.cli.shared import Handler, say, table
from tui.runtime.protocol.agents import MAIN
from tui.runtime.util.errors import ConfigError
from tui.runtime.util.text import one_line

if TYPE_CHECKING:
    from tui.api import McpAdmin

Words = tuple[str, ...]

_agent = click.option("--agent", default=MAIN, metavar="NAME", help="A role, in place of main.")
_GRANT_OPTIONS = {
    "tools": ("--tool --tools", "TOOL", "A tool that the model is offered."),
    "read_only": ("--read-only", "TOOL", "A tool that is offered and runs unasked."),
    "prompts": ("--prompt --prompts", "PROMPT", "A prompt that you can run as /SERVER:PROMPT."),
    "resources": ("--resource --resources", "URI", "A resource that you can attach. May end in *."),
    "paths": ("--path --paths", "PATH", "A file or folder that it may read."),
    "write_paths": ("--write-path --write-paths", "PATH", "A file or folder that it may change."),
    "network_hosts": ("--host --network-hosts", "HOST[:PORT]", "A host that it may reach."),
}


def _grant_options(handler: Handler) -> Handler:
    def split(_: object, option: click.Parameter, values: Words) -> Words:
        if option.metavar in ("PATH", "URI"):  # which may hold a comma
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
@yes_option
@with_admin()
async def tools(admin: "McpAdmin", name: str, agent: str) -> int:
    """Start a server to list its tools, prompts and resources."""
    name = admin.server(name).name
    if not (listing := await admin.list_offer(admin.grant_of(name, agent))):
        return 1
    rows = [(t, listing.pin_mismatch(t), d["description"]) for t, d in listing.latest.items()]
    rows += [(prompt, "prompt", about["description"]) for prompt, about in listing.prompts.items()]
    rows += [(uri, "resource", about) for uri, about in listing.resources.items()]
    say(table((*row, one_line(about, 90)) for *row, about in rows) or f"{name} has no tools.")
    return 0


@click.command()
@click.argument("name")
@_grant_options
@click.option("--program", multiple=True, metavar="COMMAND", help="Another program that it runs.")
@_agent
@scope_option
@with_admin(confirms=True)
async def grant(
    admin: "McpAdmin", name: str, agent: str, scope: Scope, program: Words, **more: Words
) -> None:
    """Add to a server's grant, and approve the command that is shown."""
    name = admin.server(name).name
    for command in program:
        more["paths"] += tuple(await admin.program_paths(command, Path.cwd()))
    old = admin.grant_of(name, agent)
    new = admin.new_grant(name, agent, {key: getattr(old, key) + more[key] for key in more})
    if listing := await admin.last_listing(name):
        unknown = {*more["tools"], *more["read_only"]} - listing.latest.keys()
        unknown |= set(more["prompts"]) - listing.prompts.keys() if listing.prompts else set()
        if unknown:
            listed = ", ".join(sorted(unknown))
            raise ConfigError(
                f"{name} has not listed {listed}. `koda mcp tools {name}` lists anew."
            )
    say(f"Saved in {admin.file_of(await admin.grant(new, scope) or scope)}.")
    if new.is_empty:
        say(f"It starts once a tool is granted. `koda mcp tools {name}` lists them.")
    elif listing and listing.withheld(new.tools):
        say(f"Some are withheld until you run: koda mcp accept {name}")


@click.command()
@click.argument("name")
@_grant_options
@click.option("--agent", metavar="NAME", help="Only this agent's; by default, everyone's.")
@with_admin()
async def revoke(admin: "McpAdmin", name: str, agent: str | None, **less: Words) -> None:
    """Take away a grant, or the parts named. A running console follows at once."""
    await admin.revoke(name, agent, less)
    say("Revoked.")


@click.command()
@click.argument("name")
@yes_option
@with_admin()
async def accept(admin: "McpAdmin", name: str) -> int:
    """Show how granted tools have changed, and offer them again."""
    if (accepted := await admin.accept(name)) is False:
        return 1
    say("Accepted." if accepted else f"No granted tool of {name} is waiting to be accepted.")
    return 0


@click.command("catalog")
@click.argument("name", required=False)
@_grant_options
@_agent
@scope_option
@yes_option
@with_admin()
async def catalog_(
    admin: "McpAdmin", name: str | None, agent: str, scope: Scope, **chosen: Words
) -> int:
    """List the curated servers, or add one. An option replaces that part of its suggested grant."""
    if not name:
        say(table((entry.name, entry.summary) for entry in admin.catalog()))
    elif await admin.install(name, scope, agent, chosen):
        say(f"Saved in {admin.file_of(scope)}. It starts with koda.")
    else:
        return 1
    return 0


COMMANDS = (tools, grant, revoke, accept, catalog_)
