from hypothesis import given
from hypothesis import strategies as st

from tui.widgets.composer.mentions import FileIndex, being_typed, mention, mentioned


def test_a_match_in_the_name_comes_before_one_in_the_folders():
    best_first = ["x/y/App.py", "src/myapp.py", "app/x.py", "a_p_p.py", "a/p/p"]
    assert FileIndex([*reversed(best_first), "other"]).search("app") == best_first


@given(
    st.lists(st.text("ab/^]\\.-", min_size=1), unique=True),
    st.lists(st.text("ab^]\\-", max_size=3)),
)
def test_each_search_finds_exactly_the_paths_that_hold_the_letters_in_order(paths, queries):
    def holds(path, query):
        letters = iter(path)
        return all(letter in letters for letter in query)

    index = FileIndex(paths[:40])
    for query in queries:
        assert set(index.search(query)) == {path for path in paths[:40] if holds(path, query)}


def test_only_what_names_a_file_is_a_mention(project):
    names = ("a.py", 'odd "name".md', "new\nline", "é.txt")
    for name in (*names, "example.org"):
        (project / name).touch()
    text = f"See (@a.py), {' '.join(map(mention, names))}. @property me@example.org @{'x' * 999}"
    assert mentioned(text, project) == names


def test_an_address_opens_no_completion():
    assert being_typed("mail me@exa") is None
    assert being_typed("see @exa") == "exa"
