"""What the user has installed under home, the repository around the workspace, and /tmp."""

import os
from pathlib import Path

import pytest

from tests.runtime.sandbox.support import git, make_repository, need, python, run, write
from tests.support.shell import sandboxed
from tui.runtime.protocol.policy import Policy
from tui.runtime.protocol.results import GrantLine
from tui.runtime.sandbox.launch import Tier
from tui.runtime.workspace.workspace import Workspace

CRATES = '"${CARGO_HOME:-$HOME/.cargo}"/registry'


def test_installed_packages_are_read_and_changes_stay_private(as_user, home, project):
    write(home, {".cargo/registry/src/a-1.0.0/lib.rs": "user\n", ".cargo/credentials.toml": "KEY"})
    write(project, {"Cargo.toml": ""})
    as_user(f"cd {CRATES}; mkdir src/b-1.0.0; echo new > src/b-1.0.0/lib.rs")
    as_user(f"cd {CRATES}; echo planted | tee src/*/lib.rs", "throwaway")
    for workspace in ("writable", "throwaway"):
        assert as_user(f"cat {CRATES}/src/*/lib.rs", workspace).output == "user\nnew\n"
        command = f"cat ~/.cargo/credentials.toml {CRATES}/../credentials.toml"
        assert "KEY" not in as_user(command, workspace).output
    as_user(f"echo planted | tee {CRATES}/src/a-1.0.0/lib.rs ~/.cargo/registry/src/c")
    assert [p.read_text() for p in (home / ".cargo/registry").rglob("*") if p.is_file()] == [
        "user\n"
    ]


@pytest.mark.parametrize("tier", [Tier.LANDLOCK])
def test_yarn_reads_the_users_npmrc_without_its_logins(as_user, home):
    write(
        home, {".npmrc": "save-exact=true\n//m.example/:_authToken=KEY\n", "project/yarn.lock": ""}
    )
    assert as_user("cat ~/.npmrc").output == "save-exact=true\n"
    assert as_user("echo x >> ~/.npmrc").status != 0


def test_a_grant_gives_the_users_own_folder(as_user, home, project):
    write(home, {".cargo/registry/old": "", "project/Cargo.toml": ""})
    as_user(f"touch {CRATES}/new", policy=Policy(write_paths=(home / ".cargo",)))
    assert (home / ".cargo/registry/new").exists()


def test_an_environment_is_read_only_until_it_is_granted(as_user, home):
    environments = home / ".cache/pypoetry/virtualenvs"
    write(environments, {"app/lib/old": "old"})
    assert as_user(f"cat {environments}/app/lib/old", "throwaway").output == "old"
    command = f"touch {environments}/app/lib/new"
    assert as_user(command).denied == [("write_paths", str(environments))]
    assert as_user(command, policy=Policy(write_paths=(environments,))).status == 0
    assert (environments / "app/lib/new").exists()


async def test_a_grant_of_a_package_store_keeps_auto_mode_quiet(koda):
    stores = '"~/.cache/pypoetry/virtualenvs", "~/.local/share/pnpm/store", "~/.cargo/registry"'
    agent = await sandboxed(
        koda, "namespaces", config=f"[shell]\nwrite_paths=[{stores}]", auto=True
    )
    await agent.call("run_command", command="touch a")
    agent.store.add_grants([GrantLine("shell", "write_paths", "~/.cargo")])
    await agent.call("run_command", "n", command="touch b")


def test_a_link_in_the_private_folder_leads_koda_nowhere(as_user, home, project):
    write(
        home, {".cache/pre-commit/sub/file": "", "project/.pre-commit-config.yaml": "", "out/a": ""}
    )
    as_user('cd "${PRE_COMMIT_HOME:-$HOME/.cache/pre-commit}"; rm -r sub; ln -s ~/out sub')
    assert as_user("true").status == 0
    assert not (home / "out/file").exists()


async def test_a_subfolder_reads_its_repository_and_one_answer_opens_the_rest(
    open_sandbox, project
):
    write(project, {"web/a": "1", "lib/b": "sibling\n"})
    make_repository(project)
    write(project, {".env": "KEY", "web/a": "22"})
    sandbox = await open_sandbox(Workspace(project / "web"))
    ran = await run(sandbox, "cat ../lib/b ../.env; git status -s", "throwaway")
    assert ran.output == "sibling\n M a\n"
    commit = "git -c user.name=T -c user.email=t@x commit -qam two"
    assert (await run(sandbox, commit)).status != 0
    assert (await run(sandbox, commit, writes_git=True)).status == 0
    assert git(project, "log", "--format=%s") == "two\nfirst\n"
    await run(sandbox, "echo run > ../.git/hooks/pre-commit", writes_git=True)
    assert not (project / ".git/hooks/pre-commit").exists()
    assert (await run(sandbox, "touch ../lib/c")).denied == [("write_paths", str(project))]
    assert (await run(sandbox, "touch ../lib/c", writes_repository=True)).status == 0


async def test_the_file_tools_and_commands_share_one_tmp(sandbox, tmp_path_factory):
    name = f"/tmp/shared-{os.urandom(6).hex()}"
    sandbox.tmp.locate(Path(f"{name}.sh")).write_text("echo from a file tool")
    command = (
        f"mkdir -p {name}/d && sh {name}.sh > {name}/d/a && cd {name} && sed -i s/a\\ // d/a && "
        f"cp -r {name}/d {name}/e && ln -s e {name}/l && chmod 600 {name}/e/a && rm -r {name}/d && "
        f"readlink {name}/l && stat -c %a {name}/e/a && test -w {name}/e && find {name} -type f"
    )
    assert (await run(sandbox, command)).output == f"e\n600\n{name}/e/a\n"
    made = sandbox.tmp.locate(Path(name, "e/a"))
    assert (made.read_text(), sandbox.tmp.holds(made)) == ("from file tool\n", True)
    command = f"echo bad > {name}/e/a; echo own > {name}.2; cat {name}.2 {name}.sh"
    assert "own\necho from" in (await run(sandbox, command, "throwaway")).output
    assert made.read_text() == "from file tool\n"
    assert not list(Path("/tmp").glob(f"{Path(name).name}*"))
    await sandbox.reset()
    assert (await run(sandbox, f"test -e {name}")).status == 1


@pytest.mark.parametrize("tier", [Tier.LANDLOCK])
async def test_a_command_that_does_not_name_tmp_gets_it_on_its_second_run(sandbox):
    command = f"echo x > /$(echo tmp)/late-{os.urandom(6).hex()}"
    assert "run the same command again" in (await run(sandbox, command)).report.denials[0].reason
    assert (await run(sandbox, command)).status == 0


@pytest.mark.parametrize("workspace_is", ["writable", "throwaway"])
def test_processes_share_memory_with_each_other_but_not_with_the_host(as_user, workspace_is):
    name = f"/dev/shm/test-{os.urandom(6).hex()}"
    code = f"import multiprocessing as m; open('{name}', 'w'); print(m.Pool(1).map(abs, [-1]))"
    assert as_user(python(code), workspace_is).output == "[1]\n"
    assert not Path(name).exists()


def test_a_tracer_reaches_the_commands_own_processes_alone(as_user, driver):
    need("strace")
    assert "exited with 0" in as_user("strace -e trace=none true").output
    for target in ("$PPID", driver.process.pid):
        assert "attach:" in as_user(f"timeout 5 strace -p {target}").output


async def test_listing_processes_names_the_sandbox(sandbox):
    assert (await run(sandbox, "true | ps aux")).denied == [(None, "ps")]
    assert (await run(sandbox, "echo ps top")).denied == []
