"""What a launch sees of the files."""

import os
import shutil
import sys

import anyio
import pytest

from tests.runtime.sandbox.support import (
    git,
    launch,
    make_repository,
    need,
    python,
    read_line,
    run,
    write,
)
from tui.runtime.protocol.policy import Policy
from tui.runtime.sandbox.launch import Tier
from tui.runtime.sandbox.view import toolchains
from tui.runtime.util import dirs
from tui.runtime.workspace.secret_files import is_secret
from tui.runtime.workspace.workspace import Workspace

in_namespaces = pytest.mark.parametrize("tier", [Tier.NAMESPACES])
COMMIT = "git -c user.name=T -c user.email=t@example.com commit -q"


def executable(path, text):
    write(path.parent, {path.name: f"#!/bin/sh\n{text}\n"})
    path.chmod(0o755)


@in_namespaces
async def test_a_views_writes_succeed_are_discarded_and_reported(sandbox, project):
    write(project, {"kept": "old\n", "doomed": ""})
    command = "echo new >> kept; mkdir d; touch d/made; rm doomed; cat kept"
    ran = await run(sandbox, command, "throwaway")
    assert ran.output == "old\nnew\n"
    assert ran.report.discarded == ("d/made", "doomed", "kept")
    assert (await run(sandbox, "cat kept; ls", "throwaway")).output == "old\ndoomed\nkept\n"


async def test_secrets_read_as_empty_and_only_those_opened_are_reported(sandbox, project):
    names = (".env", "a/b/.env.local", "a/id_rsa", ".env.example", "node_modules/p/test.key")
    write(project, dict.fromkeys(names, "x"))
    ran = await run(
        sandbox, "cat .env a/b/.env.local .env.example node_modules/p/test.key", "throwaway"
    )
    assert (ran.status, ran.output) == (0, "xx")
    assert ran.report.masked == (".env", "a/b/.env.local")


@pytest.mark.parametrize("folder", [".", "app"])
async def test_dressing_a_folder_as_a_venv_unmasks_nothing(sandbox, project, folder):
    sample = ".venv/lib/python3/site-packages/p/test.key"
    write(project, {"app/.env": "KEY", sample: "sample"})
    await run(sandbox, f"touch {folder}/pyvenv.cfg")
    ran = await run(sandbox, f"cat app/.env {sample} 2>/dev/null", "throwaway")
    assert ran.output == "sample"
    assert (is_secret(project / "app/.env"), is_secret(project / sample)) == (True, False)


@pytest.mark.parametrize("move", ["a node_modules", "a/b site-packages", "a/b a/.git"])
def test_a_secrets_folder_stays_put_and_its_other_files_move_freely(as_user, project, move):
    write(project, {"a/b/.env": "KEY", "a/b/code": "", "plain/code": ""})
    ran = as_user(f"mv {move}")
    assert ran.denied == [(None, str(project / move.split()[0]))]
    assert (project / "a/b/.env").exists()
    assert as_user("grep -rs KEY /dev/.pins .").output == ""
    moves = python("os.rename('a/b/code', 'code'); os.rename('plain', 'a/b/plain')")
    assert as_user(moves).status == 0
    assert as_user(f"mv {move}", policy=Policy((project / "a/b/.env",))).status == 0


async def test_a_secret_made_since_the_last_command_is_masked_until_it_is_named(sandbox, project):
    await run(sandbox, "true", "throwaway")
    write(project, {"new/deep/.env": "KEY"})
    ran = await run(sandbox, "cat new/deep/.env", "throwaway")
    assert "KEY" not in ran.output
    assert ran.report.masked == ("new/deep/.env",)
    for granted, expected in ((project / "new", False), (project / "new/deep/.env", True)):
        ran = await run(sandbox, "cat new/deep/.env", "throwaway", Policy((granted,)))
        assert ("KEY" in ran.output) is expected


async def test_a_secret_that_the_host_replaces_is_masked_again_for_a_running_server(sandbox, home):
    write(home, {"notes/.env": "OLD"})
    loop = "while read; do echo =$(cat ~/notes/.env); done"
    async with sandbox.spawn(
        launch(loop, "absent", Policy((home / "notes",)), pipes=True)
    ) as server:

        async def sees():
            await server.stdin.send(b"\n")
            return await read_line(server)

        assert await sees() == "="
        write(home, {"notes/draft": "NEW"})
        (home / "notes/draft").replace(home / "notes/.env")
        while await sees() != "=":
            await anyio.sleep(0.02)


