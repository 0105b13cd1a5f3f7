"""git's logins, worktrees, and a repository above the workspace."""

from contextlib import suppress
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.runtime.sandbox.support import git, make_repository, need, run, write
from tui.runtime.protocol.policy import Policy
from tui.runtime.sandbox.git import config_files, index_copies
from tui.runtime.sandbox.git.repos import Repository
from tui.runtime.sandbox.launch import Tier
from tui.runtime.util.secrets import redact
from tui.runtime.workspace.git_files import index_entries
from tui.runtime.workspace.workspace import Workspace

TOKEN = "tok_0123456789abcdefghijkl"
LOGINS = [
    f"[github]\n\ttoken = {TOKEN}\n",
    f"[sendemail] smtpPass = {TOKEN}\r\n",
    f'[url "https://{TOKEN}@forge.example/"]\n\tinsteadOf = forge:\n',
    f'[remote "a"]\n\turl = https://me:{TOKEN}@forge.example/a\n',
    f'[remote "b"]\n\turl = https://{TOKEN}:x-oauth-basic@forge.example/b\n',
    f"[http]\n\textraheader = AUTHORIZATION: basic {TOKEN}\n",
    f'[credential]\n\thelper = "!f() {{ echo username=me; \\\n echo password={TOKEN}; }}; f"\n',
]


@pytest.mark.parametrize("text", LOGINS)
def test_a_login_is_removed_and_redacted_from_then_on(text):
    assert TOKEN not in config_files.without_logins(text)
    assert redact(f"{TOKEN} x-oauth-basic") == "[redacted] x-oauth-basic"


def test_settings_that_only_look_like_logins_are_kept():
    text = (
        '[core]\n\taskpass = /usr/bin/ask2\n[remote "a"]\n\turl = https://team@forge.example:8443/a\n'
        '\tpushurl = ssh://git@forge.example/a\n[credential]\n\thelper = "!echo password=$TOKEN"\n'
    )
    assert config_files.without_logins(text) == text


@pytest.mark.parametrize("text", ["[core] hooksPath = a b", '[core]\r\n\tHOOKSPATH="a b" # c\r\n'])
def test_a_setting_is_found_as_git_finds_it(project, text):
    write(project, {"config": text})
    assert git(project, "config", "-f", "config", "core.hooksPath") == "a b\n"
    assert config_files.named_in(project / "config", "hookspath") == [project / "a b"]


async def test_the_users_config_arrives_without_its_logins(open_sandbox, home):
    need("git")
    write(home, {".gitconfig": "[include]\n path = dots/me\n", "dots/me": "[user]\nname = Me\n"})
    sandbox = await open_sandbox()
    command = "git config user.name; git config -l; cat ~/.gitconfig ~/dots/me"
    assert (await run(sandbox, command, "throwaway")).status == 0
    write(home, {"dots/me": "".join([*LOGINS, "[user]\nname = Me\n"])})
    output = (await run(sandbox, command, "throwaway")).output
    assert output.startswith("Me\n")
    assert TOKEN not in output
    assert TOKEN in (await run(sandbox, command, policy=None)).output


@pytest.mark.parametrize("workspace_is", ["throwaway", "writable"])
async def test_a_remotes_login_is_for_approved_git_alone(open_sandbox, project, workspace_is):
    make_repository(project)
    git(project, "remote", "add", "origin", f"https://me:{TOKEN}@forge.example/a")
    sandbox = await open_sandbox()
    assert redact(TOKEN) == "[redacted]"  # before any command, so for read_file too
    ran = await run(sandbox, "git remote get-url origin; cat .git/config", workspace_is)
    assert "forge.example/a\n" in ran.output
    assert TOKEN not in ran.output
    assert TOKEN in (await run(sandbox, "git remote -v", writes_git=True)).output


async def test_naming_a_secret_file_as_gits_config_unmasks_nothing(sandbox, project):
    make_repository(project)
    write(project, {".env": f"PLAIN=KEY\nTOKEN={TOKEN}\n"})
    git(project, "config", "include.path", "../.env")
    assert "KEY" not in (await run(sandbox, "cat .env", "throwaway")).output


async def test_pruning_spares_the_worktrees_that_a_command_cannot_see(sandbox, home, project):
    write(project, {"file": "PRIVATE"})
    make_repository(project)
    for name in ("kept", "gone"):
        git(project, "worktree", "add", "-q", f"../{name}")
    (home / "gone/.git").unlink()
    ran = await run(sandbox, "git worktree prune; cat ~/kept/file", writes_git=True)
    assert "PRIVATE" not in ran.output
    assert [path.name for path in (project / ".git/worktrees").iterdir()] == ["kept"]


