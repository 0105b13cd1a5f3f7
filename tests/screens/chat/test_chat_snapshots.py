"""Each state of the chat screen, as a picture."""

import asyncio
import threading

import pytest

from tests.support.model import call, say
from tui.runtime.protocol import events
from tui.runtime.protocol.messages import ToolCall
from tui.runtime.protocol.questions import NO, YES, Choice, Question
from tui.runtime.protocol.results import GrantLine, ToolResult
from tui.screens.chat import approval_keys

CALC = "def add(a, b):\n    return a - b\n\n\ndef double(a):\n    return add(a, a)\n"
CONFIG = """
context_window = 32000

[[tools]]
name = "typecheck"
description = "Type-check the project."
command = "true"
mutating = false
"""
FORM = {
    "type": "object",
    "required": ["title"],
    "properties": {
        "title": {"type": "string", "title": "Title", "description": "One line on the fault."},
        "priority": {"type": "string", "enum": ["low", "normal", "high"], "default": "normal"},
        "labels": {"type": "array", "items": {"enum": ["bug", "docs"]}},
        "notify": {"type": "boolean", "title": "Notify the team", "default": True},
    },
}


@pytest.fixture(autouse=True)
def calc(project):
    (project / "calc.py").write_text(CALC)


@pytest.fixture(params=["dark-100x30", "light-100x30", "dark-80x24", "light-80x24"])
async def each_look(request, console):
    theme, size = request.param.split("-")
    return await console(f'theme = "{theme}"\n{CONFIG}', size=tuple(map(int, size.split("x"))))


@pytest.fixture
async def ui(console):
    return await console(CONFIG, size=(80, 24))


async def test_the_start(each_look, snapshot):
    await each_look.matches(snapshot)


async def test_an_edit_waits_for_approval(each_look, model, snapshot):
    model.script(call("edit_file", path="calc.py", old="a - b", new="a + b"))
    await each_look.submit("add() gives wrong sums. Fix it.")
    await each_look.armed()
    await each_look.matches(snapshot)


async def test_a_plan_is_ready(each_look, model, snapshot):
    model.script(say("## Plan\n\n1. Make `add` return `a + b`.\n2. Test it with **negatives**."))
    await each_look.press("shift+tab")
    await each_look.turn("Plan the fix for add()")
    await each_look.matches(snapshot)


async def test_a_turn_with_a_checklist_and_a_queue(each_look, model, snapshot):
    steps = [("Read calc.py", "done"), ("Fix the sign", "doing"), ("Add a test", "open")]
    todos = [{"text": text, "status": status} for text, status in steps]
    model.script(call("todo", items=todos), say("The sign is wrong.", hold=threading.Event()))
    await each_look.submit("Fix add()")
    await each_look.see("The sign is wrong.")
    await each_look.type("Use pytest for the test\rand keep the docstring")
    await each_look.matches(snapshot)


async def test_completions(ui, project, snapshot):
    for path in ("tests/test_calc.py", "docs/local cache.md"):
        (project / path).parent.mkdir()
        (project / path).touch()
    await ui.type("/")
    await ui.matches(snapshot, "commands")
    await ui.press("backspace")
    await ui.type("Explain @calc")
    await ui.see("local cache")
    await ui.matches(snapshot, "files")


async def test_drafts(ui, snapshot):
    await ui.type("Why does this fail? ")
    await ui.paste("line\n" * 5000)
    await ui.press("ctrl+j")
    await ui.type(
        "日本語 and émoji 🎉 keep their places, in a line that is long enough to be wrapped"
    )
    await ui.matches(snapshot, "paste")
    await ui.press("ctrl+c")
    await ui.type("!git status")
    await ui.matches(snapshot, "shell")
    await ui.press("ctrl+c")
    await ui.submit("/hlep")
    await ui.matches(snapshot, "unknown command")


async def test_searches(ui, model, snapshot):
    model.script(say("`add` subtracts."), say("`double` calls `add`."))
    await ui.turn("What is wrong with add?")
    await ui.turn("Who calls it?")
    await ui.press("ctrl+r")
    await ui.matches(snapshot, "history")
    await ui.press("escape", "ctrl+s")
    await ui.type("add")
    await ui.matches(snapshot, "conversation")
    await ui.press("enter")
    await ui.matches(snapshot, "browsing")


