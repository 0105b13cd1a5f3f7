import io
import json
import tomllib
from types import SimpleNamespace

import pytest

from tests.support.mcp import PYTHON, SERVER
from tests.support.program import run_koda
from tui.cli.root import run
from tui.runtime.util import dirs
from tui.tools.mcp.setup import catalog

COMMAND = ("--", PYTHON, "-IS", str(SERVER))


@pytest.fixture
def mcp(project, monkeypatch, capsys):
    monkeypatch.chdir(project)
    monkeypatch.setattr("sys.stdin", io.StringIO())

    def command(*arguments, status=0):
        actual = run(["mcp", *map(str, arguments)])
        printed = capsys.readouterr()
        assert actual == status, printed
        return SimpleNamespace(out=printed.out, all=printed.out + printed.err)

    return command


def saved(file=None):
    file = file or dirs.config_dir() / "koda.toml"
    return tomllib.loads(file.read_text()) if file.exists() else {}


def test_from_nothing_to_a_grant_and_back(mcp, project):
    assert "No servers yet" in mcp("list").out
    mcp("add", "notes", "--env", "A=b=c", *COMMAND)
    assert "no grant, so it never starts" in mcp("list").out
    assert "add --yes" in mcp("tools", "notes", status=2).all
    assert "Repeats its arguments." in run_koda(project, "mcp", "tools", "notes", "--yes").stdout

    shown = mcp("grant", "notes", "--tool", "echo", "--path", "~/notes").out
    assert f"A=b=c {PYTHON} -IS {SERVER}" in shown
    mcp("grant", "notes", "--read-only", "count", "--host", "a.example")
    assert "main: reads ~/notes; reaches a.example; echo; read_only: count" in mcp("list").out
    assert "has not listed ecko" in mcp("grant", "notes", "--tool", "ecko", status=2).all

    mcp("revoke", "notes", "--tool", "count", "--path", f"{project.parent}/notes/")
    assert saved()["grant"] == [
        {"server": "notes", "tools": ["echo"], "network_hosts": ["a.example"]}
    ]
    assert "no such grant" in mcp("revoke", "notes", "--tool", "count", status=1).all
    mcp("remove", "notes")
    assert saved() == {}


@pytest.mark.parametrize(
    ("typed", "entry"),
    [
        ("a -e K=v -- npx -y p", {"command": "npx", "args": ["-y", "p"], "env": {"K": "v"}}),
        ("-s user --transport stdio a npx -y p", {"command": "npx", "args": ["-y", "p"]}),
        (
            "a npx p --no-sandbox --project -- --timeout 3",
            {"command": "npx", "args": ["p", "--no-sandbox", "--project", "--", "--timeout", "3"]},
        ),
        ("--transport http a https://a.example", {"url": "https://a.example", "oauth": True}),
        ("a https://a.example --no-oauth", {"url": "https://a.example"}),
        (
            "a --url https://a.example --bearer-token-env-var T",
            {"url": "https://a.example", "headers": {"Authorization": "Bearer ${T}"}},
        ),
    ],
)
def test_add_takes_other_tools_spellings_and_none_of_the_servers_options(mcp, typed, entry):
    mcp("add", *typed.split())
    assert saved() == {"mcp_server": [{"name": "a", **entry}]}


def test_lists_may_be_written_with_commas_and_a_revoke_is_whole_or_refused(mcp):
    mcp("add", "a", *COMMAND)
    mcp("grant", "a", "--tools", "echo, count", "--write-paths", "/a,b")
    whole = [{"server": "a", "tools": ["echo", "count"], "write_paths": ["/a,b"]}]
    assert "cuont" in mcp("revoke", "a", "--tool", "echo,cuont", status=1).all
    assert saved()["grant"] == whole
    mcp("revoke", "a", "--path", "/a,b", "--tool", "count")
    assert saved()["grant"] == [{"server": "a", "tools": ["echo"]}]


