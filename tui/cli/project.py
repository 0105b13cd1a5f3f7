"""`koda trust`, `koda doctor` and `koda import`."""

import sys

import click

from tui.cli.shared import in_project, say
from tui.runtime.protocol.options import Options
from tui.runtime.util.errors import ConfigError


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


@click.command("import")
@click.option("--yes", "-y", is_flag=True, help="Write what is shown, without asking.")
@in_project
def import_(options: Options, yes: bool) -> int:
    """Bring over another agent's permissions, hooks and MCP servers."""
    from tui.api import plan_import

    plan = plan_import(options)
    if not plan.summary and not plan.needs_trust:
        say("\n\n".join(filter(None, ("There is nothing new to import.", plan.report))))
        return 0
    if yes and plan.needs_review:
        raise ConfigError(
            "The project's koda.toml or .koda/ is not trusted, and --yes does not cover that. "
            "Run `koda trust` first, or pass --no-project-config to import your own settings."
        )
    question = plan.question()
    say(f"{question.preview}\n\n{question.note}\n")
    if not yes and not sys.stdin.isatty():
        raise ConfigError("Nothing was done. To confirm the above from a script, add --yes.")
    if not (yes or click.confirm(question.title)):
        return 1
    plan.apply()
    say(plan.outcome)
    return 0
