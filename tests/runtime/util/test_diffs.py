from hypothesis import assume, given
from hypothesis import strategies as st

from tests.support.files import git
from tui.runtime.util.diffs import tally, unified

LINES = st.sampled_from([*"aaabbcdefghijklm", "", "-- a", "++", "@@", "\\", "x\ry", "\f"])
TEXTS = st.lists(LINES, max_size=40).map(lambda lines: "\n".join(lines).encode())


@given(before=TEXTS, after=TEXTS)
def test_git_applies_any_diff_to_give_the_new_content(tmp_path_factory, before, after):
    assume(before != after)
    folder = tmp_path_factory.mktemp("apply")
    (folder / "f").write_bytes(before)
    git(folder, "apply", "--unidiff-zero", input=unified("f", before, after).encode())
    assert (folder / "f").read_bytes() == after


def test_a_large_file_with_many_changes_gets_an_exact_diff():
    before = b"".join(b"line %d\nold\n" % n for n in range(20_000))
    assert tally(unified("f", before, before.replace(b"old", b"new"))) == "+20000 -20000"


def test_carriage_returns_show_only_where_they_could_be_the_change():
    assert "\r" not in unified("f", b"a\r\n", b"b\r\n")
    assert unified("f", b"a\r\n", b"a\n").endswith("-a\r\n+a\n")


def test_a_name_cannot_forge_lines_of_a_diff():
    assert unified("f\n+x", None, b"") == '--- /dev/null\n+++ "b/f\\n+x"\n'
