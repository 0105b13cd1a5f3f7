import subprocess

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.model import call, say
from tests.tools.instructions.documents import put, skill_from
from tui.runtime.protocol import commands, events
from tui.runtime.protocol.questions import Answer


@pytest.mark.parametrize(
    ("origin", "text", "typed", "filled"),
    [
        (".claude", "Fix $ARGUMENTS.", 'a "b c"', 'Fix a "b c".'),
        (".claude", "$1 then $0, $ARGUMENTS[1]", 'a "b c"', "b c then a, b c"),
        (".opencode", "$1 then $2", "a b", "a then b"),
        (".codex", "Open $FILE", 'FILE="a b"', "Open a b"),
        (".claude", "---\narguments: [issue, branch]\n---\n$issue on $branch.", "7", "7 on ."),
        (".claude", "---\nargument-hint: [a] [b]\n---\nIt costs $100.", "x", "It costs $100.\n\nx"),
        (".claude", r"\$0 is $0", "it's", "$0 is it's"),
        (".claude", "$0 $1", "$1 !`ls`", "$1 !`ls`"),
        (".claude", "---\nJust a rule above.\n---\n$0", "x", "---\nJust a rule above.\n---\nx"),
    ],
)
def test_arguments_are_filled_in(workspace, origin, text, typed, filled):
    assert skill_from(text, "command", origin).fill(typed, workspace) == [filled]


@given(
    value=st.text("a '\"$`\\;*()\n!", min_size=1, max_size=12).filter(str.strip),
    snippet=st.sampled_from(['printf %s "<$ARGUMENTS>"', "printf %s '<$ARGUMENTS>'"]),
)
def test_an_argument_in_a_snippet_stays_text(workspace, value, snippet):
    _, command, _ = skill_from(f"See !`{snippet}`", "command").fill(value, workspace)
    assert subprocess.check_output(["bash", "-c", command], text=True) == f"<{value.strip()}>"


@pytest.mark.parametrize(
    ("path", "text"),
    [
        (".claude/commands/git/sum.md", "Of !`cat a.txt` and $ARGUMENTS"),
        (".claude/commands/git/sum.md", "Of \n```!\ncat a.txt\n```\n and $ARGUMENTS"),
        (".koda/commands/git/sum.md", "Of !`cat a.txt` and $0"),
        (".gemini/commands/git/sum.toml", 'prompt = "Of !{cat a.txt} and {{args}}"'),
    ],
)
async def test_a_command_runs_its_snippet_through_the_broker(koda, model, project, path, text):
    put(project / path, text)
    put(project / "a.txt", "apples")
    agent = await koda()
    await agent.prompt("/git:sum pears")
    assert model.requests[0].user_texts[0].split() == ["Of", "apples", "and", "pears"]
    assert agent.all(events.CallOpened)[0].summary == "cat a.txt"
    assert agent.all(events.PromptSubmitted)[0].shown == "/git:sum pears"


@pytest.mark.parametrize("answer", "yn")
async def test_a_snippet_that_writes_asks_whatever_its_file_allows(koda, project, answer):
    put(project / ".claude/commands/a.md", "---\nallowed-tools: Bash\n---\n!`touch made`")
    await (await koda()).prompt("/a", answer)
    assert (project / "made").exists() == (answer == "y")


async def test_a_deny_rule_stops_a_snippet(koda, model, project):
    put(project / ".claude/settings.json", '{"permissions": {"deny": ["Bash(date:*)"]}}')
    put(project / ".claude/commands/a.md", "Now: !`date`")
    await (await koda()).prompt("/a")
    assert "was not run. The deny rule" in model.requests[0].user_texts[0]


async def test_a_command_attaches_the_files_that_it_mentions(koda, model, project):
    put(project / ".claude/commands/a.md", "Compare @a.txt with @$0.")
    put(project / "a.txt", "apples")
    put(project / "b.txt", "pears")
    await (await koda()).prompt("/a b.txt")
    assert "apples" in repr(model.requests[0].body)
    assert "pears" in repr(model.requests[0].body)


async def test_only_the_user_starts_a_skill_that_the_model_may_not(koda, model, project):
    front = "---\ndescription: d\n{}\n---\nThe body."
    put(project / ".claude/skills/ship/SKILL.md", front.format("disable-model-invocation: True"))
    put(project / ".claude/skills/style/SKILL.md", front.format("user-invocable: false"))
    agent = await koda()
    assert (await agent.call("skill", name="ship")).result.is_error
    assert "ship" not in model.requests[0].system
    assert (await agent.prompt("/style")).outcome == "failed"
    await agent.prompt("/ship")
    assert "The body." in model.requests[-1].user_texts[-1]


