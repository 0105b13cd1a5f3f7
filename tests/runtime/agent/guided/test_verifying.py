import pytest
from anyio import to_thread

from tui.runtime.agent.guided.project import Project
from tui.runtime.agent.guided.verifying import command_for

PYTEST = "python3 -m pytest -qx --tb=short"


@pytest.mark.parametrize(
    ("request_", "command"),
    [
        ("`make -s check` is red", "make -s check"),
        ("pytest -q tests/test_a.py::test_b fails. Why?", "pytest -q tests/test_a.py::test_b"),
        ("Run python3 run.py and fix a.py", "python3 run.py"),
        ("Fix npm test.", "npm test"),
        ("test_a.py fails", f"{PYTEST} tests/test_a.py"),
        ("Die Tests schlagen fehl", PYTEST),
        ("`load()` crashes on an empty file", None),
        ("Don't call `rm -rf build` in python code", None),
    ],
)
async def test_the_command_is_the_one_that_the_request_means(project, workspace, request_, command):
    (project / "tests").mkdir()
    (project / "tests/test_a.py").write_text("def test_b(): pass\n")
    found = await to_thread.run_sync(
        lambda: command_for(request_, Project(workspace, None), is_fix=True)
    )
    assert found == command
