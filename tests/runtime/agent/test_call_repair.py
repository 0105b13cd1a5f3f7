import json
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.files import plant
from tests.support.model import call, say
from tui.runtime.agent.call_repair import repair
from tui.runtime.agent.reply_markup import MarkupFilter
from tui.runtime.permissions.offer import Offer
from tui.runtime.protocol import events
from tui.runtime.protocol.messages import AssistantMessage, ToolCall, ToolSpec
from tui.runtime.protocol.tool import Tool
from tui.tools.agent_tools import TODO
from tui.tools.files.tools import FILE_TOOLS
from tui.tools.search.tools import SEARCH_TOOLS

PROPERTIES = {
    "n": {"type": "number"},
    "maybe": {"anyOf": [{"$ref": "#/$defs/whole"}, {"type": "null"}]},
    "either": {"type": ["string", "integer"]},
    "tags": {"type": "array", "items": {"type": "string"}},
    "on": {"type": "boolean"},
}
SCHEMA = {"type": "object", "properties": PROPERTIES, "$defs": {"whole": {"type": "integer"}}}
MCP = Tool(ToolSpec("mcp__db__count", "", SCHEMA), None, "mcp")
OFFER = Offer([*FILE_TOOLS, *SEARCH_TOOLS, TODO, MCP], [])


def repaired(name, arguments):
    fixed = repair(ToolCall("1", name, json.dumps(arguments)), OFFER)
    return fixed.name, json.loads(fixed.arguments)


@pytest.mark.parametrize(
    ("name", "meant"),
    [
        ("Read_File", "read_file"),
        ("functions.read_file", "read_file"),
        ("read_file<|channel|>commentary", "read_file"),
        ("Grep", "search"),
        ("count", "mcp__db__count"),
        ("mcp__other__read_file", "mcp__other__read_file"),
    ],
)
def test_names(name, meant):
    assert repaired(name, {})[0] == meant


@pytest.mark.parametrize(
    ("name", "sent", "meant"),
    [
        ("count", {"n": "5", "maybe": "6", "on": "True"}, {"n": 5, "maybe": 6, "on": True}),
        ("count", {"tags": '["a", 1]', "either": "5"}, {"tags": ["a", "1"], "either": "5"}),
        ("count", {"tags": "a"}, {"tags": ["a"]}),
        ("count", {"tags": "a, b", "n": "NaN", "maybe": "1.5", "description": ""}, None),
        ("edit_file", {"file_path": "f", "description": "Why."}, {"path": "f"}),
        ("edit_file", {"edits": '[{"oldText": "1"}]'}, {"edits": [{"old": "1"}]}),
        ("edit_file", {"path": "f", "file_path": "g", "dry_run": True}, None),
        ("read_file", {"start_line": 3, "end_line": 4}, {"offset": 3, "limit": 2}),
        ("read_file", '{"path": "f"}', {"path": "f"}),
        ("read_file", {"arguments": {"path": "f"}}, {"path": "f"}),
        ("glob", {"pattern": "*"}, {"glob": "*"}),
        ("grep", {"pattern": "a", "-i": True}, {"pattern": "a", "ignore_case": True}),
        ("todo", {"todos": [{"status": "in_progress"}]}, {"items": [{"status": "doing"}]}),
    ],
)
def test_arguments(name, sent, meant):
    assert repaired(name, sent)[1] == (meant or sent)


VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.sampled_from(["", "5", "[", "[1]", "{}"]),
    lambda inner: st.lists(inner) | st.dictionaries(st.sampled_from([*PROPERTIES, "edits"]), inner),
    max_leaves=6,
)


@given(st.sampled_from(OFFER.names), VALUES)
def test_a_repaired_call_needs_no_second_repair(name, arguments):
    once = repaired(name, arguments)
    assert repaired(*once) == once


def heard(text, size):
    words, thoughts = [], []
    markup = MarkupFilter(SimpleNamespace(text=words.append, reasoning=thoughts.append), OFFER)
    for at in range(0, len(text), size):
        markup.text(text[at : at + size])
    return markup.finish(AssistantMessage(text)), "".join(words), "".join(thoughts)


