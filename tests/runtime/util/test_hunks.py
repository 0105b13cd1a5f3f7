from hypothesis import given
from hypothesis import strategies as st

from tui.runtime.util.diffs import split_lines
from tui.runtime.util.hunks import changed_words, hunks, without

NUMBERED = [b"%d\n" % n for n in range(40)]
edits = st.dictionaries(st.integers(0, 39), st.sampled_from([b"", b"x\n", b"y\r\nz\n", b"w"]))


def edited(changes):
    return b"".join(changes.get(n, line) for n, line in enumerate(NUMBERED))


@given(edits, edits)
def test_dropping_every_hunk_gives_the_old_file_and_lines_have_their_numbers(first, second):
    before, after = edited(first), edited(second)
    old, new, left = split_lines(before), split_lines(after), after
    for hunk in reversed(hunks(before, after)):
        left = without(hunk, before, left)
        for line in hunk.lines:
            assert line.sign == "+" or old[line.old - 1] == line.data
            assert line.sign == "-" or new[line.new - 1] == line.data
    assert left == before


def test_one_hunk_is_dropped_alone():
    before, after = edited({}), edited({2: b"two\n", 30: b""})
    assert [without(h, before, after) for h in hunks(before, after)] == [
        edited({30: b""}),
        edited({2: b"two\n"}),
    ]


def test_only_the_changed_words_of_like_lines_are_marked():
    assert changed_words("return a - b", "return a + b") == ([range(9, 10)], [range(9, 10)])
    assert changed_words("import os", "print(total)") == ([], [])
