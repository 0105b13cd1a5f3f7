import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.tools.instructions.documents import put, role_from
from tui.runtime.config.foreign.markdown import BadDocument
from tui.runtime.protocol import commands

CHANGING = {"write_file", "edit_file", "apply_patch", "run_command", "lint"}


def role(lines, origin=".koda"):
    return role_from(f"---\nname: a\ndescription: Looks.\n{lines}\n---\nLook.\n", origin)


@pytest.mark.parametrize("origin", [".koda", ".claude"])
@pytest.mark.parametrize(
    "lines",
    [
        *("readonly: true", "read-only: Yes", "readOnly: 'true' # keep", "read_only: sure"),
        *("permissionMode: plan", "permission_mode: Plan", "permissionMode: new", "mode: ask"),
        *("sandbox_mode: read-only", "access: read", "write: false", "type: read-only"),
        *("permission: {edit: deny}", "permission:\n  edit: deny", "permission: deny"),
        *(
            "permission:\n  edit:\n    '*': deny",
            "permission: {edit: deny",
            "permission: {'*': no}",
        ),
        *("tools: Read, Bash\nreadonly: true", "tools: Read, Edit\ncan_write: no", "novel: field"),
        *("tools: read_file  # never run_command", "tools: read_file # never: run_command"),
        *("tools: read_file#, run_command", "tools: read_file // not, run_command"),
        *("tools:\n  - read_file # run_command\n  # - edit_file", "tools: Read, Bash(git log:*)"),
        *("tools: [read_file] # , edit_file", "tools: Read, -Bash, !Write", "tools:", "tools: []"),
        *("tools: {read: true}", "tools:\n  write: false\n  edit: false\n  bash: false"),
        *("disallowedTools: Write, Edit, Bash(rm *)", "allowed-tools: Read Grep"),
        *("hooks:\n  PreToolUse: []", "isolation: worktree", "metadata: {readonly: true}"),
    ],
)
def test_a_role_that_is_limited_in_any_way_gets_no_changing_tool(lines, origin):
    tools = role(lines, origin)[0].tools
    assert tools is not None
    assert not tools & CHANGING


@pytest.mark.parametrize(
    ("lines", "cause"),
    [
        ("  tools: read_file", "not a field of its own"),
        ("\treadonly: true", "not a field of its own"),
        ("metadata:\n  tools: read_file", "not a field of its own"),
        ("- tools: read_file", "not a field of its own"),
        ("\u200btools: read_file", "not a field of its own"),
        ("tools = read_file", "not a field of its own"),
        ("allowed tools: read_file", "not a field of its own"),
        ("tools: read_file\nTools: run_command", "twice"),
        ("---\ntools: read_file", "below the second ---"),
        ("tols: read_file", "Did you mean tools"),
        ("tools: all except write_file, run_command", "is not a tool"),
        ("tools: read_file (not run_command)", "is not a tool"),
        ("disallowedTools: Wirte", "doesn't know"),
    ],
)
def test_a_limit_that_koda_cannot_read_rejects_the_role(lines, cause):
    with pytest.raises(BadDocument, match=cause):
        role(lines)


@pytest.mark.parametrize(
    "lines",
    ["version: 1", "color: red", "author: A: B", "tags: [a] [b]", "readonly: false", "mode: all"],
)
def test_a_field_that_limits_nothing_changes_nothing(lines):
    assert role(lines) == role("")
    assert role(f"{lines}\ntools: lint")[0].tools == {"lint"}


def test_a_hook_that_guards_nothing_takes_no_tool_away():
    found, [note] = role("hooks:\n  PostToolUse:\n    - matcher: Edit")
    assert found.tools is None
    assert "hooks" in note


def test_another_agents_names_are_translated():
    found, notes = role("tools: Read, Grep, Write, Tea\nmodel: Haiku\neffort: xhigh", ".claude")
    assert found.tools == {"read_file", "search", "write_file"}
    assert (found.model, found.effort) == ("~haiku", "max")
    assert notes == ["it lists tools that don't exist: Tea"]


def test_another_agents_role_cannot_name_a_provider():
    found, [note] = role("model: openrouter:other", ".claude")
    assert found.model is None
    assert "openrouter:other" in note


noise = st.text(" \t#:,-[]{}'\"/x", max_size=4)


@given(before=st.sampled_from(["", " ", "\t", "- ", "> ", "'"]), gap=noise, after=noise)
def test_no_slip_around_a_tool_list_gives_more_than_it_names(before, gap, after):
    try:
        tools = role(f"{before}tools:{gap}read_file{after}")[0].tools
    except BadDocument:
        return
    assert tools is not None
    assert not tools & CHANGING


async def test_a_read_only_role_is_offered_nothing_that_writes(koda, model, project):
    put(
        project / ".claude/agents/team/audit.md", "---\ndescription: d\npermissionMode: plan\n---\n"
    )
    agent = await koda()
    await agent.do(commands.SetRole("audit"))
    await agent.prompt()
    assert "read_file" in model.requests[0].tool_names
    assert not CHANGING & set(model.requests[0].tool_names)


async def test_a_rejected_role_does_not_leave_the_one_it_replaces(koda, project):
    put(project / ".koda/agents/reviewer.md", "---\ndescription: d\n  tools: read_file\n---\n")
    assert [each.name for each in (await koda()).koda.roles()] == ["explorer"]


def test_nested_aliases_are_not_expanded():
    levels = ", ".join(f"&a{n + 1} [*a{n}, *a{n}]" for n in range(40))
    assert not role(f"extra: [&a0 x, {levels}]")[0].tools & CHANGING
