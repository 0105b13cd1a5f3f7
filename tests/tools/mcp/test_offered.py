import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tui.runtime.tool import ToolError
from tui.tools.mcp.offered import tool_name
from tui.tools.mcp.schemas import DEEPEST, MOST_VALUES, validated

SERVERS = st.text("ab_-", min_size=1, max_size=4) | st.just("s" * 64)
TOOLS = st.text("ab_. é\n", max_size=4) | st.text(min_size=60, max_size=130)


@given(st.sets(st.tuples(SERVERS, TOOLS), max_size=30))
def test_names_are_valid_and_distinct(pairs):
    names = {tool_name(*pair) for pair in pairs}
    assert len(names) == len(pairs)
    assert all(re.fullmatch(r"mcp__[A-Za-z0-9_-]{1,59}", name) for name in names)


def test_names_are_plain_where_they_can_be_and_never_change():
    assert tool_name("notes", "read_text-file") == "mcp__notes__read_text-file"
    assert tool_name("notes", "read.file") == "mcp__notes__read_file_98103455"
    assert tool_name("a__b", "c") != tool_name("a", "b__c")
    cleaned = tool_name("a", "b.c")
    assert tool_name("a", cleaned.removeprefix("mcp__a__")) != cleaned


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
    nested = {}
    for _ in range(DEEPEST):
        nested = {"a": nested}
    for arguments, said in [
        (nested, "nested"),
        ({"a": [0] * MOST_VALUES}, "values"),
        ({"a": ["\ud800"]}, "surrogate"),
    ]:
        with pytest.raises(ToolError, match=said):
            validated(arguments, {})
