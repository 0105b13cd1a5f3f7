"""The one function that decides which tools an agent has."""

from collections.abc import Iterable, Sequence

from tui.runtime.protocol.agents import Agent, Mode, Role
from tui.runtime.protocol.tool import Availability, Tool


class Offer:
    def __init__(self, tools: Iterable[Tool], withheld: Iterable[Tool]) -> None:
        self.tools, self.withheld = tuple(tools), tuple(withheld)
        self.names = tuple(tool.name for tool in self.tools)
        self.specs = tuple(tool.spec for tool in self.tools)

    def find(self, name: str) -> Tool | None:
        return self.tools[self.names.index(name)] if name in self.names else None


def offer(tools: Sequence[Tool], agent: Agent, mode: Mode, model: str = "") -> Offer:
    """Where one tool replaces another, only the one that suits `model` is offered or withheld."""
    unsuited = set()
    aliases: dict[str, str] = {}
    for tool in tools:
        if tool.replaces:
            unsuited.add(tool.replaces if tool.suits(model) else tool.name)
            aliases |= {tool.name: tool.replaces, tool.replaces: tool.name}
    given, withheld = [], []
    for tool in tools:
        if tool.name in unsuited:
            continue
        names = {tool.name, aliases.get(tool.name, tool.name)}
        if _is_for_role(tool, names, agent.role) and (form := _offered_form(tool, agent, mode)):
            given.append(form)
        else:
            withheld.append(tool)
    return Offer(given, withheld)


def _is_for_role(tool: Tool, names: set[str], role: Role) -> bool:
    if tool.roles is not None:  # an MCP grant names its role, so the role need not list the tool
        return role.name in tool.roles
    return role.tools is None or not names.isdisjoint(role.tools)


def _offered_form(tool: Tool, agent: Agent, mode: Mode) -> Tool | None:
    if not agent.is_subagent and mode != "plan":
        return tool
    if tool.source != "built-in":
        return None
    if agent.is_subagent:
        return tool.in_subagent or (tool if tool.availability >= Availability.SUBAGENT else None)
    return tool.in_plan or (tool if tool.availability >= Availability.PLAN else None)
