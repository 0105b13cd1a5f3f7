"""`koda mcp`: servers and their grants, from a shell or a script."""

import click


def _commands() -> dict[str, click.Command]:
    """Imported on use: `koda --help` needs only this group's summary."""
    from tui.cli.mcp import grants, servers

    return {str(each.name): each for each in (*servers.COMMANDS, *grants.COMMANDS)}


class _Group(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_commands())

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        return _commands().get(cmd_name)


@click.group(cls=_Group)
def mcp() -> None:
    """MCP servers, and what each is granted."""
