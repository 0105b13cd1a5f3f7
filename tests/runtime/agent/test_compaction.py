import threading

from tests.support.model import call, fail, say
from tui.runtime.protocol import commands, events


def answering(model, words=150):
    model.respond = lambda request: say("word " * words if request.tool_names else "The summary.")


async def test_compaction_keeps_the_users_words_and_the_open_todos(koda, model):
    agent = await koda()
    items = [{"text": "ship it"}, {"text": "old chore", "status": "done"}]
    await agent.call("todo", items=items)
    answering(model, 1500)
    for number in range(6):
        await agent.prompt(f"Wish {number}.")
    model.script(say("The summary.", cost=0.5))
    await agent.do(commands.Compact("the wishes"))
    assert agent.runtime.status.cost == 0.5
    assert "the wishes" in model.requests[-1].system
    await agent.prompt("Last.")

    told = "\n".join(model.requests[-1].user_texts)
    assert all(f"Wish {number}." in told for number in range(6))
    assert "The summary." in told
    assert "ship it" in told
    assert "old chore" not in told
    (compacted,) = agent.all(events.Compacted)
    assert compacted.tokens_after < compacted.tokens_before / 2

    await agent.stop()
    resumed = await koda(resume="last")
    past = resumed.all(events.SessionOpened)[-1].past
    assert sum(isinstance(event, events.PromptSubmitted) for event in past) == 8
    await resumed.prompt("Again.")
    assert model.requests[-1].messages[:-2] == model.requests[-2].messages


async def test_a_thousand_turns_fit_a_small_window(koda, model, project):
    (project / "big.txt").write_text("a line of the big file\n" * 2000)
    model.window = 8_000
    agent = await koda("context_window = 8000")

    def respond(request):
        if not request.tool_names:
            return say("The summary.")
        if request.messages[-1]["role"] == "user" and request.user_texts[-1].endswith("00."):
            return call("read_file", path="big.txt")
        return say("word " * 40, chunk=200)

    model.respond = respond
    for number in range(1000):
        assert (await agent.prompt(f"Turn {number}.")).outcome == "done"
        agent.events[:] = agent.all(events.Compacted)
    assert 5 < len(agent.events) < 100
    assert max(request.size for request in model.requests) <= 8_000 * 4
    assert "Turn 0." in model.requests[-1].user_texts[0]


async def test_an_overflow_compacts_even_when_the_summary_request_overflows_too(koda, model):
    agent = await koda()
    answering(model, 4000)
    for _ in range(10):
        await agent.prompt()
    model.window = 3_000
    answering(model)
    assert (await agent.prompt("Still there?")).outcome == "done"
    assert agent.all(events.Compacted)
    assert model.requests[-1].user_texts[-1].endswith("Still there?")


async def test_a_prompt_too_large_for_the_model_is_said_and_never_cut(koda, model):
    model.window = 3_000
    agent = await koda()
    assert (await agent.prompt("long " * 5000)).outcome == "failed"
    assert "doesn't fit the model's context" in agent.notices
    assert all(request.user_texts == ["long " * 5000] for request in model.requests)
    answering(model)
    assert (await agent.prompt("Never mind.")).outcome == "done"


async def test_a_failed_summary_loses_nothing(koda, model):
    agent = await koda()
    answering(model, 1000)
    for _ in range(4):
        await agent.prompt()
    model.script(fail(401))
    await agent.do(commands.Compact())
    await agent.prompt()
    assert len(model.requests[-1].assistant_texts) == 4


async def test_context_says_what_fills_the_window(koda, project):
    (project / "a").write_text("text\n" * 2000)
    agent = await koda()
    await agent.call("read_file", path="a")
    parts = dict(agent.koda.context().parts)
    assert max(parts, key=parts.get) == "Tool results"
    assert 0.7 < sum(parts.values()) / agent.runtime.status.tokens < 1.3


async def test_a_prompt_with_an_attachment_is_seen_whole_before_it_is_condensed(
    koda, model, project
):
    (project / "a.txt").write_text("attached\n" * 100)
    agent = await koda("context_window = 8000")
    answering(model, 600)
    for _ in range(4):
        await agent.prompt()
    task = " ".join(f"step{number}" for number in range(1200))
    await agent.do(commands.Prompt(task, files=("a.txt",)))
    assert agent.all(events.Compacted)
    assert task in model.requests[-1].user_texts[-1]


async def test_tools_that_nearly_fill_the_window_do_not_compact_every_step(koda, model):
    tool = f'[[tools]]\nname = "big"\ndescription = "{"word " * 21_000}"\ncommand = "true"'
    agent = await koda(f"context_window = 27600\n{tool}")
    answering(model, 30)
    for _ in range(6):
        await agent.prompt()
    assert all(request.tool_names for request in model.requests)


async def test_plan_mode_entered_during_a_summary_holds_for_the_next_request(koda, model):
    agent = await koda()
    answering(model, 1000)
    for _ in range(4):
        await agent.prompt()
    hold = threading.Event()
    model.script(fail(400, "prompt is too long"), say("The summary.", hold=hold), say("A plan."))
    agent.send(commands.Prompt("Go."))
    await agent.wait_for(events.Progressed, lambda event: "Compacting" in event.label)
    agent.send(commands.SetMode("plan"))
    hold.set()
    await agent.wait_for(events.TurnFinished)
    assert "read_file" in model.requests[-1].tool_names
    assert "write_file" not in model.requests[-1].tool_names