def test_comments_survive_every_edit(mcp):
    file = dirs.private(dirs.config_dir()) / "koda.toml"
    file.write_text(before := '# mine\nmodel = "m"  # why\n\n[shell]\ntimeout_s = 5\n')
    mcp("add", "a", *COMMAND)
    mcp("grant", "a", "--tool", "echo")
    mcp("add", "b", "https://b.example/mcp", "--header", "X-Team: blue")
    assert file.read_text().startswith(before)
    assert file.read_text().count("\n\n[[") == 3
    assert saved()["mcp_server"][1]["headers"] == {"X-Team": "blue"}
    mcp("remove", "a")
    mcp("remove", "b")
    assert file.read_text().strip() == before.strip()


def test_a_projects_file_stays_trusted_and_revoking_clears_both_files(mcp, project):
    mcp("add", "a", *COMMAND)
    mcp("grant", "a", "--tool", "echo")
    mcp("grant", "a", "--tool", "count", "--project")
    mcp("grant", "a", "--tool", "read", "--agent", "reviewer")
    assert "echo, count" in mcp("list").out
    mcp("revoke", "a", "--agent", "main")
    assert [grant["agent"] for grant in saved()["grant"]] == ["reviewer"]
    assert saved(project / "koda.toml") == {}


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        (("add", "a", "npx", "pkg"), "There is a server named a"),
        (("add", "b"), "Give the server's command"),
        (("add", "b", "--evn", "A=b", "npx", "pkg"), "No such option"),
        (("add", "b c", "npx", "pkg"), "letters, digits"),
        (("add", "b", "no-such-program"), "There is no command"),
        (("add", "b", "--env", "oops", "npx", "pkg"), "NAME=VALUE"),
        (("add", "b", "--project", "--env", "TOKEN=open-sesame", "npx", "p"), "${VAR}"),
        (("grant", "b"), "There are: a"),
        (("grant", "a", "--path", "notes"), "not an absolute path"),
        (("grant", "a", "--host", "*.example"), "wildcard"),
        (("catalog", "nothing"), "It has: filesystem"),
    ],
)
def test_a_mistake_is_named_and_changes_nothing(mcp, project, arguments, said):
    mcp("add", "a", *COMMAND)
    before = saved()
    printed = mcp(*arguments, status=2).all
    assert said in printed
    assert "sesame" not in printed
    assert (saved(), saved(project / "koda.toml")) == (before, {})


@pytest.mark.parametrize("flags", [(), ("--project",)])
def test_importing_grants_nothing_and_prints_no_secret(mcp, home, project, flags):
    notes = {"command": "npx", "args": ["pkg", "--api-key=open-sesame"]}
    (home / "in.json").write_text(json.dumps({"mcpServers": {"notes": notes, "bad": {}}}))
    printed = mcp("import", home / "in.json", *flags, status=1).all
    printed += mcp("import", home / "in.json", *flags, status=1).all
    (listed,) = json.loads(mcp("list", "--json").out)
    assert (listed["name"], listed["grants"]) == ("notes", [])
    assert "bad: not imported" in printed
    assert "sesame" not in f"{printed}{listed}{saved(project / 'koda.toml')}"
    assert ("open-sesame" in str(saved())) == (not flags)


def test_the_catalog_is_pinned_and_its_grant_is_confirmed(mcp, home, monkeypatch):
    assert all(any("@2" in arg for arg in e.args) for e in catalog.CATALOG if e.command != "koda")
    assert "sequential-thinking" in mcp("catalog").out
    (home / "uv").touch(0o755)
    monkeypatch.setenv("PATH", str(home))
    shown = mcp("catalog", "git", status=2).all
    assert "uv tool install" in shown
    assert "reads ~/project" in shown
    assert saved() == {}
    mcp("catalog", "git", "--yes", "--path", "~/other", "--tool", "git_log")
    assert saved()["grant"] == [{"server": "git", "tools": ["git_log"], "paths": ["~/other"]}]
