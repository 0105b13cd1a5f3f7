from hypothesis import given
from hypothesis import strategies as st

from tui.runtime.util.text import exact
from tui.widgets.strip import window, wrapped

TEXT = st.text(st.sampled_from("ab  漢👍\u0301\ufe0f❤") | st.characters(exclude_characters="\t\n"))


@given(TEXT.map(exact), st.integers(2, 12))
def test_wrapped_rows_fit_and_lose_no_character(text, width):
    rows = wrapped(text, width)
    assert "".join(row.plain for row in rows) == text
    assert all(row.cell_length <= width for row in rows)


@given(st.integers(1, 30), st.integers(1, 30), st.data())
def test_a_window_is_full_and_holds_the_current_row(count, shown, data):
    rows = window(count, shown, current := data.draw(st.integers(0, count - 1)))
    assert current in rows
    assert len(rows) == min(count, shown)
    assert rows.stop <= count
