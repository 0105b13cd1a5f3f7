"""Commands that cross each other."""

import threading

import pytest

from tests.support.model import call, say
from tui.runtime.protocol import commands, events
from tui.runtime.protocol.questions import Answer
from tui.runtime.util import dirs

ROLE = "---\ndescription: Fixes.\ntools: read_file\n---\nYou fix."


@pytest.fixture
def role(project):
    path = project / ".koda/agents/fixer.md"
    path.parent.mkdir(parents=True)
    path.write_text(ROLE)
    return path


async def held_at_a_question(agent, model):
    model.script(call("write_file", path="a", content=""))
    agent.send(commands.Prompt("First."))
    return await agent.wait_for(events.QuestionAsked)


async def idle(agent, where=lambda status: True):
    await agent.wait_for(events.StatusChanged, lambda status: not status.busy and where(status))


async def test_an_interrupt_drops_waiting_work_but_not_a_waiting_setting(koda, model, project):
    agent = await koda()
    await held_at_a_question(agent, model)
    for command in (commands.RunShell("touch ran"), commands.SetModel("other")):
        agent.send(command)
    agent.send(commands.Interrupt())
    await idle(agent, lambda status: status.model == "other")
    assert not (project / "ran").exists()


async def test_new_starts_at_once_and_no_prompt_lands_in_the_wrong_session(koda, model):
    agent = await koda()
    await held_at_a_question(agent, model)
    for command in (commands.Prompt("Queued."), commands.OpenSession(), commands.Prompt("Fresh.")):
        agent.send(command)
    await agent.wait_for(events.SessionOpened)
    await agent.wait_for(events.TurnFinished)
    assert [request.user_texts for request in model.requests] == [["First."], ["Fresh."]]
    assert "Not sent: Queued." in agent.notices


async def test_a_prompt_after_a_change_of_model_goes_to_the_new_one(koda, model):
    agent = await koda()
    asked = await held_at_a_question(agent, model)
    agent.send(commands.SetModel("private"))
    agent.send(commands.Prompt("For its ears alone."))
    agent.send(commands.AnswerQuestion(asked.id, Answer("n")))
    await agent.wait_for(events.PromptSubmitted)
    await agent.wait_for(events.TurnFinished)
    told = [r.body["model"] for r in model.requests if "For its ears alone." in r.user_texts]
    assert told == ["private"]


async def test_a_prompt_stays_in_the_queue_until_it_is_submitted(koda, model, project):
    (project / ".env").touch()
    agent = await koda()
    asked = await held_at_a_question(agent, model)
    agent.send(commands.Prompt("See this.", files=(".env",)))
    agent.send(commands.Prompt("And then."))
    agent.send(commands.AnswerQuestion(asked.id, Answer("y")))
    await agent.wait_for(events.QuestionAsked)
    assert agent.all(events.QueueChanged)[-1].prompts == ("And then.",)


async def test_the_last_mode_asked_for_wins(koda):
    agent = await koda(no_sandbox=True)
    agent.send(commands.SetMode("auto"))
    agent.send(commands.SetMode("plan"))
    await agent.prompt()
    assert agent.runtime.status.mode == "plan"


async def test_a_new_session_remembers_the_mode_and_role_that_it_began_in(koda, role):
    first = await koda(plan=True, agent="fixer")
    await first.do(commands.OpenSession())
    await first.prompt()
    await first.stop()
    second = await koda(resume="last")
    assert (second.runtime.status.mode, second.runtime.status.role) == ("plan", "fixer")
    await second.stop()
    role.unlink()
    assert "The role fixer is gone" in (await koda(resume="last")).notices


async def test_a_new_session_reads_the_instructions_afresh(koda, model, project):
    agent = await koda()
    (project / "AGENTS.md").write_text("Use tabs.")
    await agent.do(commands.OpenSession())
    await agent.prompt()
    assert "Use tabs." in model.requests[-1].system


async def test_an_interrupted_reload_leaves_nothing_untrusted_in_force(koda, role):
    agent = await koda()
    role.write_text(f"{ROLE} Changed.")
    agent.send(commands.Reload())
    await agent.wait_for(events.QuestionAsked)
    agent.send(commands.Interrupt())
    await idle(agent)
    assert "fixer" not in agent.toolbox.library.roles


