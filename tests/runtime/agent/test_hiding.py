"""Old tool results are hidden behind stubs that the model can reopen."""

import re

from PIL import Image as Pillow

from tests.support.model import call, say
from tui.runtime.protocol import commands, events
from tui.runtime.protocol.questions import Answer

STUB = re.compile(r"Old result hidden.*read_file (.*)\]")


def reads(model, project, count):
    for number in range(count):
        (project / f"{number}.txt").write_text(f"a line in file {number}, to fill it up\n" * 280)
        model.script(call("read_file", path=f"{number}.txt"))
    model.script(say("Done."))


def unmarked(messages):
    return re.sub(r", 'cache_control': \{.*?\}", "", str(messages))[:-1]


async def test_results_are_hidden_in_rare_steps_and_can_be_reopened(koda, model, project):
    agent = await koda(api="anthropic")
    reads(model, project, 30)
    assert (await agent.prompt("Read them all.")).outcome == "done"
    hidden = agent.all(events.ResultsHidden)
    assert 2 <= len(hidden) <= 4 and not agent.all(events.Compacted)
    pairs = zip(model.requests, model.requests[1:], strict=False)
    changes = sum(not unmarked(b.messages).startswith(unmarked(a.messages)) for a, b in pairs)
    assert changes == len(hidden)
    for request in model.requests:
        assert not any(map(STUB.search, request.tool_results[-4:]))
    assert model.requests[-1].user_texts[0] == "Read them all."

    before = model.requests[-1].tool_results
    await agent.stop()
    (project / "0.txt").unlink()
    resumed = await koda(api="anthropic", resume="last")
    reopened = await resumed.call("read_file", path=STUB.search(before[0])[1])
    assert "a line in file 0," in reopened.result.text
    assert model.requests[-1].tool_results[0] == before[0]


async def test_the_users_answers_stay_and_an_image_can_be_reopened(koda, model, project):
    Pillow.new("RGB", (8, 8), "red").save(project / "shot.png")
    agent, words = await koda(), "my own words " * 100
    model.script(call("ask_user", question="Which?"), call("read_file", path="shot.png"))
    reads(model, project, 14)
    await agent.prompt(answers=[Answer("", words)])
    answer, picture, *_ = model.requests[-1].tool_results
    assert words.strip() in answer and "image_url" not in str(model.requests[-1].body)
    reopened = await agent.call("read_file", path=STUB.search(picture)[1].split(", ")[1])
    assert len(reopened.result.images) == 1


async def test_hiding_comes_before_a_summary_and_context_tells_of_both(koda, model, project):
    agent = await koda("context_window = 40000")
    reads(model, project, 20)
    await agent.prompt()
    assert agent.all(events.ResultsHidden) and not agent.all(events.Compacted)
    await agent.do(commands.Compact())
    report = agent.koda.context()
    assert report.hidden and report.dropped_calls == [("read_file", report.dropped_replies)]
    assert report.prompt_tokens == sum(request.size // 4 for request in model.requests)


async def test_what_the_model_came_back_for_is_not_hidden_again(koda, model, project):
    agent = await koda()
    reads(model, project, 14)
    await agent.prompt()
    stub = STUB.search(model.requests[-1].tool_results[1])[1]
    model.script(call("read_file", path="0.txt"), call("read_file", path=stub))
    model.script(*[call("read_file", path="13.txt", offset=line) for line in range(1, 15)])
    await agent.prompt()
    again, reopened, later = model.requests[-1].tool_results[14:17]
    assert "in file 0," in again and "in file 1," in reopened and STUB.search(later)
