"""Holds an answer to the user's JSON Schema, by checking it and asking again."""

import json
import re
from collections.abc import Awaitable, Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from jsonschema import Draft202012Validator, SchemaError, exceptions, validators
from referencing import Registry, Resource
from referencing.exceptions import Unresolvable
from referencing.jsonschema import DRAFT202012

from tui.runtime.protocol.messages import AssistantMessage, Json
from tui.runtime.util.errors import ConfigError, KodaError, explain
from tui.runtime.util.text import one_line

MAX_SCHEMA_BYTES = 2**20
MAX_TRIES = 3
_FENCED = re.compile(r"^```\w*\s*\n(.*?)^```", re.DOTALL | re.MULTILINE)


def load_schema(path: Path) -> Json:
    try:
        with path.open("rb") as file:
            data = file.read(MAX_SCHEMA_BYTES + 1)
        if len(data) > MAX_SCHEMA_BYTES:
            raise ValueError("it is over 1 MiB")
        if not isinstance(schema := json.loads(data), dict):
            raise ValueError("it is not a JSON object")
        validators.validator_for(schema, Draft202012Validator).check_schema(schema)
        _check_references(schema)
    except SchemaError as error:
        raise ConfigError(f"{path} is not a valid JSON Schema. {_describe(error)}") from None
    except json.JSONDecodeError as error:
        raise ConfigError(f"{path} is not JSON: {error}.") from None
    except (OSError, ValueError, TypeError, RecursionError) as error:
        reason = explain(error) if isinstance(error, OSError) else error
        raise ConfigError(f"Can't use {path} as the output schema: {reason}") from None
    return schema


def _check_references(schema: Json) -> None:
    """Raises ValueError now, and not once the whole task has been paid for."""
    root = Resource.from_contents(schema, default_specification=DRAFT202012)
    waiting = [(root, Registry[Any]().resolver_with_root(root))]
    while waiting:
        resource, resolver = waiting.pop()
        if isinstance(resource.contents, dict) and (reference := resource.contents.get("$ref")):
            try:
                resolver.lookup(reference)
            except Unresolvable:
                raise ValueError(f"its $ref {reference} leads to nothing in the file") from None
        waiting += ((each, resolver.in_subresource(each)) for each in resource.subresources())


def instruction(schema: Json) -> str:
    return (
        "When the work is done, your final answer must be one JSON value and nothing else. "
        f"It must fit this JSON Schema:\n{json.dumps(schema, ensure_ascii=False)}"
    )


async def fitting_value(
    schema: Json, answer: AssistantMessage, ask_again: Callable[[str], Awaitable[AssistantMessage]]
) -> object:
    """Raises KodaError if no answer fits within `MAX_TRIES`."""
    tries = 1
    while True:
        try:
            return _parse(answer.text, schema)
        except ValueError as fault:
            if tries == MAX_TRIES:
                raise KodaError(f"No answer fit the schema in {tries} tries. {fault}") from None
            tries += 1
            answer = await ask_again(f"That answer does not fit. {fault}\n{instruction(schema)}")


def _parse(text: str, schema: Json) -> object:
    value = _json_in(text)
    # An empty registry keeps a "$ref" from being fetched over the network.
    kind = validators.validator_for(schema, Draft202012Validator)
    try:
        fault = exceptions.best_match(kind(schema, registry=Registry()).iter_errors(value))
    except (Unresolvable, RecursionError) as error:
        raise KodaError(
            f"The output schema has a reference that leads nowhere, or to itself: {error}"
        ) from None
    if fault:
        raise ValueError(_describe(fault))
    return value


def _json_in(text: str) -> Any:
    """Models often put the value in a code block, whatever they are told."""
    blocks = _FENCED.findall(text)
    for candidate in (text, *(blocks if len(blocks) == 1 else ())):
        with suppress(ValueError, RecursionError):
            value = json.loads(candidate)
            json.dumps(value, allow_nan=False)  # Python reads NaN, which is not JSON
            return value
    raise ValueError("It is not JSON.")


def _describe(error: exceptions.ValidationError | SchemaError) -> str:
    return f"At {error.json_path}: {one_line(error.message, 400)}."
