import pytest
from hypothesis import given
from hypothesis import strategies as st

from tui.runtime.workspace.mentions import find_mentions, read_call
from tui.widgets.composer.mentions import FileIndex, being_typed, mention


def test_a_match_in_the_name_comes_before_one_in_the_folders():
    best_first = ["x/y/App.py", "src/myapp.py", "app/x.py", "a_p_p.py", "a/p/p"]
    found = FileIndex([*reversed(best_first), "other"]).search("app")
    assert [path for path in found if not path.endswith("/")] == best_first


@given(
    st.lists(st.text("ab^]\\.-", min_size=1), unique=True),
    st.lists(st.text("ab^]\\-", max_size=3)),
)
def test_each_search_finds_exactly_the_paths_that_hold_the_letters_in_order(paths, queries):
    def holds(path, query):
        letters = iter(path)
        return all(letter in letters for letter in query)

    index = FileIndex(paths[:40])
    for query in queries:
        assert set(index.search(query)) == {path for path in paths[:40] if holds(path, query)}


def test_a_folder_can_be_completed():
    assert FileIndex(["docs/guide/a.md", "x.py"]).search("guide") == [
        "docs/guide/",
        "docs/guide/a.md",
    ]


def test_only_what_names_a_file_is_a_mention(project):
    names = ("a.py", 'odd "name".md', "new\nline", "é.txt")
    for name in (*names, "example.org"):
        (project / name).touch()
    text = f"See (@a.py), {' '.join(map(mention, names))}. @property me@example.org @{'x' * 999}"
    assert find_mentions(f"{text} @notes:a.", project, ["notes:a"]) == (
        names,
        ("property", "x" * 999),
    )


@pytest.mark.parametrize(
    ("written", "arguments"),
    [
        ("@b.py:10-20,", {"path": "b.py", "offset": 10, "limit": 11}),
        ("@b.py#L20-L10", {"path": "b.py", "offset": 10, "limit": 11}),
        ('@"c d.py":7', {"path": "c d.py", "offset": 7, "limit": 1}),
        ("@log:1", {"path": "log:1"}),
    ],
)
def test_a_mention_may_name_lines(project, written, arguments):
    for name in ("b.py", "c d.py", "log", "log:1"):
        (project / name).touch()
    [found], missing = find_mentions(f"See {written}", project)
    assert (read_call(found, project), missing) == (("read_file", arguments), ())


def test_an_address_opens_no_completion():
    assert being_typed("mail me@exa") is None
    assert being_typed("see @exa") == "exa"
