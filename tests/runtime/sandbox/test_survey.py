import shutil
import tempfile
from contextlib import closing, suppress
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.runtime.sandbox.support import write
from tui.runtime.errors import KodaError
from tui.runtime.sandbox import survey
from tui.runtime.workspace import is_secret

folders = st.lists(st.sampled_from(["a", "b", "node_modules"]), min_size=1, max_size=2).map(
    "/".join
)
steps = st.tuples(st.sampled_from(["secret", "secret", "remove", "move", "look"]), folders, folders)


@pytest.mark.parametrize("with_inotify", [True, False])
@given(st.lists(steps, max_size=20))
def test_it_always_agrees_with_a_fresh_walk(with_inotify, steps):
    with tempfile.TemporaryDirectory() as name, closing(survey.Survey(name)) as kept:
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
    monkeypatch.setattr(survey, "MOST_FOLDERS", 2)
    write(project, {"a/b/c/.env": ""})
    with closing(survey.Survey(str(project))) as kept:
        for _ in range(2):
            with pytest.raises(KodaError, match="smaller folder"):
                kept.current()
