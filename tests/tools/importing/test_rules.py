import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.tools.instructions.documents import put
from tui.api import plan_import
from tui.runtime.config.foreign.rules import deny_rules, read_rules
from tui.runtime.protocol import events
from tui.runtime.protocol.options import Options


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


@pytest.mark.parametrize(
    ("written", "ours"),
    [
        ("Shell(rm)", "run_command(rm *)"),
        ("Shell(git push)", "run_command(git push *)"),
        ("Shell(curl:*)", "run_command(curl *)"),
        ("Shell(make:deploy)", "run_command(make deploy)"),
        ("Shell(**)", "run_command"),
        ("Read(.env*)", "read_file(.env*)"),
        ("Write(/etc/**)", "edit_file(/etc/**)"),
        ("WebFetch(*.example.org)", "web_fetch(*.example.org)"),
        ("Mcp(notes:delete)", "mcp__notes__delete"),
    ],
)
def test_a_deny_rule_of_cursor_is_translated(project, workspace, written, ours):
    put(project / ".cursor/cli.json", json.dumps({"permissions": {"deny": [written]}}))
    assert denied(workspace) == [ours]


def test_the_tools_that_gemini_excludes_are_denied(home, project, workspace):
    put(home / ".gemini/settings.json", '{"excludeTools": ["ShellTool(rm -rf)", "save_memory"]}')
    excluded = ["run_shell_command(git push)", "write_file", "read_many_files"]
    put(project / ".gemini/settings.json", json.dumps({"tools": {"exclude": excluded}}))
    assert denied(workspace) == ["run_command(rm -rf *)", "run_command(git push *)", "write_file"]
    assert not read_rules(workspace).warnings


def test_switching_off_a_variant_leaves_the_plain_tool(project, workspace):
    claude(project, deny=["MultiEdit", "NotebookRead", "MultiEdit(*.lock)"])
    assert denied(workspace) == ["edit_file(*.lock)"]


GEMINI_HOOKS = {"enabled": True, "BeforeTool": [{"hooks": [{"command": "./guard.sh"}]}]}
CURSOR_HOOKS = {"beforeShellExecution": [{"command": "./guard.sh"}]}


@pytest.mark.parametrize(
    ("path", "content", "named"),
    [
        (".gemini/settings.json", {"hooks": GEMINI_HOOKS}, "the BeforeTool hook `./guard.sh`"),
        (".cursor/hooks.json", {"version": 1, "hooks": CURSOR_HOOKS}, "Execution hook `./guard"),
        (".claude/settings.json", {"permissions": {"ask": ["Bash(ls)"]}}, "no ask rules"),
        (".cursorignore", "private/", "Deny them"),
    ],
)
async def test_a_guard_that_cannot_be_carried_is_named_once(koda, project, path, content, named):
    put(project / path, json.dumps(content))
    assert "`koda import` lists them" in (await koda()).notices
    assert not (await koda()).notices
    (line,) = plan_import(Options(project)).not_carried
    assert named in line
