"""Every kind of block, from events that hold any text."""

from hypothesis import given
from hypothesis import strategies as st
from rich.cells import cell_len

from tests.widgets.transcript.scenes import call, delta, opened, reply
from tui.runtime.protocol import events
from tui.runtime.protocol.results import FileChange, GrantLine
from tui.runtime.util.text import visible
from tui.widgets.transcript.blocks import Welcome
from tui.widgets.transcript.conversation import BlockList
from tui.widgets.transcript.rows import plain

PIECES = [
    *("\n", "\n", "\r\n", "\r", " ", "\t", "word ", "x" * 45, "漢字", "👩‍💻", "❤\ufe0f", "e\u0301"),
    *("\x1b[2J", "\x1b]52;c;eA==\x07", "\x9b", "\u202e", "\ud800", "```", "`", "- ", "+", "-"),
    *("\n--- a/f.py\n", "+++ b/f.py\n", "\n@@ -1,2 +99998,3 @@\n", "\\ ", "new mode 1\n"),
]
TEXTS = st.lists(st.sampled_from(PIECES) | st.characters(), max_size=25).map("".join)


def everything(one, other):
    return (
        events.PromptSubmitted(1, one, other),
        reply(one, reasoning=other),
        *call(one, other, one, source="mcp", outcome=other, notes=(one,), exit_code=1),
        events.FilesChanged(other, (FileChange(one, None, "1"),), (one,)),
        *call("edit_file", "diff", diff=one + other),
        opened("web_fetch", "refused"),
        events.CallRefused("main", "refused", "t", one, (GrantLine("shell", "paths", other),)),
        opened("run_command", "live"),
        events.OutputStreamed("main", "live", one),
        events.ReplyRetried("main", one, 1, 1),
        events.Compacted(one, 1, (), 100_000, 1_000),
        events.Noticed(one),
        events.ReasoningStreamed("main", one),
        delta(other),
    )


@given(TEXTS, TEXTS, st.integers(34, 90), st.booleans())
def test_no_text_makes_a_row_that_is_too_wide_or_acts_on_the_terminal(one, other, width, expanded):
    conversation = BlockList("main", Welcome())
    for event in everything(one, other):
        conversation.apply(event)
    for block in conversation.blocks:
        block.expand(expanded)
        for row in block.lay_out(width):
            text = plain(row.lead + row.body)
            assert cell_len(text) <= width
            assert visible(text) == text
            assert not {"\n", "\t"} & set(text)
