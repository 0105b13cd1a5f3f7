"""koda's client, as the official conformance suite runs one: the last argument is a URL."""

import json
import os
import sys
from types import SimpleNamespace

import anyio
import httpx2

from tui.runtime.config.models import McpServer
from tui.runtime.protocol.agents import Agent
from tui.runtime.protocol.questions import Answer
from tui.runtime.protocol.tool import ToolError
from tui.tools.mcp.client import McpClient
from tui.tools.mcp.schemas import validated
from tui.tools.mcp.stderr_buffer import StderrBuffer

CONTEXT = json.loads(os.environ.get("MCP_CONFORMANCE_CONTEXT", "{}"))
SAMPLES = {"string": "text", "number": 2, "integer": 2, "boolean": True}


def sample(schema):
    fields = schema.get("properties", {})
    return {name: SAMPLES.get(fields[name].get("type")) for name in schema.get("required", ())}


async def agree(question):
    return Answer("y", values=sample(question.form or {}))


def calls(tools):
    """Those that the scenario asks for, or else one of each tool."""
    if given := CONTEXT.get("toolCalls"):
        return [(call["name"], call["arguments"]) for call in given]
    if os.environ["MCP_CONFORMANCE_SCENARIO"].endswith("preservation"):
        rich, echo = tools
        return [(echo, {"schema": tools[rich]["inputSchema"]})]
    return [(name, sample(tool["inputSchema"])) for name, tool in tools.items()]


def registered_client(url):
    """A user knows where they registered their app. Here the server has to tell."""
    if not os.environ["MCP_CONFORMANCE_SCENARIO"].endswith("pre-registration"):
        return None
    metadata = httpx2.get(url.replace("/mcp", "/.well-known/oauth-protected-resource/mcp"))
    (issuer,) = metadata.json()["authorization_servers"]
    return {"issuer": issuer, "id": CONTEXT["client_id"], "secret": CONTEXT["client_secret"]}


async def main(url):
    server = McpServer(name="conformance", url=url, oauth=True, oauth_client=registered_client(url))
    context = SimpleNamespace(agent=Agent(), call_id="", ask=agree, output=print)
    link = McpClient(server, agree, StderrBuffer(), tools_only=True)
    async with link.open(None) as listing:
        tools = listing.latest
        for name, arguments in calls(tools):
            try:
                arguments = validated(arguments, tools[name]["inputSchema"])
            except ToolError:
                continue  # `sample` is too simple for this schema
            await link.call(name, arguments, context)


if __name__ == "__main__":
    anyio.run(main, sys.argv[-1])
