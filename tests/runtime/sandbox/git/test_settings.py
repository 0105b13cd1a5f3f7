"""Which changes to git's settings stay unasked."""

import os
import subprocess

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from tests.runtime.sandbox.support import NO_GRANT, git, make_repository, need, run, write
from tui.runtime.protocol.policy import Policy
from tui.runtime.sandbox.git.harmless import is_harmless
from tui.runtime.sandbox.git.settings import parse

PIECES = st.sampled_from(
    [
        *("[a]", '[a "b c"]', "[A.b]", '[a "\\"]"]', "k", "K = v", "=", " ", "\t", "\n", "\nk="),
        *("\r\n", '"', "\\", "\\\n", "\\n", "#", ";", "x y", "]"),
    ]
)


@example(pieces=['[a]k = " x " y\\\n z # c\\\n[b "s"] on'])
@settings(max_examples=settings().max_examples * 5)
@given(pieces=st.lists(PIECES, max_size=10).map(lambda rest: ["[s]\nk=", *rest, "\n"]))
def test_what_is_parsed_at_all_is_parsed_as_git_does(pieces):
    need("git")
    text = "".join(pieces)
    try:
        ours = parse(text)
    except ValueError:
        return
    command = ["git", "config", "-f", "-", "-lz"]
    listed = subprocess.run(command, input=text.encode(), capture_output=True, check=True).stdout
    names = (".".join(part for part in each[:3] if part is not None) for each in ours)
    values = ("" if each.value is None else f"\n{each.value}" for each in ours)
    written = "".join(f"{name}{value}\0" for name, value in zip(names, values, strict=True))
    assert written.replace("\t", " ") == listed.decode().replace("\t", " ")


OLD = '[core]\n\tpager = less\n[remote "origin"]\n\turl = ../mine\n'


@pytest.mark.parametrize(
    ("added", "harmless"),
    [
        ('[branch "a/b"]\nremote = origin\nmerge = refs/heads/a/b', True),
        ('[remote "up"]\nurl = git@forge.example:a/b.git\n[branch "a"]\nremote = up', True),
        ('[remote "up"]\nurl = file:///srv/git/a\nfetch = +refs/heads/*:refs/remotes/up/*', True),
        ('[submodule "s"]\nactive = true\nurl = https://forge.example/s\n[pull]\nrebase', True),
        ("[user]\nname = A\n[core] pager = run", False),
        ('[user]\nname = "A\\\n"\n[alias]\nst = !run', False),
        ("[user]\nname = A # \\\n[core]\nfsmonitor = run", False),
        ("[user]\nname = A\r[core]\rfsmonitor = run", False),
        ("[include]\npath = ../x", False),
        ('[branch "a"]\nremote = node_modules', False),
        ('[remote "up"]\nurl = ext::run', False),
        ('[remote "up"]\nurl = run://x', False),
        ('[remote "up"]\nurl = ssh://-oProxyCommand=run/x', False),
        ('[remote "up"]\nurl = node_modules/x', False),
        ('[remote "up"]\nurl = {project}/node_modules/x', False),
        ('[remote "up"]\nurl = /proc/self/cwd/x', False),
        ('[remote "origin"]\nuploadpack = run', False),
        ('[remote "origin"]\nfetch = +refs/heads/*:refs/heads/*', False),
        ('[submodule "s"]\nupdate = !run', False),
        ("[core]\nworktree = /", False),
    ],
)
def test_only_what_can_run_nothing_is_harmless(project, added, harmless):
    new = os.fsencode(OLD + added.format(project=project))
    assert is_harmless(OLD.encode(), new, project / ".git", [str(project)]) is harmless


@pytest.fixture
def upstream(home, project):
    write(home, {"up/file": "1", ".gitconfig": "[user]\nname = T\nemail = t@example.com\n"})
    make_repository(home / "up")
    git(home / "up", "branch", "feature")
    git(home, "clone", "-q", "up", project)
    return home / "up"


async def unasked(sandbox, command, policy=NO_GRANT):
    ran = await run(sandbox, f"set -e; {command}", policy=policy, writes_git=True)
    assert (ran.status, ran.report.reverted) == (0, ()), ran.output


async def test_upstreams_remotes_and_clones_stay(sandbox, project, upstream):
    command = "git switch -q feature; git remote add fork https://forge.example/a.git; "
    await unasked(sandbox, command + f"git clone -q {upstream} copy", Policy((upstream,)))
    assert git(project, "config", "branch.feature.remote") == "origin\n"
    assert git(project, "remote") == "fork\norigin\n"
    assert git(project / "copy", "remote") == "origin\n"


@pytest.mark.parametrize("place", [".wt/x", "../beside"])
async def test_a_commit_in_a_new_worktree_lands_on_its_branch(sandbox, project, upstream, place):
    policy = Policy(write_paths=((project / place).resolve(),) * (place == "../beside"))
    await unasked(sandbox, f"git worktree add -q {place} -b side", policy)
    await unasked(sandbox, f"cd {place}; touch new; git add new; git commit -qm Side", policy)
    assert git(project, "log", "-1", "--format=%s", "side") == "Side\n"
    assert git(project, "log", "-1", "--format=%s", "main") == "first\n"


async def test_a_submodule_stays_initialised(sandbox, project, upstream):
    allow = "protocol.file.allow=always"
    git(project, "-c", allow, "submodule", "add", "-q", upstream, "libs/up")
    git(project, "commit", "-qm", "Add it")
    git(project, "submodule", "deinit", "-q", "libs/up")
    subprocess.run(["rm", "-rf", project / ".git/modules"], check=True)
    await unasked(sandbox, f"git -c {allow} submodule update -q --init", Policy((upstream,)))
    assert git(project, "submodule", "status").startswith(" ")


@pytest.mark.parametrize("is_same", [True, False])
async def test_a_new_worktree_keeps_only_the_hooks_that_the_workspace_has(
    sandbox, project, is_same
):
    write(project, {"hooks/pre-commit": "# mine\n"})
    make_repository(project)
    git(project, "config", "core.hooksPath", "hooks")
    tamper = "" if is_same else "; echo run >> tree/hooks/pre-commit"
    ran = await run(sandbox, f"git worktree add -q tree{tamper}", writes_git=True)
    assert ran.report.reverted == (() if is_same else ("tree/hooks/pre-commit",))
    assert git(project / "tree", "branch", "--show-current") == "tree\n"


@pytest.mark.parametrize(
    "command",
    [
        "git init -q --bare .git/objects/x; echo gitdir: ../.git/objects/x > t/.git",
        "git init -q --bare node_modules/x; echo gitdir: ../node_modules/x > t/.git",
        "ln -s .git link; echo gitdir: ../link > t/.git",
    ],
)
async def test_a_pointer_to_an_unguarded_git_folder_is_reverted(sandbox, project, command):
    make_repository(project)
    ran = await run(sandbox, f"mkdir t; {command}", writes_git=True)
    assert ran.report.reverted == ("t/.git",)
