import json

import pytest

from tui.runtime.config.store import ConfigStore
from tui.runtime.permissions.deny import DenyRules
from tui.runtime.permissions.hook_protocol import tool_uses
from tui.runtime.protocol import commands, events
from tui.runtime.protocol.effects import ReachesHost, WritesFile
from tui.runtime.protocol.policy import Policy
from tui.runtime.protocol.results import GrantLine
from tui.runtime.protocol.tool import Refusal
from tui.runtime.util.diffs import unified
from tui.runtime.util.errors import ConfigError


def permissions(**lists):
    return "[permissions]\n" + "".join(f"{k} = {json.dumps(v)}\n" for k, v in lists.items())


@pytest.fixture
def customers(project):
    (project / "data/customers").mkdir(parents=True)
    (project / "data/customers/list.csv").write_text("Ada\n")
    (project / "data/open.csv").write_text("Ada\n")
    return permissions(deny=["read_file(data/customers/**)"])


@pytest.mark.parametrize("options", [{}, {"yes": True}, {"auto": True}, {"plan": True}])
async def test_deny_wins_in_every_mode(koda, options):
    config = permissions(deny=["run_command(git push *)"], allow=["run_command"])
    agent = await koda(config, attended=False, **options)
    refused = await agent.call("run_command", command="ls; env git push", access="read")
    assert "run_command(git push *) in ~/project/koda.toml forbids" in refused.reason


@pytest.mark.parametrize("options", [{"project_config": False}, {}])
async def test_deny_holds_without_trust_and_allow_does_not(koda, options):
    config = permissions(deny=["edit_file(a)"], allow=["edit_file"])
    agent = await koda(config, trust=False, wait=False, **options)
    if not options:
        asked = await agent.wait_for(events.QuestionAsked)
        agent.send(commands.AnswerQuestion(asked.id, None))
    await agent.wait_for(events.StatusChanged)
    assert "deny rule" in (await agent.call("write_file", path="a", content="")).reason
    await agent.call("write_file", "n", path="b", content="")


async def test_a_file_that_only_forbids_needs_no_trust(koda, customers):
    agent = await koda(customers, trust=False, attended=False)
    assert "deny rule" in (await agent.call("read_file", path="data/customers/list.csv")).reason


async def test_a_rule_that_forbids_nothing_is_named(koda):
    agent = await koda(permissions(deny=["rm", "web_search", "mcp__notes"]))
    assert agent.notices.count("names no tool") == 1
    assert "write run_command(rm *)" in agent.notices


async def test_a_read_rule_binds_every_way_of_reading(koda, customers, project):
    (project / "link").symlink_to("data/customers/list.csv")
    agent = await koda(customers, yes=True)
    assert "deny rule" in (await agent.call("read_file", path="link")).reason
    found = (await agent.call("search", pattern="Ada")).result.text
    assert "open.csv" in found
    assert "list.csv" not in found
    named = {"command": "cat data/customers/list.csv", "access": "full"}
    assert "deny rule" in (await agent.call("run_command", **named)).reason
    if agent.runtime.status.sandbox != "none":
        for access in ("read", "write"):
            ended = await agent.call("run_command", command="cat data/*/*", access=access)
            assert ended.result.is_error
            assert "Ada" not in ended.result.text


async def test_the_agent_cannot_lift_another_agents_rule(koda, project):
    (settings := project / ".claude/settings.json").parent.mkdir()
    settings.write_text('{"permissions": {"deny": ["Bash(rm:*)"]}}')
    agent = await koda(yes=True)
    await agent.call("read_file", path=str(settings))
    await agent.call("write_file", "y", path=str(settings), content="{}")
    agent.store.load()
    assert "deny rule" in (await agent.call("run_command", command="rm x")).reason
    await agent.do(commands.Reload())
    assert not agent.store.deny