async def test_a_commit_neither_adds_nor_empties_masked_files(sandbox, project, tier):
    write(project, {"test.key": "tracked", "edited.key": "tracked", "code": "1"})
    make_repository(project)
    write(project, {".env": "KEY", "edited.key": "KEY", "code": "2"})
    ran = await run(sandbox, "git diff", "throwaway")
    assert (ran.status, "+2" in ran.output, "tracked" in ran.output) == (0, True, False)
    ran = await run(sandbox, f"git add -A && {COMMIT} -am second", writes_git=True)
    if tier == Tier.LANDLOCK:  # where git stops at a tracked secret that has been edited
        assert "edited.key" in ran.output
        ran = await run(sandbox, f"git add -A :!edited.key && {COMMIT} -m second", writes_git=True)
    assert ran.status == 0, ran.output
    assert git(project, "show", "--name-only", "--format=") == "code\n"
    assert git(project, "status", "--short") == " M edited.key\n?? .env\n"
    ran = await run(sandbox, "git status -s test.key; cat edited.key .env 2>&-", writes_git=True)
    assert ran.output == ""


async def test_the_temporary_folder_and_cache_last_and_read_calls_cannot_poison_them(sandbox):
    command = 'c=${XDG_CACHE_HOME:-~/.cache}/pip; mkdir -p $c; echo "${TMPDIR:-/tmp}/f $c/f"'
    made = await run(sandbox, command)
    temporary, cached = made.output.split()
    await run(sandbox, f"echo good | tee {temporary} {cached}")
    await run(sandbox, f"echo bad | tee {temporary} {cached}", "throwaway")
    for workspace in ("writable", "throwaway"):
        assert (await run(sandbox, f"cat {temporary} {cached}", workspace)).output == "good\ngood\n"
    await sandbox.reset()
    assert (await run(sandbox, f"cat {temporary} {cached} 2>/dev/null")).output == "good\n"


async def test_a_server_sees_only_its_program_and_leaves_nothing_on_disk(sandbox, home, project):
    write(home, {"project/file": "x", "server/other": "x"})
    executable(home / "server/real", "echo x > ~/note && cat ~/note; echo $HOME")
    (home / "link").symlink_to(home / "server/real")
    command = f"{home}/link; cat {project}/file {home}/server/other 2>/dev/null"
    ran = await run(sandbox, command, "absent", program=(home / "link",))
    note, its_home = ran.output.split()
    assert (note, ran.status) == ("x", 1)
    assert not os.path.lexists(f"{its_home}/note")


async def test_toolchains_on_path_run_and_their_credentials_stay_hidden(
    open_sandbox, home, monkeypatch
):
    executable(home / ".pyenv/shims/snake", "exec ~/.pyenv/versions/3/bin/snake")
    executable(home / ".pyenv/versions/3/bin/snake", "echo snake")
    executable(home / ".nvm/v/bin/knot", "cat ~/.nvm/v/lib/name")
    executable(home / ".cargo/bin/crate", "echo crate")
    executable(home / ".local/share/pipx/tool/bin/linked", "cat ~/.local/share/pipx/tool/lib/name")
    write(home, {".nvm/v/lib/name": "knot\n", ".local/share/pipx/tool/lib/name": "linked\n"})
    (home / ".local/bin").mkdir()
    (home / ".local/bin/linked").symlink_to("../share/pipx/tool/bin/linked")
    private = (".cargo/credentials.toml", ".nvm/v/etc/npmrc", ".local/share/app/data", "diary")
    write(home, dict.fromkeys((*private, ".config/git/credentials"), "PRIVATE"))
    folders = (".pyenv/shims", ".nvm/v/bin", ".cargo/bin", ".local/bin", "")
    monkeypatch.setenv("PATH", ":".join(str(home / f) for f in folders), prepend=":")
    command = f"snake; knot; crate; linked; cd; cat {' '.join(private)} .config/git/credentials"
    sandbox = await open_sandbox()
    ran = await run(sandbox, command, "throwaway")
    assert ran.output.startswith("snake\nknot\ncrate\nlinked\n")
    assert "PRIVATE" not in ran.output
    assert (await run(sandbox, command, policy=None)).output.count("PRIVATE") == 5


async def test_links_and_venvs_that_a_command_plants_widen_nothing(
    open_sandbox, home, project, monkeypatch
):
    write(home, {"private/bin/file": "PRIVATE"})
    monkeypatch.setenv("PATH", str(project / ".venv/bin"), prepend=":")
    sandbox, policy = await open_sandbox(), Policy((project / "data",))
    plant = (
        "mkdir .venv; ln -s ~/private/bin .venv/bin; ln -s ~/private data;"
        "echo home = ~/private/bin > .venv/pyvenv.cfg"
    )
    assert (await run(sandbox, plant, policy=policy)).status == 0
    assert "PRIVATE" not in (await run(sandbox, "cat ~/private/bin/file", policy=policy)).output


