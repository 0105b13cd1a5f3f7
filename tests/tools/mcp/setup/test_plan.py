"""What a server's entry comes to: its commands, and the files of its program."""

import pytest

from tests.support.mcp import forget_mirrors
from tui.runtime.config.models import McpServer
from tui.runtime.protocol.policy import Policy
from tui.runtime.util.errors import ConfigError
from tui.tools.mcp.importing import locate
from tui.tools.mcp.setup.plan import make_plan


@pytest.fixture
def make(home, monkeypatch):
    """Creates executable files in home. `~/tools/bin` is all of PATH."""

    def create(*names, text=""):
        for name in names:
            (home / name).parent.mkdir(parents=True, exist_ok=True)
            (home / name).write_text(text)
            (home / name).chmod(0o755)

    forget_mirrors(monkeypatch, home)
    monkeypatch.setenv("PATH", str(home / "tools/bin"))
    create("tools/bin/node", "tools/bin/npm", "tools/bin/uv", "tools/lib/libnode.so", "tools/diary")
    return create


def planned(command, *args, **more):
    return make_plan(McpServer(name="s", command=command, args=args, **more))


def program(home, *argv):
    return {str(path.relative_to(home)) for path in planned(*argv).program}


def test_a_binary_is_its_own_whole_program_whatever_its_arguments(make, home):
    make("tools/bin/server", "notes/a.js")
    assert program(home, "~/tools/bin/server", "~/notes/a.js", "~/notes") == {"tools/bin/server"}


def test_node_reads_its_script_and_packages_and_no_other_argument(make, home):
    make("app/dist/index.js", "app/package.json", "app/node_modules/x/x.js", "app/.env", "b.js")
    argv = ("~/tools/bin/node", "--env-file", "~/app/.env", "~/app/dist/index.js", "~/b.js")
    assert program(home, *argv) == {
        *("tools/bin/node", "tools/lib"),
        *("app/dist/index.js", "app/package.json", "app/node_modules"),
    }


def test_a_script_brings_the_interpreter_that_its_first_line_names(make, home):
    make("server", text="#!/usr/bin/env -S node --no-warnings\r\n")
    assert program(home, "~/server") == {"server", "tools/bin/node", "tools/lib"}


def test_python_reads_its_environment_and_the_modules_of_an_editable_install(make, home):
    make("base/bin/python3.12", "base/lib/x", "app/.venv/pyvenv.cfg", "app/.venv/bin/other")
    make("app/server/__init__.py", "app/data/private.csv", "data.db")
    make("app/.venv/lib/python3.12/site-packages/app.pth", text=f"{home}/app\n")
    (home / "app/.venv/bin/python").symlink_to(home / "base/bin/python3.12")
    assert program(home, "~/app/.venv/bin/python", "-m", "server", "~/data.db") == {
        *("app/.venv/bin/python", "base/bin/python3.12", "base/lib"),
        *("app/.venv/pyvenv.cfg", "app/.venv/lib", "app/server"),
    }


def test_uv_run_reads_the_environment_of_its_project(make, home):
    make("base/bin/python3.12", "base/lib/x", "app/.venv/pyvenv.cfg", "app/.venv/bin/x", "key")
    argv = ("~/tools/bin/uv", "--directory", "~/app", "run", "server.py")
    (python := home / "app/.venv/bin/python").symlink_to(home / "base/bin/python3.12")
    assert {"base/lib", "app/.venv/pyvenv.cfg"} < program(home, *argv)
    python.unlink()
    python.symlink_to(home / "key")
    assert program(home, *argv) == {"tools/bin/uv"}


def test_a_shim_is_followed_when_it_is_added_and_explained_when_it_is_written(
    make, home, monkeypatch
):
    make(".pyenv/shims/python3", "real/python3")
    make("tools/bin/pyenv", text=f"#!/bin/sh\necho {home}/real/$2\n")
    monkeypatch.setenv("PATH", f"{home}/.pyenv/shims:{home}/tools/bin")
    assert locate("python3", (), home)["command"] == f"{home}/real/python3"
    with pytest.raises(ConfigError, match="`pyenv which python3`"):
        planned("~/.pyenv/shims/python3")
    assert planned("~/.pyenv/shims/python3", sandbox=False).start


def test_a_link_planted_among_its_files_grants_nothing(make, home):
    make("app/package.json", "app/index.js", ".ssh/id_rsa")
    (home / "app/node_modules").symlink_to(home)
    (home / "app/key.js").symlink_to(home / ".ssh/id_rsa")
    assert "app/node_modules" not in program(home, "~/tools/bin/node", "~/app/index.js")
    assert program(home, "~/tools/bin/node", "~/app/key.js") == {"tools/bin/node", "tools/lib"}


