"""Checks a call against a schema that a server wrote, at a cost that the server can't raise."""

from collections.abc import Callable, Iterator
from functools import lru_cache
from typing import Any

from jsonschema import Draft202012Validator, ValidationError, validators
from pydantic_core import SchemaError, SchemaValidator, core_schema
from referencing import Registry

from tui.runtime.messages import Json
from tui.runtime.text import one_line
from tui.runtime.tool import ToolError

DEEPEST = 32
MOST_VALUES = 100_000
MOST_STEPS = 200_000
FAULTS_NAMED = 5
_Keyword = Callable[[Any, Any, Any, Any], Any]


class _Undecidable(Exception):
    pass


def validated(arguments: Json, schema: Json) -> Json:
    """Raises ToolError. What koda can't judge by the schema is left to the server."""
    _check_size(arguments)
    if not _faults(arguments, schema):
        return arguments
    # Models write null for an optional argument that they mean to leave out.
    present = {name: value for name, value in arguments.items() if value is not None}
    if faults := _faults(present, schema):
        raise ToolError("; ".join(faults))
    return present


def _check_size(arguments: Json) -> None:
    level: list[Any] = [arguments]
    count = 0
    for _ in range(DEEPEST):
        if any(isinstance(value, str) and _is_broken(value) for value in level):
            raise ToolError("An argument holds half of a surrogate pair. Write whole characters.")
        level = [
            inner
            for value in level
            if isinstance(value, dict | list)
            for inner in ((*value, *value.values()) if isinstance(value, dict) else value)
        ]
        if (count := count + len(level)) > MOST_VALUES:
            raise ToolError(f"The arguments hold over {MOST_VALUES:,} values. Split the call.")
    if level:
        raise ToolError(f"The arguments are nested over {DEEPEST} deep. Flatten them.")


def _is_broken(text: str) -> bool:
    return text.encode(errors="ignore").decode() != text


def _faults(arguments: Json, schema: Json) -> list[str]:
    steps = iter(range(MOST_STEPS))

    def counted(check: _Keyword) -> _Keyword:
        def step(validator: Any, value: Any, instance: Any, within: Json) -> Any:
            # jsonschema matches `patternProperties` with an engine that can backtrack for ever.
            if next(steps, None) is None or "patternProperties" in within:
                raise _Undecidable
            return check(validator, value, instance, within)

        return step

    try:
        dialect = validators.validator_for(schema, default=Draft202012Validator)
        keywords = {**dialect.VALIDATORS, "pattern": _pattern, "uniqueItems": lambda *_: ()}
        bounded = validators.extend(dialect, {k: counted(v) for k, v in keywords.items()})  # type: ignore[no-untyped-call]
        # An empty registry: no `$ref` is ever fetched.
        errors = bounded(_without_dialects(schema), registry=Registry()).iter_errors(arguments)
        return [
            f"{'.'.join(map(str, error.absolute_path)) or 'arguments'}: {one_line(error.message)}"
            for _, error in zip(range(FAULTS_NAMED), errors, strict=False)
        ]
    except Exception:  # a broken schema can fail in any way
        return []


def _without_dialects(schema: Any) -> Any:
    """At each `$schema`, jsonschema would switch to its own unbounded validator."""
    if isinstance(schema, dict):
        return {key: _without_dialects(value) for key, value in schema.items() if key != "$schema"}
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
