"""The one function that decides which tools an agent has."""

from collections.abc import Iterable

from tui.runtime.protocol.agents import Agent, Mode
from tui.runtime.protocol.tool import Availability, Tool


class Offer:
    def __init__(self, tools: Iterable[Tool], withheld: Iterable[Tool]) -> None:
        self.tools, self.withheld = tuple(tools), tuple(withheld)
        self.names = tuple(tool.name for tool in self.tools)
        self.specs = tuple(tool.spec for tool in self.tools)

    def find(self, name: str) -> Tool | None:
        return self.tools[self.names.index(name)] if name in self.names else None


def offer(tools: Iterable[Tool], agent: Agent, mode: Mode) -> Offer:
    given, withheld = [], []
    for tool in tools:
        if form := _offered_form(tool, agent, mode):
            given.append(form)
        else:
            withheld.append(tool)
    return Offer(given, withheld)


def _offered_form(tool: Tool, agent: Agent, mode: Mode) -> Tool | None:
    if tool.roles is not None:  # an MCP grant names the role, and so speaks for itself
        listed = agent.role.name in tool.roles
    else:
        listed = agent.role.tools is None or tool.name in agent.role.tools
    if not listed:
        return None
    if not agent.is_subagent and mode != "plan":
        return tool
    if tool.source != "built-in":
        return None
    if agent.is_subagent:
        return tool if tool.availability >= Availability.SUBAGENT else None
    return tool.in_plan or (tool if tool.availability >= Availability.PLAN else None)