async def test_waiting(ui, model, snapshot):
    model.script(say("The sign", hold=threading.Event()))
    await ui.submit("Fix add()")
    await ui.see("The sign")
    ui.emit(events.ReplyRetried("main", "The server is overloaded", 1, 20))
    await ui.matches(snapshot, "retry")
    ui.emit(events.Progressed("main", "Reading the prompt", 0.42))
    await ui.matches(snapshot, "progress")


async def test_a_denial_with_its_offers(ui, snapshot):
    await ui.turn("Install the dependencies")
    result = ToolResult(
        "Could not resolve host",
        is_error=True,
        exit_code=1,
        grants=(GrantLine("shell", "network_hosts", "packages.example"),),
        rerun=ToolCall("again", "run_command", "{}"),
    )
    ui.emit(events.CallOpened("main", "1", "run_command", "built-in", "make deps"))
    ui.emit(events.CallFinished("main", "1", result))
    await ui.matches(snapshot)


async def test_dialogs(ui, snapshot):
    for name, keys in {
        "help": ["f1"],
        "palette": ["ctrl+p"],
        "theme": [*"/theme", "enter"],
    }.items():
        await ui.press(*keys)
        await ui.see("Esc close")
        await ui.matches(snapshot, name)
        await ui.press("escape")
        await ui.gone("Esc close")


@pytest.mark.parametrize("size", [(80, 24), (40, 10)], ids=["80x24", "40x10"])
async def test_a_long_command(console, snapshot, size):
    ui = await console(CONFIG, size=size)
    script = 'for name in *.py; do\n  ruff check --fix "$name"\ndone\n' * 12
    choices = (
        YES,
        Choice("a", "Always this session: ruff check"),
        NO,
        Choice("t", "No, and say what to do instead", takes_text=True),
    )
    note = "Sandboxed: it can change the workspace, and has no network granted."
    question = Question("Run this command?", choices, script, "bash", note)
    asking = asyncio.create_task(ui.koda.ask(question))
    await ui.armed()
    await ui.matches(snapshot)
    await ui.answer("t")
    await ui.type("Only calc.py")
    await ui.matches(snapshot, f"instruction {size[0]}")
    await ui.press("enter")
    await asking


async def test_a_question_while_typing(ui, model, monkeypatch, snapshot):
    monkeypatch.setattr(approval_keys, "PAUSE_S", 600)
    model.script(call("edit_file", path="calc.py", old="a - b", new="a + b"))
    await ui.type("Fix add()\rand after that you")
    await ui.see("Pause typing")
    await ui.matches(snapshot)


async def test_a_form(ui, snapshot):
    asking = asyncio.create_task(ui.koda.ask(Question("tracker asks: file a bug?", form=FORM)))
    await ui.armed()
    await ui.matches(snapshot, "form offered")
    await ui.answer("y")
    await ui.submit("add() subtracts")
    await ui.matches(snapshot, "form open")
    await ui.press("escape", "escape")
    await asking


async def test_auto_mode_in_a_narrow_terminal(console, snapshot):
    ui = await console(CONFIG, size=(40, 16))
    ui.runtime.session.set_mode("auto")
    await ui.turn("Tidy up")
    await ui.matches(snapshot)


async def test_a_failed_check_a_job_and_a_warning_before_quitting(
    console, model, project, snapshot
):
    (project / ".git").mkdir()
    (project / ".git/HEAD").write_text("ref: refs/heads/fix/tax\n")
    ui = await console(size=(80, 24), yes=True)
    model.script(call("run_command", command="sleep 600", access="read", background=True))
    await ui.turn()
    past = [
        events.PromptSubmitted(1, "Round the tax"),
        events.TurnSummarized("Changed calc.py · pytest failed after the last edit", passed=False),
        events.TurnFinished("done"),
        events.Noticed("Renamed to Tax."),
    ]
    # The job's card has a time in it, so the picture is of a conversation without that card.
    ui.chat.transcript.apply(events.SessionOpened("id", tuple(past)))
    await ui.press("ctrl+c")
    await ui.see("Quitting ends 1 running job")
    await ui.matches(snapshot)
