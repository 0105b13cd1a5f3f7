"""Learns a server's tools before anything is granted, so that the user can pick from them."""

from dataclasses import dataclass, replace

from anyio import to_thread

from tui.runtime.config.models import Grant, McpServer
from tui.runtime.protocol.questions import NO, YES, Question
from tui.runtime.util import dirs
from tui.runtime.util.errors import KodaError
from tui.tools.mcp import manifest
from tui.tools.mcp.connection import Connection, Host
from tui.tools.mcp.pins import ToolListing
from tui.tools.mcp.setup.plan import StartPlan, make_plan
from tui.tools.mcp.setup.program import at_home, is_folder


@dataclass(frozen=True)
class Survey:
    grant: Grant
    attempts: tuple[StartPlan, ...]
    question: Question  # shows every attempt

    async def run(self, host: Host) -> ToolListing:
        """Once the user has said yes. Raises KodaError with the first attempt's failure."""
        failures = []
        for plan in self.attempts:
            connection = Connection(plan.server, self.grant, replace(host, changed=lambda: None))
            try:
                return await connection.list_once(plan)
            except KodaError as error:
                failures.append(error)
            if plan.install and not await to_thread.run_sync(plan.install.is_done):
                break
        raise KodaError(f"{self.grant.server} did not list its tools: {failures[0]}")


def survey(server: McpServer, grant: Grant | None = None) -> Survey:
    """Under an empty grant, unless one is given. It reads the disk."""
    grant = grant or manifest.build(Grant, server=server.name)
    policy, plan = grant.policy, make_plan(server)
    attempts, shown = [plan], plan.show(policy)
    # Many a server exits if a folder among its arguments is missing, as it is until granted.
    folders = [arg for arg in plan.args if arg.startswith(("/", "~")) and is_folder(at_home(arg))]
    if folders and server.sandbox and not policy.paths + policy.write_paths:
        empty = dirs.private(dirs.data_dir() / "servers" / "empty")
        args = tuple(str(empty) if arg in folders else arg for arg in plan.args)
        attempts.append(replace(plan, args=args, program=(*plan.program, empty)))
        second = replace(attempts[1], install=None).show(policy)
        shown += f"\n# or, if that exits, with an empty folder\n{second}"
    title = f"{'Connect to' if server.url else 'Start'} {server.name} to list its tools?"
    return Survey(
        grant, tuple(attempts), Question(title, (YES, NO), shown, "bash", plan.terms(policy))
    )
