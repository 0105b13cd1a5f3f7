"""The schema of a whole reply, which llama.cpp turns into the grammar that decoding obeys."""

import json
import re
from collections.abc import Sequence
from typing import Any

from tui.runtime.protocol.messages import Json, ToolSpec, follow_ref

# Past these, a part of a tool's schema admits any value. The broker still checks the whole schema.
MAX_DEPTH = 12
MAX_PARTS = 500
MAX_CHOICES = 200

TYPES = ("string", "number", "integer", "boolean", "null", "array", "object")
ANYTHING: Json = {"type": [name for name in TYPES if name != "integer"]}


def reply_schema(tools: Sequence[ToolSpec], *, is_answer_empty: bool = False) -> Json:
    calls = [exactly(name={"const": tool.name}, arguments=arguments_of(tool)) for tool in tools]
    answer = {"const": ""} if is_answer_empty else {"type": "string"}
    return {"anyOf": [*calls, exactly(answer=answer)]}


def without_references(schema: Json) -> Json:
    """The converter could try to fetch what a reference names."""
    return _Simplifier(schema).simplify(schema, 0) if '"$ref"' in json.dumps(schema) else schema


def exactly(**fields: Json) -> Json:
    return _object(fields, list(fields))


def _object(fields: Json, required: list[str]) -> Json:
    return {
        "type": "object",
        "properties": fields,
        "required": required,
        "additionalProperties": False,
    }


def arguments_of(tool: ToolSpec) -> Json:
    """The tool's schema, cut down to shapes, types and choices.

    A server may send any schema, and one pattern, bound or reference that the converter can't take
    would fail every request. Nor may the converter see a reference, which it could try to fetch.
    """
    shape = _Simplifier(tool.parameters).simplify(tool.parameters, 0)
    if "properties" in shape or "anyOf" in shape:
        return shape
    is_open = tool.parameters.get("additionalProperties") or tool.parameters.keys() & {"allOf"}
    return {"type": "object"} if is_open else exactly()


class _Simplifier:
    def __init__(self, root: Json) -> None:
        self._root = root
        self._parts = 0

    def simplify(self, schema: Any, depth: int) -> Json:
        self._parts += 1
        if not isinstance(schema, dict) or depth > MAX_DEPTH or self._parts > MAX_PARTS:
            return ANYTHING
        shape = self._shape(schema, depth + 1)
        note = schema.get("description")
        return shape | {"description": note} if isinstance(note, str) else shape

    def _shape(self, schema: Json, depth: int) -> Json:
        match schema:
            case {"$ref": str(pointer)}:
                return self.simplify(follow_ref(self._root, pointer), depth)
            case {"const": value} if _is_plain(value):
                return {"enum": [value]}
            case {"enum": [_, *_] as values} if len(values) <= MAX_CHOICES and all(
                map(_is_plain, values)
            ):
                return {"enum": values}
            case {"type": [_, *_] as names}:
                return self._either([schema | {"type": name} for name in names], depth)
            case {"type": "string" | "number" | "integer" | "boolean" | "null" as name}:
                return {"type": name}
            case {"type": "array"}:
                return {"type": "array", "items": self.simplify(schema.get("items"), depth)}
            case {"properties": dict(fields)} if fields:
                return self._fields(schema, fields, depth)
            case {"anyOf": [_, *_] as options} | {"oneOf": [_, *_] as options}:
                return self._either(options, depth)
            case {"allOf": [only]}:
                return self.simplify(only, depth)
            case {"type": "object"}:
                return {"type": "object"}
        return ANYTHING

    def _either(self, options: list[Any], depth: int) -> Json:
        if len(options) > MAX_CHOICES:
            return ANYTHING
        return {"anyOf": [self.simplify(option, depth) for option in options]}

    def _fields(self, schema: Json, fields: Json, depth: int) -> Json:
        if len(fields) > MAX_CHOICES:
            return {"type": "object"}
        listed = schema.get("required")
        required = [name for name in fields if isinstance(listed, list) and name in listed]
        # The grammar puts the required ones first, and the prompt must show the same order.
        order = dict.fromkeys([*required, *fields])
        shape = _object({name: self.simplify(fields[name], depth) for name in order}, required)
        # For an open object, the converter puts the names' letters in its rules unescaped.
        plain = all(re.fullmatch(r"[\w.$ -]{1,100}", name) for name in fields)
        return shape | {"additionalProperties": plain and bool(schema.get("additionalProperties"))}


def _is_plain(value: Any) -> bool:
    return not isinstance(value, dict | list)
