import pytest
from hypothesis import given
from hypothesis import strategies as st
from rich.cells import cell_len

from tui.widgets.composer.draft import _EDITS, Draft, PromptDraft

TEXT = st.text("ab \n\t日é\u0301🎉", max_size=60)
LONG = "line\n" * 50


def marked(text):
    draft = Draft(text.replace("|", ""))
    draft.cursor = text.index("|")
    return draft


@pytest.mark.parametrize(
    ("before", "actions", "after"),
    [
        ("one two|", "word_left", "one |two"),
        ("|one, two", "word_right word_right", "one, two|"),
        ("a\nb|c", "line_start", "a\n|bc"),
        ("a|b\nc", "line_end", "ab|\nc"),
        ("cd src/app.py |", "cut_word_left", "cd |"),
        ("one two three|", "cut_word_left cut_word_left line_start yank", "two three|one "),
        ("a| b\nc", "cut_to_end cut_to_end", "a|c"),
        ("a\nb c|d", "cut_to_start", "a\n|d"),
        ("|one two", "cut_word_right undo_edit", "|one two"),
        ("xe\u0301|", "backspace", "x|"),
        ("|👩‍🔬x", "delete", "|x"),
        ("|", "left right backspace delete cut_to_start cut_to_end undo_edit", "|"),
    ],
)
def test_edits_do_what_readline_does(before, actions, after):
    draft = marked(before)
    for action in actions.split():
        assert draft.edit(action, None)
    assert f"{draft.text[: draft.cursor]}|{draft.text[draft.cursor :]}" == after


@given(st.lists(st.sampled_from([*_EDITS, "x", " ", "\n", LONG]), max_size=40))
def test_a_chip_is_never_left_in_part_and_undo_returns_to_the_start(keys):
    draft = Draft()
    for key in keys:
        if not draft.edit(key, None):
            draft.paste(key)
        assert 0 <= draft.cursor <= len(draft.text)
        assert set(draft.entry.text.replace(LONG, "")) <= set("x \n")
    for _ in keys:
        draft.edit("undo_edit", None)
    assert draft.text == ""


@given(st.text())
def test_a_paste_is_sent_as_it_came_and_never_shows_a_control_character(text):
    draft = Draft()
    draft.paste(text)
    assert draft.entry.text == text.replace("\r\n", "\n").replace("\r", "\n")
    assert not any(character < " " and character not in "\n\t" for character in draft.text)


@given(TEXT, st.integers(4, 30), st.data())
def test_rows_fit_hold_every_character_and_one_has_the_cursor(text, width, data):
    draft = Draft(text)
    draft.cursor = data.draw(st.integers(0, len(text)))
    rows, current = draft.layout(width)
    assert "".join(text[start:end] for start, end in rows) == text.replace("\n", "")
    assert all(cell_len(draft.row(row, cursor=False).plain) <= width for row in rows)
    assert rows[current][0] <= draft.cursor <= rows[current][1]


def test_up_and_down_keep_the_column_across_wide_characters():
    draft = marked("日本語です\nabcd|ef")
    assert draft.move_rows(-1, 40)
    assert draft.cursor == 2
    assert not draft.move_rows(-1, 40)


def test_text_that_only_looks_like_a_chip_stays_text():
    draft = Draft()
    draft.load(PromptDraft("[Paste 1: 50 lines]"))
    assert draft.entry.text == "[Paste 1: 50 lines]"
