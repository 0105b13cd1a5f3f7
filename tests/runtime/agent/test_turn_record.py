import pytest

from tests.support.model import call, say
from tui.runtime.agent.turn_record import check_in
from tui.runtime.protocol import events

WRITE = call("write_file", path="a.txt", content="new")


def run(command, access="read"):
    return call("run_command", command=command, access=access)


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        ("pytest -q 2>&1", True),
        ("cd app && CI=1 npm run -s typecheck", True),
        (".venv/bin/python -m unittest discover", True),
        ("./run_tests.sh && echo ok", True),
        ("git stash; cargo clippy", True),
        ("pytest | tail -5", False),
        ("go test ./... || true", False),
        ("make test\necho done", False),
        ("cat tests/test_a.py", None),
        ("test -f x", None),
        ("uv pip install pytest", None),
        ("python latest.py", None),
        ("git checkout main", None),
        ("echo 'pytest", None),
    ],
)
def test_which_commands_are_checks(command, expected):
    assert check_in(command) is expected


@pytest.mark.parametrize(
    ("replies", "line"),
    [
        ([], "No files changed"),
        ([call("edit_file", path="none", old="a", new="b")], "No files changed"),
        ([WRITE, run("rm a.txt", "write")], "No files changed"),
        ([WRITE], "Changed a.txt · no test or check ran"),
        ([run("sh test.sh")], "No files changed · sh test.sh failed"),
        ([run("sh test.sh"), WRITE], "Changed a.txt · sh test.sh failed before the last edit"),
        ([WRITE, run("sh test.sh")], "Changed a.txt · sh test.sh passed after the last edit"),
        (
            [run("sh test.sh | cat")],
            "No files changed · sh test.sh | cat ran (a pipe hid its result)",
        ),
        (
            [WRITE, run("sh lint.sh"), run("sh test.sh")],
            "Changed a.txt · sh lint.sh failed after the last edit",
        ),
    ],
)
async def test_the_summary_comes_from_facts(koda, model, project, replies, line):
    (project / "test.sh").write_text("test -f a.txt")
    agent = await koda(yes=True)
    model.script(*replies, say("I changed everything, and all tests pass."))
    await agent.prompt()
    stored = [type(e) for e in agent.events if isinstance(e, events.Stored)]
    assert stored[-2:] == [events.TurnSummarized, events.TurnFinished]
    assert agent.all(events.TurnSummarized)[0].text == line
    await agent.prompt()
    assert agent.all(events.TurnSummarized)[1].text == "No files changed"
