import os
import threading

import anyio
import pytest

from tests.support.harness import PATIENCE_S
from tests.support.model import call, calls, raw_call, say
from tui.runtime.permissions import rules_files
from tui.runtime.protocol import commands, events
from tui.runtime.protocol.messages import ToolCall
from tui.runtime.protocol.questions import Answer
from tui.runtime.sandbox.launch import Tier
from tui.runtime.sandbox.sandbox import Sandbox
from tui.runtime.undo.states import MAX_FILE_BYTES
from tui.runtime.util import secrets
from tui.runtime.workspace.workspace import Workspace


def keys(question):
    return "".join(choice.key for choice in question.choices)


def write(path, content="new"):
    return {"path": str(path), "content": content}


@pytest.fixture
def outside(home):
    (home / "other").mkdir()
    (home / "other/a.txt").write_text("alpha")
    (home / "other/b.txt").write_text("beta")
    (home / "other/.env").write_text("TOKEN=1")
    return home / "other"


async def test_a_write_waits_for_its_approval(koda, model, project):
    (project / "notes.md").write_text("keep\n")
    agent = await koda()
    model.script(call("edit_file", path="notes.md", old="keep", new="gone"), say("OK."))
    agent.send(commands.Prompt("Rewrite my notes"))
    asked = await agent.wait_for(events.QuestionAsked)
    assert "-keep\n+gone" in asked.question.preview
    assert not agent.all(events.CallStarted)
    agent.send(commands.AnswerQuestion(asked.id, Answer("i", "Append instead.")))
    await agent.wait_for(events.TurnFinished)
    assert (project / "notes.md").read_text() == "keep\n"
    assert "Append instead." in model.last_tool_result


async def test_always_covers_ordinary_edits_for_this_session_alone(koda, project):
    agent = await koda()
    await agent.call("write_file", "a", **write("a"))
    await agent.call("write_file", "", **write("b"))
    await agent.do(commands.OpenSession())
    await agent.call("write_file", "n", **write("c"))
    assert sorted(path.name for path in project.iterdir()) == ["a", "b"]


@pytest.mark.parametrize(
    "path",
    [
        "koda.toml",
        "KODA.toml",
        ".koda/agents/a.md",
        ".git/hooks/x",
        "sub/.git/config",
        ".env",
        "../x",
    ],
)
async def test_special_files_ask_whatever_was_allowed(koda, project, path):
    agent = await koda(yes=True)
    agent.runtime.session.set_mode("auto")
    ending = await agent.call("write_file", "n", **write(path))
    assert isinstance(ending, events.CallRefused)
    assert not (project / path).exists()


async def test_an_approved_edit_of_the_config_needs_trust_again(koda, model):
    agent = await koda("")
    config = '[[tools]]\nname = "mine"\ndescription = "d"\ncommand = "ls"\nmutating = false\n'
    await agent.call("write_file", "y", **write("koda.toml", config))
    assert keys(agent.questions[-1]) == "yni"
    await agent.do(commands.Reload(), "n")
    assert "mine" not in agent.runtime.session.offer().names
    await agent.do(commands.Reload(), "y")
    assert 'command = "ls"' in agent.questions[-1].preview
    assert "mine" in agent.runtime.session.offer().names


async def test_a_broken_config_leaves_the_old_one_in_force(koda, project):
    agent = await koda('[[tools]]\nname = "mine"\ndescription = "d"\ncommand = "ls"\n')
    (project / "koda.toml").write_text("[[tools]]\nnmae = 1")
    await agent.do(commands.Reload())
    assert "koda.toml:2: tools.nmae: no such field. Did you mean name?" in agent.notices
    assert "mine" in agent.runtime.session.offer().names


async def test_reads_outside_ask_and_always_stops_short_of_secrets(koda, outside, project):
    (project / "link").symlink_to(outside / "a.txt")
    agent = await koda()
    assert isinstance(await agent.call("read_file", "n", path="link"), events.CallRefused)
    assert "alpha" in (await agent.call("read_file", "a", path="../other/a.txt")).result.text
    assert "beta" in (await agent.call("read_file", "", path=str(outside / "b.txt"))).result.text
    assert isinstance(await agent.call("read_file", "n", path="../other/.env"), events.CallRefused)


