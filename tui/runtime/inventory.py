"""What `/tools` and `koda tools` show: the offer function's answers, side by side."""

from dataclasses import dataclass

from tui.runtime.agent.history import tokens_of_tools
from tui.runtime.protocol.events import Source
from tui.runtime.protocol.messages import Json
from tui.runtime.session import Session


@dataclass(frozen=True)
class ToolRow:
    name: str
    source: Source
    asks: str
    top_level: bool
    plan: bool
    subagent: bool
    narrowed_in_plan: bool
    tokens: int  # what it adds to every request
    description: str
    parameters: Json
    details: dict[str, str]


def inventory(session: Session) -> list[ToolRow]:
    top, plan, sub = session.offer("ask"), session.offer("plan"), session.offer(subagent=True)
    at_top, in_plan, for_subagent = set(top.names), set(plan.names), set(sub.names)
    return [
        ToolRow(
            tool.name,
            tool.source,
            tool.asks,
            tool.name in at_top,
            tool.name in in_plan,
            tool.name in for_subagent,
            tool.name in in_plan and tool.in_plan is not None,
            tokens_of_tools([tool.spec]),
            tool.spec.description,
            tool.spec.parameters,
            dict(tool.details),
        )
        for tool in (*top.tools, *top.withheld)
    ]