@pytest.mark.parametrize("kind", ["worktree", "submodule"])
async def test_in_a_subfolder_one_offer_also_covers_a_history_kept_elsewhere(
    open_sandbox, home, project, kind
):
    write(home, {"project/app/file": "", "outer/file": ""})
    make_repository(project)
    make_repository(home / "outer")
    if kind == "worktree":
        git(project, "worktree", "add", "-q", home / "outer/tree")
    else:
        git(home / "outer", "-c", "protocol.file.allow=always", "submodule", "add", project, "tree")
    sandbox = await open_sandbox(Workspace(home / "outer/tree/app"))
    refused = await run(sandbox, "git log", "throwaway")
    reads = tuple(Path(path) for key, path in refused.denied if key == "paths")
    ran = await run(sandbox, "git status -s; git log --format=%s", "throwaway", Policy(reads))
    assert ran.output == "first\n"
    refused = await run(sandbox, "git tag made", policy=Policy(reads), writes_git=True)
    writes = tuple(Path(path) for key, path in refused.denied if key == "write_paths")
    await run(sandbox, "git tag made", policy=Policy(reads, writes), writes_git=True)
    assert git(home / "outer/tree", "tag") == "made\n"


async def test_a_repository_of_all_of_home_is_named_but_not_offered(open_sandbox, home, project):
    write(home, {"project/file": ""})
    make_repository(home)
    sandbox = await open_sandbox()
    assert (await run(sandbox, "git log", "throwaway")).denied == [(None, str(home))]
    assert (await run(sandbox, "git tag a", writes_git=True)).denied == [(None, str(home))]


@pytest.mark.parametrize("workspace_is", ["throwaway", "writable"])
@pytest.mark.parametrize("top", ["project", "tree"])
async def test_a_tracked_secret_file_does_not_seem_changed_by_its_mask(
    open_sandbox, home, project, top, workspace_is
):
    write(project, {".netrc": "PRIVATE\n", "code": "1\n"})
    make_repository(project)
    git(project, "worktree", "add", "-q", "../tree")
    write(home / top, {"code": "22\n"})
    sandbox = await open_sandbox(Workspace(home / top))
    ran = await run(sandbox, "git status -s; git diff --name-only; cat .netrc 2>&-", workspace_is)
    assert ran.output == " M code\ncode\n"
    assert git(home / top, "ls-files", "-v") == "H .netrc\nH code\n"


async def test_a_throwaway_view_can_stage_beside_a_tracked_secret_file(sandbox, project, tier):
    if tier != Tier.NAMESPACES:
        pytest.skip("only this tier has a view that can be written")
    write(project, {".netrc": "PRIVATE\n", "code": "1\n"})
    make_repository(project)
    write(project, {"code": "22\n"})
    assert (await run(sandbox, "git add -A; git status -s", "throwaway")).output == "M  code\n"
    assert git(project, "status", "-s") == " M code\n"


@pytest.mark.parametrize("algorithm", ["sha1", "sha256"])
@pytest.mark.parametrize("version", ["2", "3", "4"])
def test_git_reads_the_marks_in_a_copy_of_its_index(project, tmp_path, version, algorithm):
    names = ["a/" + "x" * size for size in (*range(1, 10), 200)] + ["b/.env", "b/code", "c"]
    write(project, dict.fromkeys(names, ""))
    git(project, "init", "-q", f"--object-format={algorithm}")
    git(project, "add", "-A", *["--intent-to-add"] * (version != "2"))
    git(project, "update-index", "--index-version", version)
    repository, masks = Repository(f"{project}/.git"), frozenset([f"{project}/b/.env"])
    index_copies.overlooking(repository, masks, tmp_path).replace(project / ".git/index")
    listed = git(project, "ls-files", "-v").splitlines()
    assert listed == [f"{'h' if name == 'b/.env' else 'H'} {name}" for name in names]


@given(st.integers(2, 4), st.integers(0, 2**32 - 1), st.binary(min_size=60, max_size=300))
def test_a_damaged_index_is_refused_or_read_within_its_bounds(version, count, rest):
    data = b"DIRC" + version.to_bytes(4) + count.to_bytes(4) + rest
    places = []
    with suppress(ValueError):
        places += (flags for _, flags in index_entries(data, 20))
    assert places == sorted({at for at in places if 12 <= at < len(data)})


async def test_git_works_in_a_home_with_an_apostrophe(open_sandbox, home, project, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(home / "o'brien"))
    make_repository(project)
    write(project, {".env": "KEY"})
    assert (await run(await open_sandbox(), "git status", "throwaway")).status == 0
