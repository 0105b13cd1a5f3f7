import os

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.files import git, plant
from tui.runtime.listing import list_files

FILES = ["x.py", "b", "a/x.py", "a/y.c", "a/b/x.py", "a/b/a/y.c", "c/a", "c/b/y.c", "c/xb"]
PARTS = st.sampled_from(["a", "b", "c", "*", "**", "*.py", "*b", "x.*", "?", "[ab]", "y.c"])
PATTERNS = st.builds(
    "{}{}{}".format,
    st.sampled_from(["", "", "!", "/", "!/"]),
    st.lists(PARTS, min_size=1, max_size=3).map("/".join),
    st.sampled_from(["", "", "/", " "]),
)


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    root = tmp_path_factory.mktemp("repository")
    plant(root, dict.fromkeys(FILES, ""))
    git(root, "init")
    return root


@given(top=st.lists(PATTERNS, max_size=4), nested=st.lists(PATTERNS, max_size=2))
def test_ignore_files_mean_what_they_mean_to_git(repository, top, nested):
    plant(repository, {".gitignore": "\n".join(top), "a/.gitignore": "\n".join(nested)})
    expected = git(repository, "ls-files", "--others", "--exclude-standard", text=True)
    assert sorted(list_files(repository)) == sorted(expected.split())


def test_an_ignore_file_works_however_it_was_saved(project):
    plant(
        project,
        {".gitignore": b"\xef\xbb\xbfa\r\n[z-a]\r\n!\r\n# c\r\nb  \r\n", "a": "", "b": "", "c": ""},
    )
    assert list_files(project) == [".gitignore", "c"]


def test_a_nested_repository_has_its_own_rules(project):
    plant(
        project, {".ignore": "*.c", "a.c": "", "n/a.c": "", "n/b": "", "n/.git/info/exclude": "b"}
    )
    assert list_files(project) == [".ignore", "n/a.c"]


def test_links_are_not_followed_and_pipes_are_not_opened(project):
    (project / "loop").symlink_to(".")
    os.mkfifo(project / ".gitignore")
    assert list_files(project) == [".gitignore", "loop"]


def test_a_folder_of_a_larger_repository_follows_the_ignore_files_above_it(project):
    rules = {".git/info/exclude": "*.tmp", ".gitignore": "dist\n/apps/web/gen\n/a.py"}
    names = ["a.py", "b.tmp", "dist/c", "gen/d", "src/gen"]
    plant(project, rules | {f"apps/web/{name}": "" for name in names})
    assert list_files(project / "apps/web") == ["a.py", "src/gen"]


def test_a_project_that_a_repository_above_it_ignores_is_listed_whole(home, project):
    plant(home, {".git/HEAD": "", ".gitignore": "*", "project/src/a.py": ""})
    assert list_files(project) == ["src/a.py"]


def test_installed_packages_are_left_out_with_no_ignore_file(project):
    plant(project, dict.fromkeys(["a", "web/node_modules/b", "env/pyvenv.cfg", "env/lib/c"], ""))
    assert list_files(project) == ["a"]
    assert list_files(project / "env") == ["pyvenv.cfg", "lib/c"]
