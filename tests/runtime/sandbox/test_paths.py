"""Paths as the sandbox matches them, against pathlib and the kernel."""

import os
import tempfile
from contextlib import suppress
from pathlib import Path, PurePosixPath

from hypothesis import given
from hypothesis import strategies as st

from tests.runtime.sandbox.support import write
from tui.runtime.sandbox.helper.wire import kind_at, within
from tui.runtime.sandbox.host_files import trace
from tui.runtime.sandbox.view.secret_index import Index
from tui.runtime.workspace.secret_files import is_secret

paths = st.lists(st.sampled_from(["a", "ab", "a b", "*", "a\n"]), max_size=4).map(
    lambda parts: "/" + "/".join(parts)
)


@given(st.dictionaries(paths, st.sampled_from(["read", "write", "hide"])), paths)
def test_the_deepest_layer_over_a_path_decides(layers, path):
    over = [folder for folder in layers if PurePosixPath(path).is_relative_to(folder)]
    assert [folder for folder in layers if within(path, folder)] == over
    assert kind_at(layers, path) == (layers[max(over, key=len)] if over else None)


ways = st.lists(st.sampled_from(["a", "b", "x", "y", ".", ".."]), min_size=1, max_size=3).map(
    "/".join
)


@given(st.lists(st.tuples(ways, ways, st.booleans()), max_size=5), ways)
def test_a_grant_is_traced_to_where_the_kernel_goes(links, way):
    with tempfile.TemporaryDirectory() as name:
        root = Path(name, *"123456789").resolve()  # deep, so that no link is made above it
        for folder in ("a/a", "a/b", "b"):
            (root / folder).mkdir(parents=True)
        for link, target, is_absolute in links:
            with suppress(OSError, RuntimeError):
                if (root / link).parent.resolve().is_relative_to(root):
                    (root / link).symlink_to(root / target if is_absolute else target)
        path = f"{root}/{way}"
        real, followed = trace(path)
        assert all(Path(link).readlink() == Path(to) for link, to in followed.items())
        assert not Path(path).exists() or real == os.path.realpath(path)


stems = [".env", ".ENV", "id_rsa", "key", "private", "credentials", "secrets", "a", "\n", "é", "."]
endings = [".key", ".pem", ".json", ".example", ".local", ".pub", ""]
file_names = st.tuples(*map(st.sampled_from, (stems, ["", *stems], endings, endings))).map("".join)


@given(st.lists(st.tuples(st.sampled_from(["a", "b/node_modules", "c/.env"]), file_names)))
def test_the_sandbox_masks_the_files_that_the_file_tools_ask_about(files):
    with tempfile.TemporaryDirectory() as name:
        made = {Path(name, folder, file) for folder, file in files if file.strip(".")}
        write(Path(name), dict.fromkeys(made, ""))
        assert set(map(Path, Index(name).current().secrets)) == set(filter(is_secret, made))