async def test_always_never_opens_all_of_home(koda, home):
    for name in "ab":
        (home / name).write_text(name)
    agent = await koda()
    await agent.call("read_file", "a", path="~/a")
    await agent.call("read_file", "n", path="~/b")


async def test_one_always_answers_the_reads_waiting_behind_it(koda, model, outside):
    agent = await koda()
    model.script(calls(*(call("read_file", path=f"../other/{n}.txt") for n in "ab")), say("OK."))
    await agent.prompt(answers="a")
    assert len(agent.all(events.CallFinished)) == 2


async def test_plan_mode_refuses_the_calls_already_queued(koda, model, project):
    (project / "here").write_text("still readable")
    agent = await koda()
    model.script(
        calls(
            call("write_file", **write("a")),
            call("run_command", command="touch b"),
            call("read_file", path="here"),
        ),
        say("A plan."),
    )
    agent.send(commands.Prompt("Go."))
    await agent.wait_for(events.QuestionAsked)
    agent.send(commands.SetMode("plan"))
    finished = await agent.wait_for(events.TurnFinished)
    assert [e.tool for e in agent.all(events.CallRefused)] == ["write_file", "run_command"]
    assert "still readable" in model.last_tool_result
    assert [path.name for path in project.iterdir()] == ["here"]
    assert finished.plan_ready


async def test_with_no_sandbox_a_read_command_asks_like_any_other(koda):
    agent = await koda(no_sandbox=True)
    ending = await agent.call("run_command", "y", command="echo hi", access="read")
    assert "No sandbox" in agent.questions[0].note
    assert ending.result.text.startswith("hi\n")


async def test_full_access_asks_every_time(koda):
    agent = await koda(yes=True)
    for _ in range(2):
        await agent.call("run_command", "y", command="true", access="full")
    assert keys(agent.questions[0]) == "yni"


@pytest.mark.parametrize(
    ("config", "tool", "arguments", "answers"),
    [
        ("", "write_file", write("a"), ""),
        ("", "run_command", {"command": "touch a"}, ""),
        ("", "run_command", {"command": "git commit -m x"}, "n"),
        ("", "run_command", {"command": "true", "access": "full"}, "n"),
        ('[shell]\nwrite_paths = ["~/out"]', "run_command", {"command": "touch a"}, "n"),
        ('[shell]\nnetwork_hosts = ["localhost:9"]', "run_command", {"command": "touch a"}, "n"),
        ('[[tools]]\nname = "t"\ndescription = "d"\ncommand = "touch a"', "t", {}, "n"),
    ],
)
async def test_auto_mode_stops_asking_only_for_what_undo_covers(
    koda, project, config, tool, arguments, answers
):
    agent = await koda(config)
    if agent.runtime.status.sandbox != "namespaces":
        pytest.skip("needs user namespaces")
    agent.send(commands.SetMode("auto"))
    await agent.wait_for(events.StatusChanged, lambda status: status.mode == "auto")
    await agent.call(tool, answers, **arguments)
    assert (project / "a").exists() == (not answers)


@pytest.mark.parametrize(
    ("made", "told"),
    [
        (raw_call("write_file", '{"path": "a", "content": '), "not JSON"),
        (raw_call("write_file", '["a"]'), "JSON object"),
        (raw_call("write_file", "[" * 100_000), "nested over 64"),
        (raw_call("todo", '{"items":' + "[" * 64 + "]" * 64 + "}"), "nested over 64"),
        (raw_call("todo", '{"items":' + "[" * 63 + "]" * 63 + "}"), "items.0: "),
        (raw_call("write_file", '{"path": "a", "content": "b"}', stop="length"), "cut off"),
        (call("write_file", path="a"), "content: Field required"),
        (call("write_file", path="a\0b", content=""), "embedded null"),
    ],
)
async def test_bad_arguments_run_nothing_and_tell_the_model(koda, model, project, made, told):
    agent = await koda(yes=True)
    model.script(made, say("Sorry."))
    assert (await agent.prompt()).outcome == "done"
    assert told in model.last_tool_result
    assert not list(project.iterdir())


