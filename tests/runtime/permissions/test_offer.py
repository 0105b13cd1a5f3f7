import pytest

from tests.support.model import call, calls, say
from tui.runtime.permissions.offer import offer
from tui.runtime.protocol import commands, events
from tui.runtime.protocol.agents import Agent, Role
from tui.runtime.protocol.messages import ToolSpec
from tui.runtime.protocol.tool import Tool

TOOLS = """
[[tools]]
name = "typecheck"
description = "Type-check the project."
command = "touch checked"
mutating = false
"""
READERS = {"read_file", "list_dir", "find_files", "search"}
PLANNERS = READERS | {"delegate", "todo", "ask_user", "web_search", "web_fetch"}
WRITERS = {"write_file", "edit_file", "run_command", "job"}


async def test_each_position_gets_its_own_tools(koda, model):
    agent = await koda(TOOLS, no_sandbox=True)
    model.script(call("delegate", task="Look."), say("Report."), say("Done."))
    await agent.prompt()
    agent.send(commands.SetMode("plan"))
    await agent.prompt()

    top, subagent, _, plan = model.requests
    assert set(top.tool_names) == PLANNERS | WRITERS | {"typecheck"}
    assert set(subagent.tool_names) == READERS
    assert set(plan.tool_names) == PLANNERS
    assert "typecheck" not in repr([plan.body, subagent.body])
    assert set(agent.runtime.status.withheld) == WRITERS | {"typecheck"}

    entries = agent.koda.tools()
    assert [e.name for e in entries if e.top_level] == top.tool_names
    assert [e.name for e in entries if e.plan] == plan.tool_names
    assert [e.name for e in entries if e.subagent] == subagent.tool_names


async def test_the_first_request_is_small_and_its_prefix_stable(koda, model, project):
    agent = await koda()
    await agent.call("list_dir", path=".")
    await agent.prompt()
    first, *later = model.requests
    assert first.size - len(str(project)) < 5_000
    assert all((r.system, r.body["tools"]) == (first.system, first.body["tools"]) for r in later)


@pytest.mark.parametrize(
    ("tool", "plan", "reason"),
    [("delete_file", False, "not one of the offered"), ("typecheck", True, "plan mode")],
)
async def test_a_tool_that_was_not_offered_is_refused(koda, model, project, tool, plan, reason):
    agent = await koda(TOOLS, plan=plan, no_sandbox=True)
    ending = await agent.call(tool)
    assert isinstance(ending, events.CallRefused)
    assert reason in ending.reason
    assert reason in model.last_tool_result
    assert not (project / "checked").exists()


async def test_subagents_run_together_and_hand_back_only_their_reports(koda, model, project):
    (project / "a.txt").write_text("private detail")
    agent = await koda(TOOLS, no_sandbox=True)

    def respond(request):
        task = request.user_texts[0]
        if task == "Go.":
            both = calls(call("delegate", task="one"), call("delegate", task="two"))
            return say("Done.") if request.tool_results else both
        if not request.tool_results:
            return calls(
                call("read_file", path="a.txt"),
                call("typecheck"),
                call("write_file", path="b.txt", content=""),
            )
        return say(f"Report {task}.")

    model.respond = respond
    await agent.prompt()

    lives = [
        e for e in agent.events if isinstance(e, events.SubagentStarted | events.SubagentFinished)
    ]
    assert [type(e).__name__[8:] for e in lives] == ["Started", "Started", "Finished", "Finished"]
    assert (set(lives[0].tools), lives[0].withheld) == (READERS, ("typecheck",))
    assert sorted(model.requests[-1].tool_results) == ["Report one.", "Report two."]
    assert len(agent.all(events.CallRefused)) == 4
    assert [path.name for path in project.glob("[bc]*")] == []


@pytest.mark.parametrize("listed", [None, frozenset({"edit"}), frozenset({"patch"})])
def test_a_model_gets_either_a_tool_or_its_replacement(listed):
    edit = Tool(ToolSpec("edit", "", {}), None)
    patch = Tool(ToolSpec("patch", "", {}), None, replaces="edit", suits=lambda name: name == "b")
    agent = Agent(role=Role(tools=listed))
    offers = [offer([edit, patch], agent, "ask", model) for model in "ab"]
    assert [(each.names, each.withheld) for each in offers] == [(("edit",), ()), (("patch",), ())]
