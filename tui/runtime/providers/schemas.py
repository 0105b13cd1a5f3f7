"""Tool names and JSON Schemas in the form that every provider accepts.

A schema only ever gets looser here. The broker checks arguments against the original.
"""

import re
import zlib
from typing import Any

from tui.runtime.protocol.messages import Json, ToolSpec, follow_ref

MAX_DEPTH = 10
MAX_NODES = 2_000  # references can multiply a small schema without end
MAX_ENUM_VALUES = 1_000

_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_-]{0,63}")
_PLAIN = {"type", "description", "enum", "required"}
_VALUES = _PLAIN | {"default", "format", "pattern", "minimum", "maximum"}
_VALUES |= {"minLength", "maxLength", "minItems", "maxItems"}
_STRICT = (_VALUES - {"default"}) | {"properties", "additionalProperties", "items", "anyOf"}
_STRICT |= {"const", "title", "$schema", "$defs", "$ref"}


def wire_name(name: str) -> str:
    if _NAME.fullmatch(name):
        return name
    digest = zlib.crc32(name.encode(errors="replace"))
    return f"_{re.sub(r'[^A-Za-z0-9_-]', '_', name[:54])}_{digest:08x}"


def portable(tool: ToolSpec, *, plain: bool = False) -> ToolSpec:
    """No references, and a root that is a plain object with properties."""
    schema = _Inliner(tool.parameters, plain).copy(tool.parameters, 0, ("#",))
    properties, required = schema.get("properties", {}), schema.get("required", [])
    branches = schema.get("anyOf", [])
    for branch in branches:
        for name, option in branch.get("properties", {}).items():
            properties[name] = _either(properties.get(name, option), option)
    if branches:
        required += [n for n in properties if all(n in b.get("required", ()) for b in branches)]
    root: Json = {"type": "object", "properties": properties}
    if required:
        root["required"] = list(dict.fromkeys(required))
    if "additionalProperties" in schema and not branches:
        root["additionalProperties"] = schema["additionalProperties"]
    return ToolSpec(wire_name(tool.name), tool.description, root)


def is_strict(schema: Any) -> bool:
    """Whether OpenAI can enforce it: each object requires all its keys, and allows no others."""
    if isinstance(schema, list):
        return all(map(is_strict, schema))
    if not isinstance(schema, dict):
        return False
    keys = schema.get("properties", {})
    if keys or "object" in str(schema.get("type")):
        is_closed = schema.get("additionalProperties") is False
        if not is_closed or set(schema.get("required", ())) != set(keys):
            return False
    parts = [*keys.values(), *schema.get("$defs", {}).values(), *schema.get("anyOf", ())]
    parts += [schema["items"]] if "items" in schema else []
    return schema.keys() <= _STRICT and is_strict(parts)


def _either(first: Json, second: Json) -> Json:
    options = first["anyOf"] if list(first) == ["anyOf"] else [first]
    return first if second in (first, *options) else {"anyOf": [*options, second]}


class _Inliner:
    def __init__(self, root: Json, plain: bool) -> None:
        self._root, self._plain, self._nodes = root, plain, 0

    def copy(self, node: Any, depth: int, inside: tuple[str, ...]) -> Json:
        if not isinstance(node, dict):
            return {}
        self._nodes += 1
        kept = _PLAIN if self._plain else _VALUES
        out = {key: value for key, value in node.items() if key in kept and key != "required"}
        if "const" in node:
            out["enum"] = [node["const"]]
        values = out.get("enum")
        if not isinstance(values, list) or not 0 < len(values) <= MAX_ENUM_VALUES:
            out.pop("enum", None)
        elif self._plain and not all(isinstance(value, str) for value in values):
            del out["enum"]
        if depth < MAX_DEPTH and len(inside) < 3 * MAX_DEPTH and self._nodes < MAX_NODES:
            self._descend(node, out, depth, inside)
        kinds = out.get("type")
        if kinds == "array" or (isinstance(kinds, list) and "array" in kinds):
            out.setdefault("items", {"type": "string"} if self._plain else {})
        if self._plain and isinstance(kinds, list):
            out["type"] = next((kind for kind in kinds if kind != "null"), "string")
        return out

    def _descend(self, node: Json, out: Json, depth: int, inside: tuple[str, ...]) -> None:
        def child(value: Any) -> Json:
            return self.copy(value, depth + 1, inside)

        def listed(key: str) -> list[Any]:
            return value if isinstance(value := node.get(key), list) else []

        if isinstance(properties := node.get("properties"), dict):
            out["properties"] = {name: child(value) for name, value in properties.items()}
        if isinstance(node.get("items"), dict) and "prefixItems" not in node:
            out["items"] = child(node["items"])
        if "additionalProperties" in node and "patternProperties" not in node and not self._plain:
            others = node["additionalProperties"]
            out["additionalProperties"] = others if isinstance(others, bool) else child(others)
        if options := listed("anyOf") or listed("oneOf"):
            out["anyOf"] = [child(option) for option in options]
        parts = [child(part) for part in listed("allOf")]
        if isinstance(pointer := node.get("$ref"), str):
            reached = MAX_DEPTH if pointer in inside else depth  # a cycle keeps its type alone
            parts.append(self.copy(follow_ref(self._root, pointer), reached, (*inside, pointer)))
        required = [name for name in listed("required") if isinstance(name, str)]
        for part in parts:
            required += part.pop("required", [])
            if "properties" in part:
                out["properties"] = part.pop("properties") | out.get("properties", {})
            out.update(part | out)
        if self._plain:
            required = [name for name in required if name in out.get("properties", ())]
        if required:
            out["required"] = list(dict.fromkeys(required))
