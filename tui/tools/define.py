"""Turns a function with a pydantic model of its arguments into a tool."""

from collections.abc import Awaitable, Callable
from types import NoneType
from typing import Any, Literal, TypeVar, get_args, get_origin

from pydantic import BaseModel, ConfigDict, ValidationError

from tui.runtime.protocol.messages import Json, ToolSpec
from tui.runtime.protocol.tool import Action, CallContext, Tool, ToolError


class Arguments(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True)


A = TypeVar("A", bound=Arguments)
_BOUNDS = {"ge": "minimum", "gt": "exclusiveMinimum", "le": "maximum"}
_JSON_TYPES = {str: "string", int: "integer", float: "number", bool: "boolean"}


def _schema(kind: Any) -> Json:
    """A short schema, since every request repeats it. Pydantic's own is slow to build."""
    origin, inner = get_origin(kind), get_args(kind)
    if origin is Literal:
        return {"type": "string", "enum": list(inner)}
    if origin is list:
        return {"type": "array", "items": _schema(inner[0])}
    if NoneType in inner:
        return _schema(inner[0])
    if kind in _JSON_TYPES:
        return {"type": _JSON_TYPES[kind]}
    schema: Json = {"type": "object", "properties": {}}
    for name, field in kind.model_fields.items():
        told = {"description": field.description} if field.description else {}
        own = _schema(field.annotation)
        schema["properties"][name] = own | _limits(own["type"], field.metadata) | told
        if field.is_required():
            schema.setdefault("required", []).append(name)
    return schema


def _limits(kind: str, constraints: list[Any]) -> Json:
    """The ranges of numbers and lists. No model comes near the limit on a string's length."""
    names = {"max_length": "maxItems"} if kind == "array" else _BOUNDS
    return {
        keyword: getattr(constraint, name)
        for constraint in constraints
        for name, keyword in names.items()
        if hasattr(constraint, name)
    }


def builtin(
    name: str,
    description: str,
    arguments: type[A],
    prepare: Callable[[A, CallContext], Awaitable[Action]],
    **traits: Any,
) -> Tool:
    """`traits` are further fields of `Tool`."""

    async def checked(raw: Json, context: CallContext) -> Action:
        try:
            # Models write null for an optional argument that they mean to leave out.
            valid = arguments.model_validate({k: v for k, v in raw.items() if v is not None})
        except ValidationError as error:
            faults = (f"{'.'.join(map(str, e['loc']))}: {e['msg']}" for e in error.errors())
            takes = ", ".join(arguments.model_fields)
            raise ToolError(f"{'; '.join(faults)}. {name} takes: {takes}.") from None
        return await prepare(valid, context)

    return Tool(ToolSpec(name, description, _schema(arguments)), checked, **traits)