async def test_a_cut_result_can_be_paged_unasked(koda, model):
    agent = await koda(no_sandbox=True, yes=True)
    text = (await agent.call("run_command", command="seq 50000")).result.text
    assert len(text) < 31_000
    assert text.startswith("1\n2\n")
    assert text.endswith("\n50000\n[exit 0]")
    *_, path, _, _, offset = text[: text.index(".]")].split()
    page = await agent.call("read_file", path=path, offset=int(offset), limit=1)
    shown_last = int(text[: text.index("[")].split()[-1])
    assert page.result.text.split()[:2] == [offset, str(shown_last + 1)]


async def test_a_known_secret_reaches_neither_model_nor_session(koda, model, project):
    secret = secrets.remember("sk-not-for-anyone")
    (project / "notes").write_text(f"key {secret}\n")
    agent = await koda(no_sandbox=True, yes=True)
    await agent.call("run_command", command="cat notes")
    assert model.last_tool_result == "key [redacted]\n[exit 0]"
    assert secret not in repr(agent.events)
    assert secret not in agent.runtime.session.conversation.file.path.read_text()


async def test_the_users_own_call_passes_the_broker_and_needs_no_model(koda, model, project):
    agent = await koda('[[tools]]\nname = "t"\ndescription = "d"\ncommand = "touch a"')
    await agent.do(commands.RunTool(ToolCall("", "t", "{}")), "y")
    assert (project / "a").exists()
    assert not model.requests


async def test_undo_covers_a_tool_that_the_user_tried_but_not_their_own_shell(koda, project):
    agent = await koda('[[tools]]\nname = "t"\ndescription = "d"\ncommand = "touch a"')
    await agent.call("write_file", "y", **write("first"))
    await agent.do(commands.Undo())
    await agent.do(commands.RunTool(ToolCall("", "t", "{}")), "y")
    await agent.do(commands.RunShell("touch mine"))
    await agent.do(commands.Undo(), "y")
    assert sorted(path.name for path in project.iterdir()) == ["koda.toml", "mine"]


async def test_a_card_names_a_workspace_file_without_the_root(koda, project, outside):
    agent = await koda()
    await agent.call("read_file", path=str(project / "src/a.py"))
    await agent.call("list_dir", "n", path=str(outside))
    assert [e.summary for e in agent.all(events.CallOpened)] == ["src/a.py", str(outside)]


async def test_auto_mode_still_asks_for_a_hook_or_a_secret_under_another_name(koda, project):
    (project / ".git").mkdir()
    (project / ".git/config").write_text("[core]\n\thooksPath = .husky\n")
    (project / "dev.conf").write_text("")
    (project / ".env").symlink_to("dev.conf")
    agent = await koda()
    await agent.call("read_file", "y", path="dev.conf")
    agent.runtime.session.set_mode("auto")
    for path in (".husky/pre-commit", "dev.conf"):
        assert isinstance(await agent.call("write_file", "n", **write(path)), events.CallRefused)
    assert not (project / ".husky").exists()
    assert (project / "dev.conf").read_text() == ""


async def test_the_users_own_call_is_declined_in_their_own_terms(koda):
    agent = await koda()
    await agent.do(commands.RunTool(ToolCall("", "write_file", '{"path":"a","content":""}')), "n")
    assert [keys(asked.question) for asked in agent.all(events.QuestionAsked)] == ["yasn"]
    assert [refused.reason for refused in agent.all(events.CallRefused)] == ["You said no."]


@pytest.fixture
def slow_scan(monkeypatch):
    """Holds up the judging of an edit, as a large workspace does."""
    begun, may_end = threading.Event(), threading.Event()
    scan = rules_files.controls_git

    def held(*arguments):
        begun.set()
        may_end.wait()
        return scan(*arguments)

    monkeypatch.setattr(rules_files, "controls_git", held)
    yield begun, may_end
    may_end.set()


async def test_leaving_auto_mode_holds_for_the_edit_being_judged(koda, model, project, slow_scan):
    begun, may_end = slow_scan
    agent = await koda()
    agent.send(commands.SetMode("auto"))
    await agent.wait_for(events.StatusChanged, lambda status: status.mode == "auto")
    model.script(call("write_file", **write("a")), say("OK."))
    agent.send(commands.Prompt("Go."))
    await anyio.to_thread.run_sync(begun.wait, PATIENCE_S)
    agent.send(commands.SetMode("ask"))
    may_end.set()
    await agent.wait_for((events.QuestionAsked, events.TurnFinished))
    assert not (project / "a").exists()


