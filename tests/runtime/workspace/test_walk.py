import os
import subprocess
import time

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.files import git, plant
from tui.runtime.workspace.walk import list_files, walk

FILES = ["x.py", "b", "a/x.py", "a/y.c", "a/b/x.py", "a/b/a/y.c", "c/a", "c/b/y.c", "c/xb"]
FILES += [folder + name for folder in ("", "a/") for name in ("]", "-", "!", "#", "\\", "*", " ")]
FILES += ["b ", "b\\", "[a]", "b\fc", "a/b\nc/b", "^", "1"]
MEMBERS = st.sampled_from(
    [*"abcx]-!^[/", "\\]", "\\\\", "\\-", "a-c", "c-a", "[:digit:]", "[:no:]"]
)
CLASSES = st.lists(MEMBERS, max_size=3).map(lambda members: f"[{''.join(members)}]")
PIECES = st.sampled_from([*"abcx*?!#[]\\ \f", ".py", "\\ ", "\\*", "\\\\"]) | CLASSES
# Some versions of git take the stars of b**/c for a whole part.
ODD_PARTS = st.lists(PIECES, max_size=3).map("".join).filter(lambda part: "**" not in part)
PARTS = st.sampled_from(["a", "b", "c", "*", "**", "***", "*.py", "*b", "x.*", "?", "y.c"])
PATTERNS = st.builds(
    "{}{}{}".format,
    st.sampled_from(["", "", "!", "/", "!/"]),
    st.lists(PARTS | ODD_PARTS, min_size=1, max_size=4).map("/".join),
    st.sampled_from(["", "", "/", " ", "\r"]),
)


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    root = tmp_path_factory.mktemp("repository")
    plant(root, dict.fromkeys(FILES, ""))
    git(root, "init")
    return root


def listed_by_git(root):
    listed = git(root, "ls-files", "-z", "--others", "--exclude-standard")
    return sorted(listed.decode().split("\0")[:-1])


@given(top=st.lists(PATTERNS, max_size=4), nested=st.lists(PATTERNS, max_size=2))
def test_ignore_files_mean_what_they_mean_to_git(repository, top, nested):
    plant(repository, {".gitignore": "\n".join(top), "a/.gitignore": "\n".join(nested)})
    assert sorted(list_files(repository)) == listed_by_git(repository)


@pytest.mark.parametrize(
    "line", ["[[:digit:]]", r"[\]]", "[c-a]", "b\fc", "b\\  ", "b\\\\ ", "a[!x]b", "a/**/b", "***"]
)
def test_an_unusual_line_means_what_it_means_to_git(repository, line):
    plant(repository, {".gitignore": line, "a/.gitignore": ""})
    assert sorted(list_files(repository)) == listed_by_git(repository)


@pytest.mark.parametrize("line", ["*a" * 9 + "*b", "[:" * 200_000], ids=["stars", "brackets"])
def test_no_line_takes_for_ever(project, line):
    plant(project, {".gitignore": line, "a" * 200: ""})
    assert list_files(project) == [".gitignore", "a" * 200]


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


CHANGES = [
    "touch a/new",
    "rm a/x.py",
    "mv a/b a/moved",
    "rm -r a/b; touch a/b",
    "rm a/x.py; ln -s y.c a/x.py",
    "mv a old; mv c a",
    "echo '*.py' >> .gitignore",
    ": > .gitignore",
    "echo 'b/' > a/.ignore",
    "echo 'y.*' >> .git/info/exclude",
    "mkdir a/.git",
    "touch a/b/pyvenv.cfg",
]


@pytest.mark.parametrize("change", CHANGES)
def test_a_walk_that_remembers_sees_each_change(project, change):
    plant(project, dict.fromkeys([*FILES, ".git/info/exclude"], "") | {".gitignore": "xb\ny.c\n"})
    plant(project, {"a/y.h": ""})
    time.sleep(0.06)  # A folder that has only just changed is never remembered.
    known = {}
    before = list(walk(project, known=known))
    subprocess.run(change, shell=True, cwd=project, check=True)
    assert list(walk(project, known=known)) == list(walk(project)) != before


def test_a_walk_that_remembers_lists_only_the_folders_that_changed(project, monkeypatch):
    plant(project, dict.fromkeys(FILES, "") | {".gitignore": "y.c"})
    time.sleep(0.06)
    known, listed, scandir = {}, [], os.scandir
    list(walk(project, known=known))
    (project / "a/b/new").touch()
    monkeypatch.setattr(os, "scandir", lambda path: listed.append(path) or scandir(path))
    list(walk(project, known=known))
    assert listed == [f"{project}/a/b/"]
