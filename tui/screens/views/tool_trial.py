"""Trying a tool by hand: from its schema to a form, and from the form to a call."""

import json
from collections.abc import Iterator
from typing import NamedTuple

from anyio import to_thread

from tui.api import ToolRow, check_mcp_arguments
from tui.runtime.protocol.messages import Json, ToolCall
from tui.runtime.util.errors import KodaError
from tui.screens.dialogs.forms import FormScreen
from tui.widgets.approval.form import keyword, properties
from tui.widgets.keys import Keys

_SCALARS = ("string", "integer", "number", "boolean")
_EXAMPLES = {"array": 'A JSON list, like ["a", "b"].', "object": 'A JSON object, like {"a": 1}.'}


class Argument(NamedTuple):
    name: str
    schema: Json
    required: bool

    @property
    def kind(self) -> str:
        return keyword(self.schema, "type", str) or "JSON"

    @property
    def about(self) -> str:
        return keyword(self.schema, "description", str) or ""

    @property
    def choices(self) -> list[object]:
        return keyword(self.schema, "enum", list) or []

    @property
    def is_json(self) -> bool:
        return self.kind not in _SCALARS and not self.choices


def arguments_of(schema: Json) -> Iterator[Argument]:
    for name, own, required in properties(schema):
        yield Argument(name, _without_null(own), required)


def _without_null(schema: Json) -> Json:
    """A string that may be null is a string that may be left out."""
    match schema:
        case {"type": [str(kind), "null"] | ["null", str(kind)]}:
            return schema | {"type": kind}
        case {"anyOf": [dict(only), {"type": "null"}] | [{"type": "null"}, dict(only)], **rest}:
            return only | {str(key): value for key, value in rest.items()}
    return schema


def _field(argument: Argument) -> Json:
    """With no default: what is left empty is left out, as the model would leave it."""
    default = argument.schema.get("default")
    about = [argument.about, "" if default is None else f"Default: {json.dumps(default)}."]
    if argument.is_json:
        about.insert(0, _EXAMPLES.get(argument.kind, 'JSON: "text", 1, [1, 2] or {"a": 1}.'))
    kept = {} if argument.is_json else argument.schema
    if values := [True, False] if argument.kind == "boolean" else argument.choices:
        # Enter takes the first option, and must not switch on what the user is only passing.
        unset = [] if argument.required else [{"const": None, "title": "left out"}]
        named = ({"const": v, "title": v if isinstance(v, str) else json.dumps(v)} for v in values)
        kept = {"oneOf": [*unset, *named]}
    shown = {"title": argument.name, "description": " ".join(filter(None, about)), "default": None}
    return kept | shown


def _call(entry: ToolRow, values: Json) -> ToolCall:
    for argument in arguments_of(entry.parameters):
        if argument.is_json and argument.name in values:
            try:
                values[argument.name] = json.loads(values[argument.name])
            except (ValueError, RecursionError) as error:
                raise KodaError(f"{argument.name} is not JSON. {error}.") from None
    if entry.source == "mcp":
        check_mcp_arguments(values, entry.parameters)
    return ToolCall("", entry.name, json.dumps(values, ensure_ascii=False))


def trial_form(entry: ToolRow, keys: Keys) -> FormScreen[ToolCall]:
    arguments = list(arguments_of(entry.parameters))
    schema = {
        "properties": {argument.name: _field(argument) for argument in arguments},
        "required": [argument.name for argument in arguments if argument.required],
    }

    async def accept(values: Json) -> ToolCall:
        return await to_thread.run_sync(_call, entry, values)

    about = entry.description if arguments else f"It takes no arguments. {entry.description}"
    return FormScreen(f"Try {entry.name}", about, schema, accept, keys)
