import pytest
from hypothesis import given
from hypothesis import strategies as st
from rich.cells import cell_len

from tests.widgets.transcript.scenes import MARKDOWN
from tui.runtime.util.text import visible
from tui.widgets.transcript import streaming
from tui.widgets.transcript.parsing import BRACKET_LIMIT
from tui.widgets.transcript.reply import Reply
from tui.widgets.transcript.rows import plain
from tui.widgets.transcript.streaming import GrowingMarkdown

PIECES = [
    *("\n", "\n", "\n\n", "\r\n", "\r", " ", "  ", "    ", "\t", "word ", "some more words ", "漢"),
    *("# ", "- ", "1. ", "> ", "```", "```py\n", "~~~", "---", "===", "a|b\n", "-|-", "|", "**"),
    *("`", "[x](y)", "[x]: y", "[x]", "![", "<b>", "&#x202e;", "\\"),
    *("\n\n", "* ", "2) ", "123456789. ", "> > > ", "- - - - a", "|a|b|\n|:-|-:|\n", "\n  ", "_"),
    *(
        "\x1b[2J",
        "&#27;",
        "\x9b",
        "\0",
        "\x0c",
        "\xa0",
        "\u2028",
        "👩‍💻",
        "❤\ufe0f",
        "e\u0301",
        "~~",
    ),
]
DOCUMENTS = st.lists(st.sampled_from(PIECES), min_size=8, max_size=60).map("".join)
PROSE = st.lists(
    st.sampled_from(["Word", "a b", "漢", "\n", "\n\nNext", "\nline", " ", ". "])
    | st.sampled_from(PIECES)
    | st.characters(),
    max_size=8,
).map(lambda pieces: "A" + "".join(pieces))
LONG = {
    "fence": "```python\n" + "".join(f"x{n} = 'text'\n" for n in range(500)) + "```",
    "bare fence": "```\n" + "".join(f"line {n}\n" for n in range(600)) + "```",
    "list": "".join(f"{n}. item\n   - inner\n" for n in range(1, 400)),
    "table": "| a | b |\n|---|---|\n" + "".join(f"| {n:04} | cell |\n" for n in range(400)),
    "paragraph": "".join(f"word{n} " for n in range(800)),
    "wide paragraph": "漢字の段落" * 1200,
    "lines": "".join(f"{n} is a number\n" for n in range(400)),
    "quote": "".join(f"> line {n}\n" for n in range(600)),
}


def texts(rows):
    return [plain(row.lead + row.body).rstrip() for row in rows]


def shown(source, width=40):
    return [text[2:] for text in texts(GrowingMarkdown(width).finish(source))[1:]]


@given(DOCUMENTS | st.just(MARKDOWN), st.lists(st.integers(1, 12), min_size=1), st.booleans())
def test_any_chunking_renders_the_same_as_the_whole(source, sizes, drafts_early):
    with pytest.MonkeyPatch.context() as patch:
        if drafts_early:
            patch.setattr(streaming, "DRAFT_AFTER", 8)
        markdown, end = GrowingMarkdown(24), 0
        for size in sizes * len(source):
            if (end := end + size) > len(source):
                break
            markdown.update(source[:end])
        if not drafts_early and len(source) <= streaming.DRAFT_AFTER:
            rows = markdown.update(source)
            assert rows == GrowingMarkdown(24).finish(source)
        assert markdown.finish(source) == GrowingMarkdown(24).finish(source)


@given(DOCUMENTS, st.integers(8, 60))
def test_no_row_is_wider_than_the_pane_or_can_act_on_the_terminal(source, width):
    for row in GrowingMarkdown(width).finish(source):
        text = plain(row.lead + row.body)
        assert cell_len(text) <= width
        assert visible(text) == text
        assert not {"\n", "\t"} & set(text)


@given(PROSE)
def test_prose_that_skips_the_parser_looks_the_same(source):
    reply = Reply()
    reply.finish(source)
    assert reply.lay_out(12) == GrowingMarkdown(12).finish(source)[1:]


def test_text_that_is_not_what_was_streamed_replaces_it():
    markdown = GrowingMarkdown(40)
    markdown.update("The key is **secret**.\n\nSecond\n\nThird\n\nFourth")
    final = "The key is [redacted].\n\nSecond\n\nThird\n\nFourth"
    assert markdown.finish(final) == GrowingMarkdown(40).finish(final)


