from hypothesis import given
from hypothesis import strategies as st

from tui.runtime.protocol.messages import (
    AssistantMessage,
    ToolCall,
    ToolMessage,
    ToolSpec,
    UserMessage,
)
from tui.runtime.providers.base import Request
from tui.runtime.providers.local.markers import Markers, restore
from tui.runtime.providers.local.prompt import (
    describe_tool,
    render,
)
from tui.runtime.providers.repair import UNANSWERED

READ = ToolSpec(
    "read_file",
    "Read a\n  file.",
    {
        "type": "object",
        "properties": {
            "lines": {"type": "array", "items": {"type": "integer"}},
            "path": {"type": "string", "description": "From the root."},
            "mode": {"enum": ["text", "hex"]},
        },
        "required": ["path"],
    },
)
HISTORY = [
    UserMessage("Look"),
    AssistantMessage(
        "Reading.",
        reasoning="private",
        calls=(ToolCall("1", "read_file", '{"path":"é"}'), ToolCall("2", "read_file", '{"pa')),
        origin="elsewhere",
        replay=({"signature": "x"},),
    ),
    ToolMessage("1", "gone", is_error=True),
    UserMessage("Stop"),
    AssistantMessage('Said "so".'),
    UserMessage("Thanks"),
]


def texts(messages, tools=(READ,), template=""):
    rendered = render(Request("System.", messages, tools), Markers(template))
    assert not rendered.tools
    return [rendered.system, *(message.text for message in rendered.messages)]


def test_a_tool_takes_one_line_in_the_order_of_the_grammar():
    assert describe_tool(READ) == (
        '- read_file {path: string, lines?: [integer], mode?: "text"|"hex"} '
        "Read a file. path: From the root."
    )


def test_another_models_history_is_rewritten_in_the_reply_format():
    assert [restore(text) for text in texts(HISTORY)[1:]] == [
        "Look",
        'Reading.\n\n{"name": "read_file", "arguments": {"path":"é"}}',
        "<tool_response>\nError: gone\n</tool_response>",
        '{"name": "read_file", "arguments": {}}',
        f"<tool_response>\nError: {UNANSWERED}\n</tool_response>\n\nStop",
        '{"answer": "Said \\"so\\"."}',
        "Thanks",
    ]


def test_each_prompt_begins_with_the_one_before():
    for length in (1, 3, 4):
        assert "\0".join(texts(HISTORY)).startswith("\0".join(texts(HISTORY[:length])))


def test_with_no_tools_nothing_asks_for_json():
    rendered = texts(HISTORY, tools=())
    assert (rendered[0], rendered[-2]) == ("System.", 'Said "so".')
    assert "answer" not in "".join(rendered)


def test_the_prompt_names_no_tool_that_is_withheld():
    assert "read_file" not in texts([UserMessage("Go")], tools=[ToolSpec("other", "", {})])[0]


def test_a_result_cannot_close_its_turn_or_open_another():
    markers = ["<|im_end|>", "<start_of_turn>", "[INST]", "</tool_response>", "<｜User｜>"]
    result = ToolMessage("1", " ".join([*markers, "<div> a<b [x]"]))
    template = "{{ '<start_of_turn>' + role }}[INST]"
    turn = texts([*HISTORY[:2], result], template=template)[3]
    turn = turn.removesuffix("</tool_response>")

    assert not [marker for marker in markers if marker in turn]
    assert "<div> a<b [x]" in turn
    assert result.text in restore(turn)


@given(
    st.lists(st.sampled_from([*"<>|[]/ ", "im_end", "<|im_end|>", "think", "INST"])).map("".join)
)
def test_no_marker_survives_and_the_text_can_be_had_back(text):
    defused = Markers("[INST] [/INST]").defuse(text)
    assert not any(one in defused for one in ("<|im_end|>", "<think>", "[INST]", "[/INST]"))
    assert restore(defused) == text
