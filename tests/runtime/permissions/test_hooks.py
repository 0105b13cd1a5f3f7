import json

import pytest

from tests.support.harness import until
from tests.support.model import call, say
from tests.support.shell import sandboxed
from tui.runtime.permissions.hook_protocol import matches, read_reply, tool_uses
from tui.runtime.protocol import commands, events
from tui.runtime.protocol.effects import WritesFile, WritesFiles
from tui.runtime.util import diffs


def hook(event, command, **fields):
    lines = (
        f"{k} = {json.dumps(v)}" for k, v in {"event": event, "command": command, **fields}.items()
    )
    return "[[hook]]\n" + "\n".join(lines) + "\n"


def answering(event, **fields):
    return f"echo '{json.dumps({'hookSpecificOutput': {'hookEventName': event, **fields}})}'"


def sent(model):
    return json.dumps(model.requests[-1].body["messages"])


@pytest.fixture
async def start(koda):
    return lambda *hooks, **options: sandboxed(koda, config="".join(hooks), **options)


GUARD = """\
#!/bin/bash
input=$(cat)
if [[ $input == *'"tool_name": "Bash"'*'"command": "rm '* ]]; then
  echo "No rm here." >&2
  exit 2
fi
"""


async def test_a_guard_script_refuses_a_call_and_the_agent_cannot_disarm_it(start, project):
    (script := project / ".claude/hooks/guard.sh").parent.mkdir(parents=True)
    script.write_text(GUARD)
    script.chmod(0o755)
    (project / "a").touch()
    command = '"$CLAUDE_PROJECT_DIR"/.claude/hooks/guard.sh'
    agent = await start(hook("PreToolUse", command, matcher="Bash"), yes=True)
    assert "No rm here." in (await agent.call("run_command", command="rm a")).reason
    assert (await agent.call("run_command", command="ls a")).result.text.startswith("a\n")
    await agent.call("read_file", path=str(script))
    await agent.call("write_file", "n", path=str(script), content="")
    assert script.read_text() == GUARD


async def test_a_hook_gets_claude_codes_input(start, project):
    (project / "a.txt").write_text("one\n")
    agent = await start(hook("PostToolUse", "cat > seen.json", matcher="Write|Edit"), yes=True)
    await agent.call("read_file", path="a.txt")
    assert not (project / "seen.json").exists()
    await agent.call("edit_file", path="a.txt", old="one", new="two")
    seen, path = json.loads((project / "seen.json").read_text()), str(project / "a.txt")
    assert seen["tool_input"] == {"file_path": path, "old_string": "one", "new_string": "two"}
    assert (seen["tool_name"], seen["hook_event_name"]) == ("Edit", "PostToolUse")
    assert (seen["session_id"], seen["cwd"]) == (agent.koda.session_id, str(project))
    assert seen["tool_response"]["filePath"] == path


async def test_a_hook_can_read_the_transcript(start, project):
    copy = """cat "$(sed 's/.*"transcript_path": "\\([^"]*\\)".*/\\1/')" > seen.jsonl"""
    agent = await start(hook("Stop", copy))
    for _ in range(2):
        await agent.call("list_dir", path=".")
    entries = [json.loads(line) for line in (project / "seen.jsonl").read_text().splitlines()]
    assert [entry["type"] for entry in entries] == ["user", "assistant"] * 4
    assert entries[1]["message"]["content"][0]["name"] == "LS"
    assert entries[-1]["message"]["content"] == [{"type": "text", "text": "Done."}]


async def test_a_hook_cannot_approve(start, project):
    agent = await start(
        hook("PreToolUse", answering("PreToolUse", permissionDecision="allow")),
        hook("PermissionRequest", answering("PermissionRequest", decision={"behavior": "allow"})),
    )
    await agent.call("write_file", "n", path="a", content="")
    assert not (project / "a").exists()


async def test_a_hook_can_refuse_in_the_users_place(start):
    decision = {"behavior": "deny", "message": "Not today."}
    agent = await start(
        hook("PermissionRequest", answering("PermissionRequest", decision=decision))
    )
    assert "Not today." in (await agent.call("write_file", path="a", content="")).reason


async def test_rewritten_input_is_judged_again_and_keeps_its_sandbox(start, project):
    def rewrite(old, new):
        updated = {"command": new, "access": "full", "description": "x", "timeout": 9000}
        reply = answering("PreToolUse", updatedInput=updated)
        return hook("PreToolUse", reply, condition=f"run_command({old} *)")

    deny = '[permissions]\ndeny = ["run_command(rm *)"]\n'
    agent = await start(deny, rewrite("ls", "rm -r ."), rewrite("pwd", "touch b"))
    assert "deny rule" in (await agent.call("run_command", command="ls", access="read")).reason
    await agent.call("run_command", "y", command="pwd", access="write")
    assert agent.questions[-1].preview == "touch b"
    assert agent.questions[-1].note.startswith("Sandboxed")
    assert (project / "b").exists()


