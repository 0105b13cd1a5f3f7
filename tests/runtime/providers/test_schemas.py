import json

import pytest
from hypothesis import given
from hypothesis import strategies as st
from jsonschema import Draft202012Validator

from tui.runtime.protocol.messages import ToolSpec
from tui.runtime.providers.schemas import is_strict, portable, wire_name

TEXT = {"type": "string"}


def made(schema, **options):
    return portable(ToolSpec("t", "d", schema), **options).parameters


def holding(**properties):
    return {"type": "object", "properties": properties}


def test_an_ordinary_schema_keeps_its_meaning_and_its_order():
    schema = holding(z=TEXT, title={"type": "integer", "minimum": 1, "default": 1}, a=TEXT)
    schema |= {"required": ["z"], "additionalProperties": False}
    assert json.dumps(made(schema)) == json.dumps(schema)


@pytest.mark.parametrize("schema", [{}, {"type": "object"}, {"properties": None, "required": 1}])
def test_a_schema_without_properties_gets_some(schema):
    assert made(schema) == holding()


def test_references_are_inlined_and_never_fetched():
    schema = holding(
        near={"$ref": "#/$defs/a~1b", "description": "Mine"},
        far={"$ref": "https://example.invalid/schema.json"},
        lost={"$ref": "#/$defs/none"},
    )
    schema["$defs"] = {"a/b": TEXT | {"description": "Theirs"}}
    assert made(schema) == holding(near=TEXT | {"description": "Mine"}, far={}, lost={})


def test_a_recursive_schema_ends():
    node = holding(kids={"type": "array", "items": {"$ref": "#/$defs/node"}})
    schema = {"$ref": "#/$defs/node", "$defs": {"node": node}}
    assert made(schema) == holding(kids={"type": "array", "items": {"type": "object"}})


def test_a_root_union_becomes_one_object():
    one = holding(kind={"const": "a"}, x=TEXT) | {"required": ["kind", "x"]}
    other = holding(kind={"const": "b"}, y=TEXT) | {"required": ["kind"]}
    kinds = {"anyOf": [{"enum": ["a"]}, {"enum": ["b"]}]}
    assert made({"oneOf": [one, other]}) == holding(kind=kinds, x=TEXT, y=TEXT) | {
        "required": ["kind"]
    }


def test_a_root_intersection_becomes_one_object():
    schema = {"allOf": [holding(x=TEXT) | {"required": ["x"]}, holding(y=TEXT)]}
    assert made(schema) == holding(x=TEXT, y=TEXT) | {"required": ["x"]}


def test_references_that_multiply_and_endless_nesting_stay_small():
    levels = {
        f"n{n}": holding(**{k: {"$ref": f"#/$defs/n{n + 1}"} for k in "abcdefgh"})
        for n in range(40)
    }
    assert len(json.dumps(made({"$ref": "#/$defs/n0", "$defs": levels}))) < 100_000
    deep = TEXT
    for _ in range(5000):
        deep = holding(x=deep)
    assert json.dumps(made(deep)).count('"x"') == 10


def test_a_plain_schema_keeps_to_what_gemini_knows():
    schema = holding(
        a={"type": ["string", "null"], "format": "uri"}, b={"type": "array"}, c={"enum": [1]}
    )
    schema |= {"additionalProperties": False, "required": ["a", "gone"]}
    wanted = holding(a=TEXT, b={"type": "array", "items": TEXT}, c={}) | {"required": ["a"]}
    assert made(schema, plain=True) == wanted


keys = st.sampled_from("ab")
schemas = st.recursive(
    st.sampled_from([TEXT, {"type": "integer"}, {"const": 1}, {"$ref": "#/$defs/leaf"}, True]),
    lambda inner: st.fixed_dictionaries(
        {},
        optional={
            "properties": st.dictionaries(keys, inner),
            "required": st.lists(keys, unique=True),
            "items": inner,
            "oneOf": st.lists(inner, min_size=1, max_size=2),
            "allOf": st.lists(inner, min_size=1, max_size=2),
        },
    ),
    max_leaves=8,
)
instances = st.recursive(st.sampled_from(["x", 1]), lambda inner: st.dictionaries(keys, inner))


@given(schema=schemas, values=st.lists(instances, min_size=5, max_size=10))
def test_a_value_that_was_valid_stays_valid(schema, values):
    original = holding(x=schema) | {"$defs": {"leaf": holding(a=TEXT)}}
    before, after = Draft202012Validator(original), Draft202012Validator(made(original))
    assert all(after.is_valid({"x": value}) for value in values if before.is_valid({"x": value}))


@given(names=st.sets(st.text(max_size=80), max_size=6))
def test_tool_names_become_valid_and_stay_distinct(names):
    wired = {wire_name(name) for name in names}
    assert len(wired) == len(names)
    assert all(wire_name(name) == name and name.isascii() and len(name) <= 64 for name in wired)


CLOSED = {
    "type": "object",
    "properties": {"a": {"type": "string"}},
    "required": ["a"],
    "additionalProperties": False,
}


@pytest.mark.parametrize(
    ("schema", "strict"),
    [
        (CLOSED, True),
        (CLOSED | {"properties": {"a": {"type": "array", "items": CLOSED}}}, True),
        (CLOSED | {"required": []}, False),
        (CLOSED | {"properties": {"a": {"type": "array", "items": {"type": "object"}}}}, False),
        (CLOSED | {"properties": {"a": True}}, False),
        (CLOSED | {"allOf": [CLOSED]}, False),
    ],
)
def test_an_output_schema_is_strict_only_if_the_service_can_enforce_it(schema, strict):
    assert is_strict(schema) == strict