@pytest.mark.parametrize("kind", LONG)
def test_a_long_open_element_is_not_parsed_again_and_still_looks_right(kind, monkeypatch):
    source, parsed, parse = "Before.\n\n" + LONG[kind], [], streaming.parse
    monkeypatch.setattr(streaming, "parse", lambda text: parsed.append(len(text)) or parse(text))
    markdown = GrowingMarkdown(60)
    for end in range(0, len(source), 97):
        markdown.update(source[:end])
    rows = markdown.update(source)
    assert max(parsed) < 2 * streaming.DRAFT_AFTER < len(source) / 4
    assert texts(rows) == texts(GrowingMarkdown(60).finish(source))


def test_a_draft_never_begins_inside_a_string():
    source = '```python\n"""\n' + "prose if long\n" * 80 + '"""\nreturn\n'
    markdown = GrowingMarkdown(60)
    for end in range(0, len(source), 50):
        markdown.update(source[:end])
    assert markdown.update(source) == GrowingMarkdown(60).finish(source)


def test_a_link_shows_where_it_goes():
    assert shown("[docs](https://a.org/é) <https://b.org> ![cat](c.png)", 80) == [
        "docs (https://a.org/é) https://b.org [image: cat] (c.png)"
    ]


def test_html_and_link_definitions_are_text():
    assert shown("<b>x</b> List<T>\n\n[1]: https://a.org") == [
        "<b>x</b> List<T>",
        "",
        "[1]: https://a.org",
    ]


def test_an_entity_cannot_smuggle_in_a_hidden_character():
    assert shown("a&#x202e;b") == ["a<U+202E>b"]


def test_a_wide_table_wraps_its_cells_and_a_wider_one_becomes_records():
    table = "|id|description|\n|-|-|\n|1|one two three four five|"
    assert shown(table, 22)[2:] == ["1   one two three", "    four five"]
    assert shown(table.replace("|1|", "|a long name|"), 19)[0] == "id: a long name"


def test_wide_characters_line_up_in_a_table():
    rows = shown("|a|b|\n|-|-|\n|漢字|x|\n|e\u0301|x|\n|👩‍💻|x|")[2:]
    assert [cell_len(row) for row in rows] == [7, 7, 7]


def test_a_paragraph_of_too_many_brackets_is_plain_text():
    assert shown("**a** " + "[" * BRACKET_LIMIT)[0] == "a"
    assert shown("**a** [" + "[" * BRACKET_LIMIT)[0] == "**a**"


def test_a_row_with_more_cells_than_its_table_loses_none():
    rows = shown("> |name|type|\n> |-|-|\n> |a|`int | None`|\n> b|c|d")
    assert rows[2:] == ["│ a     int | None", "│ b     c|d"]


@pytest.mark.parametrize("marker", ["> ", "- ", "1. "])
def test_text_is_shown_however_deeply_it_is_nested(marker):
    text = "".join(shown(marker * 300 + "bottom\n\nafter", 80))
    assert "bottom" in text
    assert "after" in text


def words_of(source):
    return "".join(row.text for row in GrowingMarkdown(200).finish(source))


@pytest.mark.parametrize(
    "text",
    [
        "Edit pkg/__init__.py, __main__.py and __init__().",
        "Is __name__ set in _private_.py or pkg/_impl_/x?",
        "a*b*c, 2**8 + 3**2, (a+b)*c*(d), and f(*args) times x*y",
        "*.py and test_*.js, src/**/a and lib/**/b, **/*.py or **/*.js",
        r"C:\Users\.config and \\server\share match a\.b\(c\)",
    ],
)
def test_paths_globs_and_formulas_outside_backticks_are_shown_as_written(text):
    assert words_of(text) == text


@pytest.mark.parametrize(
    ("text", "bare"),
    [
        ("**Note:** *this*, _that_ and __two words__.", "Note: this, that and two words."),
        ("**src/a.py** **.env** (**n**th) **`x`**", "src/a.py .env (nth) x"),
        ("这是**重点**内容", "这是重点内容"),
        (r"snake\_case and \*stars\*", "snake_case and *stars*"),
    ],
)
def test_emphasis_and_escapes_still_work(text, bare):
    assert words_of(text) == bare
