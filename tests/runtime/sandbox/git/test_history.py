"""A command that was not approved to write git's data can't damage it, on any tier."""

import pytest

from tests.runtime.sandbox.support import git, launch, make_repository, python, run, write
from tests.support.files import picture
from tui.runtime.workspace.workspace import Workspace

DAMAGE = [
    "rm -rf .git vendor",
    "find . -type f -exec sed -i s/e/E/ {} +",
    "find . -type f -exec truncate -s0 {} +",
    "find . -type f -exec sh -c 'echo x >> $0' {} ';'",
    "chmod -R 000 .git vendor/lib/.git",
    "mv .git moved; mv vendor/lib/.git vendor/moved; rm -rf moved vendor/moved",
    "mv vendor elsewhere; rm -rf elsewhere",
    "ln .git/index hard; ln -s .git/HEAD soft; echo x | tee hard soft",
    "mkdir .git/index.lock; ln -s x .git/refs/heads/x; mkfifo .git/packed-refs",
    "touch x; mv x .git/index; cd vendor/lib/.git && rm -r objects",
    python("os.open('.git/index', os.O_RDONLY | os.O_TRUNC)"),
    "rm -rf store.git",
]


@pytest.mark.parametrize("secret", [{}, {".env": "KEY=1"}], ids=["plain", "beside a secret"])
async def test_no_byte_of_any_repository_changes(sandbox, project, secret):
    write(project, {"file": "text", "vendor/lib/file": "text", ".gitignore": "vendor\n.env\n"})
    for folder in (project / "vendor/lib", project):
        make_repository(folder)
    git(project, "clone", "-q", "--bare", ".", "store.git")
    write(project, secret)
    before = {name: picture(project / name) for name in (".git", "store.git", "vendor/lib/.git")}
    for command in DAMAGE:
        await run(sandbox, command)
        nested = next(project.glob("*/lib/.git"))
        assert picture(nested) == before["vendor/lib/.git"], command
        for name in (".git", "store.git"):
            assert picture(project / name) == before[name], command
        nested.parents[1].rename(project / "vendor")


async def test_a_worktree_cannot_lose_its_link_or_its_history(open_sandbox, home, project):
    make_repository(project)
    git(project, "worktree", "add", "-q", "../tree")
    before = picture(project / ".git")
    await run(await open_sandbox(Workspace(home / "tree")), f"rm -rf .git {project}/.git")
    assert picture(project / ".git") == before
    assert git(home / "tree", "branch", "--show-current") == "tree\n"


async def test_the_users_commit_beside_a_job_stays(sandbox, project):
    make_repository(project)
    async with sandbox.spawn(launch("sleep 600", background=True)):
        git(project, "commit", "-qm", "Mine", "--allow-empty")
    assert git(project, "log", "-1", "--format=%s") == "Mine\n"