async def test_an_allow_rule_covers_what_it_names_and_no_special_file(koda, project):
    agent = await koda(permissions(allow=["edit_file(docs/**)", "run_command(touch *)"]))
    await agent.call("write_file", path="docs/a.md", content="")
    for path in ("a.md", "docs/.env", "docs/koda.toml", "docs/../b.md"):
        await agent.call("write_file", "n", path=path, content="")
    await agent.call("run_command", command="touch c")
    await agent.call("run_command", "n", command="touch d; rm c")
    await agent.call("run_command", "n", command="touch e", access="full")
    assert sorted(path.name for path in project.iterdir()) == ["c", "docs", "koda.toml"]


@pytest.fixture
def rules(project, workspace):
    def make(*deny):
        (project / "koda.toml").write_text(permissions(deny=deny))
        return DenyRules(ConfigStore(workspace))

    return make


@pytest.mark.parametrize(
    ("glob", "denied", "left"),
    [
        ("*.pem", "a/b/c.PEM", "a/c.pem.txt"),
        ("./notes", "notes/a", "a/notes"),
        ("notes/", "a/notes/b", "notes.md"),
        ("/notes", "notes/a", "a/notes"),
        ("a/**/z", "a/b/c/z", "b/a/z"),
        ("~/private/**", "../private/a", "private/a"),
        ("../sibling/**", "../sibling/a", "sibling/a"),
    ],
)
def test_paths_are_read_as_in_gitignore(rules, project, glob, denied, left):
    unreadable = rules(f"read_file({glob})").unreadable
    assert unreadable(str((project / denied).resolve()))
    assert not unreadable(str(project / left))


def test_the_sandbox_is_given_what_exists_now(rules, project, home):
    for name in ("keys/a.pem", "keys/b.txt", "docs/a.md"):
        (project / name).parent.mkdir(exist_ok=True)
        (project / name).touch()
    (home / "elsewhere").mkdir()
    (project / "data").symlink_to(home / "elsewhere")
    denied = rules("read_file(*.pem)", "read_file(data/**)", "read_file(./gone)", "Edit(docs/**)")
    policy = denied.restrict(Policy())
    assert policy.unreadable == (home / "elsewhere", project / "keys/a.pem")
    assert policy.unwritable == (project / "docs",)


@pytest.mark.parametrize(
    ("rule", "denied", "left"),
    [
        ("mcp__notes", ("mcp__notes__read", {}), ("mcp__notes2__read", {})),
        ("mcp__notes__w*", ("mcp__notes__write", {}), ("mcp__notes__read", {})),
        ("Edit", ("apply_patch", {}), ("read_file", {})),
        ("skill(deploy)", ("skill", {"name": " Deploy"}), ("skill", {"name": "test"})),
    ],
)
def test_a_rule_can_name_tools(rules, rule, denied, left):
    rules(rule).check_call(*left)
    with pytest.raises(Refusal):
        rules(rule).check_call(*denied)


def test_a_rule_can_name_subdomains(rules):
    def reach(host):
        effect = ReachesHost(host, 443, GrantLine("web", "network_hosts", host))
        rules("WebFetch(domain:*.example.org)").check(effect)

    reach("example.org")
    reach("badexample.org")
    with pytest.raises(Refusal):
        reach("a.b.example.org")


@pytest.mark.parametrize(
    ("rule", "told"),
    [
        ("git push", "is not a rule"),
        ("run_comand(git push *)", "takes nothing in parentheses"),
        ("run_command()", "nothing in its parentheses"),
        ("read_file(a[)", "is left open"),
    ],
)
def test_a_malformed_rule_is_an_error_that_names_its_line(rules, rule, told):
    with pytest.raises(ConfigError, match=f"koda.toml:2: permissions.deny: .*{told}"):
        rules(rule)


async def test_an_editing_tool_of_any_name_meets_the_rules_and_hooks_for_edits(koda, workspace):
    effect = WritesFile(workspace.root / "a", unified("a", b"old\n", b"new\n"))
    rules = DenyRules((await koda(permissions(deny=["edit_file"]))).store)
    with pytest.raises(Refusal, match="edit_file"):
        rules.check(effect)
    (use,) = tool_uses("move_file", {}, effect, workspace)
    assert "Edit" in use.names and use.input["file_path"] == str(effect.path)
