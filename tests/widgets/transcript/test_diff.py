import pytest
from hypothesis import given
from hypothesis import strategies as st

from tui.runtime.util.diffs import unified
from tui.widgets.transcript.code import highlight_part
from tui.widgets.transcript.diff import parse_diff
from tui.widgets.transcript.rows import plain

FILES = st.lists(st.sampled_from(["a", "", "-- a/x", "++ b/x", "@@ -1 +1 @@", "\\ b"]), max_size=25)


def shown(diff):
    rows = [row for file in parse_diff(diff) for row in file.heading(60) + file.rows(60)]
    return [plain(row.lead + row.body) for row in rows]


@given(FILES, FILES)
def test_every_line_has_its_number_in_the_file(old, new):
    before, after = ("".join(f"{line}\n" for line in side).encode() for side in (old, new))
    files = parse_diff(unified("f.py", before, after) + unified("g.py", before, after))
    assert [file.path for file in files] == (["f.py", "g.py"] if old != new else [])
    for file in files:
        for line in file.lines:
            assert (
                line.sign == "@" or line.text == (old if line.sign == "-" else new)[line.number - 1]
            )
        signs = [line.sign for line in file.lines]
        assert signs.count("+") - signs.count("-") == len(new) - len(old)


def test_a_deleted_file_keeps_its_name():
    assert shown(unified("old.txt", b"x\n", None)) == ["old.txt  +0 -1", "1 - x"]


def test_a_change_of_line_ending_can_be_seen():
    assert shown(unified("f", b"x\n", b"x\r\n"))[1:] == ["1 - x", "1 + x␍"]
    assert shown(unified("f", b"x\n", b"x"))[-1] == "No newline at end of file"


def test_what_is_not_a_diff_is_still_shown():
    assert shown("Binary file a.png changed\n--- alone\n") == [
        "Binary file a.png changed",
        "--- alone",
    ]


@pytest.mark.parametrize(
    "code",
    [
        'the end.\n    """\n    return 1',
        'the end."""\n    return 1',
        'def f():\n    """\n    Text.\n    """\n    return 1',
        'text = """\n"""\nreturn 1',
        '    """Text."""\n    return 1',
    ],
)
def test_code_after_a_docstring_is_coloured_as_code_wherever_the_hunk_starts(code):
    lines = highlight_part(code, "py")
    assert len(lines) == code.count("\n") + 1
    assert ("return", "keyword") in lines[-1]
