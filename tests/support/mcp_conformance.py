"""koda's client, as the official conformance suite runs one: the last argument is a URL."""

import json
import os
import sys
from types import SimpleNamespace

import anyio

from tui.runtime.agents import Agent
from tui.runtime.config.models import McpServer
from tui.runtime.questions import Answer
from tui.runtime.tool import ToolError
from tui.tools.mcp.client import Link
from tui.tools.mcp.schemas import validated
from tui.tools.mcp.tail import Tail

SAMPLES = {"string": "text", "number": 2, "integer": 2, "boolean": True}


def sample(schema):
    fields = schema.get("properties", {})
    return {name: SAMPLES.get(fields[name].get("type")) for name in schema.get("required", ())}


async def agree(question):
    return Answer("y", values=sample(question.form or {}))


def calls(tools):
    """Those that the scenario asks for, or else one of each tool."""
    if given := json.loads(os.environ.get("MCP_CONFORMANCE_CONTEXT", "{}")).get("toolCalls"):
        return [(call["name"], call["arguments"]) for call in given]
    if os.environ["MCP_CONFORMANCE_SCENARIO"].endswith("preservation"):
        rich, echo = tools
        return [(echo, {"schema": tools[rich]["inputSchema"]})]
    return [(name, sample(tool["inputSchema"])) for name, tool in tools.items()]


async def main(url):
    server = McpServer(name="conformance", url=url, oauth=True)
    context = SimpleNamespace(agent=Agent(), call_id="", ask=agree, output=print)
    link = Link(server, agree, Tail())
    async with link.open(None) as tools:
        for name, arguments in calls(tools):
            try:
                arguments = validated(arguments, tools[name]["inputSchema"])
            except ToolError:
                continue  # `sample` is too simple for this schema
            await link.call(name, arguments, context)


if __name__ == "__main__":
    anyio.run(main, sys.argv[-1])
