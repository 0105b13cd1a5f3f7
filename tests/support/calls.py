"""Calls one tool with no broker in between."""

from contextlib import nullcontext

from tui.runtime.protocol.agents import Agent
from tui.runtime.protocol.tool import CallContext


async def _nobody(*_):
    return None


def context_for(workspace, **changes):
    fields = {
        "agent": Agent(),
        "call_id": "call",
        "workspace": workspace,
        "budget": 30_000,
        "output": lambda text: None,
        "permit": _nobody,
        "ask": _nobody,
        "emit": lambda event: None,
        "delegate": _nobody,
        "watching": nullcontext,
    }
    return CallContext(**fields | changes)


async def run_tool(tool, workspace, /, **arguments):
    action = await tool.prepare(arguments, context_for(workspace))
    return await action.run()
