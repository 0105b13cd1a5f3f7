"""`koda trust`."""

import sys
from dataclasses import replace

import click

from tui.cli.shared import in_project, say
from tui.runtime.protocol.options import Options
from tui.runtime.workspace.workspace import Workspace


@click.command()
@in_project
def trust(options: Options) -> int:
    """Show the project's settings, and trust them until they change."""
    from tui.runtime.config.store import ConfigStore
    from tui.tools.mcp.setup.plan import install_steps

    options = replace(options, trust=False, project_config=True)
    store = ConfigStore(Workspace(options.folder.resolve()), options)
    if not store.awaits_trust:
        say(
            "Already trusted."
            if store.project_trusted
            else "This project has no settings to trust."
        )
        return 0
    shown = store.project
    say(shown.preview(install_steps) + "\n")
    if sys.stdin.isatty() and not click.confirm("Approve every command, grant and endpoint above?"):
        return 1
    store.trust(shown)
    say("Trusted, until it changes.")
    return 0