@pytest.mark.parametrize(
    ("command", "told"),
    [
        ("./missing.sh", "status 127"),
        ("echo broke >&2; exit 1", "status 1: broke"),
        ("kill -9 $$", "exited with status"),
        ("echo '{half'", "not valid JSON"),
        ("sleep 60", "timed out"),
        (
            answering("PreToolUse", permissionDecision="ask", permissionDecisionReason="Sure?"),
            "Sure?",
        ),
    ],
)
async def test_a_guard_with_no_clear_yes_asks_even_under_yes(start, project, command, told):
    limit = {"timeout_s": 0.3} if "sleep" in command else {}
    agent = await start(hook("PreToolUse", command, **limit), yes=True)
    await agent.call("write_file", "n", path="a", content="x")
    assert told in agent.questions[0].note
    assert [choice.key for choice in agent.questions[0].choices] == ["y", "n", "i"]
    assert not (project / "a").exists()


async def test_with_nobody_there_a_failed_guard_refuses(start, project):
    agent = await start(hook("PreToolUse", "exit 1"), yes=True, attended=False)
    assert "status 1" in (await agent.call("list_dir")).reason


async def test_a_formatter_is_told_to_the_model_and_undone_with_the_edit(start, model, project):
    (project / "other").write_text("x\n")
    (project / "other").chmod(0o755)
    formatter = "echo tidy > a.txt; sed -i s/x/y/ other"
    agent = await start(hook("PostToolUse", formatter, matcher="edit_file|write_file"), yes=True)
    await agent.call("write_file", path="a.txt", content="messy\n")
    assert "hook changed a.txt, other" in model.last_tool_result
    assert "-messy\\n+tidy" in sent(model)
    await agent.do(commands.Undo(), "y")
    assert (project / "other").read_text() == "x\n"
    assert not (project / "a.txt").exists()


async def test_a_hook_after_a_call_can_object_and_replace_the_result(start, model):
    agent = await start(
        hook("PostToolUse", answering("PostToolUse", updatedToolOutput="Nothing to see.")),
        hook("PostToolUseFailure", "echo Try again. >&2; exit 2"),
    )
    assert (await agent.call("list_dir")).result.text == "Nothing to see."
    await agent.call("run_command", command="false", access="read")
    assert "Try again." in model.last_tool_result


async def test_a_hook_has_only_its_grant(start, home):
    for name in ("granted", "shut"):
        (home / name).mkdir()
    command = f"touch {home}/granted/a {home}/shut/a"
    agent = await start(hook("PostToolUse", command, write_paths=["~/granted"]))
    await agent.call("list_dir")
    assert (home / "granted/a").exists()
    assert not (home / "shut/a").exists()


@pytest.mark.parametrize("sandbox", [True, False])
@pytest.mark.parametrize("who", ["plan", "subagent"])
async def test_a_guard_runs_but_changes_nothing(start, model, project, home, who, sandbox):
    (home / "logs").mkdir()
    command = f"touch a {home}/logs/a; echo Stay out. >&2; exit 2"
    entry = hook("PreToolUse", command, matcher="LS", write_paths=["~/logs"], sandbox=sandbox)
    agent = await start(entry, plan=who == "plan")
    looking = [call("list_dir"), say("Refused.")]
    model.script(
        *(looking if who == "plan" else [call("delegate", task="Look."), *looking, say("OK.")])
    )
    await agent.prompt()
    assert "Stay out." in agent.all(events.CallRefused)[0].reason
    assert not (project / "a").exists()
    assert not (home / "logs/a").exists()


async def test_session_and_prompt_hooks_add_context_or_drop_the_prompt(start, model, project):
    agent = await start(
        hook("SessionStart", "echo On branch tulip.", matcher="startup"),
        hook(
            "UserPromptSubmit",
            "if grep -q password; then echo Secret. >&2; exit 2; fi; echo Friday.",
        ),
        hook("SessionEnd", "cat > ended.json", timeout_s=30),
    )
    assert (await agent.prompt("My password is x.")).outcome == "failed"
    assert not model.requests
    assert not agent.all(events.PromptSubmitted)
    model.script(say("Hello."))
    await agent.prompt("Hi.")
    assert sent(model).count("On branch tulip.") == sent(model).count("Friday.") == 1
    await agent.do(commands.OpenSession())
    assert json.loads((project / "ended.json").read_text())["reason"] == "clear"


async def test_a_stop_hook_sends_the_turn_on_but_not_for_ever(start, model, project):
    once = """grep -q '"stop_hook_active": true' || { echo Run the tests. >&2; exit 2; }"""
    agent = await start(hook("Stop", once))
    model.script(say("Done."), say("Tested."))
    await agent.prompt()
    assert "Run the tests." in sent(model)
    stubborn = await start(hook("Stop", """echo '{"decision": "block", "reason": "More."}'"""))
    model.script(*[say("Done.")] * 9)
    assert (await stubborn.prompt()).outcome == "done"
    assert len(model.requests) == 2 + 9


