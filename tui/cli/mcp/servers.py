"""`koda mcp add`, `import`, `list`, `remove` and `secret`: entries, of which none starts here."""

import json
import sys
from itertools import pairwise
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO

import click

from tui.cli.mcp.shared import Scope, scope_option, with_admin
from tui.cli.shared import say, table
from tui.runtime.util import secrets
from tui.runtime.util.errors import ConfigError, KodaError
from tui.runtime.util.text import one_line

if TYPE_CHECKING:
    from tui.api import McpAdmin

MAX_READ_BYTES = 2**27  # more than an import takes, so that a larger file is refused by its size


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


@click.command(cls=_EndsAtCommand)
@click.argument("name")
@click.argument("command", nargs=-1, metavar="URL | -- COMMAND [ARG]...")
@click.option("--url", metavar="URL", help="An HTTP endpoint, in place of a command.")
@click.option("--env", "-e", multiple=True, metavar="NAME=VALUE", help="VALUE may hold '${VAR}'.")
@click.option("--header", "-H", multiple=True, metavar="'NAME: VALUE'", help="For an endpoint.")
@click.option("--bearer-token-env-var", "bearer", metavar="VAR", help="Send it as the token.")
@click.option("--oauth/--no-oauth", default=None, help="Sign in; on unless a header has a key.")
@click.option("--timeout", "timeout_s", default=120.0, metavar="SECONDS", help="For each call.")
@click.option("--no-sandbox", is_flag=True, help="Run it with all your rights.")
@scope_option
# As servers' own instructions spell it for other tools.
@click.option("--scope", "-s", "spelt_scope", type=click.Choice(["user", "project"]), hidden=True)
@click.option("--transport", "-t", expose_value=False, hidden=True)
@with_admin()
async def add(
    admin: "McpAdmin",
    scope: Scope,
    spelt_scope: Scope | None,
    no_sandbox: bool,
    url: str | None,
    command: tuple[str, ...],
    bearer: str | None,
    **given: Any,
) -> None:
    """Record a server. It starts only once it has a grant."""
    if bearer:
        given["header"] += (f"Authorization: Bearer ${{{bearer}}}",)
    words, scope = [url, *command] if url else command, spelt_scope or scope
    server = await admin.add(scope, words, Path.cwd(), sandbox=not no_sandbox, **given)
    say(f"{server.name}: {server.address}")
    say(f"Added to {admin.file_of(scope)}. It has no grant, so it is inert.")
    say(f"Next: koda mcp tools {server.name}, then koda mcp grant {server.name} --tool TOOL")


@click.command("import")
@click.argument("file", type=click.File("rb"))
@scope_option
@with_admin()
async def import_(admin: "McpAdmin", file: BinaryIO, scope: Scope) -> int:
    """Record the servers in another tool's mcpServers JSON; - is stdin."""
    data, source = file.read(MAX_READ_BYTES), getattr(file, "name", "<stdin>")
    try:
        found = await admin.import_json(scope, data, (Path.cwd() / source).parent)
    except ConfigError as error:
        raise ConfigError(f"{source}: {error}") from None
    if new := found.servers:
        say(table((server.name, admin.server(server.name).address) for server in new))
        say(f"Added {len(new)} to {admin.file_of(scope)}. None starts until it is granted.")
    for note in found.notes:
        say(secrets.redact(note), err=True)
    return int(found.skipped > 0)


@click.command("list")
@click.option("--json", "as_json", is_flag=True, help="Print the entries and grants as JSON.")
@with_admin()
async def list_(admin: "McpAdmin", as_json: bool) -> None:
    """Show the servers and their grants. It starts nothing."""
    entries = []
    for row in admin.servers():
        server, scope, grants = row.entry, row.scope, row.grants
        listing = await admin.last_listing(row.name)
        withheld = listing.withheld(t for g in grants for t in g.tools) if listing else {}
        held = "runs elsewhere" if server.url else "sandboxed" if server.sandbox else "no sandbox"
        if as_json:
            more = {
                "scope": scope,
                "grants": [g.model_dump() for g in grants],
                "withheld": withheld,
            }
            entries.append(_redacted(server.model_dump() | more))
            continue
        say(f"{server.name} ({scope}, {held}): {one_line(row.address, 2000)}")
        for line in row.grant_lines:
            say(f"  {line}")
        for tool, why in withheld.items():
            say(f"  withheld: {tool} ({why})")
        if not grants:
            say("  no grant, so it never starts")
    if as_json:
        click.echo(json.dumps(entries, indent=2))
    elif not admin.servers():
        say("No servers yet. See `koda mcp catalog`, or `koda mcp add`.")


@click.command()
@click.argument("name")
@with_admin()
async def remove(admin: "McpAdmin", name: str) -> None:
    """Delete a server's entry and its grants."""
    await admin.remove(name)
    say(f"Removed {name}.")


@click.command()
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


def _redacted(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _redacted(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_redacted, value))
    return secrets.redact(value) if isinstance(value, str) else value


COMMANDS = (add, import_, list_, remove, secret)
