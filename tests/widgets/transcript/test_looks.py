import anyio
import pytest

from tests.support.snapshots import assert_screen
from tests.widgets.transcript.scenes import (
    DIFF,
    MARKDOWN,
    call,
    delta,
    numbered,
    opened,
    prompt,
    reply,
    showing,
)
from tui.runtime.protocol import events
from tui.runtime.protocol.questions import Question
from tui.runtime.protocol.results import FileChange, GrantLine
from tui.widgets.transcript.blocks import Block

HOST = GrantLine("shell", "network_hosts", "example.org")
SCENES = {
    "welcome": (),
    "markdown": (prompt("Why is the total wrong?"), reply(MARKDOWN, reasoning="Look at add.")),
    "edit": (
        prompt("Fix it"),
        *call("read_file", "calc.py", "…", outcome="120 lines"),
        *call("search", "def add", "…", outcome="2 matches"),
        *call("read_file", "gone.py", "No file at gone.py.", is_error=True),
        *call("edit_file", "./calc.py", "Changed", outcome="+2 -1", diff=DIFF),
        reply("The sign is fixed."),
    ),
    "commands": (
        *call("run_command", "pytest -q", numbered("test", 40), exit_code=3, seconds=2.34),
        *call("typecheck", "src", "No errors", source="custom", seconds=75),
        *call("mcp__notes__read", "todo.md", "Buy milk", source="mcp", seconds=0.2),
        *call("run_command", "make", notes=("example.org was denied.",), grants=(HOST,)),
        events.FilesChanged(
            "make",
            (FileChange("a.o", None, "1"), FileChange("b.c", "1", "2"), FileChange("c", "1", None)),
            ("Undo cannot restore big.bin.",),
        ),
    ),
    "under_way": (
        opened("run_command", "npm test"),
        events.CallStarted("main", "npm test"),
        events.OutputStreamed("main", "npm test", numbered("passed", 30)),
        opened("edit_file", "calc.py"),
        events.QuestionAsked(1, Question("Edit?", call_id="calc.py")),
        opened("read_file", "next.py"),
        events.ReasoningStreamed("main", "The tests pass, so the sign was the only fault. " * 9),
    ),
    "setbacks": (
        opened("web_fetch", "https://example.org"),
        events.CallRefused("main", "https://example.org", "web_fetch", "Not granted.", (HOST,)),
        *call("run_command", "sleep 77", "Stopped.", is_error=True, outcome="interrupted"),
        events.TurnFinished("interrupted"),
        events.ReplyRetried("main", "The server is overloaded (529).", 1, 2),
        reply("The first half of", stop="length"),
        events.Compacted("So far: a fix.", 2, (), 91_000, 8_200),
        events.Noticed("Undid the changes to calc.py."),
        events.Noticed("There is no sandbox here.", "warning"),
        events.Noticed("The model's server can't be reached.", "error"),
    ),
}


@pytest.mark.parametrize("scene", SCENES)
@pytest.mark.parametrize(
    ("theme", "size"), [("dark", (80, 24)), ("light", (100, 30))], ids=["dark", "light"]
)
async def test_block(scene, theme, size, snapshot):
    async with showing(*SCENES[scene], theme=f"koda-{theme}", size=size) as app:
        await assert_screen(app.pilot, snapshot)


async def test_without_colour(snapshot, monkeypatch):
    monkeypatch.setenv("NO_COLOR", "1")
    async with showing(*SCENES["edit"]) as app:
        await assert_screen(app.pilot, snapshot)


@pytest.mark.parametrize("scene", ["welcome", "markdown", "edit", "commands"])
async def test_tiny(scene, snapshot):
    async with showing(*SCENES[scene], size=(40, 10)) as app:
        await assert_screen(app.pilot, snapshot)


async def test_cursor_matches_and_selection(snapshot):
    thought = reply("", reasoning="Perhaps add is wrong.\nOr its caller.")
    async with showing(
        prompt("Why?"), thought, delta("Both `add` and its caller are wrong.\n\nAdd a test.")
    ) as app:
        await app.shows("Add a test")
        await app.transcript.find("add")
        await app.transcript.action_find(1)
        app.transcript.focus()
        await app.drag(app.locate("caller are"), app.locate(" are wrong"))
        await assert_screen(app.pilot, snapshot)


async def test_a_large_answer_that_is_being_laid_out(snapshot, monkeypatch):
    monkeypatch.setattr(Block, "lay_out_in_thread", lambda *_: anyio.sleep_forever())
    async with showing(prompt("Go"), reply(MARKDOWN * 99), events.Noticed("Saved.")) as app:
        await assert_screen(app.pilot, snapshot)
