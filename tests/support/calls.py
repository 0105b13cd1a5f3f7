"""Calls one tool with no broker in between."""

from contextlib import nullcontext

from tui.runtime.protocol.agents import Agent
from tui.runtime.protocol.events import CallFinished
from tui.runtime.protocol.tool import CallContext
from tui.tools.files.tools import FILE_TOOLS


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


async def after_reading(workspace, *paths):
    """The context of a call that comes after the model has read these files."""
    results = [await run_tool(FILE_TOOLS[0], workspace, path=path) for path in paths]
    return context_for(workspace, past=lambda: [CallFinished("main", "read", r) for r in results])
