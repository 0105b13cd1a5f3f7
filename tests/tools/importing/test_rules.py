import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.tools.instructions.documents import put
from tui.runtime.config.foreign.rules import deny_rules, read_rules
from tui.runtime.protocol import events


def claude(folder, **permissions):
    return put(folder / ".claude/settings.json", json.dumps({"permissions": permissions}))


def denied(workspace):
    return [text for text, _ in deny_rules(workspace)]


@pytest.mark.parametrize(
    ("written", "ours"),
    [
        ("Bash(git push:*)", "run_command(git push *)"),
        (" bash (make test) ", "run_command(make test)"),
        ("Bash:*", "run_command"),
        ("Read(./.env)", "read_file(./.env)"),
        ("Read(*.pem)", "read_file(*.pem)"),
        ("Read(/data)", "read_file(./data)"),
        ("Grep(//etc/**)", "read_file(/etc/**)"),
        ("Write(~/notes/)", "edit_file(~/notes)"),
        ("WebFetch(domain:*.example.org)", "web_fetch(*.example.org)"),
        ("Task(Explore)", "delegate(explore)"),
        ("mcp__notes", "mcp__notes__*"),
    ],
)
def test_a_deny_rule_is_translated(project, workspace, written, ours):
    claude(project, deny=[written])
    assert denied(workspace) == [ours]


def test_the_rules_of_codex_and_opencode_are_read(home, project, workspace):
    rule = 'prefix_rule(pattern=["git", ["push", "gc"]], decision="forbidden")  # no\n'
    put(home / ".codex/rules/default.rules", rule + 'prefix_rule(pattern=["ls"])')
    put(project / "opencode.jsonc", '{"permission": {"bash": {"rm *": "deny", "rm a": "allow",}}}')
    assert denied(workspace) == [f"run_command({c} *)" for c in ("git push", "git gc", "rm")]
    assert "bash(rm a) stays denied" in read_rules(workspace).warnings[0]


async def test_a_deny_rule_holds_with_no_trust_and_under_yes(koda, project):
    claude(project, deny=["Bash(touch:*)", "Read(./private/**)"], allow=["Bash"])
    put(project / "private/a.txt", "words")
    agent = await koda(trust=False, attended=False, yes=True)
    assert isinstance(await agent.call("run_command", command="touch a"), events.CallRefused)
    assert isinstance(await agent.call("read_file", path="private/a.txt"), events.CallRefused)
    assert "Not in use until `koda import`: 1 allow rule" in agent.notices


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ('{"permissions": {"deny": ["Bash(rm"', "none of its deny rules holds. It is not JSON"),
        ('{"permissions": {"deny": ["Bsah(rm *)"]}}', "the deny rule Bsah(rm *) does not hold"),
        ('{"permissions": {"deny": ["Read([a)"]}}', "does not hold"),
    ],
)
async def test_a_deny_rule_that_does_not_hold_is_named_at_the_start(koda, project, text, said):
    put(project / ".claude/settings.json", text)
    assert said in (await koda()).notices


parts = st.sampled_from(["Bash", "Read", "WebFetch", "mcp__", "domain:", *"()/~*:. [\\\0a"])


@given(st.lists(parts).map("".join) | st.integers() | st.lists(st.none()))
def test_any_deny_rule_holds_or_is_named(project, workspace, rule):
    claude(project, deny=[rule])
    found = read_rules(workspace)
    assert len(found.rules) + len(found.warnings) == 1