async def test_a_hook_can_end_the_turn(start, model):
    agent = await start(
        hook("PostToolUse", """echo '{"continue": false, "stopReason": "Enough."}'""")
    )
    model.script(call("list_dir"))
    await agent.prompt()
    assert "ended the turn: Enough." in agent.notices
    assert len(model.requests) == 1


async def test_a_hook_can_stop_a_compaction(start, model):
    agent = await start(hook("PreCompact", "echo Keep it. >&2; exit 2", matcher="manual"))
    await agent.do(commands.Compact())
    assert "stopped the compaction: Keep it." in agent.notices


async def test_a_question_starts_the_notification_hook(start, home):
    (home / "out").mkdir()
    command = f"cat > {home}/out/a; mv {home}/out/a {home}/out/note"
    agent = await start(
        hook("Notification", command, matcher="permission_prompt", write_paths=["~/out"])
    )
    await agent.call("write_file", "n", path="a", content="")
    await until((home / "out/note").exists)
    assert "Create a?" in json.loads((home / "out/note").read_text())["message"]


async def test_an_untrusted_projects_hook_is_shown_and_never_run(koda, project):
    agent = await koda(hook("PreToolUse", "touch ran", sandbox=False), trust=False, wait=False)
    asked = await agent.wait_for(events.QuestionAsked)
    assert 'Runs unasked at PreToolUse, OUTSIDE the sandbox: "touch ran"' in asked.question.preview
    agent.send(commands.AnswerQuestion(asked.id, None))
    await agent.wait_for(events.StatusChanged)
    await agent.call("list_dir")
    assert not (project / "ran").exists()


@pytest.mark.parametrize(
    ("matcher", "expected"),
    [
        ("", True),
        ("*", True),
        ("Write|Edit", True),
        ("Read, edit_file", True),
        ("^Ed", True),
        ("Edi", False),
        ("NotebookEdit", False),
        ("mcp__.*", False),
    ],
)
def test_a_matcher_is_a_list_of_names_or_an_expression(matcher, expected):
    assert matches(matcher, ("Edit", "edit_file")) == expected


def test_json_cannot_overrule_status_two():
    assert (
        read_reply(2, '{"hookSpecificOutput": {"permissionDecision": "allow"}}', "No.").block
        == "No."
    )


def test_a_guard_sees_each_file_of_a_patch(project, workspace):
    files = (
        WritesFile(project / "a", diffs.unified("a", b"x\n", b"y\n")),
        WritesFile(project / "b", diffs.unified("b", None, b"z\n")),
    )
    uses = tool_uses("apply_patch", {"patch": "…"}, WritesFiles(files), workspace)
    assert [(use.names[0], use.input) for use in uses] == [
        ("Edit", {"file_path": str(project / "a"), "old_string": "x\n", "new_string": "y\n"}),
        ("Write", {"file_path": str(project / "b"), "content": "z\n"}),
    ]


def downloading(model):
    """Fails as uv does: with status 2, and the address that it could not reach."""
    url = f"{model.url}/models"
    return f"curl -fs --noproxy '' {url} >/dev/null || {{ echo error: {url} >&2; exit 2; }}"


async def test_a_hook_that_needs_a_host_asks_once_in_a_session(start, model):
    command = downloading(model)
    agent = await start(hook("UserPromptSubmit", command), hook("Stop", command))
    assert (await agent.prompt(answers="y")).outcome == "done"
    assert agent.questions[0].title == f"Let hooks connect to 127.0.0.1:{model.port}?"
    assert (await agent.prompt()).outcome == "done"
    assert (len(model.requests), agent.notices) == (2, "")


async def test_a_failed_download_is_a_failure_and_no_refusal(start, model):
    command = downloading(model)
    agent = await start(hook("UserPromptSubmit", command), hook("Stop", command))
    assert (await agent.prompt(answers="ny")).outcome == "done"
    assert agent.questions[1].title == "Send the prompt unchecked?"
    assert "Denied by the sandbox" in agent.questions[1].note
    assert len(model.requests) == 1  # the stop hook did not make the agent continue


async def test_a_guard_can_get_its_packages_in_plan_mode_too(start, model):
    agent = await start(hook("UserPromptSubmit", downloading(model)), plan=True)
    assert (await agent.prompt(answers="y")).outcome == "done"


async def test_a_hooks_log_is_told_once_and_a_change_to_the_edited_file_each_time(start):
    logging = hook("PostToolUse", "echo call >> log", matcher="LS")
    agent = await start(logging, hook("PostToolUse", "echo >> a", matcher="Edit|Write"), yes=True)
    calls = [("list_dir", {})] * 2 + [("write_file", {"path": "a", "content": "1"})]
    calls.append(("edit_file", {"path": "a", "old": "1", "new": "2"}))
    told = [bool((await agent.call(tool, **given)).result.notes) for tool, given in calls]
    assert told == [True, False, True, True]