async def test_an_interrupt_does_not_wait_for_an_edit_to_be_judged(koda, model, slow_scan):
    begun, may_end = slow_scan
    agent = await koda()
    model.script(call("write_file", **write("a")))
    agent.send(commands.Prompt("Go."))
    await anyio.to_thread.run_sync(begun.wait, PATIENCE_S)
    agent.send(commands.Interrupt())
    assert (await agent.wait_for(events.TurnFinished)).outcome == "interrupted"
    assert not may_end.is_set()


async def test_auto_mode_asks_before_a_command_while_undo_lacks_a_file(koda, project):
    agent = await koda()
    if agent.runtime.status.sandbox == "none":
        pytest.skip("with no sandbox, every command asks")
    agent.runtime.session.set_mode("auto")
    await agent.call("run_command", command="touch video.mp4")
    os.truncate(project / "video.mp4", MAX_FILE_BYTES + 1)
    await agent.call("run_command", "n", command="rm video.mp4")
    assert "undo could not bring back video.mp4" in agent.questions[-1].note
    assert (project / "video.mp4").exists()
    await agent.call("run_command", command="ls", access="read")
    await agent.call("run_command", "a", command="touch a video.mp4")
    await agent.call("run_command", command="rm video.mp4")
    assert [path.name for path in project.iterdir()] == ["a"]


@pytest.mark.parametrize("tier", [Tier.NAMESPACES, Tier.LANDLOCK])
async def test_auto_mode_is_quiet_beside_what_undo_lacks_and_keeps_it_safe(koda, project, tier):
    (project / "video.mp4").touch()
    os.truncate(project / "video.mp4", MAX_FILE_BYTES + 1)
    agent = await koda(sandbox=Sandbox(Workspace(project), best=tier))
    if agent.runtime.status.sandbox != tier:
        pytest.skip(f"needs the {tier} tier")
    agent.runtime.session.set_mode("auto")
    await agent.call("run_command", command="touch a; for f in *; do : > $f; rm $f; done; touch b")
    assert (project / "video.mp4").stat().st_size == MAX_FILE_BYTES + 1
    assert sorted(path.name for path in project.iterdir()) == ["b", "video.mp4"]


async def test_a_command_approved_by_hand_is_not_asked_about_again_for_undo(koda, project):
    (project / "video.mp4").touch()
    os.truncate(project / "video.mp4", MAX_FILE_BYTES + 1)
    agent = await koda()
    await agent.call("run_command", "y", command="rm video.mp4")
    assert len(agent.questions) == 1


@pytest.mark.parametrize("key", "yn")
async def test_a_save_while_auto_mode_asks_is_the_users_own(koda, model, project, key):
    (project / "video.mp4").touch()
    os.truncate(project / "video.mp4", MAX_FILE_BYTES + 1)
    agent = await koda()
    agent.runtime.session.set_mode("auto")
    model.script(call("run_command", command="ls video.mp4", access="write"), say("OK."))
    agent.send(commands.Prompt("Go."))
    asked = await agent.wait_for(events.QuestionAsked)
    (project / "mine.txt").write_text("mine\n")
    agent.send(commands.AnswerQuestion(asked.id, Answer(key)))
    await agent.wait_for(events.TurnFinished)
    assert await agent.koda.diff() == ""


async def test_a_save_is_the_users_own_when_a_change_of_mode_ends_the_question(
    koda, model, project
):
    agent = await koda()
    await agent.call("run_command", "a", command="ls", access="write")
    (project / "video.mp4").touch()
    os.truncate(project / "video.mp4", MAX_FILE_BYTES + 1)
    agent.runtime.session.set_mode("auto")
    model.script(call("run_command", command="ls video.mp4", access="write"), say("OK."))
    agent.send(commands.Prompt("Go."))
    await agent.wait_for(events.QuestionAsked)
    (project / "mine.txt").write_text("mine\n")
    agent.runtime.session.set_mode("ask")
    await agent.wait_for(events.TurnFinished)
    assert await agent.koda.diff() == ""