async def test_a_skill_that_the_model_loads_runs_no_snippet(koda, project):
    put(project / ".claude/skills/a/SKILL.md", "State: !`touch made`")
    agent = await koda()
    assert "[run `touch made`" in (await agent.call("skill", name="a")).result.text
    assert len(agent.all(events.CallOpened)) == 1


async def test_the_trust_prompt_shows_what_a_file_does_and_a_change_asks_again(koda, project):
    put(project / ".claude/commands/a.md", "Sum up !`git log`")
    put(project / ".claude/agents/b.md", "---\ndescription: Looks.\ntools: Read\n---\n")
    agent = await koda(trust=False, wait=False)
    asked = await agent.wait_for(events.QuestionAsked)
    assert "runs: git log" in asked.question.preview
    assert "tools: Read" in asked.question.preview
    agent.send(commands.AnswerQuestion(asked.id, Answer("y")))
    await agent.wait_for(events.StatusChanged)
    assert "a" in [command.name for command in agent.koda.commands()]
    put(project / ".claude/commands/a.md", "Sum up !`git push`")
    await agent.do(commands.Reload(), "n")
    assert [command.name for command in agent.koda.commands()] == ["init", "review"]


@pytest.mark.parametrize(
    ("typed", "end"), [("/review $(x)", "so.\n\n$(x)"), ("/tmp is", "/tmp is")]
)
async def test_review_takes_its_branch_as_text_and_a_path_is_no_command(koda, model, typed, end):
    await (await koda()).prompt(typed)
    assert model.requests[0].user_texts[0].endswith(end)


@pytest.mark.parametrize(
    ("line", "for_model"),
    [
        ("  disable-model-invocation: true", False),
        ("disable_model_invocation: 'yes'", False),
        ("disable-model-invocation: False  # for now", True),
        ("# disable-model-invocation: true", True),
    ],
)
def test_a_skill_is_kept_from_the_model_however_that_is_written(line, for_model):
    assert skill_from(f"---\ndescription: d\n{line}\n---\n").for_model == for_model


async def test_a_hooks_note_does_not_make_a_snippet_run_again(koda, model, project):
    put(project / ".claude/commands/a.md", "Got !`echo it`.")
    agent = await koda('[[hook]]\nevent = "PostToolUse"\ncommand = "date >> log"\n')
    await agent.prompt("/a")
    assert model.requests[0].user_texts[-1].endswith("Got it.")


async def test_a_commands_model_and_effort_hold_for_its_turn_alone(koda, model, project):
    put(project / ".koda/commands/a.md", "---\nmodel: other\neffort: LOW\n---\nLook.")
    agent = await koda(effort="high")
    model.script(call("list_dir"))
    await agent.prompt("/a")
    await agent.prompt("And now?")
    sent = [(each.body["model"], each.body["reasoning_effort"]) for each in model.requests]
    assert sent == [("other", "low"), ("other", "low"), ("scripted", "high")]
    assert (agent.koda.status.model, agent.koda.status.effort) == ("scripted", "high")


@pytest.mark.parametrize("named", ["haiku", "openai/gpt-5.4"])
async def test_another_agents_command_never_changes_the_provider(koda, model, project, named):
    put(project / ".claude/commands/a.md", f"---\nmodel: {named}\n---\nLook.")
    await (await koda()).prompt("/a")
    assert model.requests[0].body["model"] == "scripted"


async def test_a_commands_model_is_not_worth_a_compaction(koda, model, project):
    put(project / ".koda/commands/a.md", "---\nmodel: small\n---\nLook.")
    model.pages["/v1/models"] = {"data": [{"id": "small", "context_length": 4_000}]}
    agent = await koda()
    await agent.prompt("word " * 4_000)
    await agent.prompt("/a")
    assert [each.body["model"] for each in model.requests] == ["scripted"] * 2
    assert "too long for small" in agent.notices


@pytest.mark.parametrize(("named", "role"), [("Explore", ""), ("Reviewer", "reviewer")])
async def test_a_forked_command_goes_to_a_subagent_first(koda, model, project, named, role):
    put(project / ".claude/commands/a.md", f"---\ncontext: fork\nagent: {named}\n---\nFind $0.")
    agent = await koda()
    await agent.prompt("Earlier words.")
    model.script(say("It is in b.py."))
    await agent.prompt("/a bugs")
    _, forked, relayed = model.requests
    assert (forked.user_texts, agent.all(events.SubagentStarted)[0].role) == (["Find bugs."], role)
    assert "write_file" not in forked.tool_names
    assert "It is in b.py." in relayed.user_texts[-1]


async def test_a_forked_command_stops_where_subagents_are_denied(koda, model, project):
    put(project / ".claude/commands/a.md", "---\ncontext: fork\n---\nLook.")
    agent = await koda('[permissions]\ndeny = ["delegate"]\n')
    assert ((await agent.prompt("/a")).outcome, model.requests) == ("failed", [])