ARGUMENTS = '{"path": "f"}'
OBJECT = f'{{"name": "read_file", "arguments": {ARGUMENTS}}}'
CALLS = [
    "<tool_call><function=read_file><parameter=path>f</parameter></function></tool_call>",
    "<function=read_file>\n<parameter=path>\nf\n</parameter>\n</function>\n</tool_call>",
    f"<tool_call>\n{OBJECT}\n</tool_call>",
    "<tool_call>read_file\n<arg_key>path</arg_key>\n<arg_value>f</arg_value>\n</tool_call>",
    '<invoke name="read_file"><parameter name="path">f</parameter></invoke>',
    f"[TOOL_CALLS][{OBJECT}]",
    f"[TOOL_CALLS]read_file[ARGS]{ARGUMENTS}",
    f"<|python_tag|>{OBJECT}",
    f"<function=read_file>{ARGUMENTS}</function>",
    f"<|tool_call_begin|>read_file<|tool_call_argument_begin|>{ARGUMENTS}<|tool_call_end|>",
    f"<｜tool▁call▁begin｜>read_file<｜tool▁sep｜>{ARGUMENTS}<｜tool▁call▁end｜>",
    f"<|channel|>commentary to=read_file <|constrain|>json<|message|>{ARGUMENTS}<|call|>",
]


@pytest.mark.parametrize("size", [1, 7, 999])
@pytest.mark.parametrize("markup", CALLS, ids=range(len(CALLS)))
def test_calls_in_text_are_taken_unless_they_are_quoted(markup, size):
    message, words, _ = heard(f"<think>hmm</think>\nLooking.\n{markup}\n{markup}", size)
    assert [(made.name, made.arguments) for made in message.calls] == [("read_file", ARGUMENTS)] * 2
    assert message.text == words.strip() == "Looking."
    forms = ("```\n{}\n```", "````\n```\n\n{}", "So:\n\n~~~\n{}", "`{}`", "> {}", "Say {} to it.")
    for text in (form.format(markup) for form in forms):
        assert heard(text, size) == (AssistantMessage(text), text, "")


@pytest.mark.parametrize("text", [CALLS[0][:-40], CALLS[2][:-20], '{"name": "x", "arguments": 1}'])
def test_a_broken_call_or_plain_json_stays_text(text):
    assert heard(text, 3) == (AssistantMessage(text), text, "")


@given(st.text("ab<[ \n", max_size=9), st.text("ab<[ ", max_size=9), st.integers(1, 9))
def test_reasoning_is_told_from_the_answer_however_it_is_split(thought, answer, size):
    message, words, thoughts = heard(f"\n<think>{thought}</think>\n\n{answer}", size)
    assert (words, thoughts) == (answer.lstrip(), thought)
    assert (message.text, message.reasoning) == (words, thought.strip())


async def test_a_call_in_text_passes_the_broker(koda, model, project):
    write = "<function=Write><parameter=file_path>f</parameter><parameter=content>5</parameter>"
    model.script(say(write, chunk=5), say("<think>hmm</think>Done.", chunk=2))
    agent = await koda()
    await agent.prompt(answers="y")
    assert (project / "f").read_text() == "5" and "Created f" in model.last_tool_result
    assert "".join(event.text for event in agent.all(events.TextStreamed)) == "Done."


async def test_another_name_does_not_get_past_plan_mode_or_a_narrowing_argument(koda, project):
    plant(project, {"f": "a"})
    edit = {"file_path": "f", "old_string": "a", "new_string": "b"}
    assert "plan mode" in (await (await koda(plan=True)).call("Edit", **edit)).reason
    agent = await koda(yes=True)
    assert "dry_run" in (await agent.call("edit_file", **edit, dry_run=True)).result.text
    assert "read_file" in (await agent.call("read_flie", path="f")).reason
    assert (await agent.call("bash", cmd="cat f", timeout=5000)).result.text.startswith("a")


async def test_a_patch_sent_as_a_command_is_applied(koda, model, project):
    script = "apply_patch <<'EOF'\n*** Begin Patch\n*** Add File: f\n+a\n*** End Patch\nEOF"
    model.script(call("shell", command=["bash", "-lc", script]), say("Done."))
    await (await koda(model="gpt-5.1")).prompt(answers="y")
    assert (project / "f").read_text() == "a\n"
