from hypothesis import given
from hypothesis import strategies as st

from tui.runtime.util.three_way import merge_lines

LABELS = (b"yours", b"task")
texts = st.lists(st.sampled_from([b"a\n", b"b\n", b"c\r\n", b"\n", b"d"]), max_size=12).map(
    b"".join
)


@given(texts, texts)
def test_a_change_on_one_side_or_the_same_on_both_is_taken(base, changed):
    for ours, theirs in ((base, changed), (changed, base), (changed, changed)):
        assert merge_lines(base, ours, theirs, LABELS) == (changed, True)


@given(texts, texts)
def test_changes_with_a_kept_line_between_them_both_survive(first, second):
    base, first = b"one\nmiddle\ntwo\n", first + b"\n"
    merged = merge_lines(base, first + b"middle\ntwo\n", b"one\nmiddle\n" + second, LABELS)
    assert merged == (first + b"middle\n" + second, True)


def test_a_conflict_keeps_both_sides_in_the_files_own_line_ends():
    assert merge_lines(b"a\r\nb", b"a\r\nmine", b"a\r\nits", LABELS) == (
        b"a\r\n<<<<<<< yours\r\nmine\r\n=======\r\nits\r\n>>>>>>> task\r\n",
        False,
    )
