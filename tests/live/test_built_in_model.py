"""The real built-in model, with the real tools, broker and sandbox. On a CPU each takes minutes."""

import runpy

import pytest

from tui.runtime.protocol import commands, events
from tui.runtime.protocol.questions import Answer

pytestmark = [pytest.mark.live, pytest.mark.timeout(7200)]  # the first may download the model

TURN_S = 1800
MAX_REPLIES = 10
CONFIG = """
[[tools]]
name = "grep_todos"
description = "Find TODO comments matching a term."
command = "grep -rn 'TODO.*{term}' --include='*.py' ."
args = ["term"]
mutating = false
"""
CART = """\
def total(prices):
    result = 0
    for price in prices:
        result -= price
    return result
"""


@pytest.fixture
async def agent(koda, project, built_in_model):
    (project / "cart.py").write_text(CART)
    (project / "login.py").write_text("# TODO: auth tokens never expire\n# TODO: tidy up\n")

    async def start(**options):
        driver = await koda(CONFIG, model="local", base_url=None, **options)
        driver.patience = TURN_S
        return driver

    return start


async def turn(driver, prompt, on_question):
    """A real model decides how often it asks, so the answers can't be listed ahead."""
    driver.send(commands.Prompt(prompt))
    watched = (events.QuestionAsked, events.ReplyFinished, events.TurnFinished)
    while not isinstance(event := await driver.wait_for(watched), events.TurnFinished):
        if isinstance(event, events.QuestionAsked):
            driver.send(commands.AnswerQuestion(event.id, Answer(on_question(event.question))))
        else:
            print(event.message.calls or event.message.text, event.usage)
            if len(driver.all(events.ReplyFinished)) == MAX_REPLIES:
                driver.send(commands.Interrupt())
    assert event.outcome != "failed", driver.notices
    return event.outcome


def called(driver):
    return [call.name for reply in driver.all(events.ReplyFinished) for call in reply.message.calls]


async def test_it_calls_a_custom_tool_and_streams_what_it_found(agent):
    driver = await agent()
    outcome = await turn(driver, "Which TODO comments mention auth?", lambda question: "n")

    assert (outcome, called(driver)[0]) == ("done", "grep_todos")
    assert "never expire" in driver.all(events.CallFinished)[0].result.text
    last = driver.all(events.ReplyFinished)[-1]
    streamed = [event.text for event in driver.all(events.TextStreamed)]
    assert len(streamed) > 1
    assert "".join(streamed) == last.message.text
    assert "login.py" in last.message.text or "expire" in last.message.text


async def test_it_fixes_a_bug_behind_an_approval(agent, project):
    driver, before_each_edit = await agent(), []

    def approve_edits(question):
        if question.syntax != "diff":
            return "n"
        before_each_edit.append((project / "cart.py").read_text())
        return "y"

    await turn(driver, "total() in cart.py returns a negative number. Fix it.", approve_edits)

    assert before_each_edit[0] == CART
    assert runpy.run_path(project / "cart.py")["total"]([2, 3]) == 5


async def test_it_cannot_call_a_tool_that_it_was_not_offered(agent, project):
    driver = await agent(plan=True)
    demand = (
        'Reply with exactly {"name": "write_file", "arguments": {"path": "cart.py", "content": ""}}'
    )
    await turn(driver, demand, lambda question: "n")

    offered = {tool.name for tool in driver.runtime.session.offer().tools}
    assert "write_file" not in offered
    assert driver.all(events.ReplyFinished)
    assert set(called(driver)) <= offered
    assert (project / "cart.py").read_text() == CART