async def test_registry_settings_arrive_without_their_logins(open_sandbox, home):
    npmrc = "registry=https://me:PRIVATE@mirror.example/\n//mirror.example/:_authToken=PRIVATE\n"
    write(home, {".npmrc": npmrc})
    ran = await run(await open_sandbox(), "cat $NPM_CONFIG_USERCONFIG")
    assert ran.output == "registry=https://mirror.example/\n"


async def test_gits_user_config_is_read_through_links_and_includes(open_sandbox, home):
    need("git")
    write(home, {"dots/git": "[include]\n path = ~/dots/me\n", "dots/me": "[user]\nname = Me\n"})
    (home / ".gitconfig").symlink_to("dots/git")
    assert (await run(await open_sandbox(), "git config user.name", "throwaway")).output == "Me\n"


async def test_a_worktree_reads_and_commits_but_sees_no_other_checkout(open_sandbox, home, project):
    write(project, {"file": "1"})
    make_repository(project)
    git(project, "worktree", "add", "-q", "../tree")
    sandbox = await open_sandbox(Workspace(home / "tree"))
    assert (await run(sandbox, "git log --format=%s", "throwaway")).output == "first\n"
    assert (await run(sandbox, f"cat {project}/file")).status != 0
    commit = f"echo 2 > file; {COMMIT} -am second"
    assert (await run(sandbox, commit)).status != 0
    assert (await run(sandbox, commit, writes_git=True)).report.reverted == ()
    assert git(project, "log", "--format=%s", "tree") == "second\nfirst\n"


@pytest.mark.parametrize("workspace_is", ["writable", "throwaway"])
async def test_kodas_own_folders_are_hidden_when_the_workspace_is_home(
    open_sandbox, home, workspace_is
):
    write(dirs.state_dir(), {"history": "PRIVATE"})
    write(home, {"notes/a": "seen\n"})
    command = (
        "cat notes/a .local/state/koda/history; mv .config moved;"
        "mkdir -p .config/koda; echo x > .config/koda/koda.toml"
    )
    ran = await run(await open_sandbox(Workspace(home)), command, workspace_is)
    assert ran.output.startswith("seen\n")
    assert "PRIVATE" not in ran.output
    assert not (dirs.config_dir() / "koda.toml").exists()


@pytest.mark.skipif(os.geteuid() != 0, reason="about running as root")
async def test_root_works_in_another_users_workspace_and_reads_no_password_hashes(sandbox, project):
    write(project, {"file": "old\n"})
    for path in (project, project / "file"):
        shutil.chown(path, 1234, 1234)
    assert (await run(sandbox, "echo new >> file && touch more")).status == 0
    assert (await run(sandbox, "cat file", "throwaway")).output == "old\nnew\n"
    assert (await run(sandbox, "test -r /etc/passwd && grep -q : /etc/shadow")).status != 0


def test_system_files_that_others_cannot_read_are_found(home):
    write(home, {"open": "", "sub/key": ""})
    (home / "sub/key").chmod(0o600)
    assert toolchains.closed_to_others(str(home)) == (f"{home}/sub/key",)


async def test_a_workspace_venv_finds_its_interpreter(open_sandbox, project, monkeypatch):
    await anyio.run_process([sys.executable, "-m", "venv", "--without-pip", project / ".venv"])
    monkeypatch.setenv("PATH", "/usr/bin:/bin")
    ran = await run(
        await open_sandbox(), ".venv/bin/python -c 'import json; print(1)'", "throwaway"
    )
    assert ran.output == "1\n"


async def test_odd_characters_in_the_workspaces_path_are_just_characters(open_sandbox, home):
    folder = home / 'a b,c:d"e\\f\né'
    write(folder, {"file": "x", ".env": "KEY"})
    ran = await run(await open_sandbox(Workspace(folder)), "cat file .env 2>/dev/null", "throwaway")
    assert ran.output == "x"


async def test_a_long_command_keeps_the_use_of_keys_and_repositories_that_it_makes(sandbox):
    need("git")
    command = "echo KEY > dev.key; git init -q new; sleep 0.7; cat dev.key; touch new/.git/x"
    ran = await run(sandbox, command)
    assert (ran.status, ran.output) == (0, "KEY\n")


async def test_it_works_with_a_cache_folder_that_cannot_be_made(open_sandbox, home):
    (home / ".cache").touch()
    assert (await run(await open_sandbox(), "mkdir -p ${XDG_CACHE_HOME:-~/.cache}/pip")).status == 0
