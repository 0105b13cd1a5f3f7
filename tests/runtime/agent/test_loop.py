import threading

import psutil
import pytest

from tests.support.model import call, calls, fail, say
from tui.runtime.protocol import commands, events
from tui.runtime.protocol.questions import Answer
from tui.runtime.util.errors import ConfigError


def order(agent):
    summaries = {e.call_id: e.summary for e in agent.all(events.CallOpened)}
    marks = {events.CallOpened: "(", events.CallFinished: ")"}
    return [marks[type(e)] + summaries[e.call_id] for e in agent.events if type(e) in marks]


async def test_reads_run_together_and_writes_in_order(koda, model, project):
    for name in "ab":
        (project / name).write_text("one")
    agent = await koda(yes=True)
    model.script(
        calls(
            call("read_file", path="a"),
            call("read_file", path="b"),
            call("edit_file", path="a", old="one", new="two"),
            call("edit_file", path="a", old="two", new="three"),
            call("read_file", path="a"),
        ),
        say("Done."),
    )
    await agent.prompt()
    assert order(agent)[:2] == ["(a", "(b"]
    assert order(agent)[4:] == ["(a", ")a"] * 3
    assert "three" in model.last_tool_result


async def test_an_interrupted_answer_stays_in_the_history(koda, model):
    agent = await koda()
    model.script(say("Half an answer", hold=threading.Event()))
    agent.send(commands.Prompt("Go."))
    await agent.wait_for(events.TextStreamed)
    agent.send(commands.Interrupt())
    assert (await agent.wait_for(events.TurnFinished)).outcome == "interrupted"
    assert agent.all(events.ReplyFinished)[0].message.stop == "interrupted"
    await agent.wait_for(events.StatusChanged, lambda status: not status.busy)
    await agent.prompt("Go on.")
    assert model.requests[-1].assistant_texts[0].startswith("Half an answer")


async def test_an_interrupt_ends_the_command_and_every_call_has_a_result(koda, model, project):
    agent = await koda(yes=True, no_sandbox=True)
    slow = call("run_command", command="echo $$; sleep 600")
    model.script(calls(slow, call("write_file", path="later", content="")))
    agent.send(commands.Prompt("Go."))
    shell = psutil.Process(int((await agent.wait_for(events.OutputStreamed)).text))
    agent.send(commands.Interrupt())
    await agent.wait_for(events.StatusChanged, lambda status: not status.busy)
    assert not shell.is_running()
    await agent.prompt("Next.")
    first, _second = model.requests[-1].tool_results
    assert first == f"{shell.pid}\n\nInterrupted by the user."
    assert not (project / "later").exists()


async def test_an_interrupt_closes_the_open_question(koda, model):
    agent = await koda()
    model.script(call("write_file", path="a", content=""))
    agent.send(commands.Prompt("Go."))
    asked = await agent.wait_for(events.QuestionAsked)
    agent.send(commands.Interrupt())
    assert (await agent.wait_for(events.QuestionClosed)).id == asked.id
    assert "Not run" in (await agent.wait_for(events.CallFinished)).result.text


@pytest.mark.parametrize(("path", "requests"), [("missing", 4), (".", 12)])
async def test_the_same_call_again_and_again_stops_the_loop(koda, model, path, requests):
    agent = await koda()
    model.respond = lambda _: call("list_dir", path=path)
    assert (await agent.prompt()).outcome == "failed"
    assert len(model.requests) == requests
    assert "Stopped: the same list_dir call" in agent.notices


async def test_a_failing_test_may_be_rerun_after_each_edit(koda, model):
    agent = await koda(yes=True, no_sandbox=True)
    for attempt in range(6):
        model.script(call("write_file", path="a", content=str(attempt)))
        model.script(call("run_command", command="false"))
    assert (await agent.prompt()).outcome == "done"


async def test_a_failed_request_is_one_notice_and_the_session_goes_on(koda, model):
    agent = await koda()
    model.script(fail(401, "Bad key."))
    assert (await agent.prompt()).outcome == "failed"
    assert len(agent.all(events.Noticed)) == 1
    assert (await agent.prompt()).outcome == "done"


async def test_a_retried_reply_leaves_no_trace_of_its_first_try(koda, model):
    agent = await koda()
    model.script(say("Wrong", cut=True), say("Right."))
    await agent.prompt()
    assert len(agent.all(events.ReplyRetried)) == 1
    assert [e.message.text for e in agent.all(events.ReplyFinished)] == ["Right."]


