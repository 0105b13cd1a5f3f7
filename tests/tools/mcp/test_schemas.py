from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st
from jsonschema import Draft202012Validator

from tui.runtime.protocol.tool import ToolError
from tui.tools.mcp.schemas import MAX_VALUES, validated


def takes(**properties):
    return {"type": "object", "properties": properties}


def test_null_for_an_optional_argument_is_left_out_unless_the_schema_takes_it():
    assert validated({"a": None}, takes(a={"type": "string"})) == {}
    assert validated({"a": None}, takes(a={"type": ["string", "null"]})) == {"a": None}
    with pytest.raises(ToolError, match="'a' is a required property"):
        validated({"a": None}, takes(a={"type": "string"}) | {"required": ["a"]})


def test_an_older_dialect_is_read_as_such():
    schema = takes(a={"items": [{"type": "integer"}]})
    with pytest.raises(ToolError, match=r"a\.0"):
        validated({"a": ["x"]}, schema | {"$schema": "http://json-schema.org/draft-07/schema#"})


def test_a_reference_to_the_network_is_never_fetched(site):
    page = site()
    assert validated({"a": 1}, takes(a={"$ref": f"http://{page.host}/schema"})) == {"a": 1}
    assert not page.visits


def test_a_pattern_is_checked_without_backtracking():
    with pytest.raises(ToolError, match="does not match"):
        validated({"a": "a" * 100 + "!"}, takes(a={"pattern": "^(a+)+$"}))
    assert validated({"a": "xay"}, takes(a={"pattern": "a"}))
    assert validated({"a" * 100 + "!": 1}, {"patternProperties": {"^(a+)+$": {}}})


@pytest.mark.parametrize("schema", [{"$ref": "#"}, {"type": 5}, takes(a={"pattern": "("})])
def test_a_broken_schema_leaves_the_judgement_to_the_server(schema):
    assert validated({"a": "b"}, schema) == {"a": "b"}


def test_a_schema_that_doubles_at_each_step_does_not_run_for_ever():
    steps = {f"s{n}": {"allOf": [{"$ref": f"#/$defs/s{n + 1}"}] * 2} for n in range(50)}
    assert validated({"a": 1}, {"$ref": "#/$defs/s0", "$defs": steps | {"s50": {}}}) == {"a": 1}


def test_arguments_past_a_limit_are_refused():
    for arguments, said in [
        ({"a": [0] * MAX_VALUES}, "values"),
        ({"a": ["\ud800"]}, "surrogate"),
    ]:
        with pytest.raises(ToolError, match=said):
            validated(arguments, {})


def test_a_null_that_the_schema_takes_stays_when_another_is_left_out():
    schema = takes(due={"type": ["string", "null"]}, note={"type": "string"})
    assert validated({"due": None, "note": None}, schema) == {"due": None}


def test_an_argument_may_be_named_like_a_keyword():
    schema = takes(**{"$schema": {"type": "string"}}) | {"additionalProperties": False}
    assert validated({"$schema": "x"}, schema) == {"$schema": "x"}


def test_no_keyword_reaches_a_backtracking_pattern_through_a_reference():
    inner = {"inner": {"patternProperties": {"^(a+)+$": {}}}}
    schema = {"unevaluatedProperties": False, "$ref": "#/$defs/inner", "$defs": inner}
    assert validated({"a" * 100 + "!": 1}, schema)


NAMES = st.sampled_from(["a", "b", "$schema", "type"])
SCALARS = st.booleans() | st.integers(-2, 2) | st.text("ab1", max_size=3)
TYPES = st.sampled_from(["string", "integer", "boolean", "array", "object"])


def nested(leaves, names):
    return st.recursive(leaves, lambda v: st.lists(v) | st.dictionaries(names, v), max_leaves=8)


def keyword(name, values):
    return values.map(lambda value: {name: value})


SCHEMAS = st.recursive(
    keyword("type", TYPES)
    | keyword("enum", st.lists(SCALARS))
    | keyword("minimum", st.integers(-2, 2))
    | keyword("pattern", st.sampled_from(["^a", "b$", r"\d", "^(a|b)*$"]))
    | keyword("required", st.lists(NAMES, unique=True)),
    lambda inner: st.one_of(
        keyword("properties", st.dictionaries(NAMES, inner)),
        *(keyword(name, inner) for name in ("items", "not", "additionalProperties")),
        *(keyword(name, st.lists(inner, min_size=1)) for name in ("anyOf", "oneOf", "allOf")),
        st.builds(lambda one, other: one | other, inner, inner),
    ),
    max_leaves=8,
)


@given(st.dictionaries(NAMES, nested(SCALARS, NAMES)), SCHEMAS)
def test_the_bounded_check_agrees_with_the_plain_one(arguments, schema):
    if Draft202012Validator(schema).is_valid(arguments):
        assert validated(arguments, schema) == arguments
    else:
        with pytest.raises(ToolError):
            validated(arguments, schema)


KEYWORDS = st.sampled_from([*Draft202012Validator.VALIDATORS, "$schema", "$id", "a"])
JUNK = SCALARS | st.none() | TYPES | st.sampled_from(["#", "#/a", "("])


@given(
    st.dictionaries(NAMES, nested(SCALARS | st.none(), NAMES)),
    st.dictionaries(KEYWORDS, nested(JUNK, KEYWORDS), max_size=4),
)
def test_whatever_the_schema_only_a_null_is_ever_taken_out(arguments, schema):
    with suppress(ToolError):
        sent = validated(arguments, schema)
        assert sent == {k: v for k, v in arguments.items() if k in sent or v is not None}
