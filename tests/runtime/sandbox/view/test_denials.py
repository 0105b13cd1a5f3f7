import pytest

from tests.runtime.sandbox.support import make_repository, python, run, write
from tui.runtime.protocol.policy import Policy
from tui.runtime.sandbox.launch import Tier
from tui.runtime.util import dirs


@pytest.mark.parametrize(
    ("command", "field", "target"),
    [
        ("cat ~/out/file", "paths", "out/file"),
        ("cat ../out/file", "paths", "out/file"),
        ("cat ~/out/two\\ words", "paths", "out/two words"),
        ("ls ~/out", "paths", "out"),
        (python("open(os.path.expanduser('~/out/file'))"), "paths", "out/file"),
        ("echo x > ~/out/file", "write_paths", "out/file"),
        ("touch ~/out/new", "write_paths", "out"),
        ("mkdir -p ~/.tool", "write_paths", ".tool"),
    ],
    ids=range(8),
)
async def test_a_denial_names_the_grant_that_lifts_it(sandbox, home, command, field, target):
    write(home, {"out/file": "", "out/two words": ""})
    ran = await run(sandbox, command)
    assert ran.denied == [(field, str(home / target))], ran.output
    ran = await run(sandbox, command, policy=Policy(**{field: (home / target,)}))
    assert (ran.status, ran.denied) == (0, [])


async def test_ordinary_failures_are_not_blamed_on_the_sandbox(sandbox, home, project):
    write(home, {"out/file": "", "project/script": ""})
    command = (
        "cat missing ~/out/missing /etc/missing; ./missing.sh; ./script; no-such-program;"
        "cd nowhere; echo see ~/out/file"
    )
    for workspace in ("writable", "throwaway"):
        assert (await run(sandbox, command, workspace)).denied == []


async def test_no_grant_is_offered_for_kodas_own_files_and_none_works(sandbox):
    write(dirs.state_dir(), {"history": "PRIVATE"})
    history = dirs.state_dir() / "history"
    ran = await run(sandbox, f"cat {history}", policy=Policy((history,)))
    assert ran.denied == [(None, str(history))]


@pytest.mark.parametrize("tier", [Tier.NAMESPACES])
async def test_a_protected_file_says_why(sandbox, project):
    write(project, {"koda.toml": ""})
    (denial,) = (await run(sandbox, "echo x > koda.toml")).report.denials
    assert (denial.field, denial.reason) == (None, "is protected: no command may change it")


async def test_a_script_that_hides_a_refused_git_setting_is_told_the_way(sandbox, project):
    make_repository(project)
    ran = await run(sandbox, "git config core.hooksPath hooks; true")
    assert (ran.status, ran.denied) == (0, [(None, str(project / ".git"))])
    assert "installer" in ran.report.denials[0].reason
    assert (await run(sandbox, "rm -rf .git")).denied == [(None, str(project / ".git"))]


async def test_npms_error_of_several_lines_is_understood(sandbox, home):
    write(home, {"out/file": ""})
    lines = ("code EACCES", "syscall mkdir", f"path {home}/out/new")
    ran = await run(sandbox, "; ".join(f"echo npm error {line}" for line in lines))
    assert ran.denied == [("write_paths", str(home / "out"))]


async def test_an_editable_install_from_outside_offers_its_folder(sandbox, home, project):
    write(
        home, {"lib/src/mine.py": "", "project/.venv/lib/py/site-packages/e.pth": f"{home}/lib/src"}
    )
    command = python("import site; site.addsitedir('.venv/lib/py/site-packages'); import mine")
    assert (await run(sandbox, command)).denied == [("paths", f"{home}/lib/src")]
    assert (await run(sandbox, command, policy=Policy((home / "lib/src",)))).status == 0
    assert (await run(sandbox, python("import nowhere"))).denied == []


@pytest.mark.parametrize("tier", [Tier.LANDLOCK])
async def test_what_needs_a_dev_of_its_own_says_so(sandbox):
    assert (await run(sandbox, python("import pty; pty.openpty()"))).denied == [(None, "/dev/ptmx")]
