"""Checks a call against a schema that a server wrote, at a cost that the server can't raise."""

import re
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from functools import cache, lru_cache
from itertools import islice
from typing import Any

from jsonschema import Draft202012Validator, ValidationError, validators
from pydantic_core import SchemaError, SchemaValidator, core_schema
from referencing import Registry

from tui.runtime.protocol.messages import Json
from tui.runtime.protocol.tool import ToolError
from tui.runtime.util.text import one_line

MAX_VALUES = 100_000
MAX_STEPS = 200_000
MAX_FAULTS = 200
FAULTS_NAMED = 5
# jsonschema matches these with an engine that can backtrack for ever, or in uncounted steps.
_UNBOUNDED = frozenset({"patternProperties", "unevaluatedProperties", "unevaluatedItems"})
_steps_left: ContextVar[Iterator[int]] = ContextVar("steps_left")
_Keyword = Callable[[Any, Any, Any, Any], Any]


class _Undecidable(Exception):
    pass


def validated(arguments: Json, schema: Json) -> Json:
    """Raises ToolError. What koda can't judge by the schema is left to the server."""
    _check_values(arguments)
    if not (errors := _errors(arguments, schema)):
        return arguments
    # Models write null for an argument that they mean to leave out. Where the schema takes null,
    # it may mean "clear this", and stays.
    faulted = {error.absolute_path[0] for error in errors if error.absolute_path}
    described = schema.get("properties", ())
    present = {
        name: value
        for name, value in arguments.items()
        if value is not None or (name in described and name not in faulted)
    }
    if errors := _errors(present, schema):
        raise ToolError("; ".join(map(_worded, errors[:FAULTS_NAMED])))
    return present


def _check_values(arguments: Json) -> None:
    values: list[Any] = [arguments]
    for value in values:  # The loop appends to this list.
        if isinstance(value, dict | list):
            values += (*value, *value.values()) if isinstance(value, dict) else value
        elif isinstance(value, str) and re.search("[\ud800-\udfff]", value):
            raise ToolError("An argument holds half of a surrogate pair. Write whole characters.")
        if len(values) > MAX_VALUES:
            raise ToolError(f"The arguments hold over {MAX_VALUES:,} values. Split the call.")


def _errors(arguments: Json, schema: Json) -> list[ValidationError]:
    _steps_left.set(iter(range(MAX_STEPS)))
    try:
        bounded = _bounded(validators.validator_for(schema, default=Draft202012Validator))
        # An empty registry: no `$ref` is ever fetched.
        errors = bounded(_without_dialects(schema), registry=Registry()).iter_errors(arguments)
        return list(islice(errors, MAX_FAULTS))
    except Exception:  # a broken schema can fail in any way
        return []


def _worded(error: ValidationError) -> str:
    return f"{'.'.join(map(str, error.absolute_path)) or 'arguments'}: {one_line(error.message)}"


@cache  # defining the class takes ten times as long as a usual check
def _bounded(dialect: Any) -> Any:
    keywords = {**dialect.VALIDATORS, "pattern": _pattern, "uniqueItems": lambda *_: ()}
    return validators.extend(dialect, {k: _counted(v) for k, v in keywords.items()})  # type: ignore[no-untyped-call]


def _counted(check: _Keyword) -> _Keyword:
    def step(validator: Any, value: Any, instance: Any, within: Json) -> Any:
        if next(_steps_left.get(), None) is None or within.keys() & _UNBOUNDED:
            raise _Undecidable
        return check(validator, value, instance, within)

    return step


def _without_dialects(schema: Any) -> Any:
    """At each `$schema`, jsonschema would switch to its own unbounded validator."""
    if isinstance(schema, dict):
        return {
            key: _without_dialects(value)
            for key, value in schema.items()
            if key != "$schema" or not isinstance(value, str)  # or an argument has that name
        }
    return list(map(_without_dialects, schema)) if isinstance(schema, list) else schema


@lru_cache(maxsize=256)
def _matcher(pattern: str) -> SchemaValidator:
    """Rust's engine takes linear time, and refuses the patterns for which it could not."""
    try:
        return SchemaValidator(core_schema.str_schema(pattern=pattern))
    except SchemaError:
        return SchemaValidator(core_schema.str_schema())


def _pattern(
    validator: Any, pattern: str, instance: Any, within: Json
) -> Iterator[ValidationError]:
    if isinstance(instance, str) and not _matcher(pattern).isinstance_python(instance):
        yield ValidationError(f"{instance!r} does not match {pattern!r}")
