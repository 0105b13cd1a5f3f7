"""Turns a function with a pydantic model of its arguments into a tool."""

from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

from pydantic import BaseModel, ConfigDict, ValidationError

from tui.runtime.messages import Json, ToolSpec
from tui.runtime.tool import Action, CallContext, Tool, ToolError


class Arguments(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True)


A = TypeVar("A", bound=Arguments)
_WORTH_THEIR_BYTES = ("type", "enum", "description")


def _lean(schema: Json, definitions: Json) -> Json:
    """Every request repeats the schema, so it keeps only what guides a model."""
    if "anyOf" in schema:  # an optional value
        schema = schema["anyOf"][0] | {k: v for k, v in schema.items() if k != "anyOf"}
    if "$ref" in schema:
        schema = definitions[schema["$ref"].rpartition("/")[2]]
    lean = {key: schema[key] for key in _WORTH_THEIR_BYTES if key in schema}
    if "items" in schema:
        lean["items"] = _lean(schema["items"], definitions)
    if "properties" in schema:
        lean["properties"] = {k: _lean(v, definitions) for k, v in schema["properties"].items()}
    if "required" in schema:
        lean["required"] = schema["required"]
    return lean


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

    schema = arguments.model_json_schema()
    spec = ToolSpec(name, description, _lean(schema, schema.get("$defs", {})))
    return Tool(spec, checked, **traits)
