from hypothesis import given
from hypothesis import strategies as st
from rich.cells import cell_len

from tui.runtime.util.text import visible
from tui.widgets.transcript.code import HIGHLIGHT_LINE_LIMIT, highlight
from tui.widgets.transcript.rows import plain, wrap

AWKWARD = st.lists(
    st.sampled_from(
        ["a", "word", " ", "  ", "\t", "\n", "漢", "🎉", "e\u0301", "👩‍💻", "\x1b", "\r"]
    ),
    max_size=40,
).map("".join)


@given(st.lists(AWKWARD, max_size=4), st.integers(2, 30))
def test_wrapped_rows_fit_and_give_their_source_back(texts, width):
    rows = wrap([(text, f"style{n}") for n, text in enumerate(texts)], width)
    assert all(cell_len(row.text) <= width for row in rows)
    assert "".join(row.joint + row.source() for row in rows)[1:] == visible("".join(texts))


def test_rows_break_between_words_and_never_inside_a_cluster():
    def texts(text, width):
        return [row.text for row in wrap([(text, "")], width)]

    assert texts("one two three", 8) == ["one two", "three"]
    assert texts("e\u0301" * 3, 2) == ["e\u0301" * 2, "e\u0301"]
    assert texts("a 漢字漢字", 7) == ["a 漢字", "漢字"]
    assert texts("👩‍💻👩‍💻", 3) == ["👩‍💻", "👩‍💻"]


@given(
    st.text("ab \n\r\t\"'#$>{}\\\ufeff"),
    st.sampled_from(["py", "bash", "console", "json", "toml", "robotframework", "unheard-of"]),
)
def test_highlighting_never_changes_the_code(code, language):
    assert plain(highlight(code, language)) == code


def test_a_language_is_known_by_its_name_or_its_file_ending():
    assert highlight("fn f() {}", "RS") == highlight("fn f() {}", "rust")
    assert ("fn", "keyword") in highlight("fn f() {}", "rust")


def test_a_minified_line_is_shown_without_colours():
    code = "if 1: pass;" * HIGHLIGHT_LINE_LIMIT
    assert highlight(code, "python") == ((code, ""),)
