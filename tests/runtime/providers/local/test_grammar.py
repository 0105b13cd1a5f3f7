import httpx2
import pytest
from hypothesis import given
from hypothesis import strategies as st
from jsonschema import Draft202012Validator

from tui.runtime.protocol.messages import ToolSpec
from tui.runtime.providers.local import server
from tui.runtime.providers.local.grammar import reply_schema
from tui.runtime.providers.local.prompt import describe_tool

KEYWORDS = "type properties required items enum const anyOf oneOf allOf $ref pattern description"
words = st.sampled_from(["string", "object", "array", "null", "date", "#", "#/properties/a", "("])
schemas = st.recursive(
    words | st.booleans() | st.integers(-1, 9) | st.none(),
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.dictionaries(st.sampled_from([*KEYWORDS.split(), "a"]), inner, max_size=4)
    ),
)


@pytest.fixture
async def grammar_for(noise_model):
    """The grammar that a real server makes for a tool, and then decodes with."""
    running = await server.start(noise_model, 256)

    def ask(spec):
        schema = {"name": "reply", "schema": reply_schema([spec])}
        body = {"messages": [{"role": "user", "content": "Hi"}], "max_tokens": 1, "verbose": True}
        body["response_format"] = {"type": "json_schema", "json_schema": schema}
        response = client.post(f"{running.url}/v1/chat/completions", json=body)
        assert response.is_success, response.text
        return response.json()["__verbose"]["generation_settings"]["grammar"]

    headers = {"authorization": f"Bearer {running.key}", "connection": "close"}
    with httpx2.Client(headers=headers, timeout=None, trust_env=False) as client:
        yield ask
    await running.child.end()


def tool(field, **more):
    return ToolSpec("t", "", {"properties": {"a": field}, "required": ["a"], **more})


def admits(spec, reply):
    return Draft202012Validator(reply_schema([spec])).is_valid(reply)


def test_a_reply_is_an_offered_call_or_an_answer():
    spec = tool({"type": "string"})
    assert admits(spec, {"name": "t", "arguments": {"a": "x"}})
    assert admits(spec, {"answer": "x"})
    assert not admits(spec, {"name": "delete_file", "arguments": {"a": "x"}})
    assert not admits(spec, {"name": "t", "arguments": {}})
    assert not admits(spec, {"name": "t", "arguments": {"a": "x", "b": "x"}})
    assert not admits(spec, {"answer": "x", "name": "delete_file"})


async def test_arguments_keep_the_order_that_the_tool_declares(grammar_for):
    fields = {name: {"type": "string"} for name in ("zebra", "apple", "mango")}
    grammar = grammar_for(ToolSpec("t", "", {"properties": fields, "required": sorted(fields)}))
    [rule] = [line for line in grammar.splitlines() if "-arguments ::=" in line]
    assert rule.index("zebra") < rule.index("apple") < rule.index("mango")


async def test_odd_names_and_values_reach_the_grammar(grammar_for):
    odd = ['a"b', "a\\", "a\nb", "", "é", "a-b", "a_b", "a b", "root", "]", "$ref"]
    fields = {name: {"enum": [*odd, 1.5, None]} for name in odd}
    for more in (False, True):
        spec = ToolSpec("t", "", {"properties": fields, "additionalProperties": more})
        assert "é" in grammar_for(spec)


@pytest.mark.parametrize(
    ("field", "valid", "invalid"),
    [
        ({"type": "string", "pattern": r"(?<=a)\d", "maxLength": 10**6}, "a1", 1),
        ({"type": ["integer", "null"], "minimum": 1}, None, "1"),
        ({"oneOf": [{"const": "x"}, {"type": "boolean"}]}, "x", "y"),
        ({"allOf": [{"$ref": "#/$defs/Colour"}]}, "red", "blue"),
        ({"type": "array", "items": {"$ref": "#"}}, [{"a": [{"a": []}]}], [1]),
        ({"type": "object", "additionalProperties": {"type": "string"}}, {"k": "v"}, []),
    ],
)
def test_a_servers_schema_keeps_its_shape(field, valid, invalid):
    spec = tool(field, **{"$defs": {"Colour": {"enum": ["red"]}}})
    assert admits(spec, {"name": "t", "arguments": {"a": valid}})
    assert not admits(spec, {"name": "t", "arguments": {"a": invalid}})


async def test_a_schema_that_multiplies_itself_stays_small(grammar_for):
    spec = ToolSpec("t", "", {"properties": {f"p{n}": {"$ref": "#"} for n in range(50)}})
    assert len(grammar_for(spec)) < 1_000_000


@given(schemas)
async def test_any_schema_becomes_a_grammar_and_one_line(grammar_for, field):
    spec = tool(field)
    schema = reply_schema([spec])
    Draft202012Validator.check_schema(schema)
    assert "root ::=" in grammar_for(spec)
    assert "\n" not in describe_tool(spec)
