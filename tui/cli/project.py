"""`koda trust` and `koda doctor`."""

import sys

import click

from tui.cli.shared import in_project, say
from tui.runtime.protocol.options import Options


@click.command()
@in_project
def trust(options: Options) -> int:
    """Show the project's settings, and trust them until they change."""
    from tui.api import ProjectTrust

    project = ProjectTrust(options)
    if not project.is_needed:
        say("Already trusted." if project.is_given else "This project has no settings to trust.")
        return 0
    say(project.preview() + "\n")
    if sys.stdin.isatty() and not click.confirm("Approve every command, grant and endpoint above?"):
        return 1
    project.give()
    say("Trusted, until it changes.")
    return 0


@click.command()
@in_project
def doctor(options: Options) -> int:
    """Check the sandbox, configuration, model and terminal."""
    import anyio

    from tui.api import check_health

    async def report() -> int:
        status = 0
        async for finding in check_health(options):
            text = finding.text.strip().replace("\n", "\n" + " " * 16)
            say(f"{finding.state:<5} {finding.topic:<9} {text}")
            status |= finding.state == "FAIL"
        return status

    return anyio.run(report)
