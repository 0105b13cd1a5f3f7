import shutil
import tempfile
from contextlib import closing, suppress
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.runtime.sandbox.support import git, make_repository, run, write
from tui.runtime.sandbox.view import inotify, secret_index
from tui.runtime.util.errors import KodaError
from tui.runtime.workspace.secret_files import is_secret

folders = st.lists(st.sampled_from(["a", "b", "node_modules"]), min_size=1, max_size=2).map(
    "/".join
)
steps = st.tuples(st.sampled_from(["secret", "secret", "remove", "move", "look"]), folders, folders)


@pytest.mark.parametrize("with_inotify", [True, False])
@given(st.lists(steps, max_size=20))
def test_it_always_agrees_with_a_fresh_walk(with_inotify, steps):
    with tempfile.TemporaryDirectory() as name, closing(secret_index.Index(name)) as kept:
        root = Path(name)
        if not with_inotify:
            kept.close()
        for action, one, other in [("look", "", ""), *steps, ("look", "", "")]:
            with suppress(OSError):
                if action == "secret":
                    write(root, {f"{one}/.env": ""})
                elif action == "remove":
                    shutil.rmtree(root / one)
                elif action == "move":
                    (root / one).rename(root / other)
            if action == "look":
                walked = sorted(str(path) for path in root.rglob("*") if is_secret(path))
                assert sorted(kept.current().secrets) == walked


def test_a_tree_past_the_limit_is_refused_every_time(project, monkeypatch):
    monkeypatch.setattr(secret_index, "MAX_FOLDERS", 2)
    write(project, {"a/b/c/.env": ""})
    with closing(secret_index.Index(str(project))) as kept:
        for _ in range(2):
            with pytest.raises(KodaError, match="smaller folder"):
                kept.current()


@pytest.mark.parametrize("most_folders", [1, 100])
def test_what_a_secret_name_links_to_is_secret(workspace, project, monkeypatch, most_folders):
    monkeypatch.setattr(secret_index, "MAX_FOLDERS", most_folders)
    write(project, {"conf/dev": "", "conf/other": ""})
    (project / "step").symlink_to("conf/dev")
    (project / ".env").symlink_to("step")
    (project / ".env.example").symlink_to("conf/other")
    assert secret_index.linked_secrets(workspace) == {project / "conf/dev"}


def test_without_inotify_a_later_read_checks_only_a_few_folders(workspace, project, monkeypatch):
    monkeypatch.setattr(inotify, "supports_inotify", lambda _: False)
    monkeypatch.setattr(secret_index, "MAX_CHECKED_FOR_A_READ", 1)
    write(project, {f"{name}/deep/dev": "" for name in "abc"})
    a, b, c = (project / name / "deep/dev" for name in "abc")
    (project / "a/.env").symlink_to(a)
    assert secret_index.linked_secrets(workspace, b) == {a}
    (project / "b/.env").symlink_to(b)
    (project / "c/.env").symlink_to(c)
    checked, check = [], secret_index.Index._is_unchanged
    monkeypatch.setattr(
        secret_index.Index,
        "_is_unchanged",
        lambda *given: checked.append(given[1]) or check(*given),
    )
    assert b in secret_index.linked_secrets(workspace, b)
    assert set(checked) == {str(folder) for folder in b.parents[:3]}
    assert secret_index.linked_secrets(workspace) == {a, b, c}


async def test_removing_a_secret_link_does_not_unmask_its_file(sandbox, workspace, project):
    write(project, {"conf/dev": "KEY", "app/code": ""})
    (project / "app/.env").symlink_to("../conf/dev")
    assert (await run(sandbox, "rm app/.env; cat conf/dev 2>&-")).output == ""
    assert (await run(sandbox, "cat conf/dev", "throwaway")).report.masked == ("conf/dev",)
    assert secret_index.linked_secrets(workspace) == {project / "conf/dev"}


@pytest.mark.parametrize(
    ("name", "steers"),
    [
        ("tools/hooks/pre-commit", True),
        ("shared.gitconfig", True),
        ("deep/store/config", True),
        ("almost/HEAD", True),
        ("tools/other", False),
        ("tools/HEAD", False),
        ("almost/config", False),
    ],
)
def test_the_files_that_git_obeys_are_known_by_any_name(workspace, project, name, steers):
    write(project, dict.fromkeys(("tools/other", "almost/objects/a", "almost/refs/a"), ""))
    make_repository(project)
    git(project, "config", "core.hooksPath", "tools/hooks")
    git(project, "config", "include.path", "../shared.gitconfig")
    git(project, "init", "-q", "--bare", "deep/store")
    assert secret_index.controls_git(workspace, project / name) is steers
