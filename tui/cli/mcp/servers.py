"""`koda mcp add`, `import`, `list`, `remove` and `secret`: entries, of which none starts here."""

import json
import sys
from itertools import pairwise
from pathlib import Path
from typing import Any, BinaryIO

import click

from tui.cli.mcp.shared import file_of, scope_option, with_store
from tui.cli.shared import say, table
from tui.runtime.config.store import ConfigStore, Scope
from tui.runtime.util import secrets
from tui.runtime.util.errors import ConfigError, KodaError
from tui.runtime.util.text import one_line
from tui.tools.mcp import manifest
from tui.tools.mcp.setup import importing
from tui.tools.mcp.setup.typed import typed_server
from tui.tools.mcp.wording import address, describe_grant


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
@with_store
def add(
    store: ConfigStore,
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
    server = typed_server(words, Path.cwd(), sandbox=not no_sandbox, **given)
    manifest.add(store, scope, [server])
    say(f"{server.name}: {address(server)}")
    say(f"Added to {file_of(store, scope)}. It has no grant, so it is inert.")
    say(f"Next: koda mcp tools {server.name}, then koda mcp grant {server.name} --tool TOOL")


@click.command("import")
@click.argument("file", type=click.File("rb"))
@scope_option
@with_store
def import_(store: ConfigStore, file: BinaryIO, scope: Scope) -> int:
    """Record the servers in another tool's mcpServers JSON; - is stdin."""
    data = file.read(importing.MAX_FILE + 1)
    source = getattr(file, "name", "<stdin>")
    try:
        found = importing.read_servers(
            data, Path(source).absolute().parent, store.workspace.root, keep_secrets=scope == "user"
        )
    except ConfigError as error:
        raise ConfigError(f"{source}: {error}") from None
    taken = {server.name for server in store.config.mcp_server}
    if new := [server for server in found.servers if server.name not in taken]:
        manifest.add(store, scope, new)
        say(table((server.name, address(server)) for server in new))
        say(f"Added {len(new)} to {file_of(store, scope)}. None starts until it is granted.")
    kept = (
        f"{s.name}: left as it is, as koda has that name." for s in found.servers if s not in new
    )
    for note in (*kept, *found.notes):
        say(secrets.redact(note), err=True)
    return int(found.skipped > 0)


@click.command("list")
@click.option("--json", "as_json", is_flag=True, help="Print the entries and grants as JSON.")
@with_store
def list_(store: ConfigStore, as_json: bool) -> None:
    """Show the servers and their grants. It starts nothing."""
    entries = []
    for server in manifest.servers(store):
        scope = store.scope_of("mcp_server", name=server.name)
        grants = manifest.grants_of(store, server.name)
        listing = manifest.pins_of(store, server.name).read()
        doubts = listing.withheld(t for g in grants for t in g.tools) if listing else {}
        held = "runs elsewhere" if server.url else "sandboxed" if server.sandbox else "no sandbox"
        if as_json:
            more = {"scope": scope, "grants": [g.model_dump() for g in grants], "withheld": doubts}
            entries.append(_redacted(server.model_dump() | more))
            continue
        say(f"{server.name} ({scope}, {held}): {one_line(address(server), 2000)}")
        for grant in grants:
            say(f"  {describe_grant(grant)}")
        for tool, why in doubts.items():
            say(f"  withheld: {tool} ({why})")
        if not grants:
            say("  no grant, so it never starts")
    if as_json:
        click.echo(json.dumps(entries, indent=2))
    elif not store.config.mcp_server:
        say("No servers yet. See `koda mcp catalog`, or `koda mcp add`.")


@click.command()
@click.argument("name")
@with_store
def remove(store: ConfigStore, name: str) -> None:
    """Delete a server's entry and its grants."""
    manifest.remove(store, manifest.server_named(store, name).name)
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
