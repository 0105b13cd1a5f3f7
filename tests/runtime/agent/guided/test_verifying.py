import os
import pwd
import shutil
import subprocess

import pytest
from anyio import to_thread

from tui.runtime.agent.guided.project import Project
from tui.runtime.agent.guided.verifying import command_for, compiler_for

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


@pytest.mark.parametrize(
    ("name", "source"),
    [
        ("-a b.js", "function f() {}"),
        ("-a b.c", "int main(void) { return 0; }"),
        ("-a b.go", "package main\n\nfunc main() {}"),
        ("-a b.rb", "[1].each { |one| puts one }"),
        ("main.rs", "fn main() {}"),
    ],
)
async def test_a_compiler_judges_a_file_and_leaves_nothing(project, workspace, name, source):
    command = await to_thread.run_sync(compiler_for, name, Project(workspace, None))
    if not shutil.which(command.split()[0]):
        pytest.skip("The compiler is not installed.")
    # On the namespaces tier, a command has no TMPDIR. The output here goes to a scratch folder.
    command = command.replace("/tmp", str(project.parent))
    env = {key: value for key, value in os.environ.items() if key != "TMPDIR"}
    env.setdefault("RUSTUP_HOME", f"{pwd.getpwuid(os.getuid()).pw_dir}/.rustup")
    (project / name).touch()
    before = sorted(project.iterdir())
    for text, compiles in ((source, True), (source[:-1], False)):
        (project / name).write_text(text + "\n")
        ran = subprocess.run(command, shell=True, cwd=project, env=env, capture_output=True)
        assert (ran.returncode == 0) == compiles, ran.stderr
    assert sorted(project.iterdir()) == before
