"""Writes a request as plain chat turns, since the grammar's format takes the place of `tools`.

A turn's text depends only on that turn, so each prompt begins with the one before it, and the
server reads only what is new.
"""

import json
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import groupby

from tui.runtime.protocol.messages import (
    AssistantMessage,
    Json,
    Message,
    ToolCall,
    ToolSpec,
    UserMessage,
)
from tui.runtime.providers.base import Request
from tui.runtime.providers.local.grammar import ANYTHING, arguments_of
from tui.runtime.providers.local.markers import Markers
from tui.runtime.providers.repair import repair

ORIGIN = "local"
RULES = """\
Reply with one JSON object.
To use a tool: {"name": "TOOL", "arguments": {...}}
To answer, when the work is done or no tool fits: {"answer": "your message to the user"}
Escape quotes inside a string: {"answer": "It reads `row[\\"id\\"]`."}
Nothing changes unless you call a tool."""


def render(request: Request, markers: Markers) -> Request:
    """The same request with no tools, and only text from the user and the assistant in turn."""
    system = markers.defuse(request.system)
    if request.tools:
        listing = markers.defuse("\n".join(map(describe_tool, request.tools)))
        system = f"{system}\n\nTools:\n{listing}\n\n{RULES}"
    turns = _turns(request.messages, markers, as_json=bool(request.tools))
    messages: list[Message] = []
    # Some templates refuse two turns in a row from one side.
    for from_model, run in groupby(turns, key=lambda turn: turn[0]):
        text = "\n\n".join(text for _, text in run)
        messages.append(AssistantMessage(text) if from_model else UserMessage(text))
    return replace(request, system=system, messages=messages, tools=())


def describe_tool(tool: ToolSpec) -> str:
    shape = arguments_of(tool)
    notes = [
        f"{name}: {field['description']}"
        for name, field in shape.get("properties", {}).items()
        if field.get("description")
    ]
    text = " ".join([f"- {tool.name} {_type(shape)}", tool.description, *notes])
    return " ".join(text.split())


def _type(shape: Json) -> str:
    match shape:
        case {"enum": values}:
            return "|".join(map(_json, values))
        case {"anyOf": options}:
            return "|".join(map(_type, options))
        case {"items": item}:
            return f"[{_type(item)}]"
        case {"properties": fields, "required": required}:
            parts = (f"{n}{'' if n in required else '?'}: {_type(f)}" for n, f in fields.items())
            return f"{{{', '.join(parts)}}}"
    return "any" if shape["type"] == ANYTHING["type"] else str(shape["type"])


def _turns(
    messages: Sequence[Message], markers: Markers, *, as_json: bool
) -> Iterator[tuple[bool, str]]:
    """Each text, and whether it is the model's. Calls made together become one after another."""
    for round_ in repair(messages, ORIGIN, set(), images=False):
        reply = round_.reply or AssistantMessage()
        verbatim = reply.replay[0]["text"] if reply.replay else ""
        if reply.text and (reply.calls or not as_json):
            yield True, markers.defuse(reply.text)
        elif reply.text:
            yield True, markers.defuse(verbatim or answer_text(reply.text))
        for call, result in zip(reply.calls, round_.results, strict=True):
            yield True, markers.defuse(verbatim or call_text(call))
            text = markers.defuse(f"Error: {result.text}" if result.is_error else result.text)
            yield False, f"<tool_response>\n{text}\n</tool_response>"
        for text in round_.texts:
            yield False, markers.defuse(text)


def answer_text(text: str) -> str:
    return _json({"answer": text})


def call_text(call: ToolCall) -> str:
    return f'{{"name": {_json(call.name)}, "arguments": {call.arguments}}}'


def _json(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)
