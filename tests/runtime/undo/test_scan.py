"""A scanner that follows inotify finds what a fresh one finds."""

import mmap
import subprocess

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from tests.support.files import plant
from tui.runtime.sandbox.view.inotify import supports_inotify
from tui.runtime.undo import scan
from tui.runtime.undo.checkpoint_store import CheckpointStore
from tui.runtime.workspace.workspace import Workspace

PATHS = st.sampled_from(["a", "b", "a/a", "a/b", "b/a", "a/a/a", "a/a/b", "node_modules", "b/c/d"])
STEPS = [
    *("echo x >>{0}", "rm -rf {0}", "mkdir -p {0}", "chmod 750 {0}", "mv {0} {1}", "ln {0} {1}"),
    *("ln -s {0} {1}", "echo {0} >.gitignore", "touch {0}/CACHEDIR.TAG", "cp -r {0} {1}"),
]
STEP = st.builds(str.format, st.sampled_from(STEPS), PATHS, PATHS)


def scanner(root):
    return scan.Scanner(root, CheckpointStore(Workspace(root)), lambda: None)


@example(scripts=[["ln a/a/a b/a", "echo x >>b/a"], ["echo x >>a/a/a"]])
@example(scripts=[["mv a b", "mkdir -p a/a"], ["echo x >>b/a/a/a"], ["echo x >>a/a/b"]])
@settings(max_examples=settings().max_examples // 2)
@given(scripts=st.lists(st.lists(STEP, min_size=1, max_size=4), min_size=1, max_size=4))
def test_no_change_is_missed(tmp_path_factory, scripts):
    root = tmp_path_factory.mktemp("tree").resolve()
    plant(root, {"a/a/a": "1", "b/c/d": "2"})
    following = scanner(root)
    following.scan()
    for steps in scripts:
        subprocess.run(["sh", "-c", ";".join(steps)], cwd=root, capture_output=True)
        assert following.scan() == scanner(root).scan()


def test_a_write_through_mmap_and_a_flood_of_events_are_seen(project):
    plant(project, {"d/f": "old", "flood/x": "", "flood/y": ""})
    following = scanner(project)
    first = following.scan()
    with (project / "d/f").open("r+b") as file, mmap.mmap(file.fileno(), 0) as memory:
        memory[:] = b"new"
    assert first != (second := following.scan())
    for _ in range(9000):
        (project / "flood/x").touch(), (project / "flood/y").touch()
    plant(project, {"d/f": "last"})
    assert second != following.scan() == scanner(project).scan()


def test_only_the_folder_that_changed_is_listed_again(project, monkeypatch):
    if not supports_inotify(str(project)):
        pytest.skip("there is no inotify here")
    plant(project, {f"{a}/{b}/f": "" for a in "abc" for b in "abc"})
    following, listed, stat_all = scanner(project), [], scan._stat_all
    following.scan()
    monkeypatch.setattr(
        scan, "_stat_all", lambda *given: listed.append(given[1]) or stat_all(*given)
    )
    plant(project, {"b/b/f": "new"})
    assert following.scan() == following.scan() and listed == [["f"]]
