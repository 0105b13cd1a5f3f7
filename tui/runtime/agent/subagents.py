"""Runs a read-only investigator with a context of its own."""

import os
from collections.abc import Callable
from dataclasses import replace

import anyio

from tui.runtime.agent.history import History
from tui.runtime.agent.loop import Loop
from tui.runtime.protocol import events
from tui.runtime.protocol.agents import MAIN, Agent
from tui.runtime.protocol.instructions import find_role
from tui.runtime.protocol.messages import UserMessage
from tui.runtime.protocol.tool import ToolError
from tui.runtime.providers.base import Provider

MAX_STEPS = 100


async def delegate(
    parent: Loop, connect: Callable[[str], Provider], call_id: str, task: str, role_name: str | None
) -> str:
    if (role := find_role(parent.instructions, role_name or MAIN)) is None:
        known = ", ".join(parent.instructions.roles)
        raise ToolError(f"There is no role {role_name!r}. Leave it out, or use one of: {known}.")
    agent = Agent(f"sub-{os.urandom(3).hex()}", role)
    offer = parent.broker.offer(agent)
    # A server that only this role is granted isn't running, so its tools are known by name alone.
    existing = {tool.name for tool in offer.withheld}
    wished = sorted(n for n in role.tools or () if n in existing or n.startswith("mcp__"))
    extensions = [tool.name for tool in offer.withheld if tool.source != "built-in"]
    withheld = tuple(dict.fromkeys([*wished, *extensions]))

    history = History(agent.id)
    history.add(UserMessage(task))
    provider = connect(role.model) if role.model else parent.provider
    window = None if role.model else parent.window.size
    name = "" if role.name == MAIN else role.name
    parent.bus.emit(events.SubagentStarted(agent.id, call_id, task, name, offer.names, withheld))
    unsubscribe = parent.bus.subscribe(history.apply)
    outcome: events.Outcome = "failed"
    try:
        loop = replace(parent, agent=agent, history=history, provider=provider, window_size=window)
        report = await parent.broker.hooks.until_done(agent, lambda: loop.run(max_steps=MAX_STEPS))
        outcome = "done"
        return report.text if report.stop == "end" else f"{report.text}\n[This report was cut off.]"
    except anyio.get_cancelled_exc_class():
        outcome = "interrupted"
        raise
    finally:
        unsubscribe()
        parent.bus.emit(events.SubagentFinished(agent.id, outcome))
