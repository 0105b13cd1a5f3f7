import re

from hypothesis import given
from hypothesis import strategies as st

from tui.tools.mcp.granted_tools import tool_name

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
