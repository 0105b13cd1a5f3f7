"""The one part of a tour that is not real."""

import json
import re
from collections.abc import Generator
from dataclasses import replace
from itertools import count

import anyio

from tui.api import Listener, ProviderError, Reply, Request
from tui.runtime.protocol.messages import AssistantMessage, ToolCall, ToolMessage, UserMessage

THINK_S = 0.5
WORD_S = 0.025

Script = Generator[AssistantMessage, list[ToolMessage], None]
"""Yields each reply, and is sent the real results of that reply's calls, in their order."""


def call(tool: str, **arguments: str) -> ToolCall:
    return ToolCall("", tool, json.dumps(arguments))


def say(text: str = "", *calls: ToolCall) -> AssistantMessage:
    return AssistantMessage(text, calls=calls)


def found(pattern: str, result: ToolMessage) -> re.Match[str]:
    """A script takes its facts from here, so it stops rather than say what did not happen."""
    if match := re.search(pattern, result.text, re.MULTILINE):
        return match
    raise ProviderError(f"A tool's result is not what the script expects: {result.text}")


class ScriptedModel:
    model = "scripted model"
    constrained = False
    parameters = None

    def __init__(self, speed: float) -> None:
        self.scripts: dict[str, Script] = {}  # by the prompt, or the subagent's task
        self._speed = speed
        self._ids = count(1)

    async def complete(self, request: Request, listener: Listener) -> Reply:
        reply = self._next(request)
        await anyio.sleep(THINK_S / self._speed)
        for word in re.findall(r"\S+\s*", reply.text):
            listener.text(word)
            await anyio.sleep(WORD_S / self._speed)
        calls = tuple(replace(each, id=f"call-{next(self._ids)}") for each in reply.calls)
        return Reply(replace(reply, calls=calls))

    def _next(self, request: Request) -> AssistantMessage:
        results: dict[str, ToolMessage] = {}
        script, calls = None, None
        for message in request.messages:
            match message:
                case UserMessage(typed=True):
                    script, calls = self.scripts[message.text], None
                case AssistantMessage():
                    calls = message.calls
                case ToolMessage():
                    results[message.call_id] = message
        assert script
        return script.send([results[each.id] for each in calls]) if calls else next(script)

    async def context_window(self) -> int | None:
        return None

    async def aclose(self) -> None:
        pass
