"""`koda tools` and `koda log`."""

import json
import time
from dataclasses import asdict, replace
from typing import TYPE_CHECKING

import click

from tui.cli.shared import in_project, say, table
from tui.runtime.protocol.options import Options
from tui.runtime.util import network_log

if TYPE_CHECKING:
    from tui.api import ToolRow


@click.command()
@click.option("--plan", is_flag=True, help="Only those that plan mode gets.")
@click.option("--subagent", is_flag=True, help="Only those that a subagent gets.")
@click.option("--agent", metavar="NAME", help="As this role.")
@click.option("--json", "as_json", is_flag=True)
@in_project
def tools(options: Options, plan: bool, subagent: bool, agent: str | None, as_json: bool) -> None:
    """List the tools, whether each asks, and who gets it."""
    import anyio

    options = replace(options, attended=False, needs_model=False, agent=agent or options.agent)
    plan = plan or options.plan
    entries = [
        entry
        for entry in anyio.run(_inventory, options)
        if (entry.subagent if subagent else entry.plan if plan else entry.top_level)
    ]
    if as_json:
        click.echo(json.dumps([asdict(entry) for entry in entries], indent=2))
        return
    rows = [("TOOL", "SOURCE", "ASKS", "PLAN", "SUBAGENT", "TOKENS")]
    for entry in entries:
        offered = "read only" if entry.narrowed_in_plan else "yes"
        in_plan, for_subagent = (offered if has else "no" for has in (entry.plan, entry.subagent))
        rows.append(
            (entry.name, entry.source, entry.asks, in_plan, for_subagent, str(entry.tokens))
        )
    say(table(rows))


async def _inventory(options: Options) -> list["ToolRow"]:
    from tui.api import Koda
    from tui.cli.headless import Progress

    koda = Koda(options)
    koda.subscribe(Progress())
    async with koda.running():
        await koda.tools_ready()
        return koda.tools()


@click.command()
@click.option("--json", "as_json", is_flag=True, help="One object a line.")
@in_project
def log(_: Options, as_json: bool) -> None:
    """List every connection out of koda or a sandbox."""
    empty = True
    for entry in network_log.read():
        empty = False
        if as_json:
            click.echo(json.dumps(asdict(entry)))
        else:
            when = time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(entry.time))
            verdict = "allowed" if entry.allowed else "refused"
            line = f"{when}  {verdict}  {entry.origin:<18}  {entry.target}  {entry.note}"
            say(line.replace("\n", " ").rstrip())
    if empty and not as_json:
        say("No connection has been made.", err=True)