@pytest.mark.parametrize(
    ("typed", "installs", "executable"),
    [
        ("npx -y @scope/pkg@1.2 --port 1", "-- @scope/pkg@1.2", ""),
        ("npx --package=a -p b run --port 1", "-- a b", "run"),
        ("uvx pkg[extra]@1.2 --port 1", "--no-build -- pkg[extra]@1.2", "pkg"),
        ("uvx --with b --from a==1 run --port 1", "--with=b --no-build -- a==1", "run"),
        (
            "uvx --from git+https://a.example/b run --port 1",
            "bytecode -- git+https://a.example/b",
            "run",
        ),
    ],
)
def test_npx_and_uvx_become_an_install_step_and_a_direct_run(make, typed, installs, executable):
    plan = planned(*typed.split())
    assert " ".join(plan.install.argv).endswith(installs)
    assert plan.install.executable == executable
    assert plan.argv(Policy()) == [str(plan.install.command), "--port", "1"]
    assert [line.split()[0] for line in plan.show(Policy()).splitlines() if line[0] != "#"] == [
        plan.install.argv[0],
        str(plan.install.command),
    ]


@pytest.mark.parametrize(
    ("typed", "said"),
    [
        ("npx -y", "needs a package"),
        ("npx -c evil", "can't pass -c"),
        ("koda connector x", "no such"),
    ],
)
def test_what_cannot_be_planned_says_why(make, typed, said):
    with pytest.raises(ConfigError, match=said):
        planned(*typed.split())


def test_secrets_are_shown_as_references_and_granted_paths_stay_literal(make, home, monkeypatch):
    monkeypatch.setenv("CODE", "short")
    plan = planned("~/tools/bin/node", "${CODE}", "{paths}", env={"API_KEY": "written-right-here"})
    policy = Policy((home / "${CODE}",))
    assert plan.argv(policy, with_secrets=True)[1:] == ["short", f"{home}/${{CODE}}"]
    assert (
        plan.show(policy)
        == f"API_KEY=[redacted] {home}/tools/bin/node '${{CODE}}' '{home}/${{CODE}}'"
    )


def test_an_approval_covers_the_installer_that_was_shown(make, home, monkeypatch):
    before = planned("npx", "pkg").identity
    assert planned("npx", "pkg", timeout_s=5).identity == before
    assert planned("npx", "pkg", sandbox=False).identity != before
    make("project/bin/npm")
    monkeypatch.setenv("PATH", f"{home}/project/bin:{home}/tools/bin")
    assert planned("npx", "pkg").identity != before


@pytest.mark.parametrize(
    ("typed", "file", "text", "shown"),
    [
        ("npx pkg", ".npmrc", "; registry=https://old.example", "npm's public registry"),
        ("npx pkg", ".npmrc", "registry = https://me:pw@A.example/npm\r\n", "a.example"),
        ("npx pkg", "etc/npmrc", "registry=http://a.example", "a.example:80"),
        (
            "npx @s/p",
            ".npmrc",
            "@s:registry=https://a.example",
            "a.example and npm's public registry",
        ),
        ("npx --registry https://a.example:8443 pkg", ".npmrc", "", "a.example:8443"),
        ("uvx pkg", ".npmrc", "registry=https://a.example", "PyPI"),
        (
            "uvx pkg",
            ".config/uv/uv.toml",
            "[[index]]\nurl='https://a.example'",
            "a.example and PyPI",
        ),
        ("uvx pkg", "etc/uv.toml", "index=[{url='https://a.example', default=true}]", "a.example"),
        ("uvx -i https://a.example pkg", "etc/uv.toml", "index = 3", "a.example"),
        ("uvx --from git+https://a.example/b run", ".npmrc", "", "a.example and PyPI"),
    ],
)
def test_the_approval_says_where_it_installs_from(make, typed, file, text, shown):
    make(file, text=text)
    assert planned(*typed.split()).show(Policy()).splitlines()[0].endswith(f" from {shown}")


def test_another_registry_needs_another_approval(make, monkeypatch):
    before = planned("npx", "pkg").identity
    monkeypatch.setenv("npm_config_registry", "https://a.example")
    assert planned("npx", "pkg").identity != before


def test_only_the_built_in_registry_is_known_by_coming_first(make):
    def expected(*typed):
        install = planned(*typed).install
        return [install.expects("b.example", 443, is_first=first) for first in (True, False)]

    assert expected("npx", "pkg") == [True, False]
    assert expected("npx", "someone/repository") == [False, False]
    assert expected("npx", "--registry=https://a.example", "pkg") == [False, False]
    assert expected("uvx", "--from=git+https://a.example/b", "run") == [False, False]


def test_an_installed_server_still_shows_its_package(make):
    plan = planned("npx", "some-package@1.2")
    make(plan.install.command)
    assert "once (done)" in plan.show(Policy())
    assert "some-package@1.2" in plan.show(Policy())


@pytest.mark.parametrize(
    "args",
    [
        ("--header", "Authorization: Bearer opensesame"),
        ("--header=X-Api-Key:opensesame",),
        ("-e", "DB_PASS=opensesame"),
        ("--token", "opensesame"),
        ("https://a.example/?apiKey=opensesame",),
    ],
)
def test_a_secret_written_among_the_arguments_is_not_shown(make, args):
    shown = planned("~/tools/bin/node", *args, "--keyspace", "analytics").show(Policy())
    assert "sesame" not in shown
    assert "analytics" in shown


def test_a_package_list_that_is_no_file_is_not_read(make, home):
    make("venv/bin/python3", "venv/pyvenv.cfg", "venv/lib/python3/site-packages/a.pth/inside")
    assert "venv/lib" in program(home, "~/venv/bin/python3")