async def test_an_answer_goes_on_after_the_output_limit(koda, model):
    agent = await koda()
    model.script(say("", reasoning="Hm", stop="length"), say("Ha", stop="length"), say("lf."))
    assert (await agent.prompt()).outcome == "done"
    assert "Continue exactly" in model.requests[2].user_texts[-1]


async def test_an_answer_that_never_ends_is_not_done(koda, model):
    agent = await koda()
    model.respond = lambda _: say("More", stop="length")
    assert (await agent.prompt()).outcome == "failed"
    assert len(model.requests) == 4


@pytest.mark.parametrize("empty", [say(""), say(" \n"), say("", reasoning="Hm.")])
async def test_an_empty_reply_is_asked_again_and_then_fails_the_turn(koda, model, empty):
    agent = await koda()
    model.script(empty, say("Here."))
    assert (await agent.prompt()).outcome == "done"
    model.respond = lambda _: empty
    assert (await agent.prompt()).outcome == "failed"
    assert len(model.requests) == 5
    assert "no answer in 3 tries" in agent.notices


async def test_a_message_typed_during_a_turn_joins_the_next_step(koda, model):
    agent = await koda()
    model.script(call("write_file", path="a", content=""), say("Done."))
    agent.send(commands.Prompt("Go."))
    asked = await agent.wait_for(events.QuestionAsked)
    agent.send(commands.Prompt("Use tabs."))
    assert (await agent.wait_for(events.QueueChanged)).prompts == ("Use tabs.",)
    agent.send(commands.AnswerQuestion(asked.id, Answer("y")))
    assert (await agent.wait_for(events.QueueChanged)).prompts == ()
    await agent.wait_for(events.TurnFinished)
    assert [m["role"] for m in model.requests[1].messages[-2:]] == ["tool", "user"]
    assert model.requests[1].user_texts[-1] == "Use tabs."
    assert len(agent.koda.prompts()) == 1


async def test_a_prompt_waits_in_view_until_there_is_a_model(koda, model):
    agent = await koda(model=None)
    assert agent.runtime.status.model == ""
    agent.send(commands.Prompt("Go."))
    assert (await agent.wait_for(events.QueueChanged)).prompts == ("Go.",)
    agent.send(commands.SetModel("scripted", save=True))
    assert (await agent.wait_for(events.TurnFinished)).outcome == "done"
    saved = await koda(model=None, base_url=None)
    assert (saved.runtime.status.model, saved.store.config.base_url) == ("scripted", model.url)


async def test_the_model_can_change_mid_conversation_across_protocols(koda, model):
    agent = await koda(f'[[provider]]\nname = "other"\nbase_url = "{model.url}"\napi = "anthropic"')
    await agent.call("list_dir", path=".")
    await agent.do(commands.SetModel("other:second"))
    await agent.prompt("And now?")
    last = model.requests[-1]
    assert (last.api, last.body["model"], len(last.tool_results)) == ("anthropic", "second", 1)


async def test_mentioned_files_and_own_commands_reach_the_model(koda, model, project):
    (project / "a.txt").write_text("mentioned content")
    (project / ".env").write_text("hidden content")
    agent = await koda()
    await agent.do(commands.RunShell("echo own-$((1 + 1))"))
    await agent.do(commands.Prompt("See these", files=("a.txt", ".env")), "n")
    told = "\n".join(model.requests[0].user_texts)
    assert told.index("own-2") < told.index("See these") < told.index("mentioned content")
    assert "hidden content" not in told


@pytest.mark.parametrize(("answer", "told"), [("2", "Blue"), (Answer("o", "Green"), "Green")])
async def test_ask_user_brings_back_a_choice_or_own_words(koda, model, answer, told):
    agent = await koda()
    await agent.call("ask_user", [answer], question="Which?", choices=["Red", "Blue"])
    assert model.last_tool_result == f"The user answered: {told}"


async def test_cost_adds_up(koda, model):
    agent = await koda()
    model.script(say("a", cost=0.25), say("b", cost=0.5))
    await agent.prompt()
    await agent.prompt()
    assert agent.runtime.status.cost == 0.75
    assert agent.runtime.status.tokens > 500


async def test_starting_in_home_asks_first(koda, home):
    agent = await koda(folder=home, wait=False)
    asked = await agent.wait_for(events.QuestionAsked)
    agent.send(commands.AnswerQuestion(asked.id, Answer("n")))
    with pytest.raises(ConfigError, match="home folder"):
        await agent.wait_for(events.StatusChanged)