async def test_saving_your_own_settings_neither_drops_nor_trusts_the_projects(koda, project, role):
    agent = await koda("context_window = 9000")
    role.write_text(f"{ROLE} Changed.")
    await agent.do(commands.SetModel("scripted", save=True))
    assert agent.store.config.context_window == 9000
    await agent.do(commands.Prompt("Go."))
    await agent.runtime.session.reload_tools()
    assert "fixer" not in agent.toolbox.library.roles
    assert "wait for /reload" in agent.notices


@pytest.mark.parametrize("name", ["scripted", "qwen3:8b"])
async def test_a_saved_server_does_not_inherit_the_old_ones_key(koda, model, home, name):
    (file := home / ".config/koda/koda.toml").parent.mkdir(parents=True)
    file.write_text('base_url = "http://127.0.0.1:9/v1"\napi_key_env = "OLD_KEY"\n')
    await (await koda()).do(commands.SetModel(name, save=True))
    assert file.read_text() == f'base_url = "{model.url}"\nmodel = "{name}"\n'


async def test_a_yes_stands_though_its_grant_cannot_be_saved(koda, model):
    (dirs.private(dirs.state_dir()) / "approvals").write_text("not a folder")
    agent = await koda()
    ending = await agent.call("web_fetch", "s", url=f"{model.url}/models")
    assert "scripted" in ending.result.text
    assert "The answer is not saved" in agent.notices


async def test_work_sent_while_a_reply_streams_waits_for_its_end(koda, model):
    agent = await koda()
    model.script(say("Half", hold=(release := threading.Event())))
    agent.send(commands.Prompt("Go."))
    await agent.wait_for(events.TextStreamed)
    agent.send(commands.RunShell("true"))
    agent.send(commands.Undo())
    release.set()
    await agent.wait_for(events.TurnFinished)
    await agent.wait_for(events.CallFinished)
    assert "Interrupt it first" in agent.notices


async def test_the_gauge_knows_the_window_before_the_first_reply_ends(koda, model):
    agent = await koda("context_window = 9000")
    model.script(say("Half", hold=threading.Event()))
    agent.send(commands.Prompt("Go."))
    await agent.wait_for(events.TextStreamed)
    assert agent.all(events.StatusChanged)[-1].window == 9000


async def test_a_subagent_is_not_said_to_lack_a_tool_that_nobody_has(koda, role):
    role.write_text(ROLE.replace("read_file", "read_file, skill, ask_user"))
    agent = await koda()
    await agent.call("delegate", task="Look.", role="Fixer")
    assert agent.all(events.SubagentStarted)[0].withheld == ("ask_user",)


async def test_a_new_session_ends_the_old_ones_jobs_even_with_no_model_to_go_on(koda, project):
    (project / ".koda/agents").mkdir(parents=True)
    (project / ".koda/agents/far.md").write_text("---\ndescription: d\nmodel: work:m\n---\nHi.")
    keyless = 'name = "work"\nbase_url = "http://127.0.0.1:9"\napi_key_env = "NOT_THERE"'
    agent = await koda(f'model = "scripted"\n[[provider]]\n{keyless}', model=None)
    await agent.call("run_command", "y", command="echo up; sleep 600", background=True)
    (job,) = agent.toolbox.shell.jobs.running
    await agent.do(commands.SetRole("far"))
    await agent.do(commands.OpenSession())
    assert "NOT_THERE is not set" in agent.notices
    assert job.state == "stopped"


async def test_each_command_has_a_result(koda, model):
    agent = await koda()
    assert await agent.koda.perform(commands.Prompt("Go.")) == commands.Result("done")
    failed = await agent.koda.perform(commands.SetRole("nobody"))
    assert (failed.outcome, failed.error[:31]) == ("failed", "There is no agent named nobody.")

    model.script(say("Slow", hold=threading.Event()))
    running, queued = (agent.runtime.send(commands.Prompt(text)) for text in ("One.", "Two."))
    await agent.wait_for(events.TextStreamed, lambda event: event.text == "Slow")
    agent.send(commands.Interrupt())
    assert await running.result() == await queued.result() == commands.Result("interrupted")
